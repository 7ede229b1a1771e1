"""A bar chart of the headline rows, as SVG."""

from html import escape

from report.runs import Placement
from report.tables import format_value, is_weir

# A title, the workload, and the metric that the bars show.
_PANELS = [
    ("64 B, items a second (longer is better)", "stream/64B", "per_second"),
    ("1 KiB, items a second (longer is better)", "stream/1KiB", "per_second"),
    ("64 KiB, items a second (longer is better)", "copy/64KiB", "per_second"),
    ("64 B round trip, spinning (shorter is better)", "trip/spinning", "ns"),
]
# Of transports with the same label, the best is drawn.
_LABELS = {
    "weir": "weir",
    "weir_defaults": "weir, all defaults",
    "aeron_invoked": "Aeron IPC",
    "aeron_threaded": "Aeron IPC",
    "aeron_pausing": "Aeron IPC, with pauses",
    "iceoryx": "iceoryx",
    "iceoryx2": "iceoryx2",
    "boost": "Boost message_queue",
    "socket": "Unix socket",
    "zeromq": "ZeroMQ",
    "moodycamel": "moodycamel (threads)",
    "ring": "bare ring",
    "floor": "bare cache line",
}
_PANEL_WIDTH = 450
_LABEL_WIDTH = 150
_BAR_WIDTH = 215
_LINE_HEIGHT = 21
_PANEL_HEIGHT = 13 * _LINE_HEIGHT


def _draw_text(x: float, y: float, text: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escape(text)}</text>'


def _draw_panel(placement: Placement, title: str, workload: str, metric: str) -> list[str]:
    bars: list[tuple[float, str, str]] = []
    for label in dict.fromkeys(_LABELS.values()):
        rows = [f"{workload}/{name}" for name in _LABELS if _LABELS[name] == label]
        if best := placement.find_best(rows):
            bars.append((*best, label))
    values = [placement.get_median(row, metric) or 0 for _, row, _ in sorted(bars)]

    shapes = [_draw_text(10, _LINE_HEIGHT, title, 'font-weight="bold"')]
    for line, ((_, row, label), value) in enumerate(zip(sorted(bars), values), start=2):
        y = line * _LINE_HEIGHT
        width = max(_BAR_WIDTH * value / max(values), 1)
        colour = "#0b6bcb" if is_weir(row) else "#a6adb5"
        shapes += [
            _draw_text(_LABEL_WIDTH - 6, y, label, 'text-anchor="end"'),
            f'<rect x="{_LABEL_WIDTH}" y="{y - 12}" width="{width:.1f}" height="15" '
            f'fill="{colour}"/>',
            _draw_text(_LABEL_WIDTH + width + 6, y, format_value(metric, value)),
        ]
    return shapes


def draw_chart(placement: Placement) -> str:
    width, height = 2 * _PANEL_WIDTH, 2 * _PANEL_HEIGHT + _LINE_HEIGHT
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12" fill="#1f2328">',
        f'<rect width="{width}" height="{height}" fill="white"/>',
    ]
    for index, panel in enumerate(_PANELS):
        x, y = index % 2 * _PANEL_WIDTH, index // 2 * _PANEL_HEIGHT
        parts += [f'<g transform="translate({x} {y})">', *_draw_panel(placement, *panel), "</g>"]
    caption = f"Two pinned cores, with a floor of {format_value('ns', placement.floor)}. Medians."
    parts += [_draw_text(10, height - 10, caption, 'fill="#59636e"'), "</svg>"]
    return "\n".join(parts) + "\n"
