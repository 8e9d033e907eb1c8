"""Profiles, host callbacks, Graphviz, and the search for NaN."""

import json
import re

import numpy as np
import pytest

import adjoin as aj

pytestmark = pytest.mark.software_cases(1)

AWKWARD = 'a "b" \\N <c> &amp; {d}\n\x01é'


def test_a_profile_times_every_step_of_every_run(device, tmp_path):
    graph = aj.Graph(AWKWARD)
    graph.set_source(AWKWARD)
    x = graph.input("x", (33, 33))
    graph.set_outputs([aj.nn.softmax(aj.tanh(aj.tanh(x @ x) @ x))])
    program = aj.Session(device).compile(graph)
    inputs = [np.ones((33, 33), np.float32)]
    profile = program.profile(inputs, runs=3)

    steps = profile.steps
    assert len(steps) == program.statistics().steps > 1
    for step in steps:
        assert f"[{step.place}] {step.description}" in program.explain()
        assert f"[{step.place}] {step.description}" in str(profile)
        assert step.seconds > 0
    shares = [float(row.split("%")[0]) for row in str(profile).splitlines()[2:]]
    assert shares == sorted(shares, reverse=True)
    assert sum(shares) == pytest.approx(100, abs=1)

    profile.save_chrome_trace(tmp_path / "trace.json")
    title, *events = json.loads((tmp_path / "trace.json").read_bytes())["traceEvents"]
    assert title["args"]["name"] == f"{AWKWARD} on {program.device}"
    events.sort(key=lambda event: event["ts"])
    assert [event["name"] for event in events] == [step.description for step in steps] * 3
    with pytest.raises(aj.ArgumentError, match="runs, got 0"):
        program.profile(inputs, runs=0)


def test_a_jitted_function_explains_and_profiles_the_program_that_it_runs(device):
    traces = []

    def scale(x, factor):
        traces.append(factor)
        return aj.exp(x) * factor

    jitted = aj.jit(scale, device=device, static_argnames="factor", donate_argnums=0)
    x = aj.zeros(5)
    assert "exp, multiply -> f32[5]" in jitted.explain(x, factor=2)
    assert [step.description for step in jitted.profile(x, factor=2).steps] == [
        "exp, multiply -> f32[5]"
    ]
    assert jitted(x, factor=2).tolist() == [2] * 5
    assert traces == [2]


def test_a_pure_callback_returns_trees_to_the_program(device, rng):
    def decompose(matrix, shift):
        values, vectors = np.linalg.eigh(np.asarray(matrix) + float(shift))
        return {"vectors": vectors, "count": 5, "values": values}

    def rebuild(x):
        types = {"values": x[0], "vectors": x, "count": aj.ShapeDtypeStruct((), aj.int32)}
        found = aj.pure_callback(decompose, types, x + x.T, shift=1.0)
        return (found["vectors"] * found["values"]) @ found["vectors"].T + found["count"]

    x = rng.standard_normal((5, 5))
    jitted = aj.jit(rebuild, device=device)
    for function in (jitted, rebuild):
        np.testing.assert_allclose(function(x), x + x.T + 6, atol=1e-12)
    assert "[host callback] pure_callback -> f64[5] and 2 more" in jitted.explain(x)


def test_a_pure_callback_is_dropped_if_unused_and_mapped_element_by_element(device):
    calls = []

    def scale(x, factor):
        calls.append(x)
        return np.asarray(x) * np.asarray(factor)

    def twice(x, factor):
        aj.pure_callback(pytest.fail, x, x)
        return aj.pure_callback(scale, x, x, factor)

    x = np.arange(6.0).reshape(3, 2)
    graph = aj.graph.vmap(aj.trace(twice, x[0], np.float64(2)), ["x"], 3)
    (result,) = aj.Session(device).compile(graph).run([x, np.float64(2)])
    np.testing.assert_array_equal(result, 2 * x)
    np.testing.assert_array_equal(calls, x)


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: np.ones(4, np.float32), aj.ShapeError, r"expected float32\[3\] as result 0"),
        (lambda x: np.ones(3), aj.DTypeError, r"got float64\[3\]"),
        (lambda x: 1 / 0, ZeroDivisionError, "division"),
    ],
)
def test_a_pure_callback_that_goes_wrong_fails_the_run(function, error, message, device):
    with pytest.raises(error, match=message):
        aj.jit(lambda x: aj.pure_callback(function, x, x), device=device)(aj.ones(3))


