import asyncio
import ctypes
import gc
import os
import pickle
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy
import pytest

import weir
from support import LONG_DELAY, TEST_TIMEOUT, create_queue, pop_bytes, wait_until

ZERO_COPY_THRESHOLD = 64 * 1024


@pytest.fixture(params=[100, 32 * 1024, 300_001])
def size(request: pytest.FixtureRequest) -> int:
    return int(request.param)


def create_ndarray(buffer: Any) -> Any:
    """This constructor releases its Py_buffer at once, and keeps only the exporter."""
    return numpy.ndarray(memoryview(buffer).nbytes, numpy.uint8, buffer=buffer)


def create_ndarray_from_released_view(item: Any) -> Any:
    with item.view() as view:
        return create_ndarray(view)


# Each takes a Message or Loan, and returns a buffer of all its bytes.
BUFFER_FACTORIES: dict[str, Callable[[Any], Any]] = {
    "ndarray(view)": lambda item: create_ndarray(item.view()),
    "ndarray(item)": create_ndarray,
    "ndarray(released_view)": create_ndarray_from_released_view,
    "ndarray(slice)": lambda item: create_ndarray(memoryview(item)[0:]),
    "ndarray(cast)": lambda item: create_ndarray(item.view().cast("c")),
    "ndarray(PickleBuffer)": lambda item: create_ndarray(pickle.PickleBuffer(item)),
    "frombuffer(view)": lambda item: numpy.frombuffer(item.view(), numpy.uint8),
    "frombuffer(item)": lambda item: numpy.frombuffer(item, numpy.uint8),
    "slice": lambda item: item.view()[0:],
    "cast": lambda item: item.view().cast("b"),
    "PickleBuffer(view)": lambda item: pickle.PickleBuffer(item.view()),
    "PickleBuffer(item)": pickle.PickleBuffer,
}
WRITABLE_BUFFER_FACTORIES: dict[str, Callable[[Any], Any]] = BUFFER_FACTORIES | {
    "ctypes(view)": lambda loan: (ctypes.c_uint8 * loan.size).from_buffer(loan.view()),
    "ctypes(item)": lambda loan: (ctypes.c_uint8 * loan.size).from_buffer(loan),
}


def fill_buffer(buffer: Any, value: int) -> None:
    numpy.frombuffer(buffer, numpy.uint8).fill(value)


def maps_queue_file(address: int) -> bool:
    for line in Path("/proc/self/maps").read_text().splitlines():
        start, end = (int(bound, 16) for bound in line.split()[0].split("-"))
        if start <= address < end:
            return os.environ["WEIR_DIR"] in line
    return False


def create_small_queue(size: int) -> weir.Queue:
    return weir.Queue.create("q", max_message=size, memory=max(8 * size, 65536), backoff=0)


