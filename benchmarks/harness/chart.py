"""A comparison as an SVG: a panel of bars for each timed step, each panel to its own scale."""

from __future__ import annotations

from collections.abc import Iterator
from html import escape

from benchmarks.harness.figures import TIMED_ROWS, Comparison
from benchmarks.harness.report import OURS

MARGIN, PANEL_WIDTH, COLUMNS = 20, 400, 2
NAME_WIDTH, LONGEST_BAR, LINE, BAR_HEIGHT = 105, 220, 22, 14
HEADING_HEIGHT = 70
# The background is painted, so that the chart reads on a dark page too.
STYLE = (
    "text{font:13px sans-serif;fill:#1f2328}.strong{font-weight:600}.note{font-size:12px;fill:#59636e}"
    ".ours{fill:#0969da}.peer{fill:#afb8c1}"
)


def draw(comparison: Comparison) -> str:
    panels = {row: bars for row in TIMED_ROWS if (bars := _bars(comparison, row))}
    rows, shapes, top = list(panels), [], HEADING_HEIGHT
    for first in range(0, len(rows), COLUMNS):
        side_by_side = rows[first : first + COLUMNS]
        for column, row in enumerate(side_by_side):
            shapes += _panel(comparison, row, panels[row], MARGIN + column * PANEL_WIDTH, top)
        top += LINE * (2 + max(len(panels[row]) for row in side_by_side))
    width, title = MARGIN + COLUMNS * PANEL_WIDTH, "Median seconds on the test cloud; shorter is better"
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" role="img" width="{width}" viewBox="0 0 {width} {top}">',
        f"<title>{title}</title><style>{STYLE}</style>",
        '<rect width="100%" height="100%" fill="#fff"/>',
        _text(MARGIN, 28, f"{title}. Each panel has its own scale.", "strong"),
        _text(MARGIN, 48, f"{comparison.conditions}; {comparison.hardware}", "note"),
        *shapes,
        "</svg>\n",
    ]
    return "\n".join(lines)


def _bars(comparison: Comparison, row: str) -> dict[str, float]:
    return {tool: median for tool in comparison.tools if (median := comparison.median(tool, row))}


def _panel(comparison: Comparison, row: str, bars: dict[str, float], left: int, top: int) -> Iterator[str]:
    yield _text(left, top + BAR_HEIGHT, TIMED_ROWS[row].replace("`", ""), "strong")
    for place, (tool, seconds) in enumerate(bars.items(), start=1):
        x, y, length = left + NAME_WIDTH, top + place * LINE + 3, round(LONGEST_BAR * seconds / max(bars.values()))
        kind = "ours" if tool == OURS else "peer"
        yield _text(left, y + 12, comparison.tools[tool].title)
        yield f'<rect class="{kind}" x="{x}" y="{y}" width="{length}" height="{BAR_HEIGHT}" rx="2"/>'
        yield _text(x + length + 6, y + 12, f"{seconds:.1f} s")


def _text(x: int, y: int, words: str, style: str = "plain") -> str:
    return f'<text class="{style}" x="{x}" y="{y}">{escape(words)}</text>'
