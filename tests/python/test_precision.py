"""Half precision, against NumPy on operands that are rounded as the manual says."""

import ml_dtypes
import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import adjoin as aj

HALVES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16}
LOWEST = float(np.finfo(np.float32).min)

TWICE_THE_PRODUCT = aj.CustomOp(
    "twice_the_product", infer=lambda x, _: x, decompose=lambda x, w: 2 * (x @ w)
)
DOUBLED_BY_A_KERNEL = aj.CustomOp(
    "doubled", infer=lambda x: x, cpu=lambda x: 2 * x, may_run_on_host=True
)


@pytest.fixture(params=list(HALVES))
def precision(request):
    return request.param


@pytest.fixture
def jit(device, precision):
    return lambda function, **options: aj.jit(
        function, device=device, precision=precision, **options
    )


@pytest.fixture
def rounded(precision):
    return lambda x: np.asarray(x, np.float32).astype(HALVES[precision]).astype(np.float64)


@pytest.fixture
def roundoff(precision):
    return float(ml_dtypes.finfo(HALVES[precision]).eps) / 2


@pytest.fixture
def normal(rng):
    return lambda *shape: rng.standard_normal(shape, np.float32)


def wide(x):
    return np.asarray(x, np.float64)


def assert_close(actual, expected, error=1e-5):
    """The default is f32's error, far below what rounding to a half causes."""
    assert_allclose(wide(actual), expected, 0, error * np.abs(expected).max())


def attention(q, k, v, bias=0):
    scores = q @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1]) + bias
    return scipy.special.softmax(scores, axis=-1) @ v


def linear_graph(depth, widths):
    graph = aj.Graph("linear")
    x = graph.input("x", (9, depth))
    graph.set_outputs([x @ graph.param(name, (depth, width)) for name, width in widths.items()])
    return graph


# What is rounded


@pytest.mark.parametrize(
    ("rows", "depth", "columns"),
    [
        (1, 70, 33),
        (1, 301, 250),
        (2, 5, 3),
        (7, 64, 9),
        (13, 131, 50),
        (150, 38, 70),
        (3, 4500, 17),
        (40, 9, 1),
    ],
)
def test_a_product_rounds_its_operands_and_sums_in_f32(jit, rounded, normal, rows, depth, columns):
    x, w = normal(rows, depth), normal(depth, columns)
    results = jit(lambda x, given, turned: (x @ w, x @ given, turned.T @ w))(x, w, x.T.copy())
    for result in results:
        assert result.dtype == aj.float32
        assert_close(result, rounded(x) @ rounded(w))


def test_stacked_and_very_deep_products(jit, rounded, normal):
    for left, right in [((3, 2, 21, 34), (2, 34, 19)), ((2, 40_000), (40_000, 3))]:
        a, b = normal(*left), normal(*right)
        assert_close(jit(aj.matmul)(a, b), rounded(a) @ rounded(b))


def test_declared_halves_are_read_in_place(device, precision, rounded, roundoff, normal):
    x, w = normal(20, 48), normal(48, 40)
    halves = [aj.astype(aj.asarray(each), aj.DType(precision)) for each in (x, w)]
    other = aj.jit(aj.matmul, device=device, precision="f16" if precision == "bf16" else "bf16")
    for product in aj.jit(aj.matmul, device=device), other:
        assert_close(aj.astype(product(*halves), aj.float32), rounded(x) @ rounded(w), roundoff)
        assert f"takes {precision}, {precision}" in product.explain(*halves)
    assert_close(aj.jit(aj.matmul, device=device)(x, halves[1]), wide(x) @ rounded(w))


def test_other_work_is_not_rounded(jit, device, normal):
    def function(x, doubles):
        norms = aj.nn.layer_norm(x), aj.nn.softmax(x), aj.sum(x, axis=0), aj.cumulative_sum(x[0])
        return *norms, x[0] @ x[1], aj.tanh(x) * 1e6, doubles @ doubles.T

    x = normal(30, 50)
    exact = aj.jit(function, device=device)(x, wide(x))
    for found, wanted in zip(jit(function)(x, wide(x)), exact, strict=True):
        assert_array_equal(found, wanted, strict=True)