def overwrite_all_memory(queue: weir.Queue, size: int) -> None:
    producer, consumer = weir.Producer(queue), weir.Consumer(queue)
    for _ in range(3 * queue.info().memory // size):
        producer.push(b"\xee" * size, timeout=0)
        with consumer.pop() as message:  # The view also reuses freed copies and aliases.
            assert message.view().tobytes() == b"\xee" * size


def test_views_kept_past_their_acks_keep_their_bytes_and_hold_no_memory(size: int) -> None:
    queue = create_small_queue(size)
    producer, consumer = weir.Producer(queue), weir.Consumer(queue)
    views = []
    for value in range(40):
        producer.push(bytes([value]) * size, timeout=0)
        with consumer.pop() as message:
            views.append(numpy.frombuffer(message.view(), numpy.uint8))
    assert queue.info().held == 0
    overwrite_all_memory(queue, size)
    del producer, consumer, queue, message
    weir.Queue.remove("q")
    gc.collect()
    assert all((view == value).all() for value, view in enumerate(views))


def test_settling_one_item_does_not_affect_views_of_adjacent_items(size: int) -> None:
    items = [bytes([value]) * size for value in range(20)]
    batch = weir.Consumer(create_queue(*items)).pop_batch(20)
    views = [message.view() for message in batch]
    for message in batch[::2]:
        message.ack()
    assert [bytes(view) for view in views] == items
    batch.ack()


def test_a_view_keeps_its_message_and_is_read_only(size: int) -> None:
    queue = create_queue(b"a" * size)
    view = numpy.frombuffer(weir.Consumer(queue).pop().view(), numpy.uint8)
    assert (queue.info().held, view.flags.writeable, view.ctypes.data % 16) == (1, False, 0)
    with pytest.warns(ResourceWarning):
        del view
    assert queue.info().returned == 1


def test_only_a_large_loan_is_filled_in_place(size: int) -> None:
    queue = create_queue()
    with weir.Producer(queue).loan(size) as loan, loan.view() as view:
        view[:12] = b"twelve bytes"
        with open(queue.info().path, "rb") as file:
            assert (b"twelve bytes" in file.read()) == (size >= ZERO_COPY_THRESHOLD)
    assert pop_bytes(weir.Consumer(queue))[:12] == b"twelve bytes"


def test_a_view_kept_past_a_commit_reaches_no_item(size: int) -> None:
    queue = create_small_queue(size)
    with weir.Producer(queue).loan(size) as loan:
        view = numpy.frombuffer(loan.view(), numpy.uint8)
        view[:] = 1
    assert (view == 1).all()
    view[:] = 2
    assert pop_bytes(weir.Consumer(queue)) == b"\1" * size
    overwrite_all_memory(queue, size)
    assert (view == 2).all()
    with pytest.raises(weir.Error, match="after its commit"):
        loan.view()


def test_a_loan_can_be_changed_and_committed_after_full(size: int) -> None:
    consumer = weir.Consumer(queue := create_queue("first", capacity=1))
    loan = weir.Producer(queue).loan(size)
    view = numpy.frombuffer(loan.view(), numpy.uint8)
    view[:] = 1
    with pytest.raises(weir.Full):
        loan.try_commit()
    view[:] = 2
    loan.shrink(size - 1)
    pop_bytes(consumer)
    assert loan.commit(key="k")
    assert pop_bytes(consumer) == b"\2" * (size - 1)


def test_a_loan_whose_block_raises_sends_nothing(size: int) -> None:
    queue = create_small_queue(size)
    with pytest.raises(ValueError), weir.Producer(queue).loan(size) as loan:
        view = loan.view()
        view[:] = b"a" * size
        raise ValueError
    assert (queue.info().pushed, queue.info().producers) == (0, [])
    overwrite_all_memory(queue, size)
    assert view == b"a" * size


@pytest.mark.parametrize("fork", [os.fork, ctypes.PyDLL(None).fork], ids=["python", "libc"])
def test_a_forked_childs_view_outlives_the_parents_ack(size: int, fork: Callable[[], int]) -> None:
    queue = create_small_queue(size)
    weir.Producer(queue).push(b"a" * size)
    message = weir.Consumer(queue).pop()
    view = message.view()
    read_end, write_end = os.pipe()
    if (child := fork()) == 0:
        os.close(write_end)
        os.read(read_end, 1)
        os._exit(view != b"a" * size)
    view.release()
    message.ack()
    overwrite_all_memory(queue, size)
    os.close(write_end)
    os.close(read_end)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("factory", BUFFER_FACTORIES)
@pytest.mark.parametrize("method", ["ack", "release"])
def test_any_buffer_of_a_message_keeps_its_bytes(size: int, factory: str, method: str) -> None:
    queue = create_small_queue(size)
    producer, consumer = weir.Producer(queue), weir.Consumer(queue)
    producer.push_batch([b"\1" * size, b"\2" * size])
    first, second = consumer.pop(), consumer.pop()
    buffers = [BUFFER_FACTORIES[factory](message) for message in (first, second)]
    expected = [b"\1" * size, b"\2" * size]
    assert [bytes(buffer) for buffer in buffers] == expected
    assert all(memoryview(buffer).readonly for buffer in buffers)
    getattr(first, method)()
    second.ack()
    if method == "release":
        assert pop_bytes(consumer) == expected[0]
    consumer.close()
    overwrite_all_memory(queue, size)
    assert [bytes(buffer) for buffer in buffers] == expected
    weir.Queue.remove("q")
    del first, second, producer, consumer, queue
    assert [bytes(buffer) for buffer in buffers] == expected


@pytest.mark.parametrize("factory", BUFFER_FACTORIES)
def test_any_buffer_keeps_its_bytes_across_a_late_ack(size: int, factory: str) -> None:
    queue = create_small_queue(size)
    expected = [b"\1" * size, b"\2" * size]
    weir.Producer(queue).push_batch(expected)
    with weir.Consumer(queue, ack_timeout=LONG_DELAY) as late_consumer:
        with weir.Consumer(queue) as consumer:
            first, second = batch = late_consumer.pop_batch(2)
            buffers = [BUFFER_FACTORIES[factory](first)]
            assert batch.extend_timeout(0.001)
            assert sorted(pop_bytes(consumer) for _ in expected) == expected
        overwrite_all_memory(queue, size)
        buffers.append(BUFFER_FACTORIES[factory](second))  # The first view, after the expiry.
        assert [bytes(buffer) for buffer in buffers] == expected
        assert (first.ack(), second.ack()) == (False, False)
    overwrite_all_memory(queue, size)
    assert [bytes(buffer) for buffer in buffers] == expected


def test_a_view_keeps_its_bytes_after_its_task_is_cancelled(size: int) -> None:
    queue = create_small_queue(size)
    weir.Producer(queue).push(b"\1" * size)
    message = weir.Consumer(queue).pop()
    view = message.view()

    async def time_out() -> None:
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0):
                with message:
                    await asyncio.Event().wait()
        assert message.settled

    asyncio.run(time_out())
    assert pop_bytes(weir.Consumer(queue)) == b"\1" * size
    overwrite_all_memory(queue, size)
    assert view == b"\1" * size


