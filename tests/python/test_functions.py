"""Tracing: signatures, trees, captures, weak scalars, and transforms within transforms."""

import collections
import gc
import math
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize

import adjoin as aj

pytestmark = pytest.mark.software_cases

Pair = collections.namedtuple("Pair", "left right")


def counted(function, **options):
    """The jitted function, and a list that gains an item whenever it is traced."""
    traces = []

    def traced(*args, **kwargs):
        traces.append(None)
        return function(*args, **kwargs)

    return aj.jit(traced, **options), traces


def test_a_function_is_traced_once_for_each_signature():
    function, traces = counted(lambda x: x)
    ones = np.ones((2, 3))
    different = [ones, ones.T, ones.astype("f4"), [ones], (ones,), {"a": ones}, {"b": ones}, None]
    different += [1.0, np.float64(1), 1, True]
    for argument in [*different, *different, ones + 1, aj.asarray(ones), 2.5]:
        function(argument)
    assert len(traces) == len(different)
    function.clear_cache()
    function(ones)
    assert len(traces) == len(different) + 1


def test_the_cache_drops_the_signature_used_least_recently():
    function, traces = counted(lambda n: None, static_argnums=0)
    for n in range(1, 200):
        function(0)
        function(n)
    assert len(traces) == 200
    function(199)
    assert len(traces) == 200
    function(1)
    assert len(traces) == 201


def test_static_arguments_by_position_or_name():
    def scale(x, mode, factor=2):
        return x * factor if mode == "up" else x / factor

    for options in ({"static_argnums": 1}, {"static_argnames": "mode"}):
        function = aj.jit(scale, **options)
        assert function(4.0, "up").item() == 8
        assert function(4.0, factor=8, mode="down").item() == 0.5


def test_static_arguments_that_compare_equal_are_told_apart():
    function, traces = counted(lambda x: None, static_argnums=-1)
    values = [1, 1.0, True, 0.0, -0.0, (1,), (1.0,), -1, -2, math.nan]
    for value in values * 2:
        function(value)
    assert len(traces) == len(values)


def test_trees_keep_their_structure(device):
    def function(tree, *, shift):
        return {"z": Pair(tree["b"][1].right + shift, None), "a": [(), 7, np.ones(2)]}

    result = aj.jit(function, device=device)({"b": (None, Pair(1.0, np.arange(3)))}, shift=1)
    assert list(result) == ["z", "a"]
    assert (type(result["z"]), result["z"].right) == (Pair, None)
    assert result["z"].left.tolist() == [1, 2, 3]
    assert result["z"].left.device.kind == device
    empty, seven, ones = result["a"]
    assert (empty, seven.item(), ones.tolist()) == ((), 7, [1, 1])


def test_a_call_runs_where_its_arrays_are(device):
    placed = aj.ones(3, device=device)
    for result in (aj.jit(aj.add)(np.ones(3), placed), aj.jit(lambda x: x + placed)(1), placed + 1):
        assert (result.device.kind, result.tolist()) == (device, [2, 2, 2])


def test_a_jitted_function_is_a_method_and_keeps_its_name():
    class Layer:
        factor = 3

        def forward(self, x):
            """Scales."""
            return self.factor * x

        forward = aj.jit(forward, static_argnums=0)

    assert Layer().forward(2).item() == 6
    assert (Layer.forward.__name__, Layer.forward.__doc__) == ("forward", "Scales.")


def test_a_jitted_function_in_a_cycle_is_collected():
    class Owner:
        def __init__(self):
            self.function = aj.jit(lambda owner, x: x + len(vars(self)), static_argnums=0)

    owner = Owner()
    owner.function(owner, 1)
    reference = weakref.ref(owner)
    del owner
    gc.collect()
    assert reference() is None


def test_captured_arrays_become_parameters_once(device, rng):
    w, x = rng.standard_normal((7, 7)), rng.standard_normal((3, 7))
    expected = x @ w @ w

    def function(x):
        return x @ w @ w

    graph = aj.trace(function, x)
    jitted = aj.jit(function, device=device)
    jitted(x)
    w[:] = 0
    assert [value.shape for value in graph.params()] == [(7, 7)]
    assert_allclose(aj.Session(device).compile(graph).run({"x": x})[0], expected)
    assert_allclose(jitted(x), expected)


