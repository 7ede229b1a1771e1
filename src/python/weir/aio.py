"""Producers and consumers for asyncio.

A call that raises `CancelledError` has pushed or popped nothing. If a cancellation comes too late
to prevent the call, the call returns, and the task is cancelled at its next suspension.
"""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import timedelta
from typing import TYPE_CHECKING, Generic, Self, TypeVar

from . import _weir
from ._types import Cancelled, Closed, Error, TimedOut
from ._weir import Batch, Loan, Message, Stop

if TYPE_CHECKING:
    from ._weir import _Bytes, _Timeout

__all__ = ["Consumer", "Producer"]

_T = TypeVar("_T")
_H = TypeVar("_H", _weir.Producer, _weir.Consumer)

# Another process can keep a queue ready indefinitely, so calls periodically yield to other tasks.
_YIELD_INTERVAL = 64


def _repeat_cancellation(task: asyncio.Task[object]) -> None:
    # An asyncio.timeout() block that has exited meanwhile has withdrawn its cancellation.
    if task.cancelling():
        task.uncancel()
        task.cancel()


def _to_seconds(timeout: _Timeout) -> float | None:
    return timeout.total_seconds() if isinstance(timeout, timedelta) else timeout


class _Handle(Generic[_H]):
    """Serializes the calls of the tasks that share a handle, in FIFO order."""

    def __init__(self, handle: _H) -> None:
        self._handle: _H = handle
        self._lock = asyncio.Lock()
        self._executor = ThreadPoolExecutor(1, "weir-aio")
        self._call_count = 0
        self._waiter_count = 0

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the handle. Calls that are waiting raise `weir.Cancelled` or `weir.Error`."""
        self._handle.close()
        self._executor.shutdown(wait=False)

    @contextlib.asynccontextmanager
    async def _lock_with_timeout(self, timeout: _Timeout, operation: str) -> AsyncIterator[None]:
        self._waiter_count += 1
        try:
            async with asyncio.timeout(_to_seconds(timeout)), self._lock:
                yield
        except TimeoutError:
            raise TimedOut(f"the {operation} timed out") from None
        finally:
            self._waiter_count -= 1

    async def _can_skip_lock(self) -> bool:
        self._call_count += 1
        if self._call_count % _YIELD_INTERVAL == 0:
            await asyncio.sleep(0)
        return self._waiter_count == 0

    async def _run_in_executor(self, call: Callable[[Stop], _T]) -> _T:
        if self._handle.closed:
            raise Cancelled("the handle was closed")
        stop = Stop()
        future: Future[_T] = self._executor.submit(call, stop)
        try:
            return await asyncio.wrap_future(future)
        except asyncio.CancelledError:
            if future.cancelled():
                raise
            stop.request()
            # A stopped call returns at once, and awaiting it would allow a second cancellation.
            if future.exception() is not None:
                raise
            task = asyncio.current_task()
            assert task is not None
            task.get_loop().call_soon(_repeat_cancellation, task)
            return future.result()


class Producer(_Handle[_weir.Producer]):
    """Owns a `weir.Producer`. A push parks in the queue's wait queue like any other."""

    async def _call(
        self, call: Callable[[float | None, Stop | None], _T], timeout: _Timeout, operation: str
    ) -> _T:
        if await self._can_skip_lock():
            with contextlib.suppress(TimedOut):
                return call(0, None)
        async with self._lock_with_timeout(timeout, operation):
            return await self._run_in_executor(lambda stop: call(None, stop))

    async def push(
        self, item: _Bytes, *, id: str | None = None, key: str | None = None,
        type: str | None = None, timeout: _Timeout = None,
    ) -> bool:
        """As `weir.Producer.push`. Do not modify `item` until this returns."""
        return await self._call(
            lambda seconds, stop: self._handle.push(
                item, id=id, key=key, type=type, timeout=seconds, stop=stop),
            timeout, "push")

    async def push_batch(
        self, items: Iterable[_Bytes], *, key: str | None = None, type: str | None = None,
        timeout: _Timeout = None,
    ) -> int:
        """As `weir.Producer.push_batch`. A `CancelledError` too has `pushed`."""
        if isinstance(items, (str, bytes)):
            raise TypeError("push_batch() takes an iterable of items; push one item with push()")
        batch = list(items)
        pushed = 0

        def push_remaining(seconds: float | None, stop: Stop | None) -> int:
            nonlocal pushed
            try:
                return pushed + self._handle.push_batch(
                    batch[pushed:], key=key, type=type, timeout=seconds, stop=stop)
            except Error as error:
                pushed += error.pushed
                raise

        try:
            return await self._call(push_remaining, timeout, "push")
        except (Error, asyncio.CancelledError) as error:
            setattr(error, "pushed", pushed)
            raise

    async def loan(self, size: int, *, timeout: _Timeout = None) -> Loan:
        """Wait for memory. Send it with `commit` here, since the loan's own would block."""
        return await self._call(
            lambda seconds, stop: self._handle.loan(size, timeout=seconds, stop=stop),
            timeout, "loan")

    async def commit(
        self, loan: Loan, *, id: str | None = None, key: str | None = None,
        type: str | None = None, timeout: _Timeout = None,
    ) -> bool:
        """As `weir.Loan.commit`. After a cancellation the loan is still open."""
        return await self._call(
            lambda seconds, stop: loan.commit(
                id=id, key=key, type=type, timeout=seconds, stop=stop),
            timeout, "push")

    async def wait_for_subscribers(self, count: int, *, timeout: _Timeout = None) -> None:
        await self._call(
            lambda seconds, stop: self._handle.wait_for_subscribers(
                count, timeout=seconds, stop=stop),
            timeout, "wait for subscribers")

    async def finish(self) -> bool:
        """As `weir.Producer.finish`, after the calls that other tasks have already made."""
        return await self._call(lambda seconds, stop: self._handle.finish(), None, "finish")