@pytest.mark.parametrize("factory", WRITABLE_BUFFER_FACTORIES)
@pytest.mark.parametrize("ending", ["commit", "discard", "closed_queue"])
def test_writes_through_any_buffer_of_a_loan_arrive_and_persist(
    size: int, factory: str, ending: str
) -> None:
    queue = create_small_queue(size)
    with weir.Producer(queue) as producer:
        loan = producer.loan(size)
        buffer = WRITABLE_BUFFER_FACTORIES[factory](loan)
    fill_buffer(buffer, 7)
    if ending == "closed_queue":
        queue.close()
        with pytest.raises(weir.Closed):
            loan.commit()
    else:
        getattr(loan, ending)()
    assert bytes(buffer) == b"\7" * size
    fill_buffer(buffer, 8)
    if ending == "commit":
        assert pop_bytes(weir.Consumer(queue)) == b"\7" * size
    if ending != "closed_queue":
        overwrite_all_memory(queue, size)
    weir.Queue.remove("q")
    del loan, producer, queue
    assert bytes(buffer) == b"\x08" * size


def test_writes_through_dropped_buffers_accumulate_in_a_loan(size: int) -> None:
    queue = create_queue()
    with weir.Producer(queue).loan(size) as loan:
        create_ndarray(loan.view())[:] = 1
        create_ndarray(loan.view())[:10] = 2
    assert pop_bytes(weir.Consumer(queue)) == b"\2" * 10 + b"\1" * (size - 10)


def test_writes_during_a_commit_that_is_cancelled_reach_the_next_commit(size: int) -> None:
    consumer = weir.Consumer(queue := create_queue("first", capacity=1))
    loan, stop = weir.Producer(queue).loan(size), weir.Stop()
    view = loan.view()

    def write_and_cancel() -> None:
        wait_until(lambda: queue.info().parked)
        view[:] = b"\3" * size
        view.release()
        stop.request()

    (thread := threading.Thread(target=write_and_cancel)).start()
    with pytest.raises(weir.Cancelled):
        loan.commit(stop=stop, timeout=TEST_TIMEOUT)
    thread.join()
    pop_bytes(consumer)
    loan.commit()
    assert pop_bytes(consumer) == b"\3" * size


@pytest.mark.parametrize("factory", ["ndarray(view)", "frombuffer(view)", "frombuffer(item)"])
def test_a_large_item_is_never_copied_if_its_views_are_dropped(size: int, factory: str) -> None:
    queue = create_small_queue(size)
    producer, consumer = weir.Producer(queue), weir.Consumer(queue)
    for _ in range(20):  # More than the queue's memory holds, so its offsets wrap.
        with producer.loan(size) as loan:
            loan_address = BUFFER_FACTORIES[factory](loan).ctypes.data
        with consumer.pop() as message:
            message_address = BUFFER_FACTORIES[factory](message).ctypes.data
            producer.push(message)
        pop_bytes(consumer)
        # A private copy would have replaced the pooled alias at these addresses.
        assert maps_queue_file(loan_address) == (size >= ZERO_COPY_THRESHOLD)
        assert maps_queue_file(message_address) == (size >= ZERO_COPY_THRESHOLD)


def test_a_fork_leaves_the_parents_loan_in_place_and_isolates_the_childs(size: int) -> None:
    queue = create_queue()
    with weir.Producer(queue).loan(size) as loan:
        array = numpy.frombuffer(loan.view(), numpy.uint8)
        array.fill(1)
        if (child := os.fork()) == 0:
            inherited = bytes(array)
            array.fill(2)
            os._exit(inherited != b"\1" * size)
        assert os.waitpid(child, 0)[1] == 0
        assert maps_queue_file(array.ctypes.data) == (size >= ZERO_COPY_THRESHOLD)
    assert pop_bytes(weir.Consumer(queue)) == b"\1" * size


def test_no_write_is_lost_if_a_thread_forks_while_numpy_writes_without_the_gil() -> None:
    frame_size = 6_000_000
    queue = create_small_queue(frame_size)
    producer, consumer = weir.Producer(queue), weir.Consumer(queue)

    def fork_once(writing: threading.Event) -> None:
        writing.wait()
        if (child := os.fork()) == 0:
            os._exit(0)
        os.waitpid(child, 0)

    for _ in range(10):
        with producer.loan(frame_size) as loan:
            frame = numpy.frombuffer(loan.view(), numpy.uint8)
            frame.fill(0)
            thread = threading.Thread(target=fork_once, args=[writing := threading.Event()])
            thread.start()
            increment_count = 0
            while thread.is_alive():  # No later increment can repair one that was lost.
                writing.set()
                frame += 1
                increment_count += 1
        assert pop_bytes(consumer).count(increment_count % 256) == frame_size
