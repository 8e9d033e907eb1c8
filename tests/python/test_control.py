"""Loops and branches. The reference is the same program with Python's own loops: run by NumPy for
values, and unrolled into a graph for transforms."""

import runpy
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import adjoin as aj
from processes import EXAMPLES

pytestmark = pytest.mark.software_cases


def unrolled(xp):
    """`xp` with control flow for tuples of arrays, as plain loops and selections."""

    def scan(f, carry, xs, length=None, reverse=False, checkpoint_every=None):
        ys = {}
        for i in range(length or xs.shape[0])[:: -1 if reverse else 1]:
            carry, ys[i] = f(carry, None if xs is None else xs[i])
        return carry, xp.stack([ys[i] for i in sorted(ys)])

    def cond(pred, if_true, if_false, *operands):
        pairs = zip(if_true(*operands), if_false(*operands), strict=True)
        return tuple(xp.where(pred, a, b) for a, b in pairs)

    def while_loop(condition, step, carry, max_steps):
        for _ in range(max_steps):
            carry = cond(condition(carry), step, lambda same: same, carry)
        return carry

    def fori_loop(lower, upper, step, carry):
        for i in range(lower, upper):
            carry = step(i, carry)
        return carry

    flow = {"scan": scan, "cond": cond, "while_loop": while_loop, "fori_loop": fori_loop}
    return SimpleNamespace(**{**vars(xp), **flow})


# Programs of a vector and a square matrix.


def recurrence(xp, x, w, **options):
    def step(carry, row):
        state, total, fixed = carry
        state = xp.tanh(state @ w + row * xp.sin(x)) * fixed
        return (state, total + xp.sum(state * row), fixed), state * total

    (state, total, _), ys = xp.scan(step, (x, 0.0, xp.cos(x)), w[:3] * 2, **options)
    return state * total + ys[0] - 2 * ys[2]


def backward_in_segments(xp, x, w):
    return recurrence(xp, x, w, reverse=True, checkpoint_every=2)


def rotation(xp, x, w):
    """Tangents and batches reach one more carry in each step."""
    init = (x, xp.ones_like(x), xp.zeros_like(x))
    carry, ys = xp.scan(lambda c, _: ((c[2] + 1, xp.sin(c[0]), c[1] * w[0]), c[2]), init, None, 4)
    return carry[0] * ys[3]


def indexed(xp, x, w):
    return xp.fori_loop(1, 3, lambda i, c: xp.sin(c * w[i]) + x[i] * i, x)


def branches(xp, x, w):
    a, b = xp.cond(
        x[0] > 0, lambda y: (xp.exp(y) @ w, x), lambda y: (y * x, xp.ones_like(x)), x / 2
    )
    return a * xp.sin(b)


def until_large(xp, x, w):
    def step(carry):
        return carry[0] * 1.5 + xp.sin(carry[1]) ** 2, xp.tanh(carry[1] @ w)

    a, b = xp.while_loop(lambda c: c[0][0] < 2, step, (xp.abs(x), x), max_steps=4)
    return a * b


def nested(xp, x, w):
    def step(carry, row):
        def inner():
            return (xp.fori_loop(0, 2, lambda _, c: xp.sin(c * row) + x, carry),)

        (carry,) = xp.cond(carry[0] > row[0], inner, lambda: (carry * carry,))
        return carry, carry

    return xp.sum(xp.scan(step, x, w[:3])[1], axis=0)


PROGRAMS = [recurrence, backward_in_segments, rotation, indexed, branches, until_large, nested]


def sample(rng, width):
    return rng.standard_normal(width), rng.standard_normal((width, width)) / np.sqrt(width)


def in_dtype(dtype, function):
    return lambda *arrays: function(*(array.astype(dtype) for array in arrays))


def tolerances(widest, expected):
    if widest is np.float64:
        return {"rtol": 1e-9, "atol": 1e-11}
    return {"rtol": 0, "atol": 1e-4 * np.abs(expected).max()}


# At a width of 3 the CPU runs each loop as one kernel, and at 301 the host drives it.
@pytest.mark.parametrize("width", [3, 301])
@pytest.mark.parametrize("program", PROGRAMS)
def test_values_and_gradients(device, widest, rng, program, width):
    def both(xp, x, w):
        value, gradients = aj.value_and_grad(lambda *a: aj.sum(program(xp, *a) ** 2), (0, 1))(x, w)
        return value, *gradients

    ours = in_dtype(widest, aj.jit(lambda x, w: both(aj, x, w), device=device))
    reference = aj.jit(lambda x, w: both(unrolled(aj), x, w))
    x, w = sample(rng, width)
    for point in (x, -x):
        results = [aj.device_put(result, "cpu") for result in ours(point, w)]
        total = np.sum(program(unrolled(np), point, w) ** 2)
        assert_allclose(results[0], total, rtol=1e-10 if widest is np.float64 else 1e-4)
        for got, expected in zip(results, reference(point, w), strict=True):
            assert_allclose(got, expected, **tolerances(widest, expected))


