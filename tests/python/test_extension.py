"""Operations defined outside the library."""

import ctypes

import numpy as np
import pytest

import adjoin as aj

pytestmark = pytest.mark.software_cases(1)


def infer_solve(a, b, transposed):
    if a.shape[:-1] != b.shape:
        raise aj.ShapeError(f"solve: {a.shape} does not fit {b.shape}")
    return b


def solve_on_cpu(a, b, transposed):
    return np.linalg.solve(np.swapaxes(a, -1, -2) if transposed else a, np.asarray(b)[..., None])[
        ..., 0
    ]


def solve_jvp(operands, results, tangents, transposed):
    (a, _), (x,), (da, db) = operands, results, tangents
    change = 0 if da is None else ((da.mT if transposed else da) @ x[..., None])[..., 0]
    return solve(a, -change if db is None else db - change, transposed=transposed)


def solve_transpose(operands, cotangents, transposed):
    assert isinstance(operands[1], aj.ShapeDtypeStruct)
    return None, solve(operands[0], *cotangents, transposed=not transposed)


def solve_batch(operands, is_batched, transposed):
    size = operands[is_batched.index(True)].shape[0]
    pairs = zip(operands, is_batched, strict=True)
    whole = [x if batched else aj.broadcast_to(x, (size, *x.shape)) for x, batched in pairs]
    return solve(*whole, transposed=transposed)


solve = aj.CustomOp(
    "solve",
    infer_solve,
    jvp=solve_jvp,
    transpose=solve_transpose,
    batch=solve_batch,
    cpu=solve_on_cpu,
)


def loss(a, b):
    return aj.sum(aj.sin(solve(a, b, transposed=False)))


@pytest.fixture
def system(rng):
    return rng.standard_normal((5, 5)) + 4 * np.eye(5), rng.standard_normal(5)


def test_rules_give_derivatives_of_any_order(system, rng):
    def gradient(a, b):
        x = np.linalg.solve(a, b)
        adjoint = np.linalg.solve(a.T, np.cos(x))
        return -np.outer(adjoint, x), adjoint

    a, b = system
    np.testing.assert_allclose(solve(a, b, transposed=1), np.linalg.solve(a.T, b))
    for found, expected in zip(aj.grad(loss, (0, 1))(a, b), gradient(a, b), strict=True):
        np.testing.assert_allclose(found, expected)
    v = rng.standard_normal(a.shape)
    curvature = (gradient(a + 1e-6 * v, b)[0] - gradient(a - 1e-6 * v, b)[0]) / 2e-6
    np.testing.assert_allclose(aj.hvp(lambda a: loss(a, b), a, v), curvature, atol=1e-8)
    twice_reversed = aj.grad(lambda a: aj.sum(aj.grad(loss)(a, b) * v))(a)
    np.testing.assert_allclose(twice_reversed, curvature, atol=1e-8)


def test_a_batch_rule_makes_one_call(system, rng):
    a, b = system
    many = rng.standard_normal((3, 5))
    program = aj.Session().compile(aj.graph.vmap(aj.trace(loss, a, b), ["b"], 3))
    expected = np.sin(np.linalg.solve(a, many.T)).sum(0)
    np.testing.assert_allclose(program.run([a, many])[0], expected)
    assert program.explain().count("[cpu custom kernel] solve -> f64[3, 5]") == 1


def test_several_results_and_every_kind_of_attribute():
    def kernel(x, **attributes):
        assert attributes == {"count": 2, "scale": 2.0, "axes": [0, 1], "mode": "é"}
        assert type(attributes["count"]) is int
        return np.asarray(x) * 2, np.zeros(0, np.int8), np.argmax(x), np.asarray(x) + 1

    def infer(x, **_):
        return x, aj.ShapeDtypeStruct(0, aj.int8), aj.ShapeDtypeStruct((), aj.int64), x

    op = aj.CustomOp("several", infer, cpu=kernel)

    def use(x):
        double, nothing, top, shifted = op(x, count=2, scale=2.0, axes=(0, 1), mode="é")
        return double * shifted + top, nothing, shifted, double.reshape(3, 1)

    x = np.float32([1, 5, 2])
    for function in (use, aj.jit(use), lambda x: aj.jit(use, donate_argnums=0)(aj.asarray(x))):
        found = [array.tolist() for array in function(x)]
        assert found == [[5, 61, 13], [], [2, 6, 3], [[2], [10], [4]]]
    assert aj.jit(lambda y: use(x)[0] + y)(1.0).tolist() == [6, 62, 14]


def test_a_decomposition_stands_in_for_rules_and_kernels(device):
    cube = aj.CustomOp("cube", lambda x: x, decompose=lambda x: x * x * x)
    graph = aj.graph.vmap(aj.trace(aj.value_and_grad(cube), np.float32(0)), ["arg0"], 2)
    results = aj.Session(device).compile(graph).run([np.float32([1, 2])])
    assert [array.tolist() for array in results] == [[1, 8], [3, 12]]


