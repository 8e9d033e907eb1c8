"""vmap, linear maps, Jacobians, custom rules and checkpoints, alone and within each other."""

import gc
import itertools
import math
import weakref
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import rosen_hess

import adjoin as aj

pytestmark = pytest.mark.software_cases

close = partial(assert_allclose, rtol=1e-11, atol=1e-12)


@pytest.fixture(name="close")
def close_on_the_device(has_f64):
    return close if has_f64 else partial(assert_allclose, rtol=2e-5, atol=2e-6)


@pytest.fixture
def normal(rng, widest):
    return lambda size: rng.normal(size=size).astype(widest)


def operations(function, *args):
    return [node.op for node in aj.trace(function, *args).nodes()]


def forward(function):
    """The derivative of a function of one number, in forward mode."""
    return lambda x: aj.jvp(function, (x,), (1.0,))[1]


# vmap


def test_vmap_maps_any_axes(device, normal, close):
    a, b = normal((3, 5, 4)), normal((4, 2, 5))
    for out_axis, subscripts in [(0, "bik"), (1, "ibk"), (-1, "ikb")]:
        mapped = aj.jit(aj.vmap(aj.matmul, (1, -1), out_axis), device=device)
        close(mapped(a, b), np.einsum(f"ibj,jkb->{subscripts}", a, b))


def test_vmap_follows_trees_and_passes_shared_arguments_as_they_are(rng):
    w, x, y = rng.normal(size=(3, 2)), rng.normal(size=(3, 5)), rng.normal(size=5)

    def function(tree, count, *, shift):
        assert count == 2
        return {"each": tree["x"] @ tree["w"] + shift, "shared": (aj.sum(tree["w"]), count)}

    mapped = aj.vmap(function, ({"x": 1, "w": None}, None), {"shared": (None, 0), "each": 1})
    result = mapped({"w": w, "x": x}, 2, shift=y)
    close(result["each"], w.T @ x + y)
    close(result["shared"][0], w.sum())
    assert_array_equal(result["shared"][1], [2] * 5)
    assert_array_equal(aj.vmap(lambda: 1.5, axis_size=2)(), [1.5, 1.5])
    assert aj.vmap(lambda i: aj.take(y, i))(np.zeros((0, 2), int)).shape == (0, 2)


def test_vmap_nests_and_shares_what_it_captures(device, normal, close):
    x, y = normal((4, 3)), normal((5, 3))

    def distances(x, y):
        return aj.vmap(lambda a: aj.vmap(lambda b: aj.sum((a - b) ** 2))(y))(x)

    close(aj.jit(distances, device=device)(x, y), ((x[:, None] - y) ** 2).sum(-1))


def test_an_index_out_of_range_does_not_reach_the_next_member(device):
    rows, indices = np.arange(6, dtype=np.float32).reshape(2, 3), np.array([3, -1])
    clamped = aj.jit(aj.vmap(partial(aj.take, mode="clamp")), device=device)
    assert_array_equal(clamped(rows, indices), [2, 5])
    with pytest.raises(aj.IndexError):
        aj.jit(aj.vmap(aj.take), device=device)(rows, indices)


def test_vmap_keeps_composites_and_makes_one_product():
    def layer(w, x):
        q = aj.nn.layer_norm(w @ x).reshape(1, 2, 2, 2)
        return aj.nn.attention(q, q, q)

    found = operations(aj.vmap(layer, (None, 0)), np.ones((8, 3)), np.ones((5, 3)))
    assert [found.count(op) for op in ("dot", "layer_norm", "attention")] == [1, 1, 1]


def test_gradients_for_each_example_sum_to_the_gradient(device, normal, close):
    w, x = normal(3), normal((7, 3))
    expected = np.cos(x @ w)[:, None] * x

    def loss(w, x):
        return aj.sin(x @ w)

    close(aj.jit(aj.vmap(aj.grad(loss), (None, 0)), device=device)(w, x), expected)
    total = aj.grad(lambda w: aj.sum(aj.vmap(loss, (None, 0))(w, x)))
    close(aj.jit(total, device=device)(w), expected.sum(0))


def test_a_callback_sees_each_member_in_turn(device):
    seen = []

    def function(x, shared):
        aj.debug.callback(lambda *arrays: seen.append([a.tolist() for a in arrays]), x, shared)
        return x

    aj.jit(aj.vmap(function, (1, None)), device=device)(np.arange(4).reshape(2, 2), np.int64(9))
    assert seen == [[[0, 2], 9], [[1, 3], 9]]