def forward(f, v):
    return lambda x: aj.jvp(f, (x,), (v,))[1]


def reverse(f, v):
    return aj.grad(lambda x: aj.sum(f(x) * v))


def batched(f, v):
    return lambda x: aj.sum(aj.vmap(f)(aj.stack([x, -x, x * v])) * aj.stack([v, x, v * v]), axis=0)


@pytest.mark.parametrize("program", PROGRAMS)
def test_transforms_nest_in_any_order(device, widest, rng, program):
    x, w = sample(rng, 3)
    v = rng.standard_normal(3)
    orders = [(a, b) for a in (forward, reverse) for b in (forward, reverse)]
    orders += [(batched, reverse), (reverse, batched)]

    def all_orders(xp, x, w, v):
        def f(x):
            return program(xp, x, w * x)

        return aj.stack([outer(inner(f, v), v)(x) for outer, inner in orders])

    got = in_dtype(widest, aj.jit(partial(all_orders, aj), device=device))(x, w, v)
    expected = aj.jit(partial(all_orders, unrolled(aj)))(x, w, v)
    assert_allclose(aj.device_put(got, "cpu"), expected, **tolerances(widest, expected))


def on_host(device, function, *arguments):
    return np.asarray(aj.device_put(aj.jit(function, device=device)(*arguments), "cpu"))


def test_trees_and_weak_carries():
    xs = {"a": np.arange(4, dtype=np.float32), "b": np.ones((4, 2), np.int32)}

    def step(carry, x):
        return {"n": carry["n"] + 1, "sum": carry["sum"] + x["a"]}, [x["b"] * carry["n"], None]

    carry, (ys, nothing) = aj.scan(step, {"sum": 0, "n": 0}, xs)
    assert (carry["sum"].dtype, float(carry["sum"]), int(carry["n"])) == (aj.float32, 6, 4)
    assert (ys.dtype, nothing) == (aj.int32, None)
    assert_array_equal(ys, [[0, 0], [1, 1], [2, 2], [3, 3]])
    assert aj.cond(True, lambda: 1, lambda: np.float32(2)).dtype == aj.float32


def test_loops_of_no_steps_or_no_values(device):
    x = np.arange(3.0)
    carry, ys = aj.scan(lambda c, row: (c + row, c), x, np.zeros((0, 3)))
    assert_array_equal(carry, x)
    assert ys.shape == (0, 3)
    assert_array_equal(aj.fori_loop(5, 2, lambda _, c: c + 1, x), x)
    assert_array_equal(aj.scan(lambda c, _: (c, 7), None, length=2)[1], [7, 7])
    never = on_host(device, lambda x: aj.while_loop(lambda c: c[0] > 0, lambda c: c + 1, x), x)
    assert_array_equal(never, x)

    def empty(x):
        return aj.concat(aj.fori_loop(0, 2, lambda _, c: (c[0] * 2, c[1] + 1), (x[:0], x)))

    assert_array_equal(on_host(device, empty, x), x + 2)


def test_a_loop_may_depend_on_the_run(device):
    def triangle(n, **options):
        return aj.fori_loop(1, n, lambda i, total: total + i, 0, **options)

    assert [on_host(device, triangle, np.int32(n)) for n in (0, 4, 5)] == [0, 6, 10]
    assert on_host(device, lambda n: triangle(n, max_steps=3), 100) == 6
    assert_array_equal(on_host(device, aj.vmap(triangle), np.array([5, 0, 4])), [10, 0, 6])


def test_reverse_mode_needs_a_bound_and_forward_mode_does_not(device):
    def root(a):
        return aj.while_loop(lambda x: abs(x * x - a) > 1e-13, lambda x: (x + a / x) / 2, a)

    assert_allclose(on_host(device, lambda a: aj.jvp(root, (a,), (1.0,))[1], 4.0), 0.25)
    assert_allclose(on_host(device, lambda a: aj.linearize(root, a)[1](1.0), 4.0), 0.25)
    assert_allclose(on_host(device, aj.grad(lambda a: a * root(aj.stop_gradient(a))), 4.0), 2)
    with pytest.raises(aj.UnsupportedError, match=r"while_loop in reverse mode.*max_steps"):
        aj.grad(root)(4.0)


