"""A timeout around `with message:` counts an attempt, and a shutdown does not."""

import asyncio
import contextlib
import signal
from collections.abc import Callable, Coroutine

import pytest

import weir
from support import (
    LONG_DELAY, TEST_TIMEOUT, create_queue, get_dead_items, read_line, run_in_event_loop,
    run_script, wait_until_async,
)
from weir import aio

Handler = Coroutine[None, None, None]

# It only has to expire after a handler has entered its `with` block: see `block_forever`.
HANDLER_TIMEOUT = 0.01


async def block_forever(item: weir.Message | weir.Batch) -> None:
    """An event loop runs tasks that are ready before timers, so this always enters the block."""
    with item:
        await asyncio.Event().wait()


async def run_with_wait_for(handler: Handler) -> None:
    await asyncio.wait_for(handler, HANDLER_TIMEOUT)


async def run_with_timeout(handler: Handler) -> None:
    async with asyncio.timeout(HANDLER_TIMEOUT):
        await handler


async def run_with_outer_wait_for(handler: Handler) -> None:
    await run_with_wait_for(asyncio.wait_for(handler, LONG_DELAY))


async def run_with_wait_and_cancel(handler: Handler) -> None:
    await asyncio.wait([task := asyncio.create_task(handler)], timeout=HANDLER_TIMEOUT)
    task.cancel()
    await asyncio.wait([task])


async def run_in_task_group(handler: Handler) -> None:
    async with asyncio.timeout(HANDLER_TIMEOUT), asyncio.TaskGroup() as group:
        group.create_task(handler)


async def run_with_async_cleanup(handler: Handler) -> None:
    async with asyncio.timeout(HANDLER_TIMEOUT):
        try:
            await handler
        finally:
            await asyncio.sleep(0.001)


def get_attempt_counts(queue: weir.Queue) -> list[int]:
    return [item.attempts for item in queue.info().items]


@pytest.mark.parametrize("run_handler, expected_attempts", [
    (run_with_wait_for, [1, 2, 3]),
    (run_with_timeout, [1, 2, 3]),
    (run_with_wait_and_cancel, [1, 1, 1, 2, 3]),
    (run_in_task_group, [1, 1, 1, 2, 3]),
    (run_with_async_cleanup, [1, 1, 1, 2, 3]),
])
@run_in_event_loop
async def test_an_item_that_always_times_out_is_a_dead_letter_and_the_others_flow(
    run_handler: Callable[[Handler], Handler], expected_attempts: list[int]
) -> None:
    (queue := create_queue("stuck", "a", "b", max_attempts=3, backoff=0.01)).close()
    attempts, completed = [], []
    async for message in aio.Consumer(weir.Consumer(queue)):
        if message.text() == "stuck":
            attempts.append(message.attempt)
            with contextlib.suppress(TimeoutError):
                await run_handler(block_forever(message))
        else:
            completed.append(message.text())
            message.ack()
    assert (attempts, completed) == (expected_attempts, ["a", "b"])
    assert get_dead_items(queue) == [b"stuck"]


@pytest.mark.parametrize(
    "run_handler", [run_with_wait_for, run_with_timeout, run_with_outer_wait_for])
def test_a_timeout_that_ends_the_program_counts_an_attempt_of_each_message(
    run_handler: Callable[[Handler], Handler]
) -> None:
    queue = create_queue("a", "b")
    with pytest.raises(TimeoutError):
        asyncio.run(run_handler(block_forever(weir.Consumer(queue).pop_batch(2))))
    assert get_attempt_counts(queue) == [1, 1]


@run_in_event_loop
async def test_a_pop_directly_after_a_timeout_keeps_the_order_of_a_key() -> None:
    queue = weir.Queue.create("q", mode="dispatched", backoff=0)
    weir.Producer(queue).push_batch(["a1", "a2"], key="a")
    consumer = weir.Consumer(queue, partition=0, max_demand=2)
    with weir.Dispatcher(queue, weir.policy.Partition(1)) as dispatcher:
        dispatcher.step()
        with pytest.raises(TimeoutError):
            await run_with_timeout(block_forever(consumer.pop(timeout=0)))
        with consumer.pop(timeout=TEST_TIMEOUT) as message:
            assert (message.text(), message.attempt) == ("a1", 2)


