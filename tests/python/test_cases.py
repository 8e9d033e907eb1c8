"""Cases with known answers, at the edges of derivatives, floating point and integers."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import adjoin as aj

pytestmark = pytest.mark.software_cases


@pytest.fixture
def run(device):
    return lambda function, *args: aj.jit(function, device=device)(*args)


@pytest.fixture
def slopes(run):
    """An elementwise function's derivative, in forward and in reverse mode."""

    def both(function, x):
        forward = aj.jvp(function, (x,), (aj.ones_like(x),))[1]
        return aj.stack([forward, aj.grad(lambda x: aj.sum(function(x)))(x)])

    return lambda function, x: np.asarray(run(lambda x: both(function, x), x))


def f32(values):
    return np.array(values, np.float32)


def hessian_vector(device, function, x, v):
    x, v = np.array(x, np.float64), np.array(v, np.float64)
    graph = aj.Graph()
    value = graph.input("x", x.shape, aj.float64)
    graph.set_outputs([function(value)])
    transformed = aj.graph.hvp(graph, [value])
    assert [value.name for value in transformed.inputs()] == ["x", "tangent_x"]
    outputs = aj.Session(device).compile(transformed).run({"x": x, "tangent_x": v})
    assert_allclose(aj.hvp(function, aj.device_put(x, device), v), outputs[3], 0, 1e-12)
    return x, v, outputs


def test_hessian_vector_of_squares(device):
    x, v, (loss, gradient, slope, product) = hessian_vector(
        device, lambda x: aj.sum(x * x), [1, 2, 3, 4], [0.5, -0.25, 1, -1.5]
    )
    assert_allclose(loss, 30, 0, 1e-12)
    assert_allclose(gradient, 2 * x, 0, 1e-12)
    assert_allclose(slope, 2 * x @ v, 0, 1e-12)
    assert_allclose(product, 2 * v, 0, 1e-12)


def test_hessian_vector_of_fourth_powers(device):
    x, v, outputs = hessian_vector(device, lambda x: aj.sum(x**4), [0.5, -1, 2], [1, 0.25, -0.5])
    assert_allclose(outputs[3], 12 * x**2 * v, 0, 1e-9)


def test_hessian_vector_of_a_scalar(device):
    _, _, (_, gradient, _, product) = hessian_vector(device, aj.tanh, 0.5, 1)
    t = math.tanh(0.5)
    assert_allclose(gradient, 1 - t**2, 0, 1e-12)
    assert_allclose(product, -2 * t * (1 - t**2), 0, 1e-10)


def test_the_branch_not_taken_adds_nothing(slopes):
    assert_array_equal(slopes(lambda x: aj.where(x > 4, aj.sqrt(x), 3 * x), f32(-1)), 3)
    assert_array_equal(slopes(lambda x: aj.where(x > 9, 5, x**2), f32(3)), 6)


def test_powers_of_zero(slopes, run):
    assert_allclose(slopes(lambda p: aj.sum(np.array([0.0, 3.0]) ** p), 2.0), 9 * math.log(3))
    assert run(aj.grad(aj.pow), 0.0, 0.0).item() == 0


def test_softplus_is_smooth_at_zero(slopes):
    assert_array_equal(slopes(aj.nn.softplus, 0.0), 0.5)
    assert_array_equal(slopes(aj.grad(aj.nn.softplus), 0.0), 0.25)


def test_kinks(slopes, run):
    assert_array_equal(run(aj.grad(aj.max), f32([7, 2, 7])), [0.5, 0, 0.5])
    assert run(lambda *x: aj.jvp(aj.max, x[:1], x[1:])[1], f32([7, 2, 7]), f32([1, 9, 2])) == 1.5
    for function in (aj.abs, aj.nn.relu):
        assert_array_equal(slopes(function, f32(0)), 0)


def test_stop_gradient(slopes):
    assert_array_equal(slopes(lambda x: x * aj.stop_gradient(x), f32(3)), 3)


def test_repeated_indices_add_their_gradients(run):
    gradient = run(aj.grad(lambda x: aj.sum(x[[2, 0, 2]] * [1, 10, 100])), f32([4, 5, 6]))
    assert_array_equal(gradient, [10, 0, 101])