@pytest.mark.parametrize("width", [2, 2000])
def test_only_work_that_runs_can_fail(device, width):
    table = np.arange(3.0 * width).reshape(3, width)

    def guarded(table, i):
        return aj.cond(i < 3, lambda: table[i], lambda: -table[0])

    def total(table, n):
        return aj.fori_loop(0, n, lambda i, c: c + table[i] * table[n - 1], table[0] * 0)

    assert_array_equal(on_host(device, guarded, table, 7), -table[0])
    assert_array_equal(on_host(device, lambda t: aj.jit(guarded)(t, 7), table), -table[0])
    both = on_host(device, aj.vmap(guarded, (None, 0)), table, np.array([7, 1]))
    assert_array_equal(both, [-table[0], table[1]])
    sums = on_host(device, aj.vmap(total, (None, 0)), table, np.array([-9, 1, 3]))
    assert_array_equal(sums, [0 * table[0], table[0] ** 2, table.sum(0) * table[2]])
    assert_array_equal(on_host(device, total, table, -9), 0 * table[0])

    def endless(table):
        carry = (0, table[0])
        return aj.while_loop(lambda c: c[1][0] >= 0, lambda c: (c[0] + 1, table[c[0]]), carry)[1]

    with pytest.raises(IndexError, match="index 3 is out of range"):
        on_host(device, endless, table)


def test_effects_keep_their_order_and_happen_once(device):
    seen = []

    def note(x):
        aj.debug.callback(lambda x: seen.append(float(x)), x)

    def program(x):
        def step(i, carry):
            aj.cond(i == 1, lambda: note(x), lambda: None)
            note(carry)
            return carry * x

        note(-x)
        result = aj.fori_loop(0, 3, step, x)
        note(-result)
        return result

    assert on_host(device, aj.grad(program), 2.0) == 32
    assert seen == [-2, 2, 2, 4, 8, -16]
    seen.clear()
    aj.vmap(lambda x: aj.cond(x > 0, lambda: note(x), lambda: None))(np.array([1.0, -2, 3]))
    assert seen == [1, 3]


def test_work_that_is_done_again_repeats_no_effect(device):
    seen = []

    def square(x):
        aj.debug.callback(lambda x: seen.append(float(x)), x)
        return x * x

    custom = aj.custom_jvp(square)
    custom.defjvp(lambda x, t: (custom(*x), 2 * x[0] * t[0]))

    def thrice(function, x, **options):
        return aj.scan(lambda c, _: (function(c), None), x, None, 3, **options)[0]

    for program in [
        lambda x: thrice(square, x, checkpoint_every=2),
        lambda x: thrice(custom, x, checkpoint_every=2),
        aj.checkpoint(lambda x: thrice(aj.checkpoint(square), x)),
        aj.checkpoint(lambda x: custom(aj.cond(x > 0, square, aj.sin, aj.checkpoint(square)(x)))),
    ]:
        for derivative, expected in [(aj.grad(program), 1024), (aj.hessian(program), 3584)]:
            seen.clear()
            assert on_host(device, derivative, 2.0) == expected
            assert seen == [2, 4, 16]

    def endless(x):
        return aj.while_loop(lambda c: c < 99, aj.checkpoint(custom), x)

    seen.clear()
    assert on_host(device, lambda x: aj.linearize(endless, x)[1](1.0), 2.0) == 1024
    assert seen == [2, 4, 16]


def test_a_long_loop_keeps_the_rule_of_where(device):
    def total(xs):
        return aj.scan(lambda c, x: (c + aj.where(x > 0, aj.sqrt(x) * x, 0), None), 0.0, xs)[0]

    xs = np.linspace(1, 2, 1500)
    assert_allclose(on_host(device, aj.grad(total), xs), 1.5 * np.sqrt(xs))
    xs[700] = -1
    assert_allclose(on_host(device, aj.grad(total), xs), 1.5 * np.sqrt(np.maximum(xs, 0)))


