"""Graphs, sessions and programs."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import adjoin as aj

pytestmark = pytest.mark.software_cases(1)


@pytest.fixture
def linear():
    graph = aj.Graph("linear")
    x, w = graph.input("x", (3, 7), aj.float64), graph.param("w", (7, 5), aj.float64)
    graph.set_outputs([aj.sum(aj.tanh(x @ w)), x @ w])
    return graph


@pytest.fixture
def data(rng):
    return rng.standard_normal((3, 7)), rng.standard_normal((7, 5))


def test_a_graph_can_be_read(linear):
    assert [(x.name, x.shape, x.dtype) for x in linear.inputs()] == [("x", (3, 7), aj.float64)]
    assert [x.name for x in linear.params()] == ["w"]
    assert [x.shape for x in linear.outputs()] == [(), (3, 5)]
    (node,) = (node for node in linear.nodes() if node.op == "tanh")
    assert [x.shape for x in node.operands + node.results] == [(3, 5), (3, 5)]
    assert "tanh" in str(linear)


def test_a_program_describes_itself(linear, device):
    program = aj.Session(device).compile(linear)
    assert program.device == aj.Device(device)
    assert program.inputs() == [("x", (3, 7), aj.float64)]
    assert program.params() == [("w", (7, 5), aj.float64)]
    assert [port.shape for port in program.outputs()] == [(), (3, 5)]
    assert program.statistics().steps >= 1
    assert "tanh" in program.explain()


def test_a_parameter_is_copied_and_can_be_replaced(linear, data, device):
    x, w = data
    program = aj.Session(device).compile(linear)
    given = w.copy()
    program.set_param("w", given)
    given[:] = 0
    assert_allclose(program.run({"x": x})[1], x @ w)
    program.set_params({"w": aj.device_put(2 * w, device)})
    assert_allclose(program.run([x])[1], 2 * x @ w)


def test_running_into_the_callers_buffers(linear, data, device):
    x, w = data
    program = aj.Session(device).compile(linear)
    program.set_param("w", w)
    total, rows = aj.zeros((), aj.float64, device=device), np.zeros((5, 5))
    program.run_into({"x": x}, [total, rows[1:4]])
    assert_allclose(total, np.tanh(x @ w).sum())
    assert_allclose(rows, np.pad(x @ w, [(1, 1), (0, 0)]))


def test_graph_transforms(linear, data, device, rng):
    x, w = data
    v = rng.standard_normal(w.shape)
    slope = 1 - np.tanh(x @ w) ** 2

    def run(graph, **inputs):
        program = aj.Session(device).compile(graph)
        program.set_param("w", w)
        return program.run({"x": x, **inputs})

    _, product, in_w, in_x = run(aj.graph.grad_with_loss(linear, ["w", "x"]), d_output=2)
    assert_allclose(product, x @ w)
    assert_allclose(in_w, 2 * x.T @ slope)
    assert_allclose(in_x, 2 * slope @ w.T)
    assert_allclose(run(aj.graph.jvp(linear, linear.params()), tangent_w=v)[3], x @ v)
    twice = aj.graph.jvp(aj.graph.grad(linear, ["w"]), ["w"])
    expected = x.T @ (-2 * np.tanh(x @ w) * slope * (x @ v))
    assert_allclose(run(twice, d_output=1.0, tangent_w=v)[1], expected)
    assert_allclose(run(aj.graph.hvp(linear, ["w"]), tangent_w=v)[3], expected)


def test_one_graph_calls_another(linear, data):
    x, w = data
    graph = aj.Graph()
    graph.set_outputs(graph.call(linear, [2 * graph.input("y", x.shape, "f64"), w])[1:])
    assert_allclose(aj.Session().compile(graph).run({"y": x})[0], 2 * x @ w)


def test_numbers_take_the_declared_dtype():
    graph = aj.Graph()
    graph.set_outputs([graph.input("a", (), aj.float64), graph.input("b", 2, aj.uint8)])
    a, b = aj.Session().compile(graph).run({"a": 0.1, "b": [1, 255]})
    assert a.item() == 0.1
    assert_array_equal(b, np.uint8([1, 255]), strict=True)


def test_devices_and_precisions():
    assert aj.devices()[0] == aj.Device.cpu() == "cpu"
    assert (aj.Device("cuda:2").kind, aj.Device.cuda(2).index) == ("cuda", 2)
    assert [(str(p), p.size_bytes) for p in aj.Precision] == [("f32", 4), ("f16", 2), ("bf16", 2)]
    session = aj.Session(aj.devices()[0], "f32", threads=1)
    assert (session.device, session.precision, session.threads) == ("cpu", aj.Precision.F32, 1)
