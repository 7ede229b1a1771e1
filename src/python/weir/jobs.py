"""Durable jobs, kept in SQLite or PostgreSQL.

A handler returns a verdict, or a value, or None for `ok()`. An exception counts as `retry`.
"""

from datetime import timedelta

from . import _weir

if not hasattr(_weir, "Store"):
    raise ImportError(
        "this weir was built without jobs; install their development packages, which "
        "docs/install.md lists, and reinstall with WEIR_JOBS=ON and pip's --no-cache-dir"
    )

from ._job_types import (
    Backoff, Cron, Enqueued, Halt, Job, JobInfo, JobOptions, NewJob, Pool, Rate, ScheduleInfo,
    State, Verdict,
)
from ._weir import Processor, Store, serve

__all__ = [
    "Backoff", "Cron", "Enqueued", "Halt", "Job", "JobInfo", "JobOptions", "NewJob", "Pool",
    "Processor", "Rate", "ScheduleInfo", "State", "Store", "Verdict", "error", "ok", "rate_limited",
    "retry", "serve",
]


def ok(value: bytes | str = b"") -> Verdict:
    """The job is done, and `value` is stored as its result."""
    return Verdict("ok", value)


def retry(reason: str = "") -> Verdict:
    """The job runs again after a back-off, if it has an attempt left."""
    return Verdict("retry", reason)


def rate_limited(interval: float | timedelta, limit: str = "") -> Verdict:
    """Count no attempt, and halt the jobs under `limit` (default: this job's) for `interval`."""
    return Verdict("rate_limited", limit, interval)


def error(reason: str) -> Verdict:
    """The job has failed permanently."""
    return Verdict("error", reason)
