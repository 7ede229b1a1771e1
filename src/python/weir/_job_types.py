"""The records that pass between `weir.jobs` and the compiled module."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import datetime, timedelta, timezone
from os import PathLike
from typing import Literal, NamedTuple

from ._weir import Stop

State = Literal["waiting", "running", "done", "failed", "cancelled"]

_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)


def to_microseconds(time: datetime) -> int:
    if not isinstance(time, datetime):
        raise TypeError(f"a time must be a datetime, not {type(time).__name__}")
    return (time.astimezone(timezone.utc) - _EPOCH) // timedelta(microseconds=1)


def from_microseconds(count: int) -> datetime:
    return _EPOCH + timedelta(microseconds=count)


@dataclass(frozen=True)
class NewJob:
    """A job that is due `delay` after `at`. A naive `at` is local time."""

    type: str
    payload: bytes | str = b""
    _: KW_ONLY
    at: datetime | None = None
    delay: float | timedelta = 0
    tenant: str = ""
    priority: int = 0
    unique_id: str = ""
    attempts: int | None = None
    timeout: float | timedelta | None = None
    limit: str = ""


class Enqueued(NamedTuple):
    """For a duplicate, nothing was added, and `id` is the earlier job's."""

    id: int
    duplicate: bool


@dataclass(frozen=True)
class JobOptions:
    tenant: str
    priority: int
    unique_id: str
    attempts: int
    timeout: float | None
    limit: str


@dataclass(frozen=True)
class JobInfo:
    """`result` is the handler's value if done, or the reason if failed."""

    id: int
    type: str
    payload: bytes
    options: JobOptions
    state: State
    attempt: int
    created: datetime
    due: datetime
    finished: datetime | None
    result: bytes
    error: str


@dataclass(frozen=True)
class Cron:
    """Minute, hour, day, month and weekday, as in crontab(5), in an IANA time zone."""

    expression: str
    zone: str = "UTC"


@dataclass(frozen=True)
class ScheduleInfo:
    name: str
    type: str
    payload: bytes
    options: JobOptions
    every: float | Cron
    next: datetime


@dataclass(frozen=True)
class Rate:
    """`count` starts in each `period`, evenly spaced, in bursts of up to `burst`."""

    count: int
    period: float | timedelta = 1
    burst: int = 1


@dataclass(frozen=True)
class Halt:
    """The scope of a `rate_limited` verdict: a limit, or a tenant's keyless jobs of a type."""

    limit: str
    type: str
    tenant: str
    until: datetime


@dataclass(frozen=True)
class Backoff:
    """The delay before a retry: `first`, doubled for each further attempt, up to `cap`."""

    first: float | timedelta
    cap: float | timedelta


@dataclass(frozen=True)
class Job:
    """A handler's argument. On a processor's thread, a timeout or cancel requests `stop`."""

    id: int
    type: str
    tenant: str
    limit: str
    payload: bytes
    attempt: int
    stop: Stop


@dataclass(frozen=True)
class Verdict:
    """The return value of `ok`, `retry`, `rate_limited` and `error`."""

    kind: Literal["ok", "retry", "rate_limited", "error"]
    text: bytes | str = b""
    interval: float | timedelta = 0


@dataclass(frozen=True)
class Pool:
    """The workers for one type of job: a `handler` on threads, or a `command` in processes.

    A command runs once for each job, unless it is `linked` and calls `serve`.
    """

    type: str
    handler: Callable[[Job], Verdict | bytes | str | None] | None = None
    _: KW_ONLY
    command: Sequence[str | PathLike[str]] = ()
    linked: bool = False
    count: int = 1
    tenant: str | None = None
    paused: bool = False
    timeout: float | timedelta | None = None
    backoff: Backoff | None = None
    directory: str | PathLike[str] = ""
    environment: Mapping[str, str] = field(default_factory=dict)