def test_a_pure_callback_has_no_derivative_but_may_be_a_constant_factor():
    def sine(x):
        return aj.pure_callback(np.sin, x, x)

    with pytest.raises(aj.UnsupportedError, match="pure_callback"):
        aj.grad(sine)(1.0)
    assert float(aj.grad(lambda x: x * sine(aj.stop_gradient(x)))(1.0)) == np.sin(1)


def test_graphviz_has_every_live_node_and_names_stay_text():
    graph = aj.Graph(AWKWARD)
    x = graph.input(AWKWARD, 3)
    aj.cos(x)
    graph.set_source('"]; injected -> x; ["')
    graph.set_outputs([aj.exp(x) - x])
    string = r'"((?:[^"\\\n]|\\.)*)"'
    labels = re.findall(rf"\blabel={string}", graph.to_graphviz())
    escaped = r"a \"b\" \\N <c> &amp;amp; {d}\\x0a\\x01é"
    assert labels[:2] == [escaped, rf"input\n{escaped}\nf32[3]"]
    assert [label.split(r"\n")[0] for label in labels[2:]] == ["exp", "subtract", "output 0"]
    edges = re.findall(r"(\w+) -> (\w+)", re.sub(string, "", graph.to_graphviz()))
    assert edges == [("n0", "n2"), ("n2", "n3"), ("n0", "n3"), ("n3", "noutput0")]


def troubled(x, y):
    masked = aj.nn.softmax(aj.where(x > 0, x, -np.inf))
    ratio = masked / y
    root = aj.sqrt(y)
    return aj.sum(ratio + root + aj.sqrt(x * x))


@pytest.mark.parametrize(
    ("transform", "x", "y", "message", "line"),
    [
        (None, [1, 2], [1, 0], r"divide produced infinity in f32\[2\]", 2),
        (None, [1, -2], [1, 0], "divide produced NaN", 2),
        (None, [1, 2], [1, -1], "sqrt produced NaN", 3),
        (None, [-1, -2], [1, 1], "softmax produced NaN", 1),
        (None, [1, 2], [1, np.nan], 'input "y" holds NaN', None),
        (aj.grad, [1, 0], [1, 1], "produced infinity", 4),
    ],
)
def test_the_first_nan_or_infinity_is_traced_to_its_line(transform, x, y, message, line, device):
    function = transform(troubled) if transform else troubled
    checked = aj.jit(function, device=device, check_finite=True)
    with pytest.raises(FloatingPointError, match=message) as caught:
        checked(np.float32(x), np.float32(y))
    if line is not None:
        assert f"{__file__}:{troubled.__code__.co_firstlineno + line}" in str(caught.value)
    sound = np.float32([1, -2]), np.float32([3, 4])
    np.testing.assert_allclose(checked(*sound), aj.jit(function)(*sound), rtol=1e-6)


def test_a_graph_is_checked_under_its_own_labels(device):
    graph = aj.Graph()
    weight = graph.param("weight", 2, aj.float16)
    graph.set_source("layer 3")
    graph.set_outputs([aj.exp(weight)])
    program = aj.Session(device).compile(graph, check_finite=True)
    program.set_param("weight", [1, 12])
    with pytest.raises(aj.FloatingPointError, match=r'exp produced infinity .*"layer 3"'):
        program.run()


@pytest.mark.parametrize(
    "through",
    [
        lambda f, x: aj.fori_loop(0, 3, lambda _, y: f(y), x),
        lambda f, x: aj.while_loop(lambda y: y > -9, f, x),
        lambda f, x: aj.cond(x < 9, lambda y: f(f(f(y))), aj.negative, x),
        lambda f, x: aj.checkpoint(lambda y: f(f(f(y))))(x),
        lambda f, x: aj.vmap(lambda y: f(f(f(y))))(x[None]),
    ],
)
def test_bodies_are_checked_and_drawn(through, device):
    def step(y):
        return aj.log(y) + aj.log(y - 1)

    checked = aj.jit(lambda x: through(step, x), device=device, check_finite=True)
    line = f"{__file__}:{step.__code__.co_firstlineno + 1}"
    with pytest.raises(aj.FloatingPointError, match=f"log produced NaN.*{re.escape(line)}"):
        checked(np.float32(1.5))
    assert 'label="log' in aj.trace(lambda x: through(step, x), np.float32(1.5)).to_graphviz()
