"""A small model for an installation to run."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


class Model:
    """Writes model.onnx and its input x.npy into a folder, and checks the y.npy made from them.

    It has a generated kernel, and a determinant for LAPACK.
    """

    def __init__(self, folder):
        self.folder = folder
        random = np.random.default_rng(0)
        x = random.standard_normal((3, 19, 23), np.float32)
        weights = random.standard_normal((23, 19), np.float32) / 8
        shift = 3 * np.eye(19, dtype=np.float32)
        self.expected = np.linalg.det(np.tanh(x.astype(np.float64) @ weights) + shift)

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
        np.save(folder / "x.npy", x)

    def check(self, file="y.npy"):
        np.testing.assert_allclose(np.load(self.folder / file), self.expected, rtol=1e-4)
