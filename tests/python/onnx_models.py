"""Small ONNX models for the tests, and ONNX Runtime's answers for them."""

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

import adjoin as aj

#: The element types of 8 bits or fewer that are not among our dtypes.
NARROW_TYPES = {code for code in TensorProto.DataType.values() if code > TensorProto.BFLOAT16}


def port(name, shape, dtype=np.float32):
    element_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, element_type, shape)


def make_model(nodes, inputs, outputs, initializers=None, opset=17, **graph_fields):
    """`initializers` maps names to arrays, or is a list of finished tensors."""
    if isinstance(initializers, dict):
        initializers = [numpy_helper.from_array(np.asarray(a), n) for n, a in initializers.items()]
    graph = helper.make_graph(nodes, "test", inputs, outputs, initializers, **graph_fields)
    opsets = [helper.make_opsetid("", opset)]
    ir_version = max(4, helper.find_min_ir_version_for(opsets))
    return helper.make_model(graph, opset_imports=opsets, ir_version=ir_version)


def load(model):
    return aj.load_onnx(model.SerializeToString())


def reference_session(model):
    """`model` is a ModelProto or a path."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    options.intra_op_num_threads = 1
    source = model.SerializeToString() if hasattr(model, "graph") else str(model)
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def reference_outputs(model, inputs):
    return reference_session(model).run(None, inputs)


def linear_model(rng):
    """y = relu(x w + b) and z = the sum of y's rows, with a symbolic batch."""
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["product"], name="/layer/MatMul"),
        helper.make_node("Add", ["product", "b"], ["biased"], name="/layer/Add"),
        helper.make_node("Relu", ["biased"], ["y"], name="/layer/Relu"),
        helper.make_node("ReduceSum", ["y", "axes"], ["z"], keepdims=0),
    ]
    initializers = {
        "w": rng.standard_normal((5, 3), np.float32),
        "b": rng.standard_normal(3, np.float32),
        "axes": np.array([1]),
    }
    outputs = [port("y", ["batch", 3]), port("z", ["batch"])]
    return make_model(nodes, [port("x", ["batch", 5])], outputs, initializers)