def test_what_is_missing_is_named(device):
    bare = aj.CustomOp("bare", lambda x: x, jvp=lambda _, __, tangents: bare(*tangents))
    graph = aj.trace(lambda x: bare(x), 1.0)
    with pytest.raises(aj.UnsupportedError, match=f"cannot run bare on {device}.*no kernel"):
        aj.Session(device).compile(graph)
    with pytest.raises(aj.UnsupportedError, match=r"bare.*no transpose rule"):
        aj.graph.grad(graph, ["x"])
    with pytest.raises(aj.UnsupportedError, match=r"bare.*no batch rule"):
        aj.graph.vmap(graph, ["x"], 2)
    with pytest.raises(aj.UnsupportedError, match=r"barer.*no jvp rule"):
        aj.grad(aj.CustomOp("barer", lambda x: x))(1.0)


def test_a_cpu_kernel_may_stand_in_on_any_device(device):
    flip = aj.CustomOp("flip", lambda x: x, cpu=lambda x: np.flip(x), may_run_on_host=True)
    jitted, x = aj.jit(lambda x: flip(x + 1) * 2, device=device), np.arange(5.0)
    np.testing.assert_array_equal(jitted(x), [10, 8, 6, 4, 2])
    assert ("[host, for lack of a kernel" in jitted.explain(x)) == (device != "cpu")
    with pytest.raises(aj.ArgumentError, match="expected a cpu kernel to run on the host"):
        aj.CustomOp("bare", lambda x: x, may_run_on_host=True)


def test_wrong_answers_of_rules_and_kernels_are_refused():
    def op(**rules):
        return aj.CustomOp("wrong", lambda x: x, **rules)

    x = np.ones(3, np.float32)
    with pytest.raises(aj.ShapeError, match=r"wrong: expected f32\[3\] as value 0 of its decomp"):
        op(decompose=lambda x: x[1:])(x)
    with pytest.raises(aj.DTypeError, match=r"of its jvp rule, got f64\[3\]"):
        aj.jvp(op(jvp=lambda _, __, t: t[0].astype("f64")), (x,), (x,))
    with pytest.raises(aj.ShapeError, match="expected 1 value from its batch rule, got 2"):
        aj.graph.vmap(aj.trace(op(batch=lambda xs, _: xs * 2), x), ["arg0"], 2)
    with pytest.raises(aj.ShapeError, match=r"wrong: expected float32\[3\] as result 0"):
        op(cpu=lambda x: np.ones(2, np.float32))(x)
    with pytest.raises(aj.ShapeError, match="does not fit"):
        solve(x, x, transposed=0)
    with pytest.raises(aj.ArgumentError, match="integers for transposed"):
        solve(x, x, transposed=None)
    with pytest.raises(aj.ArgumentError, match="expected a function for cpu"):
        op(cpu=3)


def test_a_kernel_on_each_device_is_ordered_with_its_neighbours(device):
    def copy_on_gpu(stream, operands, results):
        (source,), (target,) = operands, results
        size = ctypes.c_size_t(source.shape[0] * source.dtype.size_bytes)
        target, source, stream = map(ctypes.c_void_p, (target.address, source.address, stream))
        assert ctypes.CDLL("libcuda.so.1").cuMemcpyDtoDAsync_v2(target, source, size, stream) == 0

    copy = aj.CustomOp("copy", lambda x: x, cpu=lambda x: x, cuda=copy_on_gpu)
    function = aj.jit(lambda x: copy(x * 2)[::-1] + 1, device=device)
    if device not in ("cpu", "cuda"):
        with pytest.raises(aj.UnsupportedError, match="no kernel there"):
            function(np.arange(3))
        return
    for start in range(4):
        x = np.arange(start, start + 100_001)
        np.testing.assert_array_equal(function(x), 2 * x[::-1] + 1)


def test_a_custom_operation_runs_and_differentiates_within_a_loop(system):
    def repeated(b):
        return aj.fori_loop(0, 3, lambda _, x: solve(a, x, transposed=0), b)

    a, b = system
    inverse = np.linalg.matrix_power(a, -3)
    jitted = aj.jit(repeated, donate_argnums=0)
    assert jitted.profile(b).steps
    np.testing.assert_allclose(jitted(aj.asarray(b)), inverse @ b)
    np.testing.assert_allclose(aj.jacrev(repeated)(b), inverse)


def test_an_effect_on_weights_happens_once_though_their_products_could_be_merged(rng):
    fetched = []

    def note(w):
        fetched.append(np.array(w))
        return w

    fetch = aj.CustomOp("fetch", lambda w: w, cpu=note, has_effect=True)
    x, a, b = rng.standard_normal((3, 8, 8)).astype(np.float32)
    graph = aj.Graph()
    rows = graph.input("x", x.shape)
    graph.set_outputs([rows @ fetch(graph.param(name, a.shape)) for name in "ab"])
    program = aj.Session().compile(graph)
    program.set_params({"a": a, "b": b})
    np.testing.assert_allclose(program.run([x]), [x @ a, x @ b], atol=1e-5)
    np.testing.assert_array_equal(fetched, [a, b])