class Consumer(_Handle[_weir.Consumer]):
    """Owns a `weir.Consumer`, and waits on its descriptor."""

    _wake: Callable[[], None] | None = None

    def __aiter__(self) -> Consumer:
        return self

    async def __anext__(self) -> Message:
        try:
            return await self.pop()
        except Error as error:
            if isinstance(error, Closed) or self._handle.closed:
                raise StopAsyncIteration from None
            raise

    def close(self) -> None:
        if self._wake is not None:
            self._wake()
        super().close()

    def ask(self, count: int) -> None:
        """Add to a manual consumer's demand."""
        self._handle.ask(count)

    async def pop(self, *, timeout: _Timeout = None) -> Message:
        return await self._receive(self._handle.try_pop, timeout)

    async def pop_batch(
        self, most: int, *, timeout: _Timeout = None, linger: float | timedelta = 0
    ) -> Batch:
        """As `weir.Consumer.pop_batch`, but `timeout` also limits the linger."""
        if not linger:
            return await self._receive(lambda: self._handle.try_pop_batch(most), timeout)
        # The timeout's cancellation ends the linger early, and the partial batch is returned.
        try:
            async with self._lock_with_timeout(timeout, "pop"):
                return await self._run_in_executor(
                    lambda stop: self._handle.pop_batch(most, linger=linger, stop=stop))
        except TimedOut:  # It may have expired before the thread tried to pop.
            if await self._can_skip_lock() and (batch := self._handle.try_pop_batch(most)):
                return batch
            raise

    async def _receive(self, attempt: Callable[[], _T | None], timeout: _Timeout) -> _T:
        if await self._can_skip_lock() and (result := attempt()) is not None:
            return result
        async with self._lock_with_timeout(timeout, "pop"):
            descriptor = self._handle.fileno()
            while (result := attempt()) is None:
                await self._wait_readable(descriptor)
            return result

    async def _wait_readable(self, descriptor: int) -> None:
        loop = asyncio.get_running_loop()
        ready = loop.create_future()

        def wake() -> None:
            # Only once: after close(), the descriptor's number may have been reused.
            if self._wake is wake:
                self._wake = None
                loop.remove_reader(descriptor)
                if not ready.done():
                    ready.set_result(None)

        self._wake = wake
        loop.add_reader(descriptor, wake)
        try:
            await ready
        finally:
            wake()
        if self._handle.closed:
            raise Cancelled("the handle was closed")