def test_a_graph_is_batched_in_the_named_inputs():
    graph = aj.Graph()
    table, index = graph.param("table", (4,)), graph.input("index", (), aj.int32)
    graph.set_outputs([table[index], aj.sum(table)])
    program = aj.Session().compile(aj.graph.vmap(graph, ["index"], 3))
    program.set_param("table", np.float32([1, 2, 4, 8]))
    results = program.run({"index": np.int32([3, 0, -2])})
    assert [result.tolist() for result in results] == [[8, 1, 4], [15, 15, 15]]


# Linear maps and Jacobians


def test_linear_maps_work_outside_the_call_that_made_them(rng):
    w, x, v = rng.normal(size=(2, 3)), rng.normal(size=3), rng.normal(size=3)
    jacobian = np.cos(w @ x)[:, None] * w

    def function(tree):
        return aj.sin(w @ tree["x"]), {"positive": tree["x"] > 0}

    value, push_forward, aux = aj.linearize(function, {"x": x}, has_aux=True)
    close(value, np.sin(w @ x))
    assert_array_equal(aux["positive"], x > 0)
    close(push_forward({"x": v}), jacobian @ v)
    assert not {"sin", "cos"} & set(operations(push_forward, {"x": v}))

    _, pull_back, _ = aj.vjp(function, {"x": x}, has_aux=True)
    close(pull_back(v[:2])[0]["x"], v[:2] @ jacobian)
    close(aj.vmap(pull_back)(np.eye(2))[0]["x"], jacobian)
    close(aj.jacrev(lambda u: pull_back(u)[0]["x"])(v[:2]), jacobian.T)


@pytest.mark.parametrize("jacobian", [aj.jacfwd, aj.jacrev])
def test_jacobians_have_the_results_axes_and_then_the_arguments(jacobian, device, normal, close):
    a, x = normal((2, 3)), normal(3)

    def function(a, unused, x):
        return {"y": a @ x, "squares": aj.sum(x * x)}, x * 2

    blocks, aux = aj.jit(jacobian(function, (0, -1), has_aux=True), device=device)(a, 7, x)
    close(blocks["y"][0], np.einsum("ij,k->ijk", np.eye(2), x))
    close(blocks["y"][1], a)
    close(blocks["squares"][0], np.zeros((2, 3)))
    close(blocks["squares"][1], 2 * x)
    close(aux, 2 * x)


def test_every_order_of_modes_gives_the_hessian(device, normal, close):
    x = normal(5)

    def rosenbrock(x):
        return aj.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    close(aj.jit(aj.hessian(rosenbrock), device=device)(x), rosen_hess(x))
    for outer, inner in itertools.product([aj.jacfwd, aj.jacrev], repeat=2):
        close(aj.jit(outer(inner(rosenbrock)), device=device)(x), rosen_hess(x))


# Custom rules. Each rule is wrong on purpose, so that the result shows whether it was used.


@aj.custom_jvp
def fast_exp(x):
    return aj.exp(x)


fast_exp.defjvps(lambda tangent, value, x: 2 * value * tangent)


@aj.custom_vjp
def fast_exp_in_reverse(x):
    return aj.exp(x)


fast_exp_in_reverse.defvjp(
    lambda x: (fast_exp_in_reverse(x), x), lambda x, g: (2 * fast_exp_in_reverse(x) * g,)
)


def test_a_rule_that_calls_its_function_holds_to_any_order():
    close(fast_exp(0.3), math.exp(0.3))
    for modes in [*itertools.product([aj.grad, forward], repeat=2), [aj.grad, forward] * 4]:
        function = fast_exp
        for mode in modes:
            function = mode(function)
        close(function(0.3), 2 ** len(modes) * math.exp(0.3))
    close(aj.grad(aj.grad(aj.grad(fast_exp_in_reverse)))(0.3), 8 * math.exp(0.3))


def test_rules_may_call_each_other():
    sine, cosine = aj.custom_jvp(lambda x: aj.sin(x)), aj.custom_jvp(lambda x: aj.cos(x))
    sine.defjvps(lambda tangent, _, x: 2 * cosine(x) * tangent)
    cosine.defjvps(lambda tangent, _, x: -3 * sine(x) * tangent)
    function = sine
    for _ in range(7):
        function = aj.grad(function)
    close(function(0.3), 2 * (-6) ** 3 * math.cos(0.3))


