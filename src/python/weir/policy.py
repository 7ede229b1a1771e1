"""How a `Dispatcher` routes items.

The four built-in policies run in C++. These classes only describe them, so one may be given to any
number of dispatchers.
"""

from __future__ import annotations

import abc
from collections.abc import Callable
from dataclasses import dataclass

from ._types import KeyOrder, Load, Refusal, Subscriber
from ._weir import Item, Outbox, partition_of

__all__ = [
    "Broadcast", "Demand", "Item", "KeyOrder", "Load", "Outbox", "Partition", "Policy", "Refusal",
    "Scoped", "Subscriber",
]


@dataclass(frozen=True)
class Demand:
    """The consumer with the most demand takes the oldest items."""


@dataclass(frozen=True)
class Broadcast:
    """An item goes to every subscriber that `filter` accepts, once all of those have demand.

    `filter` may be called again for an item, and must return the same result.
    """

    filter: Callable[[Subscriber, Item], bool] | None = None


@dataclass(frozen=True)
class Partition:
    """An item's key picks its partition, and one consumer gets each partition's items in order."""

    partitions: int
    function: Callable[[str], int] | None = None

    @staticmethod
    def of(key: str, partitions: int) -> int:
        """A key's partition when there is no `function`: the same on every machine."""
        return partition_of(key, partitions)


@dataclass(frozen=True)
class Scoped:
    """An item goes to the consumer of its type with the most free demand.

    `observer` is called for each type whose load a round changed.
    """

    observer: Callable[[str, Load], object] | None = None


class Policy(abc.ABC):
    """A policy of your own, for one dispatcher.

    One thread at a time calls it, in rounds of `cancel`, `subscribe`, `ask` and then one
    `dispatch`. It need not survive a crash: the state is replayed to the next policy.
    """

    def subscribe(self, consumer: Subscriber) -> None:
        """A consumer has joined, with no demand yet. May raise `Refusal`."""

    def ask(self, consumer: int, count: int) -> None:
        """The consumer requests `count` more items. `Outbox.demand` keeps the total."""

    def cancel(self, consumer: int) -> None:
        """The consumer has left or died. Its unsettled items arrive in this round."""

    def key_order(self) -> KeyOrder:
        """Return a nonzero count if each key's items go to one consumer, in order and `sticky`.

        Later items of a key then wait behind its retry, and follow its dead letter. While routed
        items are unsettled, a dispatcher with another value cannot take over. It is called once,
        by the constructor of `Dispatcher`.
        """
        return KeyOrder()

    @abc.abstractmethod
    def dispatch(self, arrived: list[Item], out: Outbox) -> None:
        """Route what can be routed now. Each item arrives once, so keep those that must wait."""