@pytest.mark.parametrize("optimize", [True, False])
def test_fusion_changes_no_rounding(device, precision, rounded, rng, optimize):
    # Sums of these are exact in f32, so no order of summing moves one across a rounding boundary.
    x, w, v = (rng.integers(-60, 60, shape) / 8 for shape in [(17, 40), (40, 24), (24, 40)])

    def function(x, w, v):
        hidden = aj.nn.relu(x @ w) / 64
        return hidden @ v, aj.sum(x @ v.T, axis=1), hidden

    arguments = [np.float32(each) for each in (x, w, v)]
    program = aj.Session(device, precision).compile(
        aj.trace(function, *arguments), optimize=optimize
    )
    chained, summed, hidden = program.run(arguments)
    assert_array_equal(hidden, np.maximum(x @ w, 0) / 64)
    assert_close(chained, rounded(hidden) @ v)
    assert_close(summed, rounded(x @ v.T).sum(1), 1e-6)


@pytest.mark.parametrize(("queries", "keys", "width"), [(1, 7, 8), (37, 301, 20), (64, 64, 32)])
def test_attention_and_its_gradient(jit, device, rounded, roundoff, normal, queries, keys, width):
    q, k, v = (normal(2, 3, count, width) for count in (queries, keys, keys))
    bias, weights = normal(queries, keys), normal(2, 3, queries, width)

    def attend(q, k, v):
        return aj.nn.attention(q, k, v, bias=bias)

    expected = attention(rounded(q), rounded(k), rounded(v), bias)
    assert_close(jit(attend)(q, k, v), expected, 1e-5 if device == "cpu" else 2 * roundoff)

    gradient = aj.grad(lambda *qkv: aj.sum(attend(*qkv) * weights), argnums=(0, 1, 2))
    exact = aj.jit(gradient, device=device)(q, k, v)
    for found, wanted in zip(jit(gradient)(q, k, v), exact, strict=True):
        assert_close(found, wide(wanted), 8 * roundoff)


def test_a_loop_rounds_its_factors_but_not_its_carry(jit, rounded, normal):
    xs, w, start = normal(5, 6, 32), normal(32, 24), normal(6, 24) * 1000

    def function(xs, start):
        def step(total, x):
            change = aj.cond(x[0, 0] > -100, lambda: aj.checkpoint(aj.matmul)(x, w), lambda: total)
            return total + change, None

        return aj.scan(step, start, xs)[0]

    assert_close(jit(function)(xs, start), start + (rounded(xs) @ rounded(w)).sum(0), 1e-6)


def test_data_that_a_loop_indexes_is_not_rounded(jit, normal):
    data = normal(6, 4) * 1e6
    total = jit(lambda data: aj.fori_loop(0, 6, lambda i, total: total + data[i], aj.zeros(4)))
    assert_close(total(data), wide(data).sum(0))


def test_custom_operations(jit, rounded, normal):
    x, w = normal(12, 48), normal(48, 48)
    results = jit(lambda x, w: (TWICE_THE_PRODUCT(x, w), DOUBLED_BY_A_KERNEL(x @ w)))(x, w)
    for result in results:
        assert_close(result, 2 * rounded(x) @ rounded(w))


def test_a_selective_scan_keeps_its_state_in_f32(jit, rng):
    # Each of 3,000 steps adds less than a half could add to the state.
    x, w = (np.float32(rng.integers(1, 5, shape)) for shape in [(1, 3000, 8), (8, 20)])
    delta, a = np.full((1, 3000, 20), 1e-3, np.float32), np.zeros((20, 4), np.float32)
    ones = np.ones((1, 3000, 4), np.float32)
    found = jit(lambda x, w: aj.nn.selective_scan(x @ w, delta, a, ones, ones))(x, w)
    assert_close(found, 4e-3 * np.cumsum(wide(x) @ w, axis=1), 1e-4)


