"""Dynamic axes: right at every length, without compiling or packing again."""

import gc
import resource
from pathlib import Path

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import adjoin as aj
from encoder_inputs import OUTPUT, sentences
from onnx_models import reference_session

WIDTH = 24
WEIGHT = np.random.default_rng(0).standard_normal((WIDTH, 40), np.float32)
TABLE = np.random.default_rng(1).standard_normal((400, WIDTH), np.float32)


@pytest.fixture
def kernels_loaded(tmp_path, monkeypatch):
    """Counts the kernels whose machine code was compiled, or read from the disk cache."""
    monkeypatch.setenv("ADJOIN_DUMP", str(tmp_path))
    return lambda: len(list(tmp_path.glob("*.o")))


def resident_bytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def softmax(xp, x):
    return aj.nn.softmax(x) if xp is aj else scipy.special.softmax(x, -1)


def attend(xp, q, keys, causal=False, window=None):
    """Two heads, and a bias with a value for each query and key."""
    q, k = (xp.permute_dims(xp.reshape(x, (*x.shape[:2], 2, 12)), (0, 2, 1, 3)) for x in (q, keys))
    bias = q[:, :1, :, :1] * xp.matrix_transpose(k[:, :1, :, :1])
    if xp is aj:
        return aj.nn.attention(q, k, k + 1, bias=bias, causal=causal, window=window)
    scores = q @ k.swapaxes(-1, -2) / np.sqrt(12) + bias
    behind = np.subtract.outer(np.arange(q.shape[2]), np.arange(k.shape[2]))
    if causal:
        scores = np.where((behind >= 0) & (behind <= (window or np.inf)), scores, -np.inf)
    return softmax(np, scores) @ (k + 1)


def padded(xp, x):
    return xp.pad(x, ((0, 0), (2, 1), (0, 0)))


#: Functions of [batch, length, WIDTH] whose kernels serve all large lengths.
REUSED = {
    "elementwise": lambda xp, x: xp.tanh(x) * 3 + x[:, :1],
    "product": lambda xp, x: xp.maximum(x @ WEIGHT, 0),
    "product of two inputs": lambda xp, x: x @ xp.matrix_transpose(x[0, :2] * 2),
    "product and positions": lambda xp, x: x @ WEIGHT[:, :WIDTH] + xp.asarray(TABLE)[: x.shape[1]],
    "rows of a fixed length": softmax,
    "rows of a dynamic length": lambda xp, x: softmax(xp, x[:, :, :1] * x[:, None, :, 1]),
    "mean over the length": lambda xp, x: xp.mean(x, axis=1),
    "lanes across the length": lambda xp, x: xp.sum(x[:, :, :3], axis=2),
    "first position": lambda xp, x: x[:, 0] * 2,
    "last position": lambda xp, x: x[:, -1] * 2,
    "reversal": lambda xp, x: xp.flip(x, axis=1) - x,
    "transpose": lambda xp, x: xp.matrix_transpose(x) + 1,
    "stencil": lambda xp, x: padded(xp, x)[:, 3:] - padded(xp, x)[:, :-3],
    "coordinates": lambda xp, x: x[:, :, 0] * xp.arange(x.shape[1], dtype=xp.float32),
    "attention": lambda xp, x: attend(xp, x, x),
    "causal attention": lambda xp, x: attend(xp, x, x, causal=True),
    "attention in a window": lambda xp, x: attend(xp, x, x, causal=True, window=5),
    "attention for three queries": lambda xp, x: attend(xp, x[:, :3] * 2, x),
}
#: These compile again for some lengths.
OTHERS = {
    "product over the length": lambda xp, x: xp.matrix_transpose(x) @ x,
    "product with dynamic columns": lambda xp, x: x @ xp.matrix_transpose(x),
    "reshape of a transpose": lambda xp, x: xp.reshape(xp.matrix_transpose(x), x.shape) + x,
    "joined along the length": lambda xp, x: xp.concat([x[:, 1::2, 0], -x[:, :, 1]], axis=1) * 2,
    "running total": lambda xp, x: xp.cumulative_sum(x, axis=1) + 1,
    "sum of everything": lambda xp, x: xp.sum(x * x),
    "lookup": lambda xp, x: xp.take(x, xp.argmax(x[0], axis=0), axis=1),
}


