"""The check of dependencies between folders must catch what it is there for."""

import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "scripts" / "check_layers.py"
HEADERS = ["src/base/a.hpp", "src/ir/a.hpp", "src/backends/cpu/a.hpp", "include/adjoin/session.hpp"]


@pytest.mark.parametrize(
    ("path", "included", "complaint"),
    [
        ("src/nn/x.cpp", '"base/a.hpp"', ""),
        ("cli/x.cpp", "<adjoin/session.hpp>", ""),
        ("src/base/x.cpp", '"ir/a.hpp"', "x.cpp:1: base may not use src/ir/a.hpp"),
        ("src/kernel/x.cpp", '"../ir/a.hpp"', "kernel may not use"),
        ("src/backends/gpu/x.cpp", "<backends/cpu/a.hpp>", "backends/gpu may not use"),
        ("src/compiler/x.cpp", '"adjoin/session.hpp"', "compiler may not use"),
        ("python/src/x.cpp", '"base/a.hpp"', "only public headers"),
        ("include/adjoin/graph.hpp", '"ir/a.hpp"', "only public headers"),
        ("src/new/x.cpp", "<vector>", "belongs to no layer"),
    ],
)
def test_includes(path, included, complaint, tmp_path):
    for name in [*HEADERS, path]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"#include {included}\n" if name == path else "")
    result = subprocess.run([sys.executable, SCRIPT, tmp_path], capture_output=True, text=True)
    assert result.returncode == (1 if complaint else 0)
    assert complaint in result.stderr