def test_the_cases_with_known_answers(jit):
    assert_allclose(jit(aj.nn.rms_norm)(np.float32([600, -800])), [0.8485, -1.1314], 0, 1e-3)
    left, right = np.full((40, 1024), 256), np.tile(np.repeat([256, -256], 512), (24, 1)).T
    for dtype in np.float16, np.float32:
        for a, b in (left, right), (left[0], right), (left[0], right[:, 0]):
            assert not np.any(jit(aj.matmul)(a.astype(dtype), b.astype(dtype)))


# Memory


def test_weights_take_half_the_memory(device, precision, rounded, normal):
    graph = aj.Graph("model")
    shapes = {"table": (100, 64), "stack": (3, 64, 64), "q": (64, 32), "k": (64, 64)}
    table, stack, q, k = (graph.param(name, shape) for name, shape in shapes.items())
    rows = table[graph.input("ids", (20,), aj.int64)]
    total = aj.scan(lambda x, w: (-x, x @ w), rows, stack)[1]
    graph.set_outputs([total, rows @ q, rows @ k])
    single, half = (aj.Session(device, own).compile(graph) for own in ("f32", precision))
    assert single.statistics().parameter_bytes >= 4 * sum(map(np.prod, shapes.values()))
    assert 2 * half.statistics().parameter_bytes == single.statistics().parameter_bytes

    weights = {name: normal(*shape) for name, shape in shapes.items()}
    half.set_params(weights)
    # Each of two weights that are multiplied together can be set alone.
    weights["k"] = normal(64, 64)
    half.set_param("k", weights["k"])
    table, stack, q, k = map(rounded, weights.values())
    rows = table[3:23]
    expected = [rows @ stack * [[[1]], [[-1]], [[1]]], rows @ q, rows @ k]
    for found, wanted in zip(half.run([np.arange(3, 23)]), expected, strict=True):
        assert_close(found, wanted)


def test_intermediates_take_half_the_memory(device, precision, normal):
    w, bias = normal(64, 512), normal(512)

    def block(x):
        return aj.nn.layer_norm(aj.nn.gelu(x @ w + bias) @ w.T + x)

    graph = aj.trace(block, normal(256, 64))
    single, half = (aj.Session(device, own).compile(graph) for own in ("f32", precision))
    assert half.statistics().workspace_bytes <= 0.55 * single.statistics().workspace_bytes
    assert f"precision: {precision};" in half.explain()
    assert half.explain().count(f"takes {precision}, {precision} and sums in f32") == 2


# Range


@pytest.mark.parametrize("fill", [LOWEST, -1e30, -1e9, -np.inf])
def test_a_mask_keeps_its_meaning(jit, rounded, roundoff, normal, rng, fill):
    q, k, v = normal(2, 2, 19, 16), normal(2, 2, 40, 16), normal(2, 2, 40, 16)
    keep = rng.random((19, 40)) < 0.6
    keep[:, 5], keep[7] = True, np.isinf(fill)
    mask = np.where(keep, 0, fill).astype(np.float32)

    def function(q, k, v, given, keep, rows):
        masks = [given, mask, aj.where(keep, 0, fill), aj.asarray(mask)[rows]]
        if np.isfinite(fill):
            masks.append((1 - aj.astype(keep, aj.float32)) * fill)
        spelled = [aj.nn.softmax(q @ k.mT / 4 + each) @ v for each in masks]
        return spelled + [aj.nn.attention(q, k, v, bias=each) for each in masks]

    # In a row that is all masked, f32 loses the scores beside the mask.
    expected = attention(rounded(q) * keep.any(1)[:, None], rounded(k), rounded(v), mask)
    for result in jit(function)(q, k, v, mask, keep, np.arange(19)):
        assert_close(result, expected, 2 * roundoff)


