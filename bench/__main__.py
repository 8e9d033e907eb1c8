"""Times Adjoin against its peers, each in a process of its own, after checking its outputs.

A ratio is the fastest peer's time over Adjoin's in the same round, so above 1 Adjoin is faster.
MiB is a process's peak resident size. The exit status is 1 if a workload could not be measured.
"""

import argparse
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from bench import report
from bench.libraries import PEERS
from bench.measure import LEAST_TOLERANCES, measure
from bench.result import LEAST_ROUNDS, Result
from bench.workload import Settings
from bench.workloads import WORKLOADS


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"expected a positive integer, got {text!r}")
    return int(text)


def _names(text: str) -> list[str]:
    return text.split(",")


def parse_arguments(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    names = ", ".join(workload.name for workload in WORKLOADS)
    parser.add_argument("--only", type=_names, metavar="NAME[,NAME]", help=f"of {names}")
    parser.add_argument(
        "--peers", type=_names, metavar="NAME[,NAME]", help="of " + ", ".join(PEERS)
    )
    parser.add_argument("--device", choices=["cpu", "cuda", "vulkan", "webgpu"], default="cpu")
    parser.add_argument(
        "--precision",
        choices=list(LEAST_TOLERANCES),
        default="f32",
        help="compile Adjoin's programs at this precision; the peers stay as they are",
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write all timings here")
    parser.add_argument(
        "--model", type=Path, metavar="FILE.onnx", help="all-MiniLM-L6-v2, otherwise downloaded"
    )
    parser.add_argument(
        "--rounds",
        type=_positive,
        default=LEAST_ROUNDS,
        metavar="N",
        help="%(default)s, the default, is the least that gives a verdict",
    )
    cores = len(os.sched_getaffinity(0))
    parser.add_argument(
        "--threads", type=_positive, default=min(2, cores), metavar="N", help="default: %(default)s"
    )
    options = parser.parse_args(arguments)

    available = [workload.name for workload in WORKLOADS if options.device in workload.targets]
    for kind, asked, known in ("workload", options.only, available), ("peer", options.peers, PEERS):
        for name in asked or ():
            if name not in known:
                parser.error(
                    f"no {kind} {name!r} on {options.device}; there are {', '.join(known)}"
                )
    if options.threads > cores:
        parser.error(f"--threads is {options.threads}, but only {cores} cores are available")
    if options.model and not options.model.is_file():
        parser.error(f"--model: {options.model} is not a file")
    if options.json and (options.json.is_dir() or not options.json.parent.is_dir()):
        parser.error(f"--json: cannot write a file at {options.json}")
    options.only = options.only or available
    return options


def main(arguments: Sequence[str] | None = None) -> int:
    options = parse_arguments(arguments)
    settings = Settings(options.device, options.threads, options.model, options.precision)
    print(f"{settings.device}, {settings.precision}; {report.processor()}", end="; ")
    print(f"threads: {settings.threads}; rounds: {options.rounds}\n")
    print(report.header(), flush=True)
    results: list[Result] = []
    for workload in WORKLOADS:
        if workload.name not in options.only:
            continue
        results.append(measure(workload, settings, peers=options.peers, rounds=options.rounds))
        print(report.rows(results[-1]), flush=True)
        if options.json:  # After each workload, so that an interrupted run keeps what it has.
            options.json.write_text(json.dumps(report.document(settings, results), indent=2) + "\n")
    if len(results) > 1:
        print(report.summary(results), end="")
    return int(any(result.error for result in results))


if __name__ == "__main__":
    sys.exit(main())
