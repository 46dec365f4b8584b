"""Benchmark rows as the tables and the chart of docs/reference/performance.md."""

import re
import statistics

import matplotlib.figure

from tests.support.processes import ROOT

PAGE = ROOT / "docs" / "reference" / "performance.md"
CHART = ROOT / "docs" / "reference" / "performance.svg"
HEADING = "| measure | mqgate | beside | ratio (lowest–highest) | target |\n|---|--:|--:|--:|---|"  # noqa: RUF001
# A published row that has a target: its name, peer, three ratios, and the bound.
_TARGETED = re.compile(
    r"^\| (.+?) \| .+? \| (.+?): .+? \| ([\d.]+) \(([\d.]+).([\d.]+)\) \| at (most|least) ([\d.]+)",
    re.MULTILINE,
)


def _figure(values):
    value = statistics.median(values)
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def line(row):
    bound = f"at most {row.at_most}" if row.at_most else row.at_least and f"at least {row.at_least}"
    target = f"{bound}: {'met' if row.met else '**missed**'}" if bound else ""
    if row.is_noise:
        target = "no verdict: the peer's figure is lost in noise"
    return (
        f"| {row.name} | {_figure(row.ours)} {row.unit} | {row.peer}: {_figure(row.theirs)}"
        f" | {row.ratio:.2f} ({min(row.ratios):.2f}–{max(row.ratios):.2f}) | {target} |"  # noqa: RUF001
    )


def publish(name, rows):
    """Replace the table that follows `<!-- NAME -->` on the page, and draw the chart again."""
    table = "\n".join([f"<!-- {name} -->", HEADING, *map(line, rows)]) + "\n"
    page, found = re.subn(rf"<!-- {name} -->\n(\|.*\n)*", lambda _: table, PAGE.read_text())
    if not found:
        raise ValueError(f"{PAGE} has no place marked <!-- {name} -->")
    PAGE.write_text(page)
    _draw(_TARGETED.findall(page))


def _draw(rows):
    figure = matplotlib.figure.Figure(figsize=(10, 1.2 + 0.24 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for place, (_, _, *ratios, kind, bound) in enumerate(rows):
        ratio, low, high = (max(float(each), 0.01) for each in ratios)
        # The share of its allowance that mqgate uses, whichever way the target points.
        used, *ends = (
            each / float(bound) if kind == "most" else float(bound) / each
            for each in (ratio, low, high)
        )
        axes.barh(place, used, color="#3a7ca5" if used <= 1 else "#d1603d")
        axes.plot(ends, [place, place], color="black", linewidth=0.8)
    axes.set_yticks(range(len(rows)), [f"{name} (to {peer})" for name, peer, *_ in rows], size=8)
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.set_xlim(0, min(axes.get_xlim()[1], 3))
    axes.axvline(1, color="black", linestyle="--", linewidth=1)
    axes.set_xlabel("share of the target used (left of the line is met)")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "mqgate"}):
        figure.savefig(CHART, metadata={"Date": None, "Creator": None})
