import contextlib
import signal
import sys
import threading
from collections.abc import Iterator
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest

import weir
from support import TEST_TIMEOUT, get_exit_status_with_daemon, read_line, run_script, wait_until
from weir import jobs


@pytest.fixture
def store(tmp_path: Path) -> jobs.Store:
    return jobs.Store(tmp_path / "jobs.db")


@contextlib.contextmanager
def run_processor(store: jobs.Store, pool: jobs.Pool) -> Iterator[None]:
    stop = weir.Stop()
    processor = jobs.Processor(store, [pool], log=lambda line: None)
    thread = threading.Thread(target=lambda: processor.run(stop=stop))
    thread.start()
    try:
        yield
    finally:
        stop.request()
        thread.join()


def test_a_job_is_stored_as_it_was_given(store: jobs.Store) -> None:
    at = datetime(2100, 1, 2, 3, 4, 5, 6, timezone(timedelta(hours=2)))
    added = store.enqueue("t", b"\0\xff", at=at, tenant="acme", priority=-3, unique_id="u")
    assert store.enqueue("t", tenant="acme", unique_id="u") == (added.id, True)
    [job] = store.list(state="waiting", tenant="acme")
    assert (job.payload, job.due, job.options.priority) == (b"\0\xff", at, -3)
    assert store.counts() == {("t", "waiting"): 1}
    with pytest.raises(weir.TimedOut):
        store.wait(added.id, timeout=0.01)
    assert store.cancel(added.id) and store.wait(added.id).state == "cancelled"
    assert (store.prune(0), store.find(added.id)) == (1, None)


def test_a_bulk_enqueue_is_atomic(store: jobs.Store) -> None:
    with pytest.raises(weir.Error):
        store.enqueue_many([jobs.NewJob("t"), jobs.NewJob("t", delay=float("inf"))])
    assert store.list() == []


def test_schedules_and_rates_read_back(store: jobs.Store) -> None:
    cron = jobs.Cron("0 9 * * *", "Europe/Berlin")
    store.enqueue_every(cron, "t", unique_id="a")
    store.enqueue_every(timedelta(minutes=1), "t", unique_id="b")
    assert {entry.name: entry.every for entry in store.schedules()} == {"a": cron, "b": 60}
    assert store.unschedule("a")
    store.set_limit("api", jobs.Rate(5, 2))
    assert store.rates() == {"api": jobs.Rate(5, 2)} and store.remove_limit("api")


def test_a_handlers_value_verdict_or_exception_decides_the_job(store: jobs.Store) -> None:
    def handle(job: jobs.Job) -> jobs.Verdict | bytes:
        if job.payload == b"flaky" and job.attempt == 1:
            raise ValueError("not yet")
        return jobs.error("no good") if job.payload == b"bad" else job.payload.upper()

    added = store.enqueue_many(jobs.NewJob("t", payload) for payload in ["fine", "flaky", "bad"])
    with run_processor(store, jobs.Pool("t", handle, count=2, backoff=jobs.Backoff(0.001, 0.001))):
        finished = [store.wait(entry.id, timeout=TEST_TIMEOUT) for entry in added]
    assert [(job.state, job.attempt, job.result) for job in finished] == [
        ("done", 1, b"FINE"), ("done", 2, b"FLAKY"), ("failed", 1, b"no good")]
    assert "ValueError: not yet" in finished[1].error


def test_a_linked_python_worker_serves_jobs(store: jobs.Store) -> None:
    worker = "import os, weir.jobs; weir.jobs.serve(lambda job: os.environ['WORD'])"
    pool = jobs.Pool(
        "t", command=[sys.executable, "-c", worker], linked=True, environment={"WORD": "hello"})
    with run_processor(store, pool):
        assert store.wait(store.enqueue("t").id, timeout=TEST_TIMEOUT).result == b"hello"


def test_sigint_lets_the_running_job_finish(store: jobs.Store) -> None:
    added = store.enqueue("t")
    with run_script(f"""
        import threading
        from weir import jobs
        interrupted = threading.Event()
        def interrupt(*_):
            interrupted.set()
            raise KeyboardInterrupt
        def handle(job):
            print("started")
            interrupted.wait()
        signal.signal(signal.SIGINT, interrupt)
        processor = jobs.Processor(jobs.Store({store.name!r}), [jobs.Pool("t", handle)])
        try: processor.run()
        except KeyboardInterrupt: print("drained")
    """) as child:
        assert read_line(child) == "started"
        child.send_signal(signal.SIGINT)
        assert (read_line(child), child.wait(TEST_TIMEOUT)) == ("drained", 0)
    assert store.wait(added.id, timeout=0).state == "done"


def test_halts_are_listed(store: jobs.Store) -> None:
    store.enqueue("t", limit="api/acme")
    with run_processor(store, jobs.Pool("t", lambda _: jobs.rate_limited(3600, "api"))):
        wait_until(store.halts)
    assert [halt.limit for halt in store.halts()] == ["api"]


def test_the_interpreter_exits_cleanly_with_a_daemon_thread_in_a_handler() -> None:
    assert get_exit_status_with_daemon(
        "from weir import jobs; store = jobs.Store(os.environ['WEIR_DIR'] + '/daemon.db'); "
        "store.enqueue('t'); jobs.Processor(store, [jobs.Pool('t', block_forever)]).run()"
    ) == 0


def test_the_interpreter_exits_with_a_processor_in_a_global(tmp_path: Path) -> None:
    with run_script(f"""
        from weir import jobs
        store = jobs.Store("{tmp_path}/jobs.db")
        processor = jobs.Processor(store, [jobs.Pool("t", len)], log=print)
    """) as child:
        assert child.wait(TEST_TIMEOUT) == 0


def test_an_async_handler_is_refused(store: jobs.Store) -> None:
    async def handle(_: jobs.Job) -> None:
        pass

    with pytest.raises(TypeError, match="async"):
        jobs.Processor(store, [jobs.Pool("t", handle)])  # type: ignore[arg-type]
