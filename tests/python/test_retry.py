import time
from datetime import timedelta

import pytest

import weir
from support import (
    LONG_DELAY, TEST_TIMEOUT, create_queue, pop_bytes, read_line, run_in_event_loop, run_script,
    wait_until,
)
from weir import aio

# Each calls `handle` until the queue is closed and drained.
WORKERS = {
    "sync": """
        for message in weir.Consumer(queue):
            with contextlib.suppress(ConnectionError), message:
                handle(message)
    """,
    "async": """
        async def work():
            async for message in aio.Consumer(weir.Consumer(queue)):
                with contextlib.suppress(ConnectionError), message:
                    await asyncio.sleep(0)
                    handle(message)
        asyncio.run(work())
    """,
}


@pytest.mark.parametrize("worker", WORKERS)
def test_a_short_outage_parks_the_producer_and_makes_no_dead_letter(worker: str) -> None:
    queue = create_queue(capacity=32)
    recovery = weir.Queue.create("recovery")  # Closing it ends the outage.
    with run_script("""
        import asyncio, contextlib
        from weir import aio
        queue, recovery = weir.Queue.open("q"), weir.Queue.open("recovery")
        def handle(message):
            if not recovery.closed: raise ConnectionError
            print(message.text())
    """ + WORKERS[worker]) as consumer, run_script("""
        weir.Producer(queue := weir.Queue.open("q")).push_batch(map(str, range(300)))
        queue.close()
    """):
        def is_parked_after_retries() -> bool:
            info = queue.info(items=300)
            return bool(info.parked and info.failure_charge and info.failing_for
                        and any(item.attempts >= 2 for item in info.items))

        wait_until(is_parked_after_retries)
        assert queue.info().pushed < 300
        recovery.close()
        output, _ = consumer.communicate(timeout=TEST_TIMEOUT)
    assert (consumer.returncode, sorted(map(int, output.split()))) == (0, list(range(300)))
    assert (queue.info().dead_letters, queue.info().failing_for) == (0, None)


def test_backoff_options_are_seconds_or_timedeltas() -> None:
    info = weir.Queue.create("default").info()
    assert (info.backoff, info.max_backoff, info.next_retry_in) == (0.2, 30, None)
    info = weir.Queue.create("q", backoff=0.07, max_backoff=timedelta(minutes=1)).info()
    assert (info.backoff, info.max_backoff) == (0.07, 60)
    weir.Queue.open_or_create("q", backoff=timedelta(milliseconds=70), max_backoff=None)
    with pytest.raises(weir.AlreadyExistsError, match="backoff"):
        weir.Queue.open_or_create("q", backoff=0)


def test_a_retry_delay_outlives_its_consumer_and_delays_no_other_item() -> None:
    queue = create_queue("a", "b", backoff=LONG_DELAY)
    with run_script("""
        print((consumer := weir.Consumer(weir.Queue.open("q"))).pop().nack())
        signal.pause()
    """) as child:
        assert read_line(child) == "None"
    consumer = weir.Consumer(queue)
    assert (pop_bytes(consumer), consumer.try_pop()) == (b"b", None)
    info = queue.info()
    assert (info.retrying, [item.bytes for item in info.items]) == (1, [b"a"])
    assert info.next_retry_in == pytest.approx(LONG_DELAY, rel=0.2)
    assert info.items[0].retry_in == pytest.approx(LONG_DELAY, rel=0.2)


def test_retry_delay_is_the_backoff_that_nack_applies() -> None:
    consumer = weir.Consumer(queue := create_queue("a", backoff=LONG_DELAY, max_backoff=86400))
    with consumer.pop() as message:
        assert 0.85 * LONG_DELAY <= message.retry_delay <= LONG_DELAY
        message.nack(0)
    delay = (message := consumer.pop()).retry_delay
    message.nack()
    assert 0.85 * 6 * LONG_DELAY <= delay <= 6 * LONG_DELAY
    assert queue.info().next_retry_in == pytest.approx(delay, abs=TEST_TIMEOUT)
    with pytest.raises(weir.InvalidStateError):
        message.retry_delay


def test_a_backoff_of_zero_retries_at_once() -> None:
    consumer = weir.Consumer(create_queue("a", backoff=0))
    consumer.pop().nack()
    with consumer.pop(timeout=0) as message:
        assert message.attempt == 2


def test_a_nacks_delay_replaces_the_backoff() -> None:
    consumer = weir.Consumer(queue := create_queue("a", "b", "c", backoff=LONG_DELAY))
    batch = consumer.pop_batch(3)
    batch[0].nack(delay=0)
    batch.nack(timedelta(days=1))
    assert (pop_bytes(consumer), consumer.try_pop()) == (b"a", None)
    assert [item.retry_in for item in queue.info().items] == pytest.approx([86400] * 2, rel=0.01)


def test_an_invalid_delay_leaves_the_message_unsettled() -> None:
    with weir.Consumer(create_queue("a")).pop_batch(1) as batch:
        for nack in batch.nack, batch[0].nack:
            with pytest.raises(weir.InvalidArgumentError, match="delay .* 30 days"):
                nack(timedelta(days=31))
            with pytest.raises(ValueError, match="delay must not be NaN"):
                nack(float("nan"))
        assert batch[0].view() == b"a"


@run_in_event_loop
async def test_a_due_retry_wakes_an_asyncio_consumer() -> None:
    async with aio.Consumer(weir.Consumer(create_queue("a", backoff=LONG_DELAY))) as consumer:
        start = time.monotonic()
        (await consumer.pop()).nack(0.05)
        with await consumer.pop() as message:
            assert message.attempt == 2 and time.monotonic() - start >= 0.05