@pytest.mark.parametrize("function", [fast_exp, fast_exp_in_reverse, aj.checkpoint(fast_exp)])
def test_rules_survive_vmap(function, device, normal, close):
    x = normal((2, 3))

    def slopes(mapped):
        return aj.grad(lambda x: aj.sum(mapped(x)))

    twice = aj.vmap(aj.vmap(function), 1, 1)
    close(aj.jit(slopes(slopes(twice)), device=device)(x), 4 * np.exp(x))
    close(aj.jit(aj.vmap(aj.vmap(aj.grad(function))), device=device)(x), 2 * np.exp(x))
    close(aj.jit(slopes(aj.vmap(aj.vmap(aj.grad(function)))), device=device)(x), 4 * np.exp(x))


@pytest.mark.parametrize("function", [fast_exp, fast_exp_in_reverse, aj.checkpoint(fast_exp)])
def test_rules_hold_within_loops_and_branches(function, device, widest, close):
    def total(x):
        def step(carry, gain):
            return carry + aj.cond(gain > 0, lambda: function(gain * x), lambda: x * x), None

        return aj.scan(step, 0 * x, np.array([1, -1, 3], widest))[0]

    x = np.array([0.1, 0.4], widest)
    curvatures = aj.jit(aj.vmap(aj.grad(aj.grad(total))), device=device)
    close(curvatures(x), 4 * np.exp(x) + 2 + 36 * np.exp(3 * x))


def test_a_rule_gives_a_loop_without_a_bound_its_gradient():
    @aj.custom_vjp
    def root(a):
        return aj.while_loop(lambda x: abs(x * x - a) > 1e-14, lambda x: (x + a / x) / 2, a)

    root.defvjp(lambda a: (root(a), root(a)), lambda x, g: (g / (2 * x),))
    close(aj.vmap(aj.grad(root))(np.array([4.0, 9.0])), [1 / 4, 1 / 6])
    close(aj.grad(aj.grad(root))(4.0), -1 / 32)


def test_a_rule_may_capture_values_and_take_static_arguments(rng):
    x, rates = rng.normal(size=3), rng.normal(size=3)

    def second_derivative(x, rate):
        @partial(aj.custom_jvp, nondiff_argnums=(0,))
        def grow(name, x, gain=1.0):
            return gain * getattr(aj, name)(x)

        @grow.defjvp
        def rule(name, primals, tangents):
            value = grow(name, *primals)
            return value, rate * value * tangents[0]

        return aj.grad(aj.grad(lambda x: grow("exp", x=x)))(x)

    close(aj.vmap(second_derivative)(x, rates), rates**2 * np.exp(x))


def test_a_backward_rule_need_not_be_linear(rng):
    @aj.custom_vjp
    def clip_gradient(limit, tree):
        return tree

    def backward(limit, g):
        return None, {"b": None, "a": aj.minimum(g["a"], limit)}

    clip_gradient.defvjp(lambda limit, tree: (tree, limit), backward)

    def loss(tree, limit):
        clipped = clip_gradient(limit, tree)
        return 5 * clipped["a"] + clipped["b"]

    limits = np.array([1.0, 9.0])
    total = aj.grad(lambda tree: aj.sum(aj.vmap(loss, (None, 0))(tree, limits)))
    assert {key: float(x) for key, x in total({"a": 1.0, "b": 1.0}).items()} == {"a": 6, "b": 0}


def test_a_graph_keeps_no_python_object_of_a_rule():
    function = aj.custom_jvp(lambda x: x)
    function.defjvps(lambda tangent, *_: 3 * tangent)
    graph = aj.trace(function, 1.0)
    reference = weakref.ref(function)
    del function
    gc.collect()
    assert reference() is None
    program = aj.Session().compile(aj.graph.grad(graph, graph.inputs()))
    assert float(program.run({graph.inputs()[0].name: 1.0, "d_output": 1.0})[0]) == 3


# Checkpoints