@pytest.fixture
def without_widening(monkeypatch):
    """Vulkan would take a weight that is out of range to its f32 kernel."""
    monkeypatch.setenv("ADJOIN_AUTO_WIDEN", "0")


@pytest.mark.usefixtures("without_widening")
def test_a_weight_out_of_range_is_refused_at_every_set_param(device, normal):
    program = aj.Session(device, "f16").compile(linear_graph(32, {"q": 16, "k": 24}))
    x, q, k = normal(9, 32), normal(32, 16), normal(32, 24)
    k[3, 5], k[4, 6] = -65519, np.inf
    program.set_params({"q": q, "k": k})
    before = program.run([x])
    assert np.isfinite(before[1]).all(axis=0).tolist() == [column != 6 for column in range(24)]
    k = k.copy()
    k[31, 23] = -65520
    with pytest.raises(aj.FloatingPointError, match=r'-65520 in parameter "k" is beyond .* f16'):
        program.set_params({"q": 2 * q, "k": k})
    assert_array_equal(program.run([x])[0], before[0])


@pytest.mark.usefixtures("without_widening")
def test_every_kind_of_weight_is_checked(jit, precision, normal):
    x, w = normal(9, 32), normal(32, 32)
    w[7, 2] = 1e5 if precision == "f16" else -LOWEST

    def in_loop(x, w):
        return aj.fori_loop(0, 2, lambda _, total: total + x @ w, x)

    def in_stack(x, w):
        return aj.scan(lambda total, w: (total + x @ w, None), x, aj.stack([w, w]))[0]

    def in_branch(x, w):
        return aj.cond(x[0, 0] > -100, lambda: x @ w, lambda: x)

    def by_step(x, w):
        stack = aj.stack([w, w])
        return aj.fori_loop(0, 2, lambda step, total: total + x @ stack[step], x)

    def by_expert(x, w):
        return x @ aj.stack([w, w])[aj.argmax(x[0, :2])]

    moved = [lambda x, w: x[0] @ w.T, lambda x, w: x @ aj.tril(w), by_step, by_expert]
    for function in aj.matmul, in_loop, in_stack, in_branch, *moved:
        with pytest.raises(aj.FloatingPointError, match='input "'):
            jit(function)(x, w)
        with pytest.raises(aj.FloatingPointError, match=r"parameter|^run: .* a weight"):
            jit(lambda x, function=function: function(x, aj.asarray(w)))(x)
    graph = aj.Graph("constant")
    graph.set_outputs([graph.input("x", x.shape) @ w])
    with pytest.raises(aj.FloatingPointError, match="constant"):
        aj.Session(precision=precision).compile(graph)
    assert np.isfinite(jit(aj.pin_f32(aj.matmul))(x / 100, w)).all()


def test_checking_finds_an_intermediate_that_overflows(device, normal):
    x, w = normal(9, 32) * 300, normal(32, 24) * 300

    def normalised(**options):
        function = aj.jit(
            lambda x: aj.nn.layer_norm(x @ w), device=device, precision="f16", **options
        )
        return function(x)

    assert np.isnan(normalised()).any()
    with pytest.raises(aj.FloatingPointError, match="dot produced infinity"):
        normalised(check_finite=True)
    found = normalised(policy=aj.PrecisionPolicy(intermediates="bf16"), check_finite=True)
    assert_close(found, wide(aj.nn.layer_norm(wide(x) @ w)), 0.01)


def test_rows_that_become_integers_are_not_rounded(jit):
    table = np.arange(5001, 5021, dtype=np.float32).reshape(10, 2)
    rows = jit(lambda ids: aj.astype(aj.asarray(table)[ids], aj.int32))(np.arange(3))
    assert_array_equal(rows, table[:3])


# Policies and pins


