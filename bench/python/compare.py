"""Items a second from one process to another: weir against multiprocessing.Queue.

Each item starts with its number, which the consumer checks. The producer writes every byte of a
frame, and the consumer gets it as an array and checks its ends. The two are run alternately.
"""

import multiprocessing
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy

import weir

FRAME_SIZE = 1920 * 1080 * 3
SMALL_ITEMS = [bytes([number]) * 64 for number in range(256)]
WARM_UP_FRACTION = 0.1  # Of the items, which pass before timing starts.


def generate_small_items(count: int) -> Iterator[bytes]:
    return iter((SMALL_ITEMS * (count // 256 + 1))[:count])


def require_intact(condition: object) -> None:
    if not condition:
        sys.exit("an item was lost, reordered or corrupted")


def check_frame(frame: Any, number: int) -> None:
    require_intact(frame.size == FRAME_SIZE and frame[0] == frame[-1] == number % 256)


def put_small(queue: Any, count: int) -> None:
    for item in generate_small_items(count):
        queue.put(item)


def get_small(queue: Any, numbers: range) -> None:
    for number in numbers:
        if queue.get()[0] != number & 255:
            require_intact(False)


def push_small(queue: weir.Queue, count: int) -> None:
    producer = weir.Producer(queue)
    for item in generate_small_items(count):
        producer.push(item)


def pop_small(consumer: weir.Consumer, numbers: range) -> None:
    for number in numbers:
        message = consumer.pop()
        if message.bytes()[0] != number & 255:
            require_intact(False)
        message.ack()


def put_frames(queue: Any, count: int) -> None:
    for number in range(count):
        queue.put(numpy.full(FRAME_SIZE, number % 256, numpy.uint8))


def get_frames(queue: Any, numbers: range) -> None:
    for number in numbers:
        check_frame(queue.get(), number)


def fill_frames(queue: weir.Queue, count: int) -> None:
    producer = weir.Producer(queue)
    for number in range(count):
        with producer.loan(FRAME_SIZE) as loan:
            numpy.frombuffer(loan.view(), numpy.uint8).fill(number % 256)


def push_frames(queue: weir.Queue, count: int) -> None:
    producer = weir.Producer(queue)
    frame = numpy.empty(FRAME_SIZE, numpy.uint8)
    for number in range(count):
        frame.fill(number % 256)
        producer.push(frame)


def view_frames(consumer: weir.Consumer, numbers: range) -> None:
    for number in numbers:
        with consumer.pop() as message:
            check_frame(numpy.frombuffer(message.view(), numpy.uint8), number)


def keep_frames(consumer: weir.Consumer, numbers: range) -> None:
    for number in numbers:
        with consumer.pop() as message:
            frame = numpy.frombuffer(message.view(), numpy.uint8)
        check_frame(frame, number)


@dataclass(frozen=True)
class Case:
    name: str
    produce: Callable[[Any, int], None]
    consume: Callable[[Any, range], None]
    count: int
    target: int | None = None


def measure_rate(case: Case, queue: Any, receiver: Any) -> float:
    child = multiprocessing.get_context("fork").Process(
        target=case.produce, args=[queue, case.count], daemon=True)
    child.start()
    warm_up_count = int(case.count * WARM_UP_FRACTION)
    case.consume(receiver, range(warm_up_count))
    start = time.perf_counter()
    case.consume(receiver, range(warm_up_count, case.count))
    elapsed = time.perf_counter() - start
    child.join()
    return (case.count - warm_up_count) / elapsed


def measure_weir_rate(case: Case, capacity: int, max_message: int | None) -> float:
    queue = weir.Queue.create(
        f"bench-python-{os.getpid()}", capacity=capacity, max_message=max_message)
    try:
        return measure_rate(case, queue, weir.Consumer(queue))
    finally:
        weir.Queue.remove(queue.name)


def compare_cases(
    baseline: Case, cases: Iterable[Case], round_count: int, capacity: int, max_message: int | None
) -> None:
    baseline_rates = []
    weir_rates: dict[Case, list[float]] = {case: [] for case in cases}
    for _ in range(round_count):
        queue: Any = multiprocessing.Queue(capacity)
        baseline_rates.append(measure_rate(baseline, queue, queue))
        for case, rates in weir_rates.items():
            rates.append(measure_weir_rate(case, capacity, max_message))
    baseline_median = statistics.median(baseline_rates)
    for case, rates in weir_rates.items():
        median = statistics.median(rates)
        status = "met" if median / baseline_median >= (case.target or 0) else "missed"
        target = f"{case.target}×, {status}" if case.target else ""
        print(f"| {baseline.name}, {case.name} | {median:,.0f} | {baseline_median:,.0f} "
              f"| {median / baseline_median:.0f}× | {target} |", flush=True)


def main(round_count: int) -> None:
    print("| Items a second | weir | `multiprocessing.Queue` | Ratio | Target |")
    print("|---|---|---|---|---|")
    compare_cases(Case("64 B", put_small, get_small, 60_000),
                  [Case("push, pop, copy and ack", push_small, pop_small, 2_000_000, 20)],
                  round_count, 1024, None)
    compare_cases(Case("6 MB", put_frames, get_frames, 40),
                  [Case("filled and read in place", fill_frames, view_frames, 1500, 50),
                   Case("copied in by push", push_frames, view_frames, 600),
                   Case("a view kept past the ack", fill_frames, keep_frames, 200)],
                  round_count, 4, FRAME_SIZE)


if __name__ == "__main__":
    main(int(sys.argv[1]))
