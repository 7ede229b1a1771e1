import asyncio
import errno
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest

import weir
from support import (
    TEST_TIMEOUT, create_queue, get_parked_items, get_queued_items, pop_bytes, wait_until,
)
from weir import aio

LARGE_ITEM = b"x" * 220_000


def create_queue_of_dead_letters() -> weir.Queue:
    """Its memory has space for a small item, but never for another `LARGE_ITEM`."""
    queue = weir.Queue.create("q", memory=1 << 20, max_message=len(LARGE_ITEM), max_attempts=1)
    producer, consumer = weir.Producer(queue), weir.Consumer(queue)
    with pytest.raises(weir.Error, match="dead letters"):
        while True:
            producer.try_push(LARGE_ITEM)
            consumer.pop().nack()
    return queue


@pytest.mark.parametrize("use_asyncio", [False, True])
def test_an_error_after_a_batchs_first_item_is_not_reported_as_full(use_asyncio: bool) -> None:
    producer = weir.Producer(queue := create_queue_of_dead_letters())
    items = [b"a", b"b", LARGE_ITEM, b"c"]
    with pytest.raises(weir.Error, match="dead letters") as failure:
        if use_asyncio:
            asyncio.run(aio.Producer(producer).push_batch(items, timeout=TEST_TIMEOUT))
        else:
            producer.push_batch(items, timeout=TEST_TIMEOUT)
    assert not isinstance(failure.value, weir.Full) and "the first" not in str(failure.value)
    assert (failure.value.pushed, get_queued_items(queue)) == (2, [b"a", b"b"])


def test_an_error_after_a_batch_has_parked_reports_the_whole_admitted_count() -> None:
    consumer = weir.Consumer(queue := create_queue(capacity=1))
    with ThreadPoolExecutor() as pool, weir.Producer(queue) as producer:
        future = pool.submit(producer.push_batch, ["a", "b", "c"])
        assert pop_bytes(consumer) == b"a"
        wait_until(lambda: get_parked_items(queue) == [b"c"])
        os.unlink(queue.info().path)
        error = future.exception(TEST_TIMEOUT)
    assert isinstance(error, weir.Error) and not isinstance(error, weir.Full)
    assert error.pushed == 2


def test_every_exception_class_is_exported_with_a_distinct_code() -> None:
    classes = [
        value for value in vars(weir._weir).values()
        if isinstance(value, type) and issubclass(value, weir.Error)
    ] + [weir.Error, weir.Full, weir.TimedOut, weir.Cancelled, weir.Closed]
    assert weir.NotFoundError in classes and weir.NotFoundError.code == "not_found"
    assert len({error_class.code for error_class in classes}) == len(classes)
    assert {error_class.__name__ for error_class in classes} <= set(weir.__all__)


def test_an_error_keeps_its_class_and_attributes_through_pickle() -> None:
    (producer := weir.Producer(create_queue())).close()
    with pytest.raises(weir.InvalidStateError) as failure:
        producer.push("a")
    error = pickle.loads(pickle.dumps(failure.value))
    assert (type(error), error.code, error.errno) == (weir.InvalidStateError, "invalid_state", None)


def test_a_failed_system_call_sets_the_class_and_errno(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("WEIR_DIR", os.environ["WEIR_DIR"] + "/missing")
    with pytest.raises(weir.NotFoundError) as failure:
        weir.Queue.create("q")
    assert (failure.value.code, failure.value.errno) == ("not_found", errno.ENOENT)


def test_a_library_error_has_the_class_of_its_code() -> None:
    with pytest.raises(weir.NotFoundError):
        weir.Queue.open("q")
    producer = weir.Producer(weir.Queue.create("q", max_message=10))
    with pytest.raises(weir.AlreadyExistsError):
        weir.Queue.create("q")
    with pytest.raises(weir.MessageTooLargeError):
        producer.push(b"x" * 11)
