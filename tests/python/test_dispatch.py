import signal
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import pytest

import weir
from support import (
    LONG_DELAY, TEST_TIMEOUT, get_dead_items, pop_bytes, read_line, run_script, wait_until,
)
from weir import policy


def create_dispatched_queue(*items: str) -> weir.Queue:
    producer = weir.Producer(queue := weir.Queue.create("q", mode="dispatched"))
    for item in items:
        producer.push(item, key=item, type=item)
    return queue


class LongestFirst(policy.Policy):
    def __init__(self) -> None:
        self.consumers: list[int] = []
        self.backlog: list[policy.Item] = []
        self.sent: list[tuple[policy.Item, policy.Outbox]] = []

    def subscribe(self, consumer: policy.Subscriber) -> None:
        if consumer.name == "rejected":
            raise policy.Refusal("not that one")
        self.consumers.append(consumer.id)

    def cancel(self, consumer: int) -> None:
        self.consumers.remove(consumer)

    def dispatch(self, arrived: list[policy.Item], out: policy.Outbox) -> None:
        self.backlog = sorted(self.backlog + arrived, key=lambda item: len(item.bytes()))
        for consumer in self.consumers:
            while self.backlog and out.demand(consumer):
                out.send(item := self.backlog.pop(), consumer)
                self.sent.append((item, out))


def test_a_python_policy_routes_and_cannot_reach_what_it_has_routed() -> None:
    consumer = weir.Consumer(queue := create_dispatched_queue("a", "ccc", "bb"), max_demand=3)
    dispatcher = weir.Dispatcher(queue, user_policy := LongestFirst())
    assert (dispatcher.step(), dispatcher.active) == (3, True)
    assert [pop_bytes(consumer) for _ in range(3)] == [b"ccc", b"bb", b"a"]
    item, out = user_policy.sent[0]
    assert item.key == "ccc"
    with pytest.raises(weir.Error, match="was used"):
        item.bytes()
    with pytest.raises(weir.Error, match="was used"):
        out.discard(item)


def test_a_policy_that_reserves_copies_sends_an_item_to_several_consumers() -> None:
    class SendToAll(LongestFirst):
        def dispatch(self, arrived: list[policy.Item], out: policy.Outbox) -> None:
            self.backlog += arrived
            if self.backlog and out.reserve_copies(len(self.consumers) - 1):
                item = self.backlog.pop()
                for consumer in self.consumers:
                    out.send(item, consumer)

    queue = create_dispatched_queue("a")
    consumers = [weir.Consumer(queue), weir.Consumer(queue)]
    with weir.Dispatcher(queue, SendToAll()) as dispatcher:
        assert dispatcher.step() == 2
        assert [pop_bytes(consumer) for consumer in consumers] == [b"a", b"a"]


def test_a_refused_consumer_gets_the_reason() -> None:
    consumer = weir.Consumer(queue := create_dispatched_queue(), name="rejected")
    lines: list[str] = []
    (dispatcher := weir.Dispatcher(queue, LongestFirst(), on_refusal=lines.append)).step()
    with pytest.raises(weir.Error, match="not that one"):
        consumer.pop(timeout=TEST_TIMEOUT)
    assert "not that one" in lines[0] and dispatcher.active


def test_a_policys_exception_is_the_cause_and_loses_nothing() -> None:
    consumer = weir.Consumer(queue := create_dispatched_queue("a"), partition=0)
    with pytest.raises(weir.Error, match="the policy failed: ValueError") as failure:
        weir.Dispatcher(queue, policy.Partition(1, int)).run()
    assert isinstance(failure.value.__cause__, ValueError)
    (dispatcher := weir.Dispatcher(queue, policy.Demand())).step()
    assert pop_bytes(consumer) == b"a" and dispatcher.active


def test_partitions_follow_the_published_hash() -> None:
    queue = create_dispatched_queue(*"abcdef")
    consumers = [weir.Consumer(queue, partition=n, max_demand=6) for n in range(2)]
    with weir.Dispatcher(queue, policy.Partition(2)) as dispatcher:
        dispatcher.step()
        for key in "abcdef":
            assert pop_bytes(consumers[policy.Partition.of(key, 2)]) == key.encode()


def test_a_broadcast_filter_chooses_each_items_recipients() -> None:
    queue = create_dispatched_queue("a", "b")
    consumers = [weir.Consumer(queue, name=name) for name in "ba"]
    by_name = policy.Broadcast(lambda subscriber, item: item.bytes().decode() == subscriber.name)
    with weir.Dispatcher(queue, by_name) as dispatcher:
        assert dispatcher.step() == 2
        assert [pop_bytes(consumer) for consumer in consumers] == [b"b", b"a"]


def test_a_scoped_observer_sees_each_types_load() -> None:
    consumer = weir.Consumer(queue := create_dispatched_queue("a", "b"), type="b", max_demand=3)
    loads: dict[str, policy.Load] = {}
    with weir.Dispatcher(queue, policy.Scoped(loads.__setitem__)) as dispatcher:
        dispatcher.step()
        assert loads == {"a": policy.Load(0, 0, 1), "b": policy.Load(1, 2, 0)}
        assert pop_bytes(consumer) == b"b"


