"""`resize`, and the calls on dead letters."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pytest

import weir
from support import (
    TEST_TIMEOUT, create_queue, get_dead_items, get_queued_items, pop_bytes, read_line, run_script,
    wait_until,
)


def create_dead_letters(*items: bytes | str) -> weir.Queue:
    queue = create_queue(*items, max_attempts=1)
    weir.Consumer(queue).pop_batch(len(items)).nack()
    return queue


def test_resize_keeps_the_content_and_existing_handles() -> None:
    queue = create_dead_letters("dead")
    weir.Producer(queue).push("waiting", id="1")
    instance_id = queue.info().instance_id
    with run_script('weir.Queue.resize("q", capacity=7, backoff=1.5, max_attempts=3)') as child:
        assert child.wait(TEST_TIMEOUT) == 0
    info = queue.info()
    assert (info.capacity, info.backoff, info.max_attempts) == (7, 1.5, 3)
    assert (info.instance_id, info.closed, get_dead_items(queue)) == (instance_id, False, [b"dead"])
    assert not weir.Producer(queue).push("duplicate", id="1")
    assert pop_bytes(weir.Consumer(queue)) == b"waiting"


def test_large_items_are_viewed_in_place_after_a_resize() -> None:
    item = os.urandom(300_000)
    queue = create_queue(item, item, memory=1 << 21)
    with weir.Consumer(queue) as old_consumer, old_consumer.pop() as message:
        old_view = message.view()
    assert weir.Queue.resize("q", memory=1 << 23).info().memory == 1 << 23
    with weir.Consumer(queue).pop() as message:
        assert message.view() == old_view == item


def test_resize_is_refused_while_a_peer_is_attached() -> None:
    queue = create_queue("a", capacity=2)
    with run_script("""
        print((consumer := weir.Consumer(weir.Queue.open("q"))).closed)
        signal.pause()
    """) as child:
        assert read_line(child) == "False"
        with pytest.raises(weir.BusyError, match=str(child.pid)):
            weir.Queue.resize("q", capacity=4)
    assert queue.info().capacity == 2
    assert get_queued_items(weir.Queue.resize("q", capacity=4)) == [b"a"]


def test_only_the_chosen_dead_letters_are_requeued_or_purged() -> None:
    queue = create_dead_letters(*"abcde")
    assert (queue.requeue_dead_letters([]), queue.purge_dead_letters(sequences=())) == (0, 0)
    assert queue.requeue_dead_letters(iter([3, 1, 99])) == 2
    assert queue.purge_dead_letters({0}) == 1
    assert (get_queued_items(queue), get_dead_items(queue)) == ([b"b", b"d"], [b"c", b"e"])
    assert queue.purge_dead_letters() == 2


@pytest.mark.parametrize("sequences", [0, "0", b"\0", [0, -1], [0.0]])
def test_invalid_sequences_purge_nothing(sequences: Any) -> None:
    queue = create_dead_letters("a")
    with pytest.raises((TypeError, ValueError), match="sequences? must be"):
        queue.purge_dead_letters(sequences)
    assert get_dead_items(queue) == [b"a"]


def test_drain_passes_whole_items_and_keeps_one_that_dies_meanwhile() -> None:
    queue = create_dead_letters(large_item := os.urandom(100_000), "b", "c")
    drained: list[weir.ItemInfo] = []

    def consume(items: list[weir.ItemInfo]) -> None:
        drained.extend(items)
        weir.Producer(queue).push("new")
        weir.Consumer(queue).pop().nack()

    assert queue.drain_dead_letters(drained.extend, [1]) == 1
    assert queue.drain_dead_letters(consume) == 2
    assert [item.bytes for item in drained] == [b"b", large_item, b"c"]
    assert get_dead_items(queue) == [b"new"]


def test_drain_purges_only_the_lists_for_which_consume_returned() -> None:
    queue = create_dead_letters(*map(str, range(600)))
    drained: list[weir.ItemInfo] = []

    def consume_once(items: list[weir.ItemInfo]) -> None:
        if drained:
            raise OSError("the disk is full")
        drained.extend(items)

    with pytest.raises(OSError, match="the disk is full"):
        queue.drain_dead_letters(consume_once)
    assert queue.info().dead_letters == 600 - len(drained) > 0
    queue.drain_dead_letters(drained.extend)
    assert [int(item.bytes) for item in drained] == list(range(600))


def test_a_drain_that_is_killed_purges_nothing_and_releases_its_lock() -> None:
    queue = create_dead_letters("a")
    with run_script("""
        weir.Queue.open("q").drain_dead_letters(lambda items: (print(len(items)), signal.pause()))
    """) as child:
        assert read_line(child) == "1"
    assert queue.requeue_dead_letters() == 1


def test_an_invalid_consume_raises_and_purges_nothing() -> None:
    queue = create_dead_letters("a")

    async def consume_later(items: list[weir.ItemInfo]) -> None:
        pass

    with pytest.raises(TypeError, match="must be synchronous"):
        queue.drain_dead_letters(consume_later)
    with pytest.raises(weir.InvalidStateError, match="that it is draining"):
        queue.drain_dead_letters(lambda _: weir.Queue.open("q").purge_dead_letters())
    with pytest.raises(weir.InvalidStateError, match="that it is draining"):
        queue.drain_dead_letters(lambda _: weir.Queue.resize("q", capacity=8))
    assert queue.purge_dead_letters() == 1


def test_a_requeue_waits_for_another_threads_drain_without_the_gil() -> None:
    queue = create_dead_letters("a", "b")
    inode = os.stat(queue.info().path).st_ino
    draining = threading.Event()

    def wait_for_blocked_lock(items: list[weir.ItemInfo]) -> None:
        draining.set()
        wait_until(lambda: any(
            "->" in line and f":{inode} " in line
            for line in Path("/proc/locks").read_text().splitlines()))

    with ThreadPoolExecutor() as pool:
        drain = pool.submit(queue.drain_dead_letters, wait_for_blocked_lock, [0])
        assert draining.wait(TEST_TIMEOUT)
        assert (queue.requeue_dead_letters(), drain.result()) == (1, 1)
    assert get_queued_items(queue) == [b"b"]
