import signal
from datetime import timedelta

import pytest

import weir
from support import (
    LONG_DELAY, TEST_TIMEOUT, create_queue, pop_bytes, read_line, run_in_event_loop, run_script,
)
from weir import aio


def test_a_stuck_consumers_item_is_redelivered_and_its_late_ack_changes_nothing() -> None:
    queue = create_queue("a")
    with run_script("""
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
        consumer = weir.Consumer(weir.Queue.open("q"), ack_timeout=0.05)
        print((message := consumer.pop()).text())
        signal.sigwait([signal.SIGUSR1])
        print(message.text(), message.extend_timeout(), message.ack())
    """) as child:
        assert read_line(child) == "a"
        message = weir.Consumer(queue).pop(timeout=TEST_TIMEOUT)
        info = queue.info()
        assert (message.attempt, info.expired_acks) == (2, 1)
        assert {(each.ack_timeout, each.late, each.held) for each in info.consumers} == {
            (0.05, 1, 0), (None, 0, 1)}
        child.send_signal(signal.SIGUSR1)
        assert read_line(child) == "a False False"
    assert (queue.info().held, message.extend_timeout(), message.ack()) == (1, True, True)


def test_extend_timeout_sets_or_restarts_one_messages_deadline() -> None:
    queue = create_queue("a", "b", backoff=0)
    batch = weir.Consumer(queue, ack_timeout=timedelta(seconds=LONG_DELAY)).pop_batch(2)
    assert batch.extend_timeout() and batch[1].extend_timeout(timeout=0.001)
    assert pop_bytes(weir.Consumer(queue)) == b"b"
    assert (batch[0].extend_timeout(), batch.extend_timeout(LONG_DELAY)) == (True, False)
    assert batch.ack() is False
    assert (queue.info().held, queue.info().depth, queue.info().expired_acks) == (0, 0, 1)
    with pytest.raises(weir.InvalidStateError):
        batch[0].extend_timeout()


def test_an_ack_in_time_returns_true() -> None:
    consumer = weir.Consumer(create_queue("a", "b", "c"), ack_timeout=LONG_DELAY)
    assert consumer.pop().ack() is True
    assert consumer.pop_batch(2).ack() is True


@run_in_event_loop
async def test_an_expiry_wakes_an_asyncio_consumer() -> None:
    async with aio.Consumer(weir.Consumer(create_queue("a"), ack_timeout=LONG_DELAY)) as consumer:
        late = await consumer.pop()
        assert late.extend_timeout(0.01)
        retried = await consumer.pop()
        assert (retried.attempt, late.ack(), retried.ack()) == (2, False, True)
