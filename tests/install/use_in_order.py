"""Imports the named packages in order, computing with each at once, and again when all are there.

Runs in the folder of a `Model`, and leaves there the results of the two that can run it.
"""

import sys

import numpy as np

MATRIX = np.random.default_rng(0).standard_normal((67, 67), np.float32) / 8


def check_solve(library, matrix, compiled=lambda function: function):
    """Uses a package's products, its own compiler if it has one, and its LAPACK."""

    def solve(x):
        return library.linalg.solve(library.tanh(x @ x) + 3 * library.eye(len(MATRIX)), x)

    expected = np.linalg.solve(np.tanh(MATRIX @ MATRIX) + 3 * np.eye(len(MATRIX)), MATRIX)
    np.testing.assert_allclose(np.asarray(compiled(solve)(matrix)), expected, atol=1e-5)


def use_adjoin():
    import adjoin as aj

    check_solve(aj, aj.asarray(MATRIX), aj.jit)
    np.save("y.npy", aj.load_onnx("model.onnx")(x=np.load("x.npy"))["y"])
    try:
        aj.load_onnx("x.npy")
    except aj.FormatError:
        return
    sys.exit("the library's exception did not arrive")


def use_jax():
    import jax

    check_solve(jax.numpy, MATRIX, jax.jit)


def use_onnxruntime():
    import onnxruntime

    session = onnxruntime.InferenceSession("model.onnx", providers=["CPUExecutionProvider"])
    np.save("y_onnxruntime.npy", session.run(["y"], {"x": np.load("x.npy")})[0])


def use_torch():
    import torch

    check_solve(torch, torch.from_numpy(MATRIX))


if __name__ == "__main__":
    for name in 2 * sys.argv[1:]:
        globals()[f"use_{name}"]()
