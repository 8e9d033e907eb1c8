"""The onnx package's own node tests: each passes, or is refused with an UnsupportedError."""

import copy
import re
import warnings

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

import adjoin as aj
from adjoin import onnx_backend
from onnx_models import NARROW_TYPES

OUR_TYPES = set(range(TensorProto.FLOAT, TensorProto.BFLOAT16 + 1)) - {TensorProto.STRING}
LEAST_SHARE = 0.9


def arrays(values):
    return [numpy_helper.to_array(v) if isinstance(v, TensorProto) else v for v in values]


def run(test):
    prepared = onnx_backend.prepare(test.model, threads=1)
    for inputs, expected in test.data_sets:
        outputs = prepared.run(arrays(inputs))
        Runner.assert_similar_outputs(arrays(expected), outputs, test.rtol, test.atol)


def has_our_types(test):
    ports = [*test.model.graph.input, *test.model.graph.output]
    return all(port.type.tensor_type.elem_type in OUR_TYPES for port in ports)


@pytest.fixture(scope="module")
def tests():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return load_model_tests(kind="node")


def test_node_tests(tests):
    passed, failures = 0, {}
    for test in tests:
        try:
            run(test)
        except aj.UnsupportedError:
            continue
        except (aj.Error, AssertionError) as error:
            failures[test.name] = str(error)
        else:
            passed += 1
    eligible = sum(map(has_our_types, tests))
    print(f"onnx {onnx.__version__}: passed {passed} of {len(tests)}; {eligible} have our types")
    assert not failures
    assert passed >= LEAST_SHARE * eligible > 0


def with_ordinary_ports(test):
    """The test's model with initialisers for its inputs of narrow types, and floats for outputs."""
    model, feeds = copy.deepcopy(test.model), {}
    graph = model.graph
    ((inputs, _),) = test.data_sets
    for port, array in zip(graph.input, arrays(inputs), strict=True):
        if port.type.tensor_type.elem_type in NARROW_TYPES:
            graph.initializer.append(numpy_helper.from_array(np.asarray(array), port.name))
        else:
            feeds[port.name] = array
    for port in graph.output:
        graph.node.append(helper.make_node("Cast", [port.name], ["real"], to=TensorProto.FLOAT))
        port.name, port.type.tensor_type.elem_type = "real", TensorProto.FLOAT
    return model, feeds


def test_node_tests_of_conversions_to_and_from_narrow_types(tests):
    count = 0
    for test in tests:
        graph = test.model.graph
        types = {port.type.tensor_type.elem_type for port in [*graph.input, *graph.output]}
        if not types & NARROW_TYPES or not re.match("test_(cast|(de)?quantizelinear)", test.name):
            continue
        model, feeds = with_ordinary_ports(test)
        (expected,) = arrays(test.data_sets[0][1])
        (actual,) = onnx_backend.prepare(model, threads=1).run(feeds)
        expected = expected.astype(np.float32)
        if match := re.match(r"test_cast(?:like)?_FLOAT(?:16)?_to_(U?INT\d)", test.name):
            # The standard leaves a float outside an integer's range open. We saturate.
            limits = ml_dtypes.iinfo(getattr(ml_dtypes, match[1].lower()))
            x = arrays(test.data_sets[0][0])[0]
            expected = np.where(x < limits.min, limits.min, expected)
            expected = np.where(x > limits.max, limits.max, expected)
        np.testing.assert_array_equal(actual, expected, test.name)
        count += 1
    assert count > 100


def test_run_node_gives_outputs_by_position_and_by_name():
    node = helper.make_node("TopK", ["x", "k"], ["values", "indices"])
    outputs = onnx_backend.run_node(node, [np.float32([1, 5, 3]), np.int64([2])])
    np.testing.assert_array_equal(outputs[0], [5, 3])
    np.testing.assert_array_equal(outputs["indices"], [1, 2])
    with pytest.raises(aj.UnsupportedError, match="Bernoulli"):
        onnx_backend.run_node(helper.make_node("Bernoulli", ["x"], ["y"]), [np.float32([1])])


def test_devices():
    assert onnx_backend.supports_device("CPU")
    assert not onnx_backend.supports_device("CUDA:99")