def test_a_policy_sets_each_class(device, precision, rounded, roundoff, normal):
    x, w, table, q = normal(20, 32), normal(32, 24), normal(9, 8), normal(1, 2, 20, 16)

    def function(x, q, ids):
        return x @ w, aj.nn.attention(q, q, q), aj.asarray(table)[ids], aj.sum(x[:9] @ w, axis=1)

    def changed(base, **classes):
        policy = aj.PrecisionPolicy(**classes)
        results = aj.jit(function, device=device, precision=base, policy=policy)(x, q, np.arange(9))
        exact = wide(x) @ w, attention(wide(q), wide(q), wide(q)), table
        exact += ((rounded(x[:9]) @ rounded(w)).sum(1),)
        errors = [
            np.abs(a - b).max() / np.abs(b).max()
            for a, b in zip(map(wide, results), exact, strict=True)
        ]
        assert max(errors) < 8 * roundoff
        return [bool(error > 1e-5) for error in errors]

    assert changed(precision) == [True, True, True, True]
    assert changed(precision, attention="f32", intermediates="f32") == [True, False, True, False]
    assert changed(precision, products="f32", embeddings="f32")[:3] == [False, True, False]
    assert changed("f32", products=precision) == [True, False, False, False]


def test_a_policy_pins_by_label(device, precision, rounded, normal):
    graph = aj.Graph("labelled")
    x, outputs = graph.input("x", (9, 32)), []
    weights = {"first": normal(32, 16), "second": normal(32, 16)}
    for name, w in weights.items():
        graph.set_source(name)
        outputs.append(x @ w)
    graph.set_outputs(outputs)
    session, x = aj.Session(device), normal(9, 32)
    program = session.compile(
        graph, precision=precision, policy=aj.PrecisionPolicy(pinned="second")
    )
    first, second = program.run([x])
    assert_close(first, rounded(x) @ rounded(weights["first"]))
    assert_close(second, wide(x) @ weights["second"])
    assert '("second"); pinned to f32' in program.explain()
    with pytest.raises(aj.ArgumentError, match='pins "third"'):
        session.compile(graph, policy=aj.PrecisionPolicy(pinned=["first", "third"]))


@pytest.mark.parametrize(
    "pinned",
    [
        lambda x, w: aj.pin_f32(x @ w),
        aj.pin_f32(aj.matmul),
        aj.pin_f32(aj.checkpoint(aj.matmul)),
        aj.pin_f32(lambda x, w: aj.scan(lambda _, rows: (0, rows @ w), 0, x)[1]),
    ],
    ids=["value", "function", "checkpoint", "loop"],
)
def test_a_pin_survives_transforms(jit, rounded, normal, pinned):
    x, w, weights = normal(3, 10, 32), normal(32, 24), normal(3, 10, 24)

    def function(x, w):
        gradient = aj.grad(lambda w: aj.sum(pinned(x, w) * weights))(w)
        batched = aj.vmap(pinned, in_axes=(None, 0))(x, aj.stack([w, 3 * w]))[0]
        return x @ w, pinned(x, w), batched, aj.jvp(pinned, (x, w), (x, w))[1] / 2, gradient

    unpinned, *products, gradient = jit(function)(x, w)
    assert_close(unpinned, rounded(x) @ rounded(w))
    for product in products:
        assert_close(product, wide(x) @ w)
    assert_close(gradient, np.einsum("brk,brc->kc", wide(x), wide(weights)))


def test_a_pin_survives_decomposition(jit, device, normal):
    def function(q):
        return aj.jvp(lambda q: aj.pin_f32(aj.nn.attention(q, q, q)), (q,), (q,))

    q = normal(1, 2, 20, 16)
    for found, wanted in zip(jit(function)(q), aj.jit(function, device=device)(q), strict=True):
        assert_close(found, wide(wanted))


def test_a_pin_covers_the_rows_that_are_looked_up_for_it(jit, normal):
    table, w = aj.asarray(normal(9, 32)), normal(32, 24)
    assert_close(jit(lambda ids: aj.pin_f32(table[ids] @ w))(np.arange(9)), wide(table) @ w)