def test_gelu(slopes, run):
    assert_allclose(slopes(aj.nn.gelu, f32([0, 1, 3])), [[0.5, 1.083315, 1.011946]] * 2, 0, 1e-6)
    far = f32([12, -30])
    assert_array_equal(run(lambda x: aj.nn.gelu(x, approximate=True), far), [12, 0])
    assert_array_equal(slopes(lambda x: aj.nn.gelu(x, approximate=True), far), [[1, 0]] * 2)


def test_a_masked_key_with_a_huge_score(run):
    def weights(k):
        identity = np.eye(3, dtype=np.float32)[None, None]
        return aj.nn.attention(aj.ones((1, 1, 1, 1)), k, identity, mask=[True, True, False])

    k = f32([0, math.log(3), 200]).reshape(1, 1, 3, 1)
    assert_allclose(np.ravel(run(weights, k)), [0.25, 0.75, 0], 1e-6)
    gradient = run(aj.grad(lambda k: weights(k)[0, 0, 0, 0]), k)
    assert_allclose(np.ravel(gradient), [0.1875, -0.1875, 0], 1e-5)


def test_attention_with_one_key_or_none_left(run, rng):
    q, k, v = (rng.standard_normal((1, 1, length, 5), np.float32) for length in (2, 300, 300))
    mask = np.zeros((2, 300), bool)
    mask[0, -1] = True
    assert_allclose(run(aj.nn.attention, q, k, v, mask)[0, 0], [v[0, 0, -1], np.zeros(5)], 1e-6)
    gradients = run(aj.grad(lambda qkv: aj.sum(aj.nn.attention(*qkv, mask)[0, 0, 1])), (q, k, v))
    for gradient in gradients:
        assert_array_equal(gradient, 0)


def test_infinities(run):
    assert run(lambda x: aj.isnan(x - x), f32([np.inf, 2])).tolist() == [True, False]
    assert run(aj.exp, f32(95)).item() == np.inf
    assert run(aj.nn.silu, f32(-120)).item() == 0


def test_max_finds_nan_at_every_position(run):
    rows = [np.where(np.eye(n), np.nan, np.arange(n)).astype(np.float32) for n in range(1, 41)]
    assert np.isnan(run(lambda rows: aj.concat([aj.max(x, axis=1) for x in rows]), rows)).all()


def test_halves_accumulate_in_single_precision(run):
    assert_allclose(run(aj.nn.rms_norm, np.float16([600, -800])), [0.8485, -1.1314], 0, 1e-3)
    left, right = np.full(1024, 256, np.float16), np.repeat(np.float16([256, -256]), 512)
    assert run(aj.matmul, left, right).item() == 0


@pytest.mark.parametrize(("shape", "axis"), [((200_000, 3), 0), ((3, 200_000), 1)])
def test_a_long_sum_stays_accurate(run, shape, axis):
    assert_allclose(run(lambda x: x.sum(axis), np.full(shape, 0.3, np.float32)), 60000, 0, 1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_constants_keep_every_bit(run, rng, dtype):
    x = rng.standard_normal(37).astype(dtype)
    assert_array_equal(run(lambda x: x * (1.0 / 7), x), x * (1.0 / 7), strict=True)


def test_integer_division_folded_or_not(run, device):
    def both(a, b):
        return aj.stack([a // b, a % b])

    a, b = np.array([-9, 9, -9, 5]), np.array([4, -4, -4, 0])
    graph = aj.Graph()
    graph.set_outputs([both(graph.constant(a), graph.constant(b))])
    for result in (run(both, a, b), *aj.Session(device).compile(graph).run()):
        assert result.tolist() == [[-3, -3, 2, 0], [3, -3, -1, 0]]


def test_an_empty_product_leaves_the_bias(run):
    result = run(lambda a, b, c: a @ b + c, np.ones((2, 0)), np.ones((0, 5)), np.arange(5.0))
    assert_array_equal(result, [np.arange(5)] * 2)


def test_offsets_past_32_bits(run):
    # Pages that are only read share one page of zeros, so this takes little memory.
    x = np.zeros((65537, 32768), np.uint8)
    x[-1, 5] = 9
    try:
        sums = np.asarray(run(lambda x: x.sum(1), x))
    except aj.MemoryError as error:
        if "holds at most" not in str(error):
            raise
        pytest.skip(str(error))
    assert (sums[-1], sums.sum()) == (9, 9)


def test_results_are_never_overwritten(device):
    double = aj.jit(lambda x: 2 * x, device=device)
    assert [result.item() for result in [double(f32(n)) for n in (1, 2, 3)]] == [2, 4, 6]