def test_a_captured_array_that_changes_during_the_trace():
    def function(x):
        buffer = np.zeros(2)
        for value in (1, 10, 100):
            buffer[:] = value
            x = x + buffer
        return x

    assert aj.jit(function)(np.zeros(2)).tolist() == [111, 111]


def test_trace_names_inputs_after_arguments():
    def layer(params, x, *more, shift):
        return x @ params["w"][0] + shift

    graph = aj.trace(layer, {"w": [np.ones((2, 2))]}, np.ones(2), 1, shift=0.5)
    assert graph.name == "layer"
    assert [value.name for value in graph.inputs()] == ["params.w.0", "x", "arg2", "shift"]


@pytest.mark.parametrize(
    ("left", "right", "expected"),
    [
        (np.float32(3), 0.1, aj.float32),
        (np.float16(3), 2, aj.float16),
        (np.int8(3), 2, aj.int8),
        (np.uint8(3), True, aj.uint8),
        (np.int32(3), 0.1, aj.float64),
        (np.True_, 2, aj.int64),
        (np.int64(3), np.float32(2), aj.float32),
        (np.uint8(3), np.int8(2), aj.int16),
        (np.float32(3), np.float64(2), aj.float64),
        (3, 0.1, aj.float64),
    ],
)
def test_promotion_is_the_same_at_once_traced_or_constant(left, right, expected):
    for result in (
        aj.multiply(left, right),
        aj.jit(aj.multiply)(left, right),
        aj.jit(lambda x: x * right)(left),
        aj.jit(lambda: aj.multiply(left, right))(),
    ):
        assert result.dtype is expected
        assert result.item() == np.array(left, expected) * np.array(right, expected)


def test_scalars_keep_their_digits_until_they_meet_an_array():
    def function(x, rate):
        return x * aj.where(x > 0, rate / 3, 0.0)

    for call in (function, aj.jit(function)):
        assert_array_equal(call(aj.ones(2, aj.float64), 0.1), np.full(2, 0.1 / 3), strict=True)
        assert call(aj.ones(2, aj.float16), 0.1).dtype is aj.float16
    assert (aj.asarray(np.uint8([128])) / 256).tolist() == [0.5]


def test_creation_defaults():
    for array in (aj.asarray(0.1), aj.asarray([[1, 2.5]]), aj.zeros(2), aj.arange(0.5, 2)):
        assert array.dtype is aj.float32
    for array in (aj.asarray(1), aj.asarray([1, 2]), aj.full(2, 7), aj.arange(3)):
        assert array.dtype is aj.int64
    for array in (
        aj.asarray([]),
        aj.asarray([aj.ones(()), 2.0]),
        aj.jit(aj.full, static_argnums=0)(2, 0.5),
    ):
        assert array.dtype is aj.float32
    assert aj.asarray([0.1], aj.float64).tolist() == [0.1]
    assert aj.asarray([np.float64(0.1)]).tolist() == [0.1]
    assert aj.jit(lambda x: aj.asarray([[x, 2.0], [3.0, x]]))(np.float32(1)).tolist() == [
        [1, 2],
        [3, 1],
    ]