@pytest.mark.parametrize("keeps", [True, False])
def test_a_long_loop_silences_an_infinite_slope_whether_or_not_its_carry_keeps_nan(keeps):
    def run(xs, tangents):
        def step(carry, x):
            return (aj.sqrt(x) - carry if keeps else aj.sqrt(x)), carry

        return aj.jvp(lambda xs: aj.scan(step, 0.0, xs)[1], (xs,), (tangents,))[1]

    xs, tangents = np.full(1500, 0.25), np.ones(1500)
    xs[700] = tangents[700] = 0
    expected = [0.0]
    for tangent in tangents[:-1]:
        expected.append(tangent - expected[-1] if keeps else tangent)
    assert_array_equal(aj.jit(run)(xs, tangents), expected)


def compiled(function, *arguments):
    return aj.Session().compile(aj.trace(function, *arguments))


def test_a_small_body_is_one_kernel_and_a_large_one_is_nested(rng):
    def run(x, w):
        return aj.fori_loop(0, 1000, lambda _, c: aj.tanh(c @ w), x)

    small = compiled(run, *sample(rng, 3)).explain()
    assert "1 step, 1 kernel" in small
    assert "[cpu kernel, 1 task] scan of 1000 steps" in small

    w = sample(rng, 64)[1]
    large, hoisted = compiled(lambda x: run(x, w), w).explain().split("in set_param")
    assert "driven by the host] scan of 1000 steps" in large
    assert large.split("in each step:")[1].count("\n") == 2, "the product is the only step"
    assert "kernel" in hoisted


@pytest.mark.parametrize("width", [3, 1001, 4096])
def test_nested_control_flow_follows_buffers_that_move(device, rng, width):
    def run(control, state, rows, flags):
        def step(carry, x):
            total, marks = carry
            total = control.while_loop(lambda t: (t * t).sum() > 1, lambda t: t / 2, total + x[0])
            total = control.cond(x[0][0] > 0, lambda: total[::-1], lambda: -total)
            return (total, marks ^ x[1]), (total, marks)

        return control.scan(step, (state, flags[0]), (rows, flags), reverse=True)

    def scan(step, carry, xs, reverse):
        ys = []
        for x in list(zip(*xs, strict=True))[:: -1 if reverse else 1]:
            carry, y = step(carry, x)
            ys.insert(0, y)
        return carry, tuple(map(np.stack, zip(*ys, strict=True)))

    def while_loop(holds, step, carry):
        while holds(carry):
            carry = step(carry)
        return carry

    plain = SimpleNamespace(
        scan=scan, while_loop=while_loop, cond=lambda p, a, b: a() if p else b()
    )
    jitted = aj.jit(lambda *arguments: run(aj, *arguments), device=device)
    calls = []
    for _ in range(4):
        given = rng.normal(size=width), rng.normal(size=(7, width)), rng.random((7, width)) < 0.5
        held = [aj.asarray(array, device=device) for array in given]
        calls.append((held, jitted(*held), run(plain, *given)))
    for _, actual, expected in calls:
        for ours, theirs in zip(sum(actual, ()), sum(expected, ()), strict=True):
            np.testing.assert_array_equal(np.asarray(ours.to_device("cpu")), theirs)
    if device == "cuda":
        assert jitted.explain(*held).count("control flow, on the device") == 3


@pytest.mark.parametrize("reuse", ["none", "later", "invariant", "carry"])
def test_a_loop_takes_the_memory_of_a_first_carry_that_nothing_else_reads(device, rng, reuse):
    def run(control, x):
        first = control.sin(x)
        other = first if reuse == "carry" else x[:1]

        def step(_, carry):
            a, b = carry
            return a * 0.5 + (first if reuse == "invariant" else x), b + 1

        a, b = control.fori_loop(0, 3, step, (first, other))
        return (a * (first if reuse == "later" else x) + b).sum()

    def fori_loop(begin, end, step, carry):
        for i in range(begin, end):
            carry = step(i, carry)
        return carry

    x = rng.uniform(0, 1, 5003).astype(np.float32)
    expected = run(SimpleNamespace(sin=np.sin, fori_loop=fori_loop), x)
    assert_allclose(on_host(device, partial(run, aj), x), expected, 1e-5)
    if reuse == "none":
        assert compiled(partial(run, aj), x).statistics().workspace_bytes < 1.1 * x.nbytes


def test_reverse_mode_keeps_no_more_than_it_needs(rng):
    x, w = sample(rng, 100)

    def workspace(**options):
        def loss(x, w):
            step = lambda c, _: (aj.tanh(c @ aj.exp(w)), None)  # noqa: E731
            return aj.sum(aj.scan(step, x, length=10_000, **options)[0])

        return compiled(aj.grad(loss, (0, 1)), x, w).statistics().workspace_bytes

    assert 10_000 * x.nbytes < workspace() < 40_000 * x.nbytes
    assert workspace(checkpoint_every=100) < 2000 * x.nbytes


