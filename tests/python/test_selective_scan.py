"""The selective scan and its derivatives, against a loop in JAX and known answers."""

from functools import partial

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import adjoin as aj

scan = partial(aj.nn.selective_scan, return_state=True)


def jax_scan(x, delta, a, b, c, state, resets=None):
    if b.ndim == 3:
        b, c = b[:, :, None], c[:, :, None]
    b, c = (jnp.repeat(each, x.shape[2] // b.shape[2], 2) for each in (b, c))
    if resets is None:
        resets = jnp.zeros(x.shape[:2], bool)

    def step(state, at):
        x, delta, b, c, reset = at
        state = jnp.where(reset[:, None, None], 0, state)
        state = jnp.exp(delta[..., None] * a) * state + (delta * x)[..., None] * b
        return state, (state * c).sum(-1)

    state, y = jax.lax.scan(step, state, [each.swapaxes(0, 1) for each in (x, delta, b, c, resets)])
    return y.swapaxes(0, 1), state


def with_gradients(library, function, primals, cotangents, resets=None):
    """y, the final state, and the gradients of the six floats."""
    results, pull_back = library.vjp(lambda *floats: function(*floats, resets), *primals)
    return *results, *pull_back(tuple(cotangents))


def ours(device, primals, cotangents, resets=None, function=scan, **options):
    jitted = aj.jit(partial(with_gradients, aj, function), device=device, **options)
    return [np.asarray(each) for each in jitted(primals, cotangents, resets)]


def in_jax(function, *arguments):
    """Runs in f64."""
    wide = jax.tree.map(lambda x: x if x.dtype == bool else x.astype(np.float64), arguments)
    with jax.enable_x64():
        return jax.tree.map(np.asarray, jax.jit(function)(*wide))


def reference(primals, cotangents, resets=None):
    return in_jax(partial(with_gradients, jax, jax_scan), primals, cotangents, resets)


def operands(rng, batch, length, channels, state, groups=None, dtype=np.float32):
    steps, states = (batch, length, channels), (batch, channels, state)
    shared = (batch, length, state) if groups is None else (batch, length, groups, state)
    x, b, c, initial, *cotangents = (
        rng.standard_normal(shape).astype(dtype)
        for shape in (steps, shared, shared, states, steps, states)
    )
    delta = rng.uniform(0.001, 0.3, steps).astype(dtype)
    a = -rng.uniform(0.01, 4, (channels, state)).astype(dtype)
    return [x, delta, a, b, c, initial], cotangents


def assert_close(actual, expected, epsilons=16):
    """Within so many epsilons of each array's largest element."""
    for number, (each, wanted) in enumerate(zip(actual, expected, strict=True)):
        each, wanted = np.asarray(each), np.asarray(wanted)
        assert each.shape == wanted.shape
        error = epsilons * float(ml_dtypes.finfo(each.dtype).eps)
        largest = float(np.abs(wanted).max(initial=0, where=np.isfinite(wanted)))
        assert_allclose(each.astype(float), wanted, 0, error * largest, err_msg=f"result {number}")


def test_case_with_ramps(device):
    def ramp(shape, start, step):
        return np.float32(start + step * np.arange(np.prod(shape))).reshape(shape)

    x, delta, a = ramp((1, 4, 2), 0.1, 0.05), ramp((1, 4, 2), 0.1, 0.02), ramp((2, 3), -0.5, 0.1)
    b, c = ramp((1, 4, 3), 0.1, 0.03), ramp((1, 4, 3), 0.2, 0.04)
    state, expected = np.zeros((2, 3)), np.zeros((1, 4, 2))
    for t, h, n in np.ndindex(4, 2, 3):
        state[h, n] *= np.exp(delta[0, t, h] * a[h, n])
        state[h, n] += delta[0, t, h] * b[0, t, n] * x[0, t, h]
        expected[0, t, h] += c[0, t, n] * state[h, n]
    y = aj.jit(aj.nn.selective_scan, device=device)(x, delta, a, b, c)
    assert_allclose(y, expected, 0, 1e-5)


@pytest.mark.parametrize("length", [5, 7, 8, 9, 31, 32, 33])
def test_case_with_halving(device, length):
    """A GPU keeps a checkpoint every 8 steps, and the CPU every 32."""
    ones = np.ones((1, length, 1), np.float32)
    delta = np.float32(np.arange(length) < 3).reshape(ones.shape)
    a, state = np.float32([[-np.log(2)]]), np.zeros((1, 1, 1), np.float32)
    y, final, *gradients = ours(device, [ones, delta, a, ones, ones, state], [0 * ones, state + 1])
    assert_allclose(y.ravel(), [1, 1.5] + [1.75] * (length - 2), 1e-6)
    assert_allclose(final, 1.75, 1e-6)
    assert_allclose(gradients[5], 0.125, 1e-6)


def test_case_with_an_infinite_state_before_a_reset(device):
    x, ones = np.float32([[[np.inf], [1]]]), np.ones((1, 2, 1), np.float32)
    state, second = np.zeros((1, 1, 1), np.float32), np.float32([[[0], [1]]])
    primals = [x, ones, np.float32([[-1]]), ones, ones, state]
    y, final, *gradients = ours(device, primals, [second, state], np.array([[False, True]]))
    assert_array_equal(y.ravel(), [np.inf, 1])
    assert_array_equal(final, 1)
    for gradient, expected in zip(gradients, [second, second, 0, second, second, 0], strict=True):
        assert_array_equal(gradient, expected)


def test_a_reset_keeps_what_is_not_finite_from_the_rest(device, rng):
    primals, cotangents = operands(rng, 2, 45, 70, 5)
    resets = np.tile(np.arange(45) == 20, (2, 1))
    cotangents[0][:, :20] = 0
    expected = reference(primals, cotangents, resets)
    x, delta, _, b, c, state = primals
    x[0, 3, 5], delta[0, 9, 40], state[1, 69, 4] = np.inf, np.nan, -np.inf
    b[1, 2, 0], c[0, 1, 1] = np.inf, np.nan
    y, *rest = ours(device, primals, cotangents, resets)
    assert_close([y[:, 20:], *rest], [expected[0][:, 20:], *expected[1:]])


@pytest.mark.parametrize(
    ("sizes", "dtype", "has_resets"),
    [
        ((2, 64, 64, 16), np.float32, False),
        ((3, 67, 37, 5), np.float32, True),
        ((2, 41, 150, 16, 2), np.float64, True),
        ((1, 1, 9, 17), np.float32, False),
        ((2, 10, 6, 3, 6), np.float64, False),
        ((1, 139, 171, 70), np.float32, True),
    ],
)
@pytest.mark.software_cases(1)
def test_values_and_gradients_match_jax(device, rng, sizes, dtype, has_resets):
    primals, cotangents = operands(rng, *sizes, dtype=dtype)
    resets = rng.random(sizes[:2]) < 0.1 if has_resets else None
    assert_close(ours(device, primals, cotangents, resets), reference(primals, cotangents, resets))


def test_a_long_sequence_matches_jax(device, rng):
    primals, cotangents = operands(rng, 1, 700, 300, 2)
    expected = reference(primals, cotangents)
    assert_close(ours(device, primals, cotangents), expected)


@pytest.mark.parametrize("sizes", [(2, 0, 3, 4), (0, 5, 3, 4), (2, 5, 0, 4), (2, 5, 3, 0)])
def test_an_empty_axis(device, rng, sizes):
    primals, cotangents = operands(rng, *sizes)
    expected = [np.zeros_like(each) for each in (primals[0], primals[5], *primals)]
    expected[1], expected[7] = primals[5], cotangents[1]
    for actual, wanted in zip(ours(device, primals, cotangents), expected, strict=True):
        assert_array_equal(actual, wanted, strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_decays_over_the_whole_range(device, dtype):
    """With no input, one step leaves the decay as the state."""
    info = np.finfo(dtype)
    special = [0, -np.inf, np.inf, np.nan, info.min, info.max, np.log(info.max) - 0.01]
    a = np.array([*special, *np.linspace(-1.2, 1.1, 505) * np.log(info.max)], dtype)[:, None]
    ones, one = np.ones((1, 1, len(a)), dtype), np.ones((1, 1, 1), dtype)
    _, decays = aj.jit(scan, device=device)(0 * ones, ones, a, one, one, ones.swapaxes(1, 2))
    decays = np.asarray(decays)[0]
    with np.errstate(over="ignore", invalid="ignore"):
        expected = np.exp(a.astype(np.longdouble)).astype(dtype)
        # The exponent is rounded too. A decay that is nearly subnormal may be 0.
        error = (2 + np.abs(a)) * info.eps * expected + 2 * info.tiny
        is_right = (np.abs(decays - expected) <= error) & np.isfinite(expected)
    assert_array_equal(decays[~is_right], expected[~is_right])
    assert decays[0] == 1


def test_steep_decays_and_an_infinite_one(device, rng):
    primals, cotangents = operands(rng, 1, 37, 40, 4)
    primals[1][0, 5:9, ::3] = 200
    primals[2][7, 1] = -1e30
    expected = reference(primals, cotangents)
    primals[2][7, 1] = -np.inf
    assert_close(ours(device, primals, cotangents), expected)


@pytest.mark.parametrize("cuts", [(0, 9, 9, 43, 50), tuple(range(6))])
def test_pieces_agree_with_the_whole(device, rng, cuts):
    primals, cotangents = operands(rng, 2, cuts[-1], 20, 6, 2)
    resets = rng.random((2, cuts[-1])) < 0.1

    def in_pieces(x, delta, a, b, c, state, resets):
        ys = []
        for at in map(slice, cuts, cuts[1:]):
            y, state = scan(x[:, at], delta[:, at], a, b[:, at], c[:, at], state, resets[:, at])
            ys.append(y)
        return aj.concat(ys, axis=1), state

    pieces = ours(device, primals, cotangents, resets, in_pieces)
    assert_close(pieces, ours(device, primals, cotangents, resets))


def test_token_by_token_in_a_loop(device, rng):
    primals, cotangents = operands(rng, 2, 40, 20, 6)

    def by_token(x, delta, a, b, c, state, _):
        def step(state, at):
            x, delta, b, c = (each[:, None] for each in at)
            y, state = scan(x, delta, a, b, c, state)
            return state, y[:, 0]

        state, y = aj.scan(step, state, [aj.moveaxis(each, 1, 0) for each in (x, delta, b, c)])
        return aj.moveaxis(y, 0, 1), state

    assert_close(ours(device, primals, cotangents, None, by_token), reference(primals, cotangents))


def test_operands_are_read_through_views(device, rng):
    primals, cotangents = operands(rng, 2, 35, 36, 8)

    def viewed(library, function, x, delta, a, b, c, state, _):
        both = library.concat([b, c], axis=2)
        backward = library.broadcast_to(delta[:1, ::-1, :1], x.shape)
        across = library.reshape(x, (2, 36, 35)).mT
        return function(across, backward, a[::-1], both[..., 3:11], both[..., ::2], state)

    expected = in_jax(
        partial(with_gradients, jax, partial(viewed, jnp, jax_scan)), primals, cotangents
    )
    assert_close(ours(device, primals, cotangents, None, partial(viewed, aj, scan)), expected)


def test_jvp_and_hvp_match_jax(device, rng):
    primals, _ = operands(rng, 2, 11, 6, 3, 2, np.float64)
    tangents = [rng.standard_normal(each.shape) for each in primals]
    resets = rng.random((2, 11)) < 0.2

    def derivatives(library, numpy, function, primals, tangents):
        def loss(floats):
            return sum(numpy.sum(numpy.sin(each)) for each in function(*floats, resets))

        _, moved = library.jvp(lambda floats: function(*floats, resets), (primals,), (tangents,))
        return *moved, *library.jvp(library.grad(loss), (primals,), (tangents,))[1]

    actual = aj.jit(partial(derivatives, aj, aj, scan), device=device)(primals, tangents)
    expected = in_jax(partial(derivatives, jax, jnp, jax_scan), primals, tangents)
    assert_close(actual, expected, 100)


@pytest.mark.parametrize("batched", [(0,), (2,), (1, 3, 5)])
def test_vmap_keeps_the_kernels(device, rng, batched):
    members = [operands(rng, 2, 9, 10, 4) for _ in range(3)]
    primals, cotangents = members[0]
    axes = [0 if at in batched else None for at in range(6)]
    for at in batched:
        primals[at] = np.stack([member[0][at] for member in members])

    def batch(library, function, primals, cotangents):
        one = partial(with_gradients, library, function)
        return library.vmap(one, (axes, None))(primals, cotangents)

    jitted = aj.jit(partial(batch, aj, scan), device=device)
    expected = in_jax(partial(batch, jax, jax_scan), primals, cotangents)
    assert_close(jitted(primals, cotangents), expected)
    steps = jitted.explain(primals, cotangents)
    assert steps.count("selective_scan_forward") == steps.count("selective_scan_backward") == 1


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_halves_keep_their_state_in_f32(device, rng, dtype):
    primals, cotangents = operands(rng, 2, 300, 40, 5)
    for at in (0, 1, 3, 4):
        primals[at] = primals[at].astype(dtype)
    cotangents[0] = cotangents[0].astype(dtype)
    actual = ours(device, primals, cotangents)
    assert [each.dtype for each in actual] == [each.dtype for each in cotangents + primals]
    expected = reference(primals, cotangents)
    for each, wanted in zip(actual, expected, strict=True):
        assert_close([each], [wanted], 16 if each.dtype == np.float32 else 0.51)


def test_a_donated_state_is_carried_from_call_to_call(device, rng):
    (x, delta, a, b, c, state), _ = operands(rng, 2, 4, 20, 6)
    step = aj.jit(scan, device=device, donate_argnums=5)
    carried = aj.device_put(state.copy(), device)
    for at in map(slice, range(4), range(1, 5)):
        _, carried = step(x[:, at], delta[:, at], a, b[:, at], c[:, at], carried)
    assert_close([carried], in_jax(jax_scan, x, delta, a, b, c, state)[1:])


def test_the_bits_do_not_depend_on_threads(rng):
    primals, cotangents = operands(rng, 3, 70, 600, 16)
    one, *others = (ours("cpu", primals, cotangents, threads=count) for count in (1, 2, 5))
    for other in others:
        for each, wanted in zip(other, one, strict=True):
            assert_array_equal(each, wanted)


@pytest.mark.parametrize("state", [16, 64, 256])
def test_the_gradient_takes_under_four_times_the_memory_of_its_inputs(device, state):
    steps, shared = (2, 2048, 768), (2, 2048, state)
    shapes = [steps, steps, (768, state), shared, shared]
    graph = aj.Graph()
    inputs = [graph.input(f"x{at}", shape, aj.float32) for at, shape in enumerate(shapes)]
    graph.set_outputs(aj.grad(lambda xs: aj.sum(aj.nn.selective_scan(*xs) ** 2))(inputs))
    workspace = aj.Session(device).compile(graph).statistics().workspace_bytes
    input_bytes = 4 * sum(np.prod(shape) for shape in shapes)
    assert workspace + input_bytes < 4 * input_bytes


@pytest.mark.parametrize(
    ("name", "shape", "message"),
    [
        ("x", (5, 6), r"x must be \[batch, length, channels\], got \[5, 6\]"),
        ("delta", (2, 5, 1), r"delta must be .* \[2, 5, 6\], got \[2, 5, 1\]"),
        ("a", (3, 6), r"a must be .* \[2, 5, 6\], got \[3, 6\]"),
        ("b", (2, 4, 3), r"b must be .* \[2, 5, 3\], got \[2, 4, 3\]"),
        ("b", (2, 5, 4, 3), r"groups of b must divide .* \[2, 5, 4, 3\] and \[2, 5, 6\]"),
        ("c", (2, 5, 1, 3), r"c must be .* \[2, 5, 3\], got \[2, 5, 1, 3\]"),
        ("initial_state", (6, 3), r"initial_state must be .* \[2, 6, 3\], got \[6, 3\]"),
        ("resets", (5,), r"resets must be .* \[2, 5\], got \[5\]"),
    ],
)
def test_a_wrong_shape_names_the_operand(rng, name, shape, message):
    names = ("x", "delta", "a", "b", "c", "initial_state")
    arguments = dict(zip(names, operands(rng, 2, 5, 6, 3)[0], strict=True))
    arguments[name] = np.zeros(shape, bool if name == "resets" else np.float32)
    with pytest.raises(aj.ShapeError, match=message):
        aj.nn.selective_scan(**arguments)


def test_resets_must_be_bools(rng):
    with pytest.raises(aj.DTypeError, match="resets must be bool, got i64"):
        aj.nn.selective_scan(*operands(rng, 2, 5, 6, 3)[0], np.zeros((2, 5), np.int64))
