import asyncio
import random

import pytest

import weir
from support import (
    create_queue, get_parked_items, get_queued_items, pop_bytes, run_in_event_loop,
    wait_until_async,
)
from weir import aio


@run_in_event_loop
async def test_tasks_in_one_loop_stream_through_a_full_queue() -> None:
    queue = create_queue(capacity=2)

    async def produce() -> None:
        async with aio.Producer(weir.Producer(queue)) as producer:
            await asyncio.gather(*(producer.push(str(number)) for number in range(50)))
            assert await producer.push_batch(map(str, range(50, 99))) == 49
            loan = await producer.loan(2)
            loan.view()[:] = b"99"
            await producer.commit(loan)
        queue.close()

    task = asyncio.create_task(produce())
    numbers = []
    async with aio.Consumer(weir.Consumer(queue)) as consumer:
        async for message in consumer:
            with message:
                numbers.append(int(message.text()))
    await task
    assert numbers == list(range(100))


@run_in_event_loop
async def test_a_cancelled_push_leaves_the_wait_queue() -> None:
    producer = aio.Producer(weir.Producer(queue := create_queue("a", capacity=2)))
    task = asyncio.create_task(producer.push_batch(["b", "c"]))
    await wait_until_async(lambda: get_parked_items(queue) == [b"c"])
    task.cancel()
    with pytest.raises(asyncio.CancelledError) as cancellation:
        await task
    assert (get_parked_items(queue), get_queued_items(queue)) == ([], [b"a", b"b"])
    assert getattr(cancellation.value, "pushed") == 1


@run_in_event_loop
async def test_a_push_cancelled_too_late_returns_and_its_task_is_still_cancelled() -> None:
    producer = aio.Producer(weir.Producer(queue := create_queue("a", capacity=1)))
    results = []

    async def push_then_block() -> None:
        results.append(await producer.push("b"))
        await asyncio.Event().wait()

    task = asyncio.create_task(push_then_block())
    await wait_until_async(lambda: get_parked_items(queue))
    pop_bytes(weir.Consumer(queue))
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert (results, get_queued_items(queue)) == ([True], [b"b"])


@run_in_event_loop
async def test_timeouts_that_race_with_progress_lose_and_duplicate_nothing() -> None:
    queue = create_queue(capacity=1)
    producer, consumer = aio.Producer(weir.Producer(queue)), aio.Consumer(weir.Consumer(queue))
    generator = random.Random(1)

    async def produce() -> None:
        number = 0
        while number < 300:
            try:
                await producer.push(str(number), timeout=generator.random() / 500)
                number += 1
            except weir.TimedOut:
                pass

    task = asyncio.create_task(produce())
    numbers: list[int] = []
    while len(numbers) < 300:
        await asyncio.sleep(generator.random() / 500)
        try:
            with await consumer.pop_batch(
                2, timeout=generator.random() / 500, linger=generator.choice([0, 0.001])
            ) as batch:
                numbers += [int(message.text()) for message in batch]
        except weir.TimedOut:
            pass
    await task
    assert (numbers, queue.info().pushed) == (list(range(300)), 300)


@run_in_event_loop
async def test_close_ends_a_blocked_pop() -> None:
    consumer = aio.Consumer(weir.Consumer(create_queue()))
    task = asyncio.create_task(consumer.pop())
    await asyncio.sleep(0)
    consumer.close()
    with pytest.raises(weir.Cancelled):
        await task


@run_in_event_loop
async def test_a_queue_that_is_always_ready_does_not_starve_other_tasks() -> None:
    consumer = aio.Consumer(weir.Consumer(queue := create_queue(*["a"] * 1000)))
    other = asyncio.create_task(asyncio.sleep(0))
    while not other.done():
        (await consumer.pop()).ack()
    assert queue.info().depth > 0


@run_in_event_loop
async def test_a_lingering_batch_with_a_zero_timeout_pops_queued_items() -> None:
    async with aio.Consumer(weir.Consumer(create_queue(*["x"] * 50))) as consumer:
        for _ in range(50):
            (await consumer.pop_batch(1, timeout=0, linger=1)).ack()
        with pytest.raises(weir.TimedOut):
            await consumer.pop_batch(1, timeout=0, linger=1)


@run_in_event_loop
async def test_finish_waits_for_the_pushes_of_other_tasks() -> None:
    queue = create_queue("a", capacity=1, expected_producers=1)
    async with aio.Producer(weir.Producer(queue)) as producer:
        push = asyncio.create_task(producer.push("b"))
        await wait_until_async(lambda: get_parked_items(queue))
        finish = asyncio.create_task(producer.finish())
        await asyncio.sleep(0)
        assert not queue.closed
        pop_bytes(weir.Consumer(queue))
        assert (await push, await finish) == (True, True)
    assert (queue.closed, get_queued_items(queue)) == (True, [b"b"])
