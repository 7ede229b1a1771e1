import array
import ast
import pickle
import select
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy
import pytest

import weir
from support import TEST_TIMEOUT, create_queue, get_queued_items, pop_bytes, run_script


def test_any_buffer_or_str_arrives_byte_for_byte() -> None:
    items = [b"\0\xff", "é", "\udcff", b"", bytearray(b"a"), array.array("B", [1]), numpy.eye(2)]
    consumer = weir.Consumer(queue := create_queue())
    for item in items:
        assert weir.Producer(queue).push(item)
    assert [pop_bytes(consumer) for _ in items] == [
        b"\0\xff", b"\xc3\xa9", b"\xff", b"", b"a", b"\1", numpy.eye(2).tobytes()]


@pytest.mark.parametrize("item, error, cause", [
    ({"a": 1}, TypeError, "not dict"),
    (7, TypeError, "not int"),
    (numpy.array([None]), TypeError, "Python objects"),
    (numpy.zeros(1, [("a", "O")]), TypeError, "Python objects"),
    (numpy.eye(4)[:, 1], ValueError, "contiguous"),
    (numpy.zeros(1 << 20), weir.Error, "max_message"),
])
def test_an_invalid_item_is_rejected_with_its_cause(
    item: object, error: type[Exception], cause: str
) -> None:
    queue = create_queue()
    with pytest.raises(error, match=cause):
        weir.Producer(queue).push(item)
    assert queue.info().pushed == 0


@pytest.mark.parametrize("options, cause", [
    ({"capacity": -1}, "capacity must be 0 or more"),
    ({"capacity": 1.5}, "capacity must be an int"),
    ({"mode": "fanout"}, "one of 'shared', 'broadcast'"),
    ({"permissions": 1 << 32}, "permissions"),
    ({"backoff": -1}, "backoff is -1000000000 ns"),
    ({"backoff": "1s"}, "backoff must be seconds or a timedelta"),
    ({"max_backoff": float("inf")}, "max_backoff is .* 30 days"),
    ({"backoff": 2, "max_backoff": 1}, "more than max_backoff"),
    ({"expected_producers": -1}, "expected_producers must be 0 or more"),
    ({"size": None}, "'size' is not a queue option; the options are capacity, memory"),
])
def test_bad_options_are_named(options: dict[str, Any], cause: str) -> None:
    with pytest.raises((ValueError, TypeError, weir.Error), match=cause):
        weir.Queue.create("q", **options)
    assert weir.Queue.list() == []


def test_the_stub_declares_every_queue_option() -> None:
    expected = str(weir.Queue.create.__doc__).split("Options: ")[1].strip(".\n").split(", ")
    stub = ast.parse(Path(weir.__file__).with_name("_weir.pyi").read_text())
    declared = [
        [argument.arg for argument in node.args.kwonlyargs] for node in ast.walk(stub)
        if isinstance(node, ast.FunctionDef) and node.name in ("__call__", "create_temporary")]
    assert declared == [expected, expected]


def test_fastcall_methods_check_their_arguments() -> None:
    push: Any = weir.Producer(create_queue()).push
    for call in (push, lambda: push("a", 1), lambda: push("a", item="b"), lambda: push("a", x=1)):
        with pytest.raises(TypeError, match=r"push\(\)"):
            call()
    with pytest.raises(ValueError, match="NaN"):
        push("a", timeout=float("nan"))


def test_nothing_is_unpickled_unless_asked() -> None:
    with weir.Consumer(create_queue(pickle.dumps([1]))).pop() as message:
        assert message.bytes() == pickle.dumps([1])
        assert pickle.loads(message.view()) == [1]


def test_labels_arrive_and_a_repeated_id_adds_nothing() -> None:
    producer = weir.Producer(queue := create_queue())
    assert producer.push("a", id="1", key="k\udcff", type="t")
    assert not producer.push("b", id="1")
    with weir.Consumer(queue).pop() as m:
        assert (m.text(), m.id, m.key, m.type) == ("a", "1", "k\udcff", "t")
        assert (m.size, m.sequence, m.attempt) == (1, 0, 1)
    with pytest.raises(weir.Error, match="after it was acked"):
        m.text()
    assert queue.info().pushed == 1


def test_a_push_that_fails_raises_and_is_never_delivered() -> None:
    producer = weir.Producer(queue := create_queue("a", capacity=1))
    (stop := weir.Stop()).request()
    with pytest.raises(weir.Full):
        producer.try_push("b")
    with pytest.raises(TimeoutError, match="queue 'q'"):
        producer.push("b", timeout=timedelta(milliseconds=5))
    with pytest.raises(weir.Cancelled):
        producer.push("b", stop=stop)
    queue.close()
    with pytest.raises(weir.Closed):
        producer.push("b")
    assert get_queued_items(queue) == [b"a"]