@pytest.mark.parametrize("width", [1, 3, 100])
def test_reverse_mode_finds_cheap_residuals_again(rng, width):
    steps, rate = 5003, 1e-4
    x, y, r = rng.uniform(-1, 1, (3, width))
    drives = rng.uniform(-1, 1, (steps, width))

    def advance(x, y, r, drive):
        return x + rate * (y * (r - x)), y + rate * (x * (x - y) + y * (x + drive))

    def loss(x, y, r, drives):
        x, y = aj.scan(lambda c, drive: (advance(*c, r, drive), None), (x, y), drives)[0]
        return aj.sum(x * y)

    # A complex step gives NumPy's derivative with no cancellation.
    u, v = x, y
    for drive in drives:
        u, v = advance(u, v, r + 1e-30j, drive)
    gradient = aj.grad(loss, 2)
    assert_allclose(aj.jit(gradient)(x, y, r, drives), (u * v).imag * 1e30, 1e-10, 1e-13)
    workspace = compiled(gradient, x, y, r, drives).statistics().workspace_bytes
    assert workspace < 2.1 * drives.nbytes, "only x and y are kept"


X = np.ones(3, np.float32)


@pytest.mark.parametrize(
    ("error", "words", "call"),
    [
        (
            aj.ShapeError,
            r"f32\[3\] and f32\[2\]",
            lambda: aj.fori_loop(0, 2, lambda _, c: c[1:], X),
        ),
        (aj.DTypeError, "carry", lambda: aj.scan(lambda c, x: (c + x, None), X, np.ones(2))),
        (aj.ArgumentError, "structure", lambda: aj.scan(lambda c, _: ((c, c), None), X, X)),
        (aj.ArgumentError, "pair", lambda: aj.scan(lambda c, _: c, X, X)),
        (aj.ArgumentError, "xs or a length", lambda: aj.scan(lambda c, _: (c, c), X)),
        (aj.ArgumentError, "length", lambda: aj.scan(lambda c, _: (c, c), X, length=-1)),
        (aj.ShapeError, "extent 4", lambda: aj.scan(lambda c, _: (c, c), X, X, 4)),
        (aj.ShapeError, "scalar", lambda: aj.while_loop(lambda c: c > 0, lambda c: c, X)),
        (aj.DTypeError, "integer", lambda: aj.fori_loop(0, 2.5, lambda _, c: c, X)),
        (aj.ShapeError, "branches", lambda: aj.cond(True, lambda: X, lambda: X[1:])),
        (aj.ArgumentError, "branches", lambda: aj.cond(True, lambda: X, lambda: (X,))),
        (aj.ArgumentError, "function", lambda: aj.cond(True, X, X)),
    ],
)
def test_mistakes_are_named(error, words, call):
    with pytest.raises(error, match=words):
        call()


def test_the_example_recovers_the_parameters_of_an_ode(device):
    example = runpy.run_path(str(EXAMPLES / "fit_ode.py"))
    assert_allclose(example["fit"](device, 8), example["TRUE_RATES"], rtol=0.03)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda w, x: aj.fori_loop(0, 3, lambda _, y: y * w, x), 24),
        (lambda w, x: aj.scan(lambda y, _: (y + w * w, None), x, length=2)[0], 11),
        (lambda w, x: aj.while_loop(lambda y: y < 5 * w, lambda y: 2 * y, x), 12),
        (lambda w, x: aj.cond(x > 0, lambda: w, lambda: -w), 2),
        (lambda w, x: aj.grad(lambda y: w * y * y)(x), 12),
        (lambda w, x: aj.vmap(lambda y: w - y)(x[None])[0], -1),
    ],
)
def test_a_function_of_arrays_joins_the_graph_whose_value_it_captures(function, expected):
    graph = aj.Graph()
    graph.set_outputs([function(graph.param("w", ()), np.array(3, np.float32))])
    program = aj.Session().compile(graph)
    program.set_param("w", 2.0)
    assert program.run()[0].item() == expected


def test_a_body_may_not_mix_the_values_of_two_graphs():
    graphs = aj.Graph(), aj.Graph()
    v, w = (graph.param("w", ()) for graph in graphs)
    with pytest.raises(aj.GraphError, match="another graph"):
        aj.fori_loop(0, 3, lambda _, y: y * v + w, np.float32(3))
