"""Adjoin in one process with packages that bring their own LLVM, LAPACK, protobuf and threads."""

import itertools
import subprocess
import sys
from pathlib import Path

import pytest


def in_every_order(*packages):
    return pytest.mark.parametrize("order", list(itertools.permutations(packages)), ids="-".join)


def check_order(order, model):
    script = Path(__file__).with_name("use_in_order.py")
    subprocess.run([sys.executable, script, *order], check=True)
    model.check()
    model.check("y_onnxruntime.npy")


@in_every_order("adjoin", "jax", "onnxruntime")
def test_beside_jax_and_onnx_runtime(order, model):
    check_order(order, model)
