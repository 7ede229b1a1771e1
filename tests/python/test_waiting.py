import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

import weir
from support import (
    TEST_TIMEOUT, create_queue, get_exit_status_with_daemon, get_parked_items, get_queued_items,
    is_consumer_blocked, pop_bytes, read_line, run_script, wait_until,
)


def test_other_threads_run_during_a_pop_and_sigint_leaves_the_consumer_usable() -> None:
    queue = create_queue()
    with run_script("""
        import threading
        consumer = weir.Consumer(queue := weir.Queue.open("q"))
        def count():
            while not queue.info().consumers[0].asleep: pass
            print(sum(1 for _ in range(1000000)))
        threading.Thread(target=count).start()
        try: consumer.pop()
        except KeyboardInterrupt: print("interrupted")
        print(consumer.pop().text())
    """) as child:
        assert read_line(child) == "1000000"
        child.send_signal(signal.SIGINT)
        assert read_line(child) == "interrupted"
        weir.Producer(queue).push("next")
        assert read_line(child) == "next"


def test_a_parked_push_keeps_its_position_through_a_handler_and_sigint_withdraws_it() -> None:
    queue = create_queue("first", capacity=1)
    with run_script("""
        signal.signal(signal.SIGUSR1, lambda *_: print("handled"))
        producer = weir.Producer(weir.Queue.open("q"))
        try: producer.push("early")
        except KeyboardInterrupt as error: print(error.pushed)
        producer.push("again")
    """) as child, ThreadPoolExecutor() as pool, weir.Producer(queue) as producer:
        wait_until(lambda: get_parked_items(queue))
        pool.submit(producer.push, "late")
        wait_until(lambda: len(get_parked_items(queue)) == 2)
        child.send_signal(signal.SIGUSR1)
        assert read_line(child) == "handled"
        assert get_parked_items(queue) == [b"early", b"late"]
        child.send_signal(signal.SIGINT)
        assert read_line(child) == "0"
        consumer = weir.Consumer(queue)
        assert [pop_bytes(consumer) for _ in range(3)] == [b"first", b"late", b"again"]


def test_a_handler_that_uses_the_waiting_handle_gets_an_error() -> None:
    queue = create_queue("first", capacity=1)
    with run_script("""
        producer = weir.Producer(weir.Queue.open("q"))
        signal.signal(signal.SIGUSR1, lambda *_: producer.push("inner"))
        try: producer.push("outer")
        except weir.Error as error: print(error)
    """) as child:
        wait_until(lambda: get_parked_items(queue))
        child.send_signal(signal.SIGUSR1)
        assert "signal handler" in read_line(child)
    assert get_queued_items(queue) == [b"first"]


@pytest.mark.parametrize("size", [8, 70_000])
def test_threads_that_share_handles_move_each_item_once(size: int) -> None:
    queue = create_queue(capacity=4)
    producer, consumer = weir.Producer(queue), weir.Consumer(queue)

    def produce(start: int) -> None:
        for number in range(start, start + 200):
            producer.push(number.to_bytes(size, "little"))

    def consume() -> list[int]:
        numbers = []
        for message in consumer:
            with message:
                numbers.append(int.from_bytes(message.bytes(), "little"))
        return numbers

    with ThreadPoolExecutor(6) as pool:
        consumers = [pool.submit(consume) for _ in range(3)]
        list(pool.map(produce, [0, 200, 400]))
        queue.close()
        assert sorted(n for entry in consumers for n in entry.result()) == list(range(600))


def test_a_call_on_a_locked_handle_times_out_and_close_cancels_the_owner() -> None:
    consumer = weir.Consumer(queue := create_queue())
    with ThreadPoolExecutor() as pool, consumer:
        first = pool.submit(consumer.pop)
        wait_until(lambda: is_consumer_blocked(queue))
        with pytest.raises(weir.TimedOut):
            consumer.pop(timeout=0.05)
        assert consumer.try_pop() is None
    assert isinstance(first.exception(), weir.Cancelled)
    assert queue.info().consumers == []


def test_the_interpreter_exits_cleanly_with_busy_daemon_threads() -> None:
    create_queue()
    with run_script("""
        import threading
        def poll(ready):
            consumer = weir.Consumer(weir.Queue.open("q"))
            while True:
                try: consumer.pop(timeout=0.0001)
                except weir.TimedOut: ready.set()
        threading.Thread(target=poll, args=[ready := threading.Event()], daemon=True).start()
        ready.wait()
    """) as child:
        assert child.wait(TEST_TIMEOUT) == 0


@pytest.mark.parametrize("call", [
    "weir.Dispatcher(queue, weir.policy.Partition(1, block_forever)).run()",
    "weir.Producer(queue).push_batch(block_forever(n) for n in range(2))",
])
def test_the_interpreter_exits_cleanly_with_a_daemon_thread_in_a_callback(call: str) -> None:
    weir.Producer(weir.Queue.create("q", mode="dispatched")).push("x")
    assert get_exit_status_with_daemon(f"queue = weir.Queue.open('q'); {call}") == 0


def test_a_signal_on_another_thread_interrupts_a_batch_that_keeps_advancing() -> None:
    create_queue(capacity=1)
    with run_script("""
        import threading, time
        queue = weir.Queue.open("q")
        def consume():
            for message in weir.Consumer(queue):
                message.ack()
                if message.sequence == 5: signal.raise_signal(signal.SIGINT)
                time.sleep(0.001)
        threading.Thread(target=consume, daemon=True).start()
        try: weir.Producer(queue).push_batch(["a"] * 10_000)
        except KeyboardInterrupt as error: print(error.pushed, queue.info().pushed)
    """) as child:
        reported, admitted = map(int, read_line(child).split())
    assert reported == admitted < 10_000


def test_a_child_forked_by_a_handler_does_not_withdraw_the_parents_push() -> None:
    queue = create_queue("first", capacity=1)
    with run_script("""
        import os, sys
        def fork(*_):
            if (child := os.fork()) == 0: sys.exit(3)
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        signal.signal(signal.SIGUSR1, fork)
        weir.Producer(weir.Queue.open("q")).push("parked")
    """) as child:
        wait_until(lambda: get_parked_items(queue))
        child.send_signal(signal.SIGUSR1)
        assert (read_line(child), get_parked_items(queue)) == ("3", [b"parked"])
        assert pop_bytes(weir.Consumer(queue)) == b"first"
        assert child.wait(TEST_TIMEOUT) == 0


def test_a_handler_can_close_the_handle_that_is_blocked() -> None:
    queue = create_queue()
    with run_script("""
        consumer = weir.Consumer(weir.Queue.open("q"))
        signal.signal(signal.SIGUSR1, lambda *_: consumer.close())
        print(list(consumer))
    """) as child:
        wait_until(lambda: is_consumer_blocked(queue))
        child.send_signal(signal.SIGUSR1)
        assert (read_line(child), child.wait(TEST_TIMEOUT)) == ("[]", 0)
