"""Complex numbers: values against NumPy, and promotion and derivatives against JAX."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import adjoin as aj

DTYPES = [np.complex64, np.complex128]
FUNCTIONS = ["sqrt", "exp", "expm1", "log", "log1p", "log2", "log10", "reciprocal", "square"]
FUNCTIONS += ["sin", "cos", "tan", "sinh", "cosh", "tanh", "abs", "angle", "conj"]
FUNCTIONS += ["asin", "acos", "atan", "asinh", "acosh", "atanh"]


@pytest.fixture(autouse=True)
def _wide_jax():
    with jax.enable_x64(), np.errstate(all="ignore"):
        yield


def draw(rng, *shape, dtype=np.complex128):
    return (rng.standard_normal(shape) + 1j * rng.standard_normal(shape)).astype(dtype)


def grid(reals, imaginaries, dtype):
    parts = np.stack(np.meshgrid(reals, imaginaries), -1).astype(np.finfo(dtype).dtype)
    return parts.view(dtype).ravel()


def assert_all_close(results, wanted, tolerance=1e-12):
    for at, (actual, expected) in enumerate(zip(results, map(np.asarray, wanted), strict=True)):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), at
        np.testing.assert_allclose(actual, expected, tolerance, tolerance, err_msg=str(at))


def assert_accurate(actual, exact, dtype, name, keeps_subnormals, epsilons=6):
    """Wherever the exact result is in the dtype's range."""
    limits = np.finfo(dtype)
    fits = np.maximum(abs(exact.real), abs(exact.imag)) < limits.max
    error = abs(np.asarray(actual) - exact)[fits]
    flushed = 0 if keeps_subnormals else 2 * limits.tiny
    assert np.all(error <= epsilons * limits.eps * (abs(exact[fits]) + limits.tiny) + flushed), name


@pytest.mark.parametrize("dtype", DTYPES)
def test_functions_are_accurate_and_take_each_side_of_a_cut(dtype, device, keeps_subnormals, rng):
    limits = np.finfo(dtype)
    sizes = np.array([0.0, 1e-20, 1e-4, 0.6, 0.8, 1, 1.5, 30, 89])
    moderate = [*sizes, *-sizes]
    least = limits.smallest_subnormal if keeps_subnormals else limits.tiny / limits.eps
    extreme = [least, 1e25, 0.7 * limits.max, -0.7 * limits.max]
    z = np.concatenate([grid(moderate, moderate, dtype), 3 * draw(rng, 101, dtype=dtype)])
    far = grid([*moderate, *extreme], [*moderate, *extreme], dtype)
    cases = [(name, z) for name in FUNCTIONS]
    cases += [(name, far) for name in ("abs", "sqrt", "log", "reciprocal")]
    names = [name for name, _ in cases]
    every = aj.jit(
        lambda zs: [getattr(aj, name)(z) for name, z in zip(names, zs, strict=True)], device=device
    )
    for (name, z), actual in zip(cases, every([z for _, z in cases]), strict=True):
        exact = getattr(np, name)(z.astype(np.clongdouble))
        if name in ("expm1", "log1p"):
            # NumPy's lose digits near 0, where a series does not.
            small = z.astype(np.clongdouble)
            terms = (1 / 2, 1 / 6, 1 / 24) if name == "expm1" else (-1 / 2, 1 / 3, -1 / 4)
            series = small + sum(term * small ** (at + 2) for at, term in enumerate(terms))
            exact = np.where(abs(z) < 2e-4, series, exact)
        assert actual.dtype == getattr(np, name)(z).dtype, name
        assert_accurate(actual, exact, dtype, name, keeps_subnormals)


