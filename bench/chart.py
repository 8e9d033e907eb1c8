"""Draws the ratios in one or more of the benchmark's JSON files as a chart."""

import argparse
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure

Row = Mapping[str, Any]

_AHEAD, _BEHIND, _MARK = "#4477aa", "#cc6677", "#222222"
_INCHES_PER_ROW = 0.24
# Text stays text, and the same figures give the same file.
_STYLE: Any = {"svg.fonttype": "none", "svg.hashsalt": "adjoin", "font.size": 9}


def _draw_panel(axes: Any, device: str, rows: Sequence[Row]) -> None:
    for place, row in enumerate(rows):
        low, ratio, high = (
            row["ratio"][key] for key in ("lower_quartile", "median", "upper_quartile")
        )
        axes.barh(place, ratio - 1, 0.7, left=1, color=_AHEAD if ratio >= 1 else _BEHIND)
        axes.plot((low, high), (place, place), color=_MARK, linewidth=1)
        if row["must"] is not None:
            axes.plot(row["must"], place, "|", color=_MARK, markersize=11)
        axes.text(1.01, place, f"{ratio:.2f}", va="center", transform=axes.get_yaxis_transform())
    axes.set_yticks(range(len(rows)), [row["name"] for row in rows])
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.set_title(device, loc="left", fontweight="bold")
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.spines[["top", "right"]].set_visible(False)


def draw(documents: Sequence[Mapping[str, Any]], path: Path) -> None:
    """A panel for each device. The file's suffix picks its format. Failed rows are left out."""
    panels: dict[str, list[Row]] = {}
    for document in documents:
        for row in document["workloads"]:
            if row["ratio"] is not None:
                panels.setdefault(document["device"], []).append(row)
    if not panels:
        raise ValueError("no workload has a ratio to draw")
    heights = [len(rows) + 0.2 for rows in panels.values()]
    with mpl.rc_context(_STYLE):
        inches = _INCHES_PER_ROW * (sum(heights) + 1.5 * len(panels) + 2)
        figure = Figure((7, inches), layout="constrained")
        grid = figure.subplots(len(panels), sharex=True, squeeze=False, height_ratios=heights)
        for (axes,), (device, rows) in zip(grid, panels.items(), strict=True):
            _draw_panel(axes, device, rows)
        grid[-1, 0].set_xlabel(
            "The fastest peer's time over Adjoin's, with its quartiles. A tick is the target."
        )
        figure.savefig(
            path, metadata={"Date": None, "Creator": None} if path.suffix == ".svg" else None
        )


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.chart", description=__doc__)
    parser.add_argument("results", type=Path, nargs="+", metavar="RESULTS.json")
    parser.add_argument("--output", type=Path, required=True, metavar="CHART.svg")
    options = parser.parse_args(arguments)
    try:
        draw([json.loads(path.read_text()) for path in options.results], options.output)
    except (OSError, ValueError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