@run_in_event_loop
async def test_plain_cancellation_counts_no_attempt() -> None:
    consumer = weir.Consumer(queue := create_queue("a", max_attempts=1))
    task = asyncio.create_task(block_forever(consumer.pop()))
    await asyncio.sleep(0)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await asyncio.wait_for(task, LONG_DELAY)  # It did not cause the cancellation.
    assert get_attempt_counts(queue) == [0]
    with consumer.pop(timeout=0) as message:
        assert message.attempt == 1


@run_in_event_loop
async def test_cancelling_workers_one_by_one_counts_no_attempt() -> None:
    consumer = aio.Consumer(weir.Consumer(queue := create_queue("a", max_attempts=1)))
    holders: list[asyncio.Task[None]] = []

    async def work(index: int) -> None:
        message = await consumer.pop()
        holders.append(workers[index])
        await block_forever(message)

    workers = [asyncio.create_task(work(index)) for index in range(6)]
    for _ in workers:
        await wait_until_async(lambda: holders or get_dead_items(queue))
        (holder := holders.pop()).cancel()
        await asyncio.wait([holder])
    assert get_attempt_counts(queue) == [0]


@run_in_event_loop
async def test_cancellation_after_timeouts_counts_only_the_timeouts() -> None:
    consumer = weir.Consumer(queue := create_queue("a", backoff=0))
    for run_handler in run_with_wait_for, run_with_timeout, run_with_timeout:
        with pytest.raises(TimeoutError):
            await run_handler(block_forever(consumer.pop(timeout=0)))
    task = asyncio.create_task(block_forever(consumer.pop(timeout=0)))
    await asyncio.sleep(0)
    task.cancel()
    await asyncio.wait([task])
    assert get_attempt_counts(queue) == [3]


@pytest.mark.parametrize("worker", ["handle", "with_wait_for", "with_timeout", "with_task_group"])
@pytest.mark.parametrize("main, signal_number", [
    ("await worker()", signal.SIGINT),
    ("task = asyncio.create_task(worker()); await stopping.wait()", signal.SIGTERM),
    ("task = asyncio.create_task(worker()); await stopping.wait(); task.cancel(); await task",
     signal.SIGTERM),
], ids=["ctrl_c", "return_from_main", "cancel_on_sigterm"])
def test_a_shutdown_counts_no_attempt(worker: str, main: str, signal_number: int) -> None:
    queue = create_queue("a", max_attempts=1)
    with run_script(f"""
        import asyncio, contextlib
        from weir import aio
        async def handle():
            with await aio.Consumer(weir.Consumer(weir.Queue.open("q"))).pop() as message:
                asyncio.get_running_loop().call_soon(print, message.text())
                await asyncio.Event().wait()
        async def with_wait_for():
            await asyncio.wait_for(handle(), {LONG_DELAY})
        async def with_timeout():
            async with asyncio.timeout({LONG_DELAY}): await handle()
        async def with_task_group():
            async with asyncio.TaskGroup() as group: group.create_task(with_wait_for())
        async def main(worker):
            stopping = asyncio.Event()
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopping.set)
            {main}
        with contextlib.suppress(KeyboardInterrupt, asyncio.CancelledError):
            asyncio.run(main({worker}))
    """) as child:
        assert read_line(child) == "a"
        child.send_signal(signal_number)
        assert child.wait(TEST_TIMEOUT) == 0
    assert (get_attempt_counts(queue), get_dead_items(queue)) == ([0], [])


def test_a_loop_that_stops_directly_after_a_cancellation_counts_no_attempt() -> None:
    queue = create_queue("a", max_attempts=1)
    with run_script("""
        import asyncio
        async def handle():
            with weir.Consumer(weir.Queue.open("q")).pop():
                asyncio.current_task().cancel()
                try: await asyncio.Event().wait()
                finally: loop.stop()
        task = (loop := asyncio.new_event_loop()).create_task(handle())
        loop.run_forever()
        loop.close()
    """) as child:
        assert child.wait(TEST_TIMEOUT) == 0
    assert get_attempt_counts(queue) == [0]