@pytest.mark.parametrize("dtype", DTYPES)
def test_quotients_and_powers(dtype, device, keeps_subnormals, rng):
    limits = np.finfo(dtype)
    least = limits.tiny if keeps_subnormals else limits.tiny / limits.eps
    sizes = [0, least, -1e-20, 3, 1e25, -0.9 * limits.max]
    z = grid(sizes, sizes, dtype)
    divide = aj.jit(aj.divide, device=device)
    assert_accurate(
        divide(z[:, None], z),
        z[:, None].astype(np.clongdouble) / z,
        dtype,
        "divide",
        keeps_subnormals,
    )
    np.testing.assert_array_equal(divide(z, np.zeros_like(z)), z / np.zeros_like(z))

    base, exponent = draw(rng, 2, 40, dtype=dtype)
    base[:3], exponent[:3] = 0, [0, 2, 1 + 1j]

    def powers(base, exponent):
        return base**exponent, base**3, base[3:] ** -1, base**0.5, 2**exponent

    results = aj.jit(powers, device=device)(base, exponent)
    assert_all_close(results, powers(base, exponent), 40 * limits.eps)


def structured(xp, z, w):
    rows = np.array([4, 0, 4])
    return [
        z - w[0, 0] * 2j + 1.5 * z / (z + 3),
        xp.where(z.real > 0, z, 1j),
        xp.concat([z[::-2], z.real, -z]).T.reshape(-1),
        xp.pad(z, ((1, 0), (2, 1))),
        xp.stack([z, z.conj()], axis=-1),
        z[rows],
        z.at[rows].add(w[:, :3].T),
        z.at[rows[:2], 1].set(w[0, :2]),
        xp.sum(z, axis=0),
        xp.mean(z),
        xp.prod(z, axis=1),
        xp.var(z, axis=1),
        xp.cumulative_sum(z, axis=1),
        xp.cumulative_prod(z, axis=0),
        z @ w,
        z.imag @ w,
        xp.einsum("ij,jk,ik->k", z, w, z @ w),
        xp.vecdot(z, w[:, 0]),
        z.astype(np.complex64).astype(z.dtype),
        xp.linspace(z[0, 0], 1j, 5),
    ]


@pytest.mark.parametrize("precision", ["f32", "bf16"])
def test_structured_operations_keep_their_precision(precision, device, rng):
    z, w = draw(rng, 5, 19, dtype=np.complex64), draw(rng, 19, 18, dtype=np.complex64)
    results = aj.jit(lambda z: structured(aj, z, aj.asarray(w)), device=device, precision=precision)
    assert_all_close(results(z), jax.jit(lambda z: structured(jnp, z, jnp.asarray(w)))(z), 3e-5)


def test_comparisons(device):
    z = grid([0, -0.0, 1, np.inf, np.nan], [0, 1, -np.inf, np.nan], np.complex64)

    def tests(xp, z):
        return z[:, None] == z, z != 1j, xp.isnan(z), xp.isinf(z), xp.isfinite(z), z.astype(bool)

    assert_all_close(aj.jit(lambda z: tests(aj, z), device=device)(z), tests(np, z), 0)


def looped(library, z, w):
    """`library` has the control flow."""

    def step(carry, row):
        turned = library.cond(row[0].real > 0, lambda x: x * 1j, lambda x: x.conj() + w[0, 0], row)
        return carry * turned / 2 + w[1, 1], carry * row

    return library.scan(step, z[0], z)


def test_loops(device, rng):
    z, w = draw(rng, 6, 3), draw(rng, 2, 2)

    def escape(library, c):
        return library.while_loop(lambda z: abs(z) < 2, lambda z: z * z + c, 0 * c)

    results = aj.jit(lambda z, w: (*looped(aj, z, w), escape(aj, w[0, 0] + 3)), device=device)(z, w)
    assert_all_close(results, (*looped(jax.lax, z, w), escape(jax.lax, w[0, 0] + 3)))


def everything(xp, control, z, w):
    # Left of the imaginary axis, JAX's slope of acosh has the wrong sign.
    results = [getattr(xp, name)(z + 9 * (name == "acosh")) for name in FUNCTIONS]
    results += [z ** z[0], *structured(xp, z, w)[:-2], *looped(control, z, w)]
    return xp.concat([result.reshape(-1) for result in results])


