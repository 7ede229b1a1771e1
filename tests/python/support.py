import asyncio
import contextlib
import functools
import subprocess
import sys
import textwrap
import time
from collections.abc import Callable, Coroutine, Iterator
from typing import Any, ParamSpec

import weir

TEST_TIMEOUT = 30
LONG_DELAY = 3600  # No test lasts this many seconds.

_P = ParamSpec("_P")


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + TEST_TIMEOUT
    while not condition():
        assert time.monotonic() < deadline, f"condition is still false after {TEST_TIMEOUT} s"
        time.sleep(0.002)


async def wait_until_async(condition: Callable[[], object]) -> None:
    while not condition():
        await asyncio.sleep(0.001)


def run_in_event_loop(test: Callable[_P, Coroutine[None, None, None]]) -> Callable[_P, None]:
    @functools.wraps(test)
    def run(*args: _P.args, **kwargs: _P.kwargs) -> None:
        asyncio.run(asyncio.wait_for(test(*args, **kwargs), TEST_TIMEOUT))

    return run


def create_queue(*items: bytes | str, **options: Any) -> weir.Queue:
    queue = weir.Queue.create("q", **options)
    weir.Producer(queue).push_batch(items)
    return queue


def pop_bytes(consumer: weir.Consumer) -> bytes:
    with consumer.pop(timeout=TEST_TIMEOUT) as message:
        return message.bytes()


def get_parked_items(queue: weir.Queue) -> list[bytes]:
    return [entry.item.bytes for entry in queue.info().parked]


def get_queued_items(queue: weir.Queue) -> list[bytes]:
    return [entry.bytes for entry in queue.info().items]


def get_dead_items(queue: weir.Queue) -> list[bytes]:
    return [entry.bytes for entry in queue.info().dead]


def is_consumer_blocked(queue: weir.Queue) -> bool:
    return any(entry.asleep for entry in queue.info().consumers)


@contextlib.contextmanager
def run_script(source: str) -> Iterator["subprocess.Popen[str]"]:
    """Runs `source` in a process that handles SIGINT even if the test runner ignores it."""
    prelude = "import signal, weir\nsignal.signal(signal.SIGINT, signal.default_int_handler)\n"
    command = [sys.executable, "-u", "-c", prelude + textwrap.dedent(source)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def read_line(process: "subprocess.Popen[str]") -> str:
    assert process.stdout is not None
    return process.stdout.readline().strip()


def get_exit_status_with_daemon(statements: str) -> int:
    """Exits while a daemon thread, running `statements`, is inside its call of `block_forever`."""
    with run_script(f"""
        import os, sys, threading, time
        def block_forever(_):
            ready.set()
            while True: time.sleep(0.001)
        def work(): {statements}
        class ExitDelay:  # Delays finalization, so that the daemon requests the GIL during it.
            def __del__(self, sleep=time.sleep): sleep(0.2)
        sys.exit_delay = ExitDelay()
        ready = threading.Event()
        threading.Thread(target=work, daemon=True).start()
        ready.wait()
    """) as child:
        return child.wait(TEST_TIMEOUT)