def test_checkpoints_trade_work_for_memory(device, rng):
    x, w = rng.normal(size=(512, 16)), rng.normal(size=(16, 16)) / 4

    def gradient_with(wrap):
        def loss(w, x):
            def block(x):
                for _ in range(4):
                    x = aj.tanh(x @ w)
                return x

            for _ in range(6):
                x = wrap(block)(x)
            return aj.sum(x)

        program = aj.Session(device).compile(aj.trace(aj.grad(loss), w, x))
        return program.run({"w": w, "x": x})[0], program.statistics().workspace_bytes

    expected, kept = gradient_with(lambda block: block)
    actual, recomputed = gradient_with(aj.checkpoint)
    assert_allclose(actual, expected, rtol=1e-9)
    assert recomputed < 0.6 * kept


def test_checkpoints_nest_and_differentiate_to_any_order():
    def function(x):
        inner = aj.checkpoint(lambda count: aj.sin(count * x), static_argnums=0)
        return inner(2)

    for modes in itertools.product([aj.grad, forward], repeat=3):
        derivative = function
        for mode in modes:
            derivative = mode(aj.checkpoint(derivative))
        close(derivative(0.3), -8 * math.cos(0.6))


@pytest.mark.parametrize("is_used", [True, False])
def test_a_callback_in_a_checkpoint_runs_once(is_used):
    seen = []

    @aj.checkpoint
    def noisy(x):
        aj.debug.callback(lambda x: seen.append(float(x)), x)
        return aj.sin(x)

    def function(x):
        y = noisy(x)
        return y if is_used else aj.sin(x)

    close(aj.grad(aj.grad(function))(0.5), -math.sin(0.5))
    assert seen == [0.5]


def test_transforms_keep_numbers_weak():
    half = np.float16(2)
    for function in [aj.checkpoint(aj.sin), fast_exp, aj.jacfwd(aj.sin), aj.jacrev(aj.sin)]:
        assert aj.jit(lambda x, function=function: function(x) * half)(0.5).dtype == aj.float16
        assert aj.jit(function)(half).dtype == aj.float16


def with_rule(rule):
    function = aj.custom_jvp(lambda x: x)
    function.defjvp(rule)
    return function


def capturing(x):
    function = aj.custom_jvp(lambda y: x * y)
    function.defjvps(None)
    return function(x)


ONES = np.ones(3)


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (aj.ShapeError, "one extent", lambda: aj.vmap(aj.add)(ONES, np.ones(4))),
        (aj.ShapeError, "an axis", lambda: aj.vmap(aj.sin, 1)(ONES)),
        (aj.ShapeError, "vmap", lambda: aj.vmap(aj.sin, 0, 1)(ONES)),
        (aj.ShapeError, "negative", lambda: aj.vmap(lambda: 1, axis_size=-1)()),
        (aj.ArgumentError, "follow the tree", lambda: aj.vmap(aj.add, (0,))(ONES, ONES)),
        (aj.ArgumentError, "axis_size", lambda: aj.vmap(aj.sin, None)(ONES)),
        (aj.ArgumentError, "varies", lambda: aj.vmap(aj.sin, 0, None)(ONES)),
        (aj.DTypeError, "floats", lambda: aj.jacfwd(aj.sin)(np.arange(3))),
        (aj.DTypeError, "floats", lambda: aj.jacrev(aj.isnan)(ONES)),
        (aj.ArgumentError, "argnums", lambda: aj.jacrev(aj.sin, 1)(ONES)),
        (aj.ShapeError, "vjp", lambda: aj.vjp(aj.sin, ONES)[1](np.ones(4))),
        (aj.DTypeError, "vjp", lambda: aj.vjp(aj.sin, ONES)[1](np.ones(3, "f4"))),
        (aj.ArgumentError, "leaves", lambda: aj.linearize(aj.sin, ONES)[1](ONES, ONES)),
        (aj.ArgumentError, "defjvp", lambda: aj.grad(aj.custom_jvp(aj.sin))(1.0)),
        (aj.ArgumentError, "pair", lambda: aj.grad(with_rule(lambda x, t: t[0]))(1.0)),
        (aj.ShapeError, "result 1", lambda: aj.grad(with_rule(lambda x, t: (x[0], ONES)))(1.0)),
        (
            aj.UnsupportedError,
            "reverse mode",
            lambda: aj.grad(with_rule(lambda x, t: (x[0], aj.sin(t[0]))))(1.0),
        ),
        (aj.UnsupportedError, "captures", lambda: aj.grad(capturing)(1.0)),
        (aj.UnsupportedError, "forward mode", lambda: forward(fast_exp_in_reverse)(1.0)),
    ],
)
def test_mistakes_are_named(error, message, call):
    with pytest.raises(error, match=message):
        call()