def test_run_survives_sigint_and_ends_with_the_queue() -> None:
    queue = create_dispatched_queue("a")
    with run_script("""
        dispatcher = weir.Dispatcher(weir.Queue.open("q"), weir.policy.Partition(1, lambda _: 0))
        try: dispatcher.run()
        except KeyboardInterrupt: print("interrupted")
        dispatcher.run()
    """) as child:
        wait_until(lambda: any(entry.active for entry in queue.info().dispatchers))
        child.send_signal(signal.SIGINT)
        assert read_line(child) == "interrupted"
        queue.close()
        assert pop_bytes(weir.Consumer(queue, partition=0)) == b"a"
        assert child.wait(TEST_TIMEOUT) == 0


class SingleConsumer(LongestFirst):
    def __init__(self, key_order: Any = policy.KeyOrder(1)) -> None:
        super().__init__()
        self.order: policy.KeyOrder = key_order

    def key_order(self) -> policy.KeyOrder:
        return self.order

    def dispatch(self, arrived: list[policy.Item], out: policy.Outbox) -> None:
        self.backlog = sorted(self.backlog + arrived, key=lambda item: item.sequence)
        while self.backlog and self.consumers and out.demand(self.consumers[0]):
            out.send(self.backlog.pop(0), self.consumers[0], sticky=True)


ORDERED_POLICIES = [
    "weir.policy.Partition(1)", "weir.policy.Partition(1, lambda key: 0)", "SingleConsumer()"]


def run_dispatcher(policy_source: str) -> AbstractContextManager[object]:
    return run_script(f"""
        import sys
        sys.path.append({str(Path(__file__).parent)!r})
        from test_dispatch import SingleConsumer
        weir.Dispatcher(weir.Queue.open("q"), {policy_source}).run()
    """)


def create_keyed_queue(*items: str, **options: Any) -> weir.Queue:
    """An item's key is its first character."""
    producer = weir.Producer(queue := weir.Queue.create("q", mode="dispatched", **options))
    for item in items:
        producer.push(item, key=item[0])
    return queue


@pytest.mark.parametrize("policy_source", ORDERED_POLICIES)
def test_later_items_of_a_key_wait_behind_its_retry(policy_source: str) -> None:
    consumer = weir.Consumer(queue := create_keyed_queue("a1", "a2", "b1"), partition=0)
    with run_dispatcher(policy_source):
        consumer.pop(timeout=TEST_TIMEOUT).nack(LONG_DELAY)
        assert pop_bytes(consumer) == b"b1"
        info = queue.info()
    assert (info.blocked, info.blocked_keys) == (1, 1)
    assert info.keys == [weir.BlockedKeyInfo(key="a", sequence=0, dead=False, items=2)]
    assert {item.bytes: item.blocked for item in info.items} == {b"a1": False, b"a2": True}


@pytest.mark.parametrize("policy_source", ORDERED_POLICIES)
def test_a_key_follows_its_dead_letter_and_is_requeued_in_order(policy_source: str) -> None:
    queue = create_keyed_queue("a1", "a2", "a3", "b1", max_attempts=1)
    consumer = weir.Consumer(queue, partition=0)
    with run_dispatcher(policy_source):
        consumer.pop(timeout=TEST_TIMEOUT).nack()
        assert (pop_bytes(consumer), get_dead_items(queue)) == (b"b1", [b"a1", b"a2", b"a3"])
        with pytest.raises(weir.InvalidArgumentError, match="would overtake dead letter 0"):
            queue.requeue_dead_letters([1])
        assert queue.requeue_dead_letters() == 3
        assert [pop_bytes(consumer) for _ in range(3)] == [b"a1", b"a2", b"a3"]


def test_a_dispatcher_with_another_key_order_cannot_take_over_unsettled_items() -> None:
    consumer = weir.Consumer(queue := create_keyed_queue("a1"), partition=0)
    with weir.Dispatcher(queue, policy.Partition(1)) as dispatcher:
        dispatcher.step()
    with consumer.pop(timeout=TEST_TIMEOUT):
        other_policies: list[Any] = [
            policy.Partition(2), policy.Partition(1, len), LongestFirst(),
            SingleConsumer(policy.KeyOrder(1, function_id=7))]
        for other_policy in other_policies:
            with weir.Dispatcher(queue, other_policy) as dispatcher:
                with pytest.raises(weir.BusyError, match="could reorder"):
                    dispatcher.step()
        with weir.Dispatcher(queue, SingleConsumer()) as dispatcher:
            dispatcher.step()
            assert dispatcher.active


@pytest.mark.parametrize("key_order, cause", [
    (4, "must be a weir.policy.KeyOrder, not int"),
    (policy.KeyOrder(-1), "partition_count must be 0 or more"),
    (policy.KeyOrder(1 << 32), "partition_count must be at most"),
    (policy.KeyOrder(1, 1 << 16), "function_id must be at most 65535, not 65536"),
])
def test_an_invalid_key_order_is_rejected(key_order: object, cause: str) -> None:
    with pytest.raises((TypeError, ValueError, weir.InvalidArgumentError), match=cause):
        weir.Dispatcher(create_keyed_queue(), SingleConsumer(key_order))
