"""weir's performance targets. Every metric in a comparison is a time, so lower is better."""

from dataclasses import dataclass


@dataclass(frozen=True)
class _Comparison:
    workload: str
    row: str
    baselines: list[str]  # The row is compared with the best of these.
    ratio: float
    metric: str = "ns"


class Speedup(_Comparison):
    """The baseline takes at least `ratio` times as long."""


class Slowdown(_Comparison):
    """The row takes at most `ratio` times as long as the baseline."""


@dataclass(frozen=True)
class Bound:
    """The metric itself is at most, or at least, `limit`."""

    workload: str
    row: str
    metric: str
    limit: float
    at_least: bool = False


Target = Speedup | Slowdown | Bound

_AERON = ["aeron_invoked", "aeron_threaded"]
_BASELINES = [*_AERON, "aeron_pausing", "iceoryx", "iceoryx2", "boost", "socket", "zeromq"]


def _rows(workload: str, *transports: str) -> list[str]:
    return [f"{workload}/{transport}" for transport in transports]


_BOOST = _rows("stream/64B", "boost")
_AERON_64B = _rows("stream/64B", *_AERON)
_AERON_TRIP = _rows("trip/spinning", *_AERON)
_BLOCKING_TRIP = _rows("trip/waiting", "boost", "socket")
_SPINNING = "trip/spinning/weir"

TARGETS: list[Target] = [
    Speedup("64 B", "stream/64B/weir", _AERON_64B, 2),
    Speedup("64 B", "stream/64B/weir", _rows("stream/64B", "aeron_pausing"), 2),
    Speedup("64 B", "stream/64B/weir", _rows("stream/64B", "iceoryx2"), 10),
    Speedup("64 B", "stream/64B/weir", _BOOST, 20),
    Speedup("64 B, all defaults", "stream/64B/weir_defaults", _BOOST, 8),
    Speedup("1 KiB", "stream/1KiB/weir", _rows("stream/1KiB", *_AERON), 2),
    Speedup("1 KiB", "stream/1KiB/weir", _rows("stream/1KiB", "aeron_pausing"), 2),
    Speedup("1 KiB", "stream/1KiB/weir", _rows("stream/1KiB", "iceoryx2"), 10),
    Speedup("64 B in batches", "batch/256/weir", _AERON_64B, 4),
    Speedup("64 B in batches", "batch/256/weir", _rows("batch/256", "moodycamel"), 1),
    *(
        Speedup(f"{size} copied (either suffices)", f"{prefix}/weir", _rows(prefix, *names), ratio)
        for size, prefix in [("64 KiB", "copy/64KiB"), ("1 MiB", "copy/1MiB")]
        for names, ratio in [(_BASELINES, 1), (["ring"], 0.9)]
    ),
    Slowdown("Spinning round trip, p50", _SPINNING, _rows("trip/spinning", "floor"), 1.5),
    Speedup("Spinning round trip, p50", _SPINNING, _AERON_TRIP, 1),
    Speedup("Spinning round trip, p99", _SPINNING, _AERON_TRIP, 1, "p99"),
    Speedup("Spinning round trip, p50", _SPINNING, _rows("trip/spinning", "iceoryx2"), 4),
    Speedup("Round trip, default waiting", "trip/waiting/weir", _BLOCKING_TRIP, 20),
    Slowdown("Loaned 4 MiB, round trip", "loan/4MiB/weir", _rows("loan/64B", "weir"), 2),
    Speedup("100 items a second, p50", "trickle/100Hz/weir", _rows("trickle/100Hz", "socket"), 1),
    Bound("100 items a second, both ends' use of a core", "trickle/100Hz/weir", "cpu_percent", 1),
    Speedup("8 producers and 8 consumers", "crowd/8x8/weir", _rows("crowd/8x8", "boost"), 10),
    Bound("8 by 8, least share over an equal one", "crowd/8x8/weir", "least_share", 0.5, True),
    Speedup("Half of peak load, p99.9", "load/half/weir", _rows("load/half", *_AERON), 1, "p999"),
    Bound("Piped lines (either suffices)", "pipe/short/weir", "per_second", 1e7, True),
    Slowdown("Piped lines (either suffices)", "pipe/short/weir", _rows("pipe/short", "cat"), 3),
    Bound("A holder is killed, p99", "recovery/holder/weir", "p99", 5e6),
    Bound("A parked producer is killed, p99", "recovery/parked/weir", "p99", 5e6),
    Bound("A producer is killed with loans, p99", "recovery/borrower/weir", "p99", 5e6),
    *(
        Speedup(f"Through a dispatcher, {policy}", f"dispatch/{policy}/weir", _BOOST, 5)
        for policy in ["demand", "broadcast", "partition", "scoped"]
    ),
    Slowdown("Routing to 64 consumers", "consumers/64/weir", _rows("consumers/2", "weir"), 1.5),
    Slowdown("64 consumer processes", "workers/64/weir", _rows("workers/2", "weir"), 1.5),
    Slowdown("1,024 partitions", "partitions/1024/weir", _rows("partitions/4", "weir"), 1.5),
    Slowdown("1,024 types", "types/1024/weir", _rows("types/4", "weir"), 1.5),
    Slowdown("Push to 16 subscribers", "fanout/16/weir", _rows("fanout/1", "weir"), 1.2),
    Slowdown("Capacity of a million", "capacity/1000000/weir", _rows("capacity/1024", "weir"), 1.5),
    Slowdown("Backlog of a million", "backlog/1000000/weir", _rows("backlog/0", "weir"), 1.5),
    Slowdown("100,000 retries", "retrying/100000/weir", _rows("retrying/0", "weir"), 1.5),
    Slowdown("1,000 idle peers", "idle/1000/weir", _rows("idle/0", "weir"), 1.5),
]
