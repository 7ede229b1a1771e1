"""The Markdown tables for one placement of the cores."""

from report.runs import Placement
from report.targets import TARGETS, Bound, Speedup, Target

Cells = list[str]


def _format_scaled(value: float, units: list[tuple[float, str]]) -> str:
    size, unit = next((unit for unit in units if value >= unit[0] * 0.9995), units[-1])
    return f"{value / size:.3g} {unit}"


def format_value(metric: str, value: float) -> str:
    if metric.endswith("per_second"):
        return _format_scaled(value, [(1e9, "G/s"), (1e6, "M/s"), (1e3, "k/s"), (1, "/s")])
    if metric == "cpu_percent":
        return f"{value:.3g}%"
    if metric == "least_share":
        return f"{value:.2f}"
    return _format_scaled(value, [(1e9, "s"), (1e6, "ms"), (1e3, "µs"), (1, "ns")])


def _format_ratio(ratio: float) -> str:
    return f"{ratio:,.0f} ×" if ratio >= 100 else f"{ratio:.3g} ×"


def _format_table(title: str, header: Cells, lines: list[Cells]) -> str:
    if not lines:
        return ""
    rows = [header, ["---"] * len(header), *lines]
    return f"### {title}\n\n" + "".join(f"| {' | '.join(row)} |\n" for row in rows) + "\n"


def _shorten_name(row: str, reference_row: str) -> str:
    workload, transport = row.rsplit("/", 1)
    return transport if reference_row.startswith(f"{workload}/") else row


def _evaluate_target(target: Target, placement: Placement) -> Cells | None:
    value = placement.get_median(target.row, target.metric)
    if value is None:
        return None
    cells = [target.workload, format_value(target.metric, value)]
    if isinstance(target, Bound):
        limit = format_value(target.metric, target.limit)
        goal = f"at least {limit}" if target.at_least else f"at most {limit}"
        met = value >= target.limit if target.at_least else value <= target.limit
        return [*cells, "", "", goal, "met" if met else "**missed**"]

    faster = isinstance(target, Speedup)
    goal = f"{target.ratio:g} × as fast" if faster else f"at most {target.ratio:g} × the time"
    best = placement.find_best(target.baselines, target.metric)
    if best is None:
        return [*cells, _shorten_name(target.baselines[0], target.row), "", goal, "not compared"]
    other, other_row = best
    ratio = other / value if faster else value / other
    met = ratio >= target.ratio if faster else ratio <= target.ratio
    baseline = f"{format_value(target.metric, other)} ({_shorten_name(other_row, target.row)})"
    return [*cells, baseline, _format_ratio(ratio), goal, "met" if met else "**missed**"]


def is_weir(row: str) -> bool:
    return row.rsplit("/", 1)[1].startswith("weir")


def _find_baselines(row: str, placement: Placement) -> list[str]:
    """The other transports on the same workload or, if there are none, the family's first row."""
    family, workload, transport = row.split("/")
    rows = [other for other in placement.all_rows if other.startswith(f"{family}/")]
    baselines = [other for other in rows if other.split("/")[1] == workload and not is_weir(other)]
    first = next(other for other in rows if other.endswith(f"/{transport}"))
    return baselines or ([] if first == row else [first])


def _rank_rows(placement: Placement) -> list[Cells]:
    gaps: list[tuple[float, Cells]] = []
    for row in filter(is_weir, placement.rows):
        value = placement.get_median(row)
        best = placement.find_best(_find_baselines(row, placement))
        if value is not None and best is not None:
            baseline = f"{format_value('ns', best[0])} ({_shorten_name(best[1], row)})"
            ratio = value / best[0]
            gaps.append((ratio, [row, format_value("ns", value), baseline, _format_ratio(ratio)]))
    return [cells for _, cells in sorted(gaps, reverse=True)]


def _format_row(row: str, placement: Placement) -> Cells:
    def format_cell(metric: str) -> str:
        value = placement.get_median(row, metric)
        return "" if value is None else format_value(metric, value)

    rate = placement.get_median(row, "per_second")
    size = placement.get_median(row, "item_bytes")
    offered = format_cell("offered_per_second")
    notes = [
        f"{rate * size / 1e9:.3g} GB/s" if rate and size and size >= 1024 else "",
        f"at {offered}, {format_cell('cpu_percent')} of a core" if offered else "",
        f"least share {format_cell('least_share')}" if format_cell("least_share") else "",
    ]
    times = [run.measurements["ns"] for run in placement.rows[row]]
    spread = f"{len(times)}: {format_value('ns', min(times))} to {format_value('ns', max(times))}"
    return [row, *map(format_cell, ["ns", "per_second", "p99", "p999"]), "".join(notes), spread]


def format_report(placement: Placement) -> str:
    verdicts = [cells for target in TARGETS if (cells := _evaluate_target(target, placement))]
    return (
        f"## {placement.name} (floor {format_value('ns', placement.floor)})\n\n"
        + _format_table("Targets", ["Work", "weir", "Best", "Ratio", "Target", "Result"], verdicts)
        + _format_table(
            "Distance from the best baseline, worst first",
            ["Row", "weir", "Best", "weir's time over it"],
            _rank_rows(placement),
        )
        + _format_table(
            "Every row",
            ["Row", "Per item, or p50", "Rate", "p99", "p99.9", "Notes", "Runs"],
            [_format_row(row, placement) for row in placement.rows],
        )
    )
