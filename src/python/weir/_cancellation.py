"""Settles a message whose `with` block was left by `asyncio.CancelledError`.

A timeout must count an attempt and a shutdown must not, but both call `Task.cancel()` and raise the
same exception. The attempt is counted on any of this evidence:

1. The cancellation is withdrawn with `Task.uncancel()` before the task next suspends.
   `asyncio.timeout` does that after the block has exited, as does `wait_for` from Python 3.12.
2. On Python 3.11, the task belongs to a `wait_for` that has expired.
3. The consumer has released this item twice after a cancellation, and the number of tasks has not
   fallen since the last. This bounds the deliveries under any other kind of timeout. A shutdown
   that cancels its workers one by one may also interrupt an item repeatedly, but with fewer tasks
   each time.
"""

from __future__ import annotations

import asyncio
import atexit
import contextlib
import functools
import os
import sys
from typing import Any, TypeAlias

from ._weir import Message, deferred_settlements

# One consumer's items that were released after a cancellation. It maps a sequence to the number of
# tasks at that time, or to None after the first, because counting all tasks takes linear time.
_History: TypeAlias = dict[int, int | None]

_MAX_HISTORY_SIZE = 65536


def settle_cancelled(message: Message, history: _History) -> None:
    try:
        task = asyncio.current_task()
    except RuntimeError:  # No event loop is running, so no timeout has expired.
        task = None
    if task is None:
        return message.release()

    task_count = len(asyncio.all_tasks()) if message.sequence in history else None
    previous_count = history.get(message.sequence)
    if _has_expired_wait_for(task) or (
        task_count is not None and previous_count is not None and task_count >= previous_count
    ):
        return message.nack()
    was_cancelling = task.cancelling() > 0  # False if the block awaited a cancelled future.

    def settle_after_unwinding(task: asyncio.Task[Any]) -> None:
        if was_cancelling and not task.cancelling() and not task.cancelled():
            return message.nack()
        message.release()
        history[message.sequence] = task_count
        if len(history) > _MAX_HISTORY_SIZE:
            del history[next(iter(history))]

    deferred_settlements.append(functools.partial(settle_after_unwinding, task))
    task.get_loop().call_soon(settle_deferred)


def settle_deferred() -> None:
    """Called by the event loop's next iteration, or by any pop that comes before it."""
    with contextlib.suppress(IndexError):  # Another thread may empty the list.
        while deferred_settlements:
            deferred_settlements.pop(0)()


def _has_expired_wait_for(task: asyncio.Task[Any]) -> bool:
    """Whether Python 3.11's `wait_for` has cancelled `task` because its timeout expired.

    No public API shows that. The caller of `wait_for` is then in `_cancel_and_wait`, awaiting a
    future that a callback of `task` completes. It is also there if it was cancelled itself.
    """
    if sys.version_info >= (3, 12):
        return False
    for callback in _get_callbacks(task):
        if getattr(callback, "func", None) is getattr(asyncio.tasks, "_release_waiter"):
            for wake_up in _get_callbacks(callback.args[0]):
                caller = getattr(wake_up, "__self__", None)
                if isinstance(caller, asyncio.Task) and _is_in_cancel_and_wait(caller):
                    return not caller.cancelling() or _has_expired_wait_for(caller)
    return False


def _get_callbacks(future: asyncio.Future[Any]) -> list[Any]:
    return [callback for callback, _ in getattr(future, "_callbacks", None) or ()]


def _is_in_cancel_and_wait(task: asyncio.Task[Any]) -> bool:
    code = getattr(asyncio.tasks, "_cancel_and_wait").__code__
    coroutine: object = task.get_coro()
    while coroutine is not None and getattr(coroutine, "cr_code", None) is not code:
        coroutine = getattr(coroutine, "cr_await", None)
    return coroutine is not None


atexit.register(settle_deferred)  # The event loop may stop before its next iteration.
os.register_at_fork(after_in_child=deferred_settlements.clear)