def test_bad_policies_and_pins():
    for make in (
        lambda: aj.PrecisionPolicy(products="f8"),
        lambda: aj.PrecisionPolicy(pinned=[3]),
        lambda: aj.Session(policy={"products": "f16"}),
        lambda: aj.jit(aj.sin, policy=["f16"]),
        lambda: aj.jit(aj.pin_f32)(np.ones(3)),
    ):
        with pytest.raises(aj.ArgumentError):
            make()


# Training


def network(params, x):
    return aj.tanh(x @ params["w"] + params["b"]) @ params["v"]


@pytest.fixture
def params(normal):
    return {"w": normal(16, 32) / 4, "b": normal(32) / 4, "v": normal(32, 8) / 6}


def test_gradients_are_close_and_master_weights_keep_small_steps(jit, roundoff, params, normal):
    x, y = normal(50, 16), normal(50, 8)
    gradient = aj.grad(lambda params: aj.mean((network(params, x) - y) ** 2))

    def descend(params):
        return {name: params[name] - 1e-4 * slope for name, slope in gradient(params).items()}

    exact, found = gradient(params), jit(gradient)(params)
    after = jit(lambda params: descend(descend(params)))(params)
    for name, w in params.items():
        assert found[name].dtype == aj.float32
        assert_close(found[name], wide(exact[name]), 8 * roundoff)
        assert_close((w - wide(after[name])) / 2e-4, wide(exact[name]), 0.05)


def test_loss_scaling_rescues_gradients_that_underflow(device, params, normal):
    x = normal(64, 16)
    y = np.asarray(network({name: w[..., ::-1] for name, w in params.items()}, x))

    def loss(params):
        return 1e-7 * aj.mean((network(params, x) - y) ** 2)

    assert not any(
        map(np.any, aj.jit(aj.grad(loss), device=device, precision="f16")(params).values())
    )

    inner = aj.optim.adam(1e-2, eps=1e-20)
    optimizer = aj.optim.loss_scaled(inner, initial_scale=2.0**50, growth_interval=20)

    def step(params, state):
        gradients = aj.grad(lambda params: aj.optim.scale_loss(loss(params), state))(params)
        updates, state = optimizer.update(gradients, state, params)
        return aj.optim.apply_updates(params, updates), state

    step = aj.jit(step, device=device, precision="f16", donate_argnums=(0, 1))
    trained, state = step(params, optimizer.init(params))
    assert (state.scale.item(), state.skipped_steps.item(), state.inner.step.item()) == (
        2**49,
        1,
        0,
    )
    for name, w in params.items():
        assert_array_equal(trained[name], w)
        assert not np.any(state.inner.moments[0][name])

    scales = []
    for _ in range(199):
        trained, state = step(trained, state)
        scales.append(state.scale.item())
    assert state.inner.step.item() + state.skipped_steps.item() == 200
    assert set(np.divide(scales[1:], scales[:-1])) == {0.5, 1, 2}
    assert loss(trained).item() < 0.02 * loss(params).item()


def test_a_scale_that_is_itself_a_factor_overflows_quietly(device, normal):
    x = normal(20, 32)
    gradient = aj.grad(lambda w, scale: aj.sum(x @ w) * scale)
    scaled = aj.jit(gradient, device=device, precision="f16")(normal(32, 24), np.float32(65536))
    assert not np.isfinite(scaled).any()


def test_bad_loss_scales(params):
    inner = aj.optim.sgd(0.1)
    for options in {"initial_scale": 0}, {"factor": 0.5}, {"growth_interval": 0}:
        with pytest.raises(aj.ArgumentError, match=next(iter(options))):
            aj.optim.loss_scaled(inner, **options)
    with pytest.raises(aj.ArgumentError, match="loss_scaled"):
        aj.optim.scale_loss(1.0, inner.init(params))
