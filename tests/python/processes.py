"""Running the command, the examples, scripts and other programs."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import adjoin as aj

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"
# The package is imported from <build>/python/adjoin.
BUILD = Path(aj.__file__).parents[2]
COMMAND = BUILD / "cli" / "adjoin"
#: Seconds after which a script that would otherwise hang fails its test.
PATIENCE = 120


def execute(*words, status=0, folder=None, timeout=None, **variables):
    """Runs a program, which must end with `status`, with `variables` added to its environment."""
    result = subprocess.run(
        list(map(str, words)),
        cwd=folder,
        env=os.environ | {name: str(value) for name, value in variables.items()},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=timeout,
        check=False,
    )
    said = result.stdout + result.stderr
    assert result.returncode == status, f"{words[0]} gave {result.returncode}:\n{said}"
    return result


def in_new_process(script, **variables):
    """What a script prints. It may be indented, and has `np` and `aj`."""
    code = "import numpy as np, adjoin as aj\n" + textwrap.dedent(script)
    return execute(sys.executable, "-c", code, timeout=PATIENCE, **variables).stdout


def python_example(name, *words, **options):
    return execute(sys.executable, EXAMPLES / name, *words, **options)


def built_example(name, *words, **options):
    return execute(BUILD / "examples" / name, *words, **options)


def adjoin(*words, **variables):
    result = execute(COMMAND, *words, **variables)
    assert result.stderr == ""
    return result.stdout


def adjoin_json(*words, **variables):
    return json.loads(adjoin(*words, "--json", **variables), parse_constant=pytest.fail)


def adjoin_error(*words, status=1):
    result = execute(COMMAND, *words, status=status)
    assert result.stdout == ""
    return result.stderr