def test_a_batch_push_reports_the_prefix_it_admitted() -> None:
    queue = create_queue(capacity=2)
    with pytest.raises(weir.TimedOut) as failure:
        weir.Producer(queue).push_batch(iter("abc"), timeout=0.005)
    assert (failure.value.pushed, get_queued_items(queue)) == (2, [b"a", b"b"])


def test_iteration_ends_when_the_queue_is_closed_and_drained() -> None:
    (queue := create_queue("a", "b")).close()
    seen = []
    with weir.Consumer(queue) as consumer:
        for message in consumer:
            with message:
                seen.append(message.text())
        with pytest.raises(weir.Closed):
            consumer.try_pop()
    assert (seen, queue.info().consumers) == (["a", "b"], [])
    with pytest.raises(weir.Error, match="after its close"):
        consumer.pop()


@pytest.mark.parametrize("error, attempt", [(ValueError, 2), (KeyboardInterrupt, 1)])
def test_with_counts_an_attempt_only_for_an_exception(
    error: type[BaseException], attempt: int
) -> None:
    consumer = weir.Consumer(create_queue("a"))
    with pytest.raises(error), consumer.pop():
        raise error
    with consumer.pop() as message:
        assert message.attempt == attempt


def test_a_dropped_message_warns_and_ends_as_a_dead_letter() -> None:
    queue = weir.Queue.create("q", max_attempts=1)
    weir.Producer(queue).push("a")
    with pytest.warns(ResourceWarning, match="without an ack"):
        weir.Consumer(queue).pop()
    assert [item.bytes for item in queue.info().dead] == [b"a"]
    assert queue.requeue_dead_letters() == 1


def test_a_batch_settles_its_unsettled_messages() -> None:
    consumer = weir.Consumer(queue := create_queue("a", "b", "c"))
    with consumer.pop_batch(5, linger=0.005) as batch:
        assert [message.text() for message in batch] == ["a", "b", "c"]
        batch[-1].release()
    assert (len(batch), get_queued_items(queue), queue.info().held) == (3, [b"c"], 0)


def test_a_manual_consumer_is_limited_by_its_demand_and_cannot_hang() -> None:
    consumer = weir.Consumer(create_queue("a", "b"), manual=True)
    consumer.ask(1)
    assert (pop_bytes(consumer), consumer.try_pop()) == (b"a", None)
    with pytest.raises(weir.Error, match="ask"):
        consumer.pop()


def test_select_accepts_a_consumer() -> None:
    consumer = weir.Consumer(queue := create_queue())
    assert select.select([consumer], [], [], 0)[0] == []
    weir.Producer(queue).push("a")
    assert select.select([consumer], [], [], TEST_TIMEOUT)[0] == [consumer]


def test_every_subscriber_gets_a_broadcast() -> None:
    producer = weir.Producer(queue := weir.Queue.create("q", mode="broadcast", capacity=3))
    with pytest.raises(weir.TimedOut):
        producer.wait_for_subscribers(1, timeout=0.005)
    consumers = [weir.Consumer(queue, name=name) for name in "xy"]
    producer.wait_for_subscribers(2)
    producer.push("a")
    assert producer.wait_for_room() == 2
    assert [entry.name for entry in queue.info().subscriptions] == ["x", "y"]
    assert [pop_bytes(consumer) for consumer in consumers] == [b"a", b"a"]


def test_keep_latest_skips_items_for_one_subscription_only() -> None:
    queue = weir.Queue.create("q", mode="broadcast", capacity=4)
    viewer = weir.Consumer(queue, name="viewer", keep_latest=1)
    recorder = weir.Consumer(queue, name="recorder")
    with run_script('weir.Producer(weir.Queue.open("q")).push_batch(map(str, range(50)))') as child:
        assert [int(pop_bytes(recorder)) for _ in range(50)] == list(range(50))
        assert child.wait(TEST_TIMEOUT) == 0
    assert (pop_bytes(viewer), viewer.try_pop()) == (b"49", None)
    assert {each.name: (each.keep_latest, each.dropped) for each in queue.info().subscriptions} == {
        "viewer": (1, 49), "recorder": (0, 0)}


@pytest.mark.parametrize("options, cause", [
    ({"keep_latest": 1}, "keep_latest needs mode broadcast"),
    ({"keep_latest": -1}, "keep_latest must be 0 or more"),
    ({"ack_timeout": 0}, "ack_timeout is 0"),
    ({"ack_timeout": "1s"}, "ack_timeout must be seconds"),
])
def test_bad_consumer_options_are_named(options: dict[str, Any], cause: str) -> None:
    with pytest.raises((ValueError, TypeError, weir.InvalidArgumentError), match=cause):
        weir.Consumer(create_queue(), **options)
