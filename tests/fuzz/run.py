"""Runs libFuzzer on each parser in turn, under a memory cap. What it learns stays for next time."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from seeds import SEEDS

MOST_MEBIBYTES = 2048
MOST_SECONDS_PER_INPUT = 20


def fuzz(fuzzer, parser, seconds):
    folder = fuzzer.parent / parser
    corpus = folder / "corpus"
    with tempfile.TemporaryDirectory() as scratch:
        if not corpus.exists():
            corpus.mkdir(parents=True)
            for number, seed in enumerate(SEEDS[parser](Path(scratch))):
                (corpus / f"seed-{number}").write_bytes(seed)
        options = {
            "artifact_prefix": f"{folder}/",
            "max_total_time": seconds,
            "print_final_stats": 1,
            "print_funcs": 0,
            "rss_limit_mb": MOST_MEBIBYTES,
            "timeout": MOST_SECONDS_PER_INPUT,
            "verbosity": 0,
        }
        command = [fuzzer, corpus, *(f"-{name}={value}" for name, value in options.items())]
        environment = os.environ | {"ADJOIN_FUZZ_PARSER": parser, "TMPDIR": scratch}
        print(f"Fuzzing {parser} for {seconds} s", flush=True)
        return subprocess.run(command, env=environment).returncode == 0


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("fuzzer", type=Path)
    arguments.add_argument("--only", choices=SEEDS)
    arguments.add_argument("--seconds", type=int, default=600)
    options = arguments.parse_args()
    chosen = [options.only] if options.only else SEEDS
    if failed := [parser for parser in chosen if not fuzz(options.fuzzer, parser, options.seconds)]:
        sys.exit(f"Found faults in {', '.join(failed)}: the inputs are in {options.fuzzer.parent}")


if __name__ == "__main__":
    main()