def test_first_derivatives_are_jaxs(device, rng):
    point, direction = ((draw(rng, 5, 2), draw(rng, 2, 3)) for _ in range(2))
    size = aj.trace(lambda z, w: everything(aj, aj, z, w), *point).outputs()[0].size
    cotangent = draw(rng, size)

    def derivatives(library, xp, control, point):
        def function(z, w):
            return everything(xp, control, z, w)

        pulled = library.vjp(function, *point)[1](cotangent)
        return library.jvp(function, point, direction)[1], *pulled

    results = aj.jit(lambda point: derivatives(aj, aj, aj, point), device=device)(point)
    assert_all_close(results, jax.jit(lambda x: derivatives(jax, jnp, jax.lax, x))(point), 1e-10)


def test_the_slope_of_acosh_follows_its_values(device, rng):
    z, step = draw(rng, 20), 1e-6
    slope = aj.jit(lambda z: aj.jvp(aj.acosh, (z,), (aj.ones_like(z),))[1], device=device)(z)
    np.testing.assert_allclose(slope, (np.acosh(z + step) - np.acosh(z - step)) / 2 / step, 1e-6)


def test_higher_derivatives_are_jaxs(device, rng):
    z, v = draw(rng, 2, 3)

    def derivatives(library, xp, z):
        def loss(z):
            return xp.sum(abs(xp.exp(z) / z.conj() + xp.sqrt(z[0] * z.imag)) * xp.angle(z))

        def slope(function):
            return lambda z: xp.sum(library.grad(function)(z) * v).imag

        gradient = library.grad(loss)
        third = library.grad(slope(slope(loss)))
        return (
            library.vmap(gradient)(xp.stack([z, v])),
            library.jvp(gradient, (z,), (v,))[1],
            third(z),
        )

    results = aj.jit(lambda z: derivatives(aj, aj, z), device=device)(z)
    assert_all_close(results, jax.jit(lambda z: derivatives(jax, jnp, z))(z), 1e-9)


@pytest.mark.parametrize("name", ["grad", "value_and_grad", "jacfwd", "jacrev", "hessian"])
def test_holomorphic_derivatives_are_jaxs(name, device, rng):
    point = {"z": draw(rng, 3), "w": draw(rng, 2, 3)}

    def derivatives(library, xp, point):
        def function(point):
            values = xp.sin(point["w"] @ point["z"])
            return xp.prod(values) if "grad" in name else values, abs(values)

        return getattr(library, name)(function, has_aux=True, holomorphic=True)(point)

    results = aj.jit(lambda point: derivatives(aj, aj, point), device=device)(point)
    assert_all_close(jax.tree.leaves(results), jax.tree.leaves(derivatives(jax, jnp, point)))


def test_signs_rounding_and_norms_are_numpys(device, rng):
    z = draw(rng, 3, 5) * 3
    z[0, :2] = 0, 0.5 - 1.5j

    def function(xp, z):
        norms = [xp.linalg.norm(z, order, 1) for order in (None, 0, 1, 3, np.inf, -np.inf)]
        norms += [xp.linalg.norm(z, order) for order in ("fro", 1, np.inf)]
        return xp.sign(z), xp.round(z), *norms

    assert_all_close(aj.jit(lambda z: function(aj, z), device=device)(z), function(np, z))
    product = aj.jit(lambda z: aj.hvp(lambda z: aj.linalg.norm(z) ** 2, z, z + 1j), device=device)
    assert_all_close([product(z)], [2 * np.conj(z + 1j)])


def test_a_branch_not_taken_adds_nothing(device):
    def loss(z):
        return aj.sum(aj.where(z == 0, 0, aj.log(z) + 1 / z).real)

    gradient = aj.jit(aj.grad(loss), device=device)(np.array([0, 2j]))
    np.testing.assert_allclose(gradient, [0, 1 / 2j - 1 / (2j) ** 2])


def test_callbacks_checkpoints_and_donation_see_interleaved_values(device, rng):
    z = draw(rng, 7, dtype=np.complex64)

    def function(z):
        turned = aj.pure_callback(lambda z: np.asarray(z) * np.complex64(1j), z, z + 1)
        return aj.checkpoint(lambda z: z * z)(turned), z

    results = aj.jit(function, device=device, donate_argnums=0)(aj.asarray(z, device=device))
    assert_all_close(results, [-((z + 1) ** 2), z], 1e-6)