def checker(function, rng, device="cpu"):
    jitted = aj.jit(lambda x: function(aj, x), dynamic_axes={"x": (0, 1)}, device=device)

    def check(batch, length):
        x = rng.standard_normal((batch, length, WIDTH), np.float32)
        wanted = function(np, x.astype(np.float64))
        assert_allclose(jitted(x), wanted, 1e-4, 1e-4, err_msg=f"at {batch} x {length}")

    return check


@pytest.mark.parametrize("name", REUSED)
def test_one_length_compiles_the_kernels_of_its_class(name, rng, kernels_loaded):
    check = checker(REUSED[name], rng)
    check(3, 201)
    loaded = kernels_loaded()
    for batch, length in [(3, 177), (5, 255), (7, 193), (3, 240), (6, 203)]:
        check(batch, length)
    assert kernels_loaded() == loaded


@pytest.mark.software_cases(1)
@pytest.mark.parametrize("name", REUSED | OTHERS)
def test_every_class_is_right(name, rng, device):
    check = checker((REUSED | OTHERS)[name], rng, device)
    shapes = [(1, 3), (2, 7), (1, 17), (2, 24), (1, 31), (1, 32), (2, 37), (1, 145), (2, 391)]
    for batch, length in shapes if device == "cpu" else shapes[1::5]:
        check(batch, length)


def test_without_dynamic_axes_each_length_has_its_own_kernel(rng, kernels_loaded):
    function = aj.jit(lambda x: aj.sin(x) * 1.0625)
    for length in (201, 203, 205):
        function(rng.standard_normal(length, np.float32))
    assert kernels_loaded() == 3


@pytest.mark.parametrize("precision", ["f16", "bf16"])
def test_half_precision_products_match_fixed_ones(precision, rng):
    fixed, dynamic = (
        aj.jit(lambda x: x @ WEIGHT, precision=precision, dynamic_axes=axes)
        for axes in (None, {"x": 0})
    )
    for length in (2, 13, 47, 131):
        x = rng.standard_normal((length, WIDTH), np.float32)
        assert_array_equal(dynamic(x), fixed(x))


def test_gradients_and_donation(rng):
    step = aj.jit(
        lambda state: state["x"] - aj.grad(lambda x: aj.mean(aj.sin(x)))(state["x"]),
        dynamic_axes={"state": -1},
        donate_argnums=0,
    )
    for length in (5, 64, 77, 40_001):
        x = rng.standard_normal((2, length), np.float32)
        assert_allclose(step({"x": aj.asarray(x, copy=True)}), x - np.cos(x) / x.size, 1e-5, 1e-6)


def test_an_index_is_checked_against_its_own_length(rng):
    pick = aj.jit(aj.take, dynamic_axes={"x": 0})
    for length in (50, 41, 60):
        x = rng.standard_normal(length, np.float32)
        assert_array_equal(pick(x, np.array([length - 1, -length])), x[[-1, 0]])
        with pytest.raises(aj.IndexError, match=f"extent {length}"):
            pick(x, np.array([length, 0]))


def linear_program(rows, weight, device="cpu", **options):
    graph = aj.Graph()
    graph.set_outputs([graph.input("x", (rows, WIDTH)) @ (graph.param("w", WEIGHT.shape) * 2)])
    program = aj.Session(device).compile(graph, dynamic_axes={"x": [0]}, **options)
    program.set_param("w", weight)
    return program


@pytest.mark.software_cases
@pytest.mark.parametrize("precision", ["f32", "f16"])
def test_programs_share_what_they_make_of_one_weight(device, precision, rng):
    weight = aj.asarray(WEIGHT, copy=True)
    first, second = (linear_program(n, weight, device, precision=precision) for n in (33, 47))
    assert first.statistics().reused_bytes == 0
    assert second.statistics().reused_bytes == second.statistics().parameter_bytes > 0

    first.set_param("w", -WEIGHT)
    for program, sign in ((first, -2), (second, 2)):
        x = rng.standard_normal(program.inputs()[0].shape, np.float32)
        tolerance = 1e-4 if precision == "f32" else 5e-2
        assert_allclose(program.run([x])[0], sign * x @ WEIGHT, 0, tolerance)