def test_operators_from_either_side(rng):
    def function(a, b):
        arithmetic = [a + b, a - b, a * b, a / b, a // b, a % b, a**b, a @ b, -a, +a, abs(a)]
        return [
            *arithmetic,
            a < b,
            a <= b,
            a > b,
            a >= b,
            a == b,
            a != b,
            (a > 1) & ~(b > 1) | (a > b),
        ]

    a, b = rng.uniform(0.5, 2, (2, 3, 3))
    for results in (function(a, aj.asarray(b)), aj.jit(lambda a: function(a, b))(a)):
        for result, expected in zip(results, function(a, b), strict=True):
            assert_allclose(np.asarray(result, float), expected, 1e-14)


def test_traced_indices(device):
    x = np.arange(24).reshape(2, 3, 4)
    assert_array_equal(aj.jit(lambda x, i, j: x[i, :, j], device=device)(x, 1, -2), x[1, :, -2])


def rosenbrock(x):
    return aj.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


@pytest.mark.parametrize(
    "product",
    [
        lambda x, v: aj.hvp(rosenbrock, x, v),
        aj.jit(lambda x, v: aj.hvp(aj.jit(rosenbrock), x, v)),
        lambda x, v: aj.jvp(aj.grad(rosenbrock), (x,), (v,))[1],
        lambda x, v: aj.jvp(aj.jit(aj.grad(rosenbrock)), (x,), (v,))[1],
        aj.grad(lambda x, v: aj.jvp(rosenbrock, (x,), (v,))[1]),
        aj.jit(aj.grad(lambda x, v: aj.grad(rosenbrock)(x) @ v)),
    ],
)
def test_transforms_nest_in_any_order(product, device, rng):
    x, v = rng.standard_normal((2, 11))
    assert_allclose(product(aj.device_put(x, device), v), optimize.rosen_hess_prod(x, v), 1e-11)


def test_nested_derivatives_keep_their_variables_apart():
    assert aj.grad(lambda x: x * aj.grad(lambda y: x + y)(1.0))(2.0).item() == 1
    assert aj.grad(lambda x: aj.grad(lambda y: x * y * y)(x))(3.0).item() == 12
    assert aj.grad(lambda x: aj.value_and_grad(lambda y: x)(1.0)[0])(3.0).item() == 1
    assert_allclose(aj.grad(aj.grad(aj.grad(aj.sin)))(0.3), -math.cos(0.3), 1e-15)


def test_argnums_aux_and_trees():
    def loss(params, label, x):
        return aj.sum(params["w"] * x), {"positive": x > 0, "length": len(label)}

    params = {"w": np.float32([1, 2]), "unused": 0.5}
    both = aj.value_and_grad(loss, (0, -1), has_aux=True)
    (value, aux), (in_params, in_x) = both(params, "abc", np.float32([3, -4]))
    assert (value.item(), aux["positive"].tolist(), aux["length"].item()) == (-5, [True, False], 3)
    assert (in_params["w"].tolist(), in_params["unused"].item()) == ([3, -4], 0)
    assert in_x.tolist() == [1, 2]
    gradient, aux = aj.grad(loss, has_aux=True)(params, "", np.float32([3, -4]))
    assert (gradient["w"].tolist(), aux["length"].item()) == ([3, -4], 0)


def test_tangents_match_by_key():
    def function(p):
        return p["a"] * p["b"] ** 2

    point, direction = {"a": 2.0, "b": 3.0}, {"b": 0.0, "a": 1.0}
    value, tangent, aux = aj.jvp(lambda p: (function(p), 5), (point,), (direction,), has_aux=True)
    assert (value.item(), tangent.item(), aux.item()) == (18, 9, 5)
    assert {key: x.item() for key, x in aj.hvp(function, point, direction).items()} == {
        "a": 0,
        "b": 6,
    }


def test_derivatives_in_an_empty_tree():
    assert aj.grad(lambda params, x: x * 2)({}, 1.0) == {}
    assert [x.item() for x in aj.jvp(lambda: 3.0, (), ())] == [3, 0]


def test_grad_outside_jit_sees_its_closure_change():
    state = {"weight": np.ones(2), "factor": 1.0}
    gradient = aj.grad(lambda x: aj.sum(state["weight"] * x) * state["factor"])
    assert gradient(1.0).item() == 2
    state["weight"][0] = 4
    assert gradient(1.0).item() == 5
    state["factor"] = 1.0 + 2**-50
    assert gradient(1.0).item() == 5 * state["factor"]


def test_functions_apply_to_the_values_of_a_graph():
    graph = aj.Graph()
    x = graph.input("x", 2, aj.float64)
    graph.set_outputs([aj.jit(aj.grad(lambda y: aj.sum(x * y * y * np.array([1, 10]))))(x)])
    assert aj.Session().compile(graph).run([[2, 3]])[0].tolist() == [8, 180]


def test_callbacks_run_in_order_on_every_call(device, capsys):
    seen = []

    def function(x):
        aj.debug.callback(seen.append, x)
        aj.debug.print("twice is {twice:.1f}", twice=aj.sum(2 * x))
        aj.debug.callback(seen.append, x + 1)

    jitted = aj.jit(function, device=device)
    assert [jitted(np.float32([1])), jitted(np.float32([5]))] == [None, None]
    assert [x.tolist() for x in seen] == [[1], [2], [5], [6]]
    assert capsys.readouterr().out == "twice is 2.0\ntwice is 10.0\n"