def test_promotion_is_jaxs():
    for dtype in aj.__array_namespace_info__().dtypes().values():
        for other in (1j, 1.0, np.ones((), np.complex64), np.ones((), np.complex128)):
            x = np.ones((), dtype)
            expected = jnp.result_type(x, other)
            assert aj.result_type(x, other) == expected, (dtype, other)
            assert aj.trace(aj.add, x, other).outputs()[0].dtype == expected, (dtype, other)
            traced = aj.trace(lambda x, other=other: other * x, x)
            assert traced.outputs()[0].dtype == expected, (dtype, other)
    assert aj.asarray([1, 2j]).dtype == aj.full(2, 1j).dtype == aj.complex64
    assert aj.finfo(aj.complex128).dtype == aj.float64
    assert aj.isdtype(aj.complex64, "complex floating")


@pytest.mark.parametrize("dtype", DTYPES)
def test_arrays_travel(dtype, rng):
    z = draw(rng, 3, 4, dtype=dtype)
    for view in (z, z.T[::-1], z.astype(z.dtype.newbyteorder())):
        np.testing.assert_array_equal(aj.asarray(view), view)
    array = aj.from_dlpack(z)
    np.testing.assert_array_equal(np.from_dlpack(array), z)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(array)), z)
    assert complex(array[1, 2]) == z[1, 2]
    assert repr(aj.asarray([1 - 2j], dtype)) == f"Array([1.-2.j], dtype={z.dtype})"


@pytest.mark.parametrize(
    "name",
    [
        "floor",
        "trunc",
        "signbit",
        "erf",
        "max",
        "argmin",
        "sort",
        "bitwise_invert",
    ],
)
def test_functions_of_reals_are_refused_by_name(name):
    with pytest.raises(aj.DTypeError, match=f"{name}: expected .*c64"):
        getattr(aj, name)(aj.full(3, 1j))


@pytest.mark.parametrize(
    "name",
    ["less", "greater", "maximum", "remainder", "atan2", "hypot", "copysign", "make_complex"],
)
def test_functions_of_two_reals_are_refused_by_name(name):
    with pytest.raises(aj.DTypeError, match=f"{name}: expected .*c64"):
        getattr(aj, name)(aj.ones(3), 1j)


@pytest.mark.parametrize(
    "call",
    [
        lambda z: z.real.at[0].set(z[0]),
        lambda z: aj.full(2, 1j, aj.float32),
        lambda z: z[z],
        aj.nn.softmax,
        aj.nn.relu,
        aj.grad(aj.sum),
        aj.jacfwd(aj.abs),
        aj.jacrev(aj.exp),
        aj.grad(lambda z: aj.sum(z.real), holomorphic=True),
        aj.jacfwd(aj.abs, holomorphic=True),
        lambda z: aj.jacrev(lambda x: x * z, holomorphic=True)(z.real),
        lambda z: aj.pad(z.real, 1, constant_values=1j),
        lambda z: aj.jvp(aj.sin, (z.real[0],), (1j,)),
        lambda z: aj.jvp(aj.sin, (1.0,), (z[0],)),
        lambda z: aj.vjp(aj.sin, z.real[0])[1](1j),
        lambda z: aj.nn.attention(*[aj.ones((1, 1, 3, 2))] * 3, bias=z),
        lambda z: aj.nn.rope(aj.ones((1, 1, 3, 2)), positions=z),
        lambda z: aj.nn.causal_conv(
            aj.ones((1, 2, 3)), aj.ones((3, 2)), initial_state=z[None, None]
        ),
        lambda z: aj.random.categorical(aj.random.key(0), z),
        lambda z: aj.optim.apply_updates(z.real, z),
        lambda z: aj.optim.sgd(1j).update(z.real, aj.optim.sgd(1).init(z.real)),
    ],
)
def test_an_imaginary_part_is_never_lost_silently(call):
    with pytest.raises(aj.DTypeError):
        call(aj.full(3, 1j))
