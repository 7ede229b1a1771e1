"""Benchmark runs, grouped by the placement of the two cores."""

import json
from dataclasses import dataclass
from statistics import median
from typing import Any

# Google Benchmark's own fields, which are not measurements of a row.
_IGNORED_FIELDS = {
    "family_index",
    "per_family_instance_index",
    "repetitions",
    "repetition_index",
    "threads",
    "iterations",
    "real_time",
    "cpu_time",
}
# Cores count as far apart when the floor is this many times the 2nd percentile of all floors.
_FAR_FLOOR_RATIO = 2.5


@dataclass(frozen=True)
class Run:
    row: str
    measurements: dict[str, float]
    error: str = ""

    @staticmethod
    def from_benchmark(entry: dict[str, Any]) -> "Run":
        measurements = {
            name: float(value)
            for name, value in entry.items()
            if isinstance(value, (int, float)) and name not in _IGNORED_FIELDS
        }
        row = entry["name"].split("/iterations:")[0]
        return Run(row, measurements, entry.get("error_message", ""))

    @staticmethod
    def from_line(line: str) -> "Run":
        fields = json.loads(line)
        return Run(fields["row"], fields["figures"], fields.get("error", ""))

    def to_line(self) -> str:
        fields = {"row": self.row, "figures": self.measurements, "error": self.error}
        return json.dumps(fields) + "\n"

    def get_floors(self) -> tuple[float, float]:
        return self.measurements["floor_before"], self.measurements["floor_after"]


class Placement:
    """The runs that began and ended with the cores the same distance apart."""

    def __init__(self, name: str, runs: list[Run], all_rows: list[str]) -> None:
        self.name = name
        self.all_rows = all_rows  # In the order they ran, whatever their placement.
        self.run_count = len(runs)
        self.floor = median(floor for run in runs for floor in run.get_floors())
        by_row = {row: [run for run in runs if run.row == row] for row in all_rows}
        self.rows = {row: row_runs for row, row_runs in by_row.items() if row_runs}

    def get_median(self, row: str, name: str = "ns") -> float | None:
        """The median over the row's runs, or None if it has none here."""
        runs = self.rows.get(row, [])
        values = [run.measurements[name] for run in runs if name in run.measurements]
        return median(values) if values else None

    def find_best(self, rows: list[str], name: str = "ns") -> tuple[float, str] | None:
        """The lowest median among `rows`, and the row that has it."""
        medians = ((self.get_median(row, name), row) for row in rows)
        return min(((value, row) for value, row in medians if value is not None), default=None)


def group_by_placement(runs: list[Run]) -> list[Placement]:
    """Omits the runs that failed, and those during which the cores moved."""
    successful = [run for run in runs if not run.error]
    if not successful:
        return []
    floors = sorted(floor for run in successful for floor in run.get_floors())
    boundary = _FAR_FLOOR_RATIO * floors[len(floors) // 50]
    near = [run for run in successful if max(run.get_floors()) < boundary]
    far = [run for run in successful if min(run.get_floors()) >= boundary]
    rows = list(dict.fromkeys(run.row for run in successful))
    if near and far:
        return [
            Placement("Cores near each other", near, rows),
            Placement("Cores far apart", far, rows),
        ]
    return [Placement("One placement of the cores", near or far, rows)] if near or far else []