def test_a_weight_that_may_have_changed_is_not_shared(rng):
    weight = WEIGHT.copy()
    first = linear_program(33, weight)
    weight += 1
    second = linear_program(47, weight)
    x = rng.standard_normal((47, WIDTH), np.float32)
    assert first.statistics().reused_bytes == second.statistics().reused_bytes == 0
    assert_allclose(second.run([x])[0], 2 * x @ weight, 0, 1e-4)


def test_bad_axes_are_refused():
    graph = aj.Graph()
    graph.set_outputs([graph.input("x", (4, 3)) * graph.param("w", (3,))])
    for axes, error, message in [
        ({"y": 0}, aj.BindingError, '"y"'),
        ({"w": 0}, aj.BindingError, "expected an input"),
        ({"x": 2}, aj.ShapeError, r"f32\[4, 3\]"),
        ({"x": [0, -3]}, aj.ShapeError, "-3"),
        ({"x": "batch"}, aj.ShapeError, "integer"),
        ([0], aj.ArgumentError, "dict"),
    ]:
        with pytest.raises(error, match=message):
            aj.Session().compile(graph, dynamic_axes=axes)
    with pytest.raises(aj.ArgumentError, match="'y'"):
        aj.jit(lambda x: x + 1, dynamic_axes={"y": 0})(np.ones(3))


def test_a_thousand_lengths_leave_memory_flat(rng):
    weight = aj.asarray(rng.standard_normal((16, 1024), np.float32), copy=True)
    function = aj.jit(lambda x: aj.sum(aj.nn.softmax(x @ weight) * 2, 0), dynamic_axes={"x": 0})
    x = rng.standard_normal((1200, 16), np.float32)
    for length in [*range(1200, 1100, -1), *range(32, 100)]:
        function(x[:length])
    before = resident_bytes()
    for length in range(100, 1100):
        function(x[:length])
    # Each of the programs that are kept would add some 4 MB, if it had a workspace of its own.
    assert resident_bytes() - before < 8 << 20


def test_the_encoder_compiles_each_class_once(model_path, rng, kernels_loaded):
    model, reference = aj.load_onnx(model_path), reference_session(model_path)
    assert model.dynamic_axes == {port.name: [0, 1] for port in model.inputs}
    for first, *others in [
        [(1, 100), (1, 32), (1, 33), (1, 64), (1, 145), (1, 384), (1, 511)],
        [(1, 11), (1, 2), (1, 3), (1, 12), (1, 16), (1, 31)],
        [(3, 41), (2, 32), (2, 97), (5, 35), (8, 33)],
    ]:
        model(**sentences(model, rng, *first))
        loaded = kernels_loaded()
        for shape in others:
            inputs = sentences(model, rng, *shape)
            assert_allclose(model(**inputs)[OUTPUT], reference.run(None, inputs)[0], 0, 1e-4)
            assert kernels_loaded() == loaded, shape


def test_the_encoder_packs_once_and_forgets_earlier_lengths(model_path, rng):
    model = aj.load_onnx(model_path)
    inputs = sentences(model, rng, 1, 53)
    alone = np.array(aj.load_onnx(model_path)(**inputs)[OUTPUT])
    model(**sentences(model, rng, 1, 90))
    graph = model.graph(dict.fromkeys(inputs, (1, 53)))
    program = aj.Session().compile(graph, dynamic_axes=model.dynamic_axes)
    program.set_params(model.params)
    matrices = sum(4 * w.size for name, w in model.params.items() if "MatMul" in name)
    assert program.statistics().reused_bytes >= matrices
    assert_array_equal(program.run(inputs)[0], alone)
    assert_array_equal(model(**inputs)[OUTPUT], alone)
