"""Results as a table and as JSON."""

import platform
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import Any

from bench.result import Result, Spread, mean_ratio
from bench.workload import OURS, Settings

# The title, alignment and width of each column.
COLUMNS = (
    ("workload", "<", 14),
    ("ms", ">", 9),
    ("MiB", ">", 5),
    ("fastest peer", "<", 14),
    ("ms", ">", 9),
    ("MiB", ">", 5),
    ("ratio", ">", 6),
    ("quartiles", "<", 11),
    ("must", ">", 4),
    ("goal", ">", 4),
    ("verdict", "<", 0),
)
PACKAGES = ("adjoin", "numpy", "onnxruntime", "jax", "torch", "scipy", "llama-cpp-python")


def _line(cells: Iterable[str]) -> str:
    pairs = zip(cells, COLUMNS, strict=True)
    return "  ".join(f"{cell:{align}{width}}" for cell, (_, align, width) in pairs)


def _milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:.3g}" if seconds < 0.1 else f"{seconds * 1e3:.0f}"


def header() -> str:
    return _line(title for title, _, _ in COLUMNS)


def rows(result: Result) -> str:
    """The workload's line of the table, then a note on each other peer."""
    peer, ratio = result.fastest_peer, result.ratio
    if peer is None or ratio is None:
        lines = [f"{result.name:{COLUMNS[0][2]}}  failed: {result.error}"]
    else:
        cells = []
        for title, timing in (result.name, result.timings[OURS]), (peer, result.timings[peer]):
            cells += [title, _milliseconds(timing.median), f"{timing.peak_bytes / 2**20:.0f}"]
        cells += [f"{ratio.median:.2f}", f"{ratio.lower_quartile:.2f}-{ratio.upper_quartile:.2f}"]
        cells += ["-" if x is None else f"{x:g}" for x in (result.target.must, result.target.goal)]
        lines = [_line([*cells, result.verdict])]
    notes = [
        f"{name} {_milliseconds(timing.median)} ms"
        for name, timing in result.timings.items()
        if name not in (OURS, peer)
    ]
    notes += [f"{name} left out ({reason})" for name, reason in result.left_out.items()]
    return "\n".join([*lines, "  " + "; ".join(notes)] if notes else lines)


def summary(results: Sequence[Result]) -> str:
    mean = mean_ratio(results)
    return "" if mean is None else f"\ngeometric mean of the rows with a target: {mean:.2f}\n"


def processor() -> str:
    for line in Path("/proc/cpuinfo").read_text().splitlines():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.machine()


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions


def _describe(result: Result) -> dict[str, Any]:
    return {
        "name": result.name,
        "verdict": result.verdict,
        "error": result.error,
        **asdict(result.target),
        "fastest_peer": result.fastest_peer,
        "ratio": asdict(result.ratio) if result.ratio else None,
        "contenders": {
            name: {
                "seconds": asdict(Spread.of(timing.seconds)),
                "seconds_by_round": timing.seconds,
                "peak_resident_bytes": timing.peak_bytes,
            }
            for name, timing in result.timings.items()
        },
        "left_out": result.left_out,
    }


def document(settings: Settings, results: Sequence[Result]) -> dict[str, Any]:
    return {
        "device": settings.device,
        "precision": settings.precision,
        "threads": settings.threads,
        "processor": processor(),
        "versions": _versions(),
        "mean_ratio": mean_ratio(results),
        "workloads": [_describe(result) for result in results],
    }
