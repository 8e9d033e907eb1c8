"""A small model for an installation to run."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from tests.install.support import compilers, run


class Model:
    """Writes model.onnx and its input, x.npy or x.bin, into a folder, and checks results.

    It has a generated kernel, and a determinant for LAPACK. layer.onnx is the first part alone.
    """

    def __init__(self, folder):
        self.folder = folder
        random = np.random.default_rng(0)
        x = random.standard_normal((3, 19, 23), np.float32)
        weights = random.standard_normal((23, 19), np.float32) / 8
        shift = 3 * np.eye(19, dtype=np.float32)
        self.matrices = np.tanh(x.astype(np.float64) @ weights) + shift
        self.expected = np.linalg.det(self.matrices)

        nodes = [
            helper.make_node("MatMul", ["x", "weights"], ["product"]),
            helper.make_node("Tanh", ["product"], ["bounded"]),
            helper.make_node("Add", ["bounded", "shift"], ["matrix"]),
            helper.make_node("Det", ["matrix"], ["y"]),
        ]
        graph = helper.make_graph(
            nodes,
            "determinants",
            [helper.make_tensor_value_info("x", TensorProto.FLOAT, x.shape)],
            [helper.make_tensor_value_info("y", TensorProto.FLOAT, self.expected.shape)],
            [numpy_helper.from_array(weights, "weights"), numpy_helper.from_array(shift, "shift")],
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        onnx.save(model, folder / "model.onnx")
        onnx.utils.extract_model(folder / "model.onnx", folder / "layer.onnx", ["x"], ["matrix"])
        np.save(folder / "x.npy", x)
        x.tofile(folder / "x.bin")

    def check(self, file="y.npy"):
        path = self.folder / file
        found = np.load(path) if path.suffix == ".npy" else np.fromfile(path, np.float32)
        np.testing.assert_allclose(found, self.expected, rtol=1e-4)

    def check_compiling(self, command):
        """Has an `adjoin` command compile the layer, and runs it with the runtime that it wrote."""
        c, cpp = compilers()["CC"], compilers()["CXX"]
        run(command, "compile", "layer.onnx", "-o", ".", "--name", "layer")
        run(c, "-I.", "-c", Path(__file__).with_name("run_compiled.c"))
        run(cpp, "-std=c++20", "adjoin_aot.cpp", "run_compiled.o", "layer.o", "-pthread")
        run("./a.out")
        found = np.fromfile(self.folder / "y.bin", np.float32)
        np.testing.assert_allclose(found, self.matrices.ravel(), atol=1e-5)
