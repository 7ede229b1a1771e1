"""Shared-memory messaging between Linux processes.

A slow consumer slows its producers, and a crash loses nothing. See also `weir.aio`, `weir.policy`
and `weir.jobs`.
"""

import sys
from collections.abc import Callable

from . import policy
from ._types import (
    BlockedKeyInfo, Cancelled, Closed, ConsumerInfo, DispatcherInfo, Error, Full, ItemInfo, Mode,
    Overflow, ParkedInfo, ProducerInfo, QueueInfo, SubscriptionInfo, TimedOut,
)
from ._weir import (
    AlreadyExistsError, Batch, BusyError, Consumer, CorruptedError, Dispatcher,
    InvalidArgumentError, InvalidStateError, LimitExceededError, Loan, Message,
    MessageTooLargeError, NoSpaceError, NotFoundError, PermissionDeniedError, PolicyFailedError,
    Producer, Queue, RefusedError, RemovedError, Stop, SystemCallError, UnavailableError,
    VersionMismatchError, __version__,
)

__all__ = [
    "AlreadyExistsError", "Batch", "BlockedKeyInfo", "BusyError", "Cancelled", "Closed", "Consumer",
    "ConsumerInfo", "CorruptedError", "Dispatcher", "DispatcherInfo", "Error", "Full",
    "InvalidArgumentError", "InvalidStateError", "ItemInfo", "LimitExceededError", "Loan",
    "Message", "MessageTooLargeError", "Mode", "NoSpaceError", "NotFoundError", "Overflow",
    "ParkedInfo", "PermissionDeniedError", "PolicyFailedError", "Producer", "ProducerInfo", "Queue",
    "QueueInfo", "RefusedError", "RemovedError", "Stop", "SubscriptionInfo", "SystemCallError",
    "TimedOut", "UnavailableError", "VersionMismatchError", "policy", "__version__",
]

# Tracebacks and pickles then use the public name, such as weir.Closed.
for _error in Error, Cancelled, Closed, Full, TimedOut:
    _error.__module__ = __name__


def _reopen(name: str) -> Queue:
    """Unpickle a Queue."""
    return Queue.open(name)


def _reduce_queue(queue: Queue) -> tuple[Callable[[str], Queue], tuple[str]]:
    """Pickle a Queue."""
    # `Process.start()` drops its arguments before a spawned child has opened them, which could free
    # a temporary queue. The child's Popen object, which its Process owns, keeps a reference.
    context = sys.modules.get("multiprocessing.context")
    popen = context and context.get_spawning_popen()
    if popen and queue.info(items=0).temporary:
        vars(popen).setdefault("_weir_queues", []).append(queue)
    return _reopen, (queue.name,)
