"""The exceptions and records that the compiled module creates."""

from __future__ import annotations

import builtins
from dataclasses import dataclass
from typing import Literal

Mode = Literal["shared", "broadcast", "dispatched"]
Overflow = Literal["park", "drop_oldest"]


class Error(Exception):
    """The base of weir's exceptions. `_weir` defines a subclass for each C++ `ErrorCode`."""

    code: str = "other"
    errno: int | None = None  # Set if a system call failed.
    pushed: int = 0  # The number of items that a failed push had admitted.


class Full(Error):
    """The queue has no free slot or memory, and the call does not block."""
    code = "full"


class TimedOut(Error, TimeoutError):  # type: ignore[misc]  # Older stubs type errno as int.
    """The timeout expired."""
    code = "timed_out"


class Cancelled(Error):
    """The call's `stop` was requested, or its handle closed."""
    code = "cancelled"


class Closed(Error):
    """The queue is closed and, for a consumer, drained."""
    code = "closed"


class Refusal(Error):
    """Raised by `Policy.subscribe` for a consumer that it cannot serve, with the reason."""
    code = "refused"


@dataclass(frozen=True)
class ItemInfo:
    """A copy of an item. `bytes` is the start of its payload.

    `retry_in` is set while it awaits a retry. If `blocked`, it waits behind an item of its key.
    """

    sequence: int
    attempts: int
    size: int
    bytes: builtins.bytes
    id: str
    key: str
    type: str
    retry_in: float | None
    blocked: bool


@dataclass(frozen=True)
class BlockedKeyInfo:
    """A key whose later items wait behind item `sequence`, or follow it if it is `dead`."""

    key: str
    sequence: int
    dead: bool
    items: int


@dataclass(frozen=True)
class PeerInfo:
    pid: int
    process: str
    asleep: bool


@dataclass(frozen=True)
class ProducerInfo(PeerInfo):
    reserved_bytes: int


@dataclass(frozen=True)
class ParkedInfo(PeerInfo):
    """A push, parked for `waited` seconds. If it needs memory, only `item.size` is known."""

    needs_memory: bool
    waited: float
    item: ItemInfo


@dataclass(frozen=True)
class ConsumerInfo(PeerInfo):
    """`oldest_held` is the sequence of the item it has held longest, for `held_for` seconds.

    `late` counts its unsettled messages whose `ack_timeout` has passed.
    """

    name: str
    type: str
    partition: int | None
    demand: int
    held: int
    held_bytes: int
    delivered: int
    lag: int
    oldest_held: int | None
    held_for: float
    ack_timeout: float | None
    late: int
    evicted: bool


@dataclass(frozen=True)
class DispatcherInfo(PeerInfo):
    active: bool


@dataclass(frozen=True)
class SubscriptionInfo:
    name: str
    lag: int
    consumers: int
    keep_latest: int
    dropped: int
    retrying: int
    failing_for: float | None


@dataclass(frozen=True)
class QueueInfo:
    """A snapshot. It is exact when the queue is idle, and approximate otherwise.

    Durations are in seconds. `failing_for` is set while every attempt since the last ack has
    failed, and `failure_charge` is how much of `capacity` those failures occupy.
    """

    name: str
    path: str
    capacity: int
    memory: int
    max_message: int
    mode: Mode
    overflow: Overflow
    max_attempts: int
    dedup_window: int
    max_peers: int
    max_held: int
    closed: bool
    removed: bool
    depth: int
    returned: int
    held: int
    dead_letters: int
    dead_bytes: int
    used_bytes: int
    pushed: int
    dropped: int
    items: list[ItemInfo]
    dead: list[ItemInfo]
    parked: list[ParkedInfo]
    producers: list[ProducerInfo]
    consumers: list[ConsumerInfo]
    dispatchers: list[DispatcherInfo]
    subscriptions: list[SubscriptionInfo]
    instance_id: str
    temporary: bool
    backoff: float
    max_backoff: float
    expected_producers: int
    finished_producers: int
    retrying: int
    next_retry_in: float | None
    failing_for: float | None
    failure_charge: int
    expired_acks: int
    blocked: int
    blocked_keys: int
    keys: list[BlockedKeyInfo]


@dataclass(frozen=True)
class Subscriber:
    """A consumer, as a policy sees it. Its `id` is reused once it is cancelled."""

    id: int
    pid: int
    name: str
    type: str
    partition: int | None
    served_since: int | None


@dataclass(frozen=True)
class KeyOrder:
    """Identifies how a policy maps keys to consumers.

    `partition_count` is 0 if it does not keep the order of keys. `function_id` distinguishes
    mappings of the same count: `Partition` uses 0, or 1 if it has a `function`.
    """

    partition_count: int = 0
    function_id: int = 0


@dataclass(frozen=True)
class Load:
    """A type's counts at the end of a dispatch round."""

    consumers: int
    demand: int
    waiting: int
