"""Vulkan's choice between cooperative matrices and the wide kernel."""

import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import adjoin as aj

M, K, N = 12, 20, 28
#: Bounds on the relative error of sums in f32, and of operands in f16.
EXACT, ROUNDED = 1e-6, 1e-3


@pytest.fixture(autouse=True)
def no_overrides(monkeypatch):
    for name in ("MATMUL_ROUTING", "OSCILLATION_THRESHOLD", "ALLOW_LARGE_N", "AUTO_WIDEN"):
        monkeypatch.delenv(f"ADJOIN_{name}", raising=False)


@pytest.fixture(scope="module")
def session():
    if not any(own.kind == "vulkan" and " f16 tiles" in own.abilities for own in aj.devices()):
        pytest.skip("this machine has no Vulkan device with cooperative matrices")
    return aj.Session("vulkan", precision="f16")


@pytest.fixture
def normal(rng):
    return lambda *shape: rng.standard_normal(shape).astype(np.float32)


def cosine(frequency, *shape):
    return np.cos(frequency * np.arange(np.prod(shape))).reshape(shape).astype(np.float32)


def compiled(session, function, x, weights, **options):
    """The program of `function(x, **weights)`, whose parameters are set."""
    graph = aj.Graph()
    params = {name: graph.param(name, weight.shape) for name, weight in weights.items()}
    graph.set_outputs([function(graph.input("x", x.shape), **params)])
    program = session.compile(graph, **options)
    program.set_params(weights)
    return program


def product(x, w):
    return x @ w


def routes(explained):
    """Each product's route, which must be that of the kernel that runs."""
    lines = [line for line in explained.splitlines() if " route: " in line]
    for line in lines:
        assert ("cooperative route" in line) == ("cooperative matrices]" in line), line
    return [re.search(r"(\w+) route: ", line)[1] for line in lines]


def error(actual, expected):
    return np.linalg.norm(np.asarray(actual) - expected) / np.linalg.norm(expected)


def error_of(program, function, x, weights):
    expected = function(x.astype(float), **{name: w.astype(float) for name, w in weights.items()})
    return error(program.run({"x": x})[0], expected)


def assert_takes(route, program, function, x, weights, reason=""):
    assert set(routes(program.explain())) == {route}
    assert reason in program.explain()
    low, high = (0, EXACT) if route == "wide" else (20 * EXACT, ROUNDED)
    assert low <= error_of(program, function, x, weights) < high


def test_oscillation_scores(normal):
    assert aj.oscillation_score(0.05 * cosine(0.02, 384, 1152)) == pytest.approx(0.02, abs=1e-3)
    assert aj.oscillation_score(0.1 * cosine(1, 384, 1152)) == pytest.approx(0.96, abs=5e-3)
    assert aj.oscillation_score(normal(384, 1152)) == pytest.approx(1.41, abs=0.02)
    for dtype in (np.float16, np.float32, np.float64, np.int8):
        weights = (20 * normal(7, 5)).astype(dtype).T
        flat = weights.ravel().astype(float)
        expected = np.abs(np.diff(flat)).mean() / np.abs(flat).mean()
        assert aj.oscillation_score(weights) == pytest.approx(expected, rel=1e-12)
    assert [aj.oscillation_score(few) for few in ([], [3.0], [0.0, 0.0])] == [0, 0, 0]
    assert aj.oscillation_score(np.array([0, 1e-15])) == pytest.approx(1e-3)
    with pytest.raises(aj.DTypeError):
        aj.oscillation_score(np.array([1j, 2]))


OSCILLATION = {"matmul_routing": "oscillation"}


@pytest.mark.parametrize(
    ("options", "kind", "route", "reason"),
    [
        ({}, "random", "cooperative", "within 9.8e-04"),
        ({}, "fast", "cooperative", '"w" has a sampled error'),
        ({}, "huge", "wide", "beyond the range of f16"),
        ({}, "tiny", "wide", "above 9.8e-04"),
        (OSCILLATION, "slow", "cooperative", "score of 0.02, below 0.35"),
        (OSCILLATION, "fast", "wide", "score of 0.96, at least 0.35"),
        ({**OSCILLATION, "oscillation_threshold": 2}, "random", "cooperative", "below 2"),
        ({**OSCILLATION, "oscillation_threshold": 2}, "huge", "wide", "beyond the range"),
        ({"matmul_routing": "wide"}, "random", "wide", "the policy forces it"),
        ({"matmul_routing": "cooperative"}, "random", "cooperative", "the policy forces it"),
        ({"matmul_routing": "wide", "auto_widen": False}, "random", "cooperative", "is off"),
        ({**OSCILLATION, "auto_widen": False}, "fast", "cooperative", "widening is off"),
    ],
)
def test_each_policy_takes_each_route(session, normal, options, kind, route, reason):
    kinds = {"slow": cosine(0.02, K, N), "fast": cosine(1, K, N), "random": normal(K, N)}
    kinds |= {"huge": 1e6 * normal(K, N), "tiny": 1e-6 * normal(K, N)}
    x, weights = normal(M, K), {"w": kinds[kind]}
    program = compiled(session, product, x, weights, **options)
    assert_takes(route, program, product, x, weights, reason)


def test_a_saved_weight_keeps_the_digits_that_its_route_reads(session, normal, tmp_path):
    x = normal(M, K)
    program = compiled(session, product, x, {"w": normal(K, N)})
    for scale, route in ((1e6, "wide"), (1, "cooperative"), (1e-6, "wide")):
        program.set_param("w", scale * normal(K, N))
        program.save(tmp_path / "program")
        loaded = aj.load_program(tmp_path / "program", "vulkan")
        assert routes(loaded.explain()) == routes(program.explain()) == [route]
        np.testing.assert_array_equal(loaded.run([x])[0], program.run([x])[0])


@pytest.mark.parametrize("number", [np.nan, np.inf])
def test_a_weight_without_a_score_is_wide(session, normal, number):
    w = cosine(0.02, K, N)
    w[3, 4] = number
    explained = compiled(session, product, normal(M, K), {"w": w}, **OSCILLATION).explain()
    assert routes(explained) == ["wide"]
    assert "has no oscillation score" in explained


def test_a_score_at_the_threshold_is_wide(session, normal):
    x, w = normal(M, K), normal(K, N)
    threshold = aj.oscillation_score(w)
    program = compiled(
        session, product, x, {"w": w}, oscillation_threshold=threshold, **OSCILLATION
    )
    assert routes(program.explain()) == ["wide"]


@pytest.mark.parametrize(
    ("columns", "allowed", "route"),
    [(768, False, "cooperative"), (769, False, "wide"), (769, True, "cooperative")],
)
def test_many_columns_are_wide_unless_allowed(session, normal, columns, allowed, route):
    x, weights = normal(4, 8), {"w": cosine(0.02, 8, columns)}
    program = compiled(session, product, x, weights, allow_large_n=allowed, **OSCILLATION)
    reason = "N is 769, above 768" if route == "wide" else "below 0.35"
    assert_takes(route, program, product, x, weights, reason)


def test_a_new_weight_switches_the_route_and_the_memory(session, normal):
    x = normal(M, K)
    program = compiled(session, product, x, {"w": normal(K, N)})
    for scale, route in 2 * [(1e6, "wide"), (1, "cooperative"), (2, "cooperative"), (1e-6, "wide")]:
        weights = {"w": scale * normal(K, N)}
        program.set_param("w", weights["w"])
        assert_takes(route, program, product, x, weights)
        assert program.statistics().parameter_bytes == (6 if route == "wide" else 2) * K * N
    assert len(program.profile({"x": x}, runs=1).steps) == program.statistics().steps


def test_a_run_sees_one_weight_with_its_own_route(session, normal):
    x, choices = normal(M, K), [normal(K, N), 1e6 * normal(K, N)]
    program = compiled(session, product, x, {"w": choices[0]})
    with ThreadPoolExecutor(2) as pool:
        setter = pool.submit(lambda: [program.set_param("w", w) for w in 20 * choices])
        results = list(pool.map(lambda _: program.run({"x": x})[0], range(60)))
        setter.result()
    for result in results:
        rounded, exact = (error(result, x.astype(float) @ w) for w in choices)
        assert rounded < ROUNDED or exact < EXACT


@pytest.mark.parametrize("options", [{"auto_widen": False}, {"matmul_routing": "cooperative"}])
def test_a_weight_that_cannot_go_wide_must_be_in_range(session, normal, options):
    with pytest.raises(aj.FloatingPointError, match='parameter "w"'):
        compiled(session, product, normal(M, K), {"w": 1e6 * normal(K, N)}, **options)


def test_a_weight_that_is_also_looked_up_must_be_in_range(session, normal):
    def tied(x, w):
        return (x + w[aj.argmax(x, axis=1)][:, :K]) @ w

    program = compiled(session, tied, normal(M, K), {"w": normal(K, N)})
    assert program.statistics().parameter_bytes == 2 * K * N
    with pytest.raises(aj.FloatingPointError, match='parameter "w"'):
        program.set_param("w", 1e6 * normal(K, N))
    assert routes(program.explain()) == ["cooperative"]


FORMS = {
    "offsets": (lambda x, w: x[1:, 3:] @ w[2:-1, 5:], (K, N)),
    "transposed": (lambda x, w: x @ w.T, (N, K)),
    "rearranged": (lambda x, w: x @ w.T.reshape(K, N), (K, N)),
    "left": (lambda x, w: w @ x.T, (N, K)),
    "computed": (lambda x, w: x @ (3 * w + w[::-1]), (K, N)),
}


@pytest.mark.parametrize("form", FORMS)
def test_both_routes_read_any_form_of_a_weight(session, normal, form):
    function, shape = FORMS[form]
    x = normal(M, K)
    program = compiled(session, function, x, {"w": normal(*shape)})
    for scale, route in [(1e6, "wide"), (1, "cooperative")]:
        weights = {"w": scale * normal(*shape)}
        program.set_params(weights)
        assert_takes(route, program, function, x, weights)


def test_weights_are_judged_without_optimizing(session, normal):
    def transposed(x, w):
        return x @ w.T

    x, weights = normal(M, K), {"w": 1e6 * normal(N, K)}
    program = compiled(session, transposed, x, weights, optimize=False)
    assert_takes("wide", program, transposed, x, weights, "beyond the range")
    weights = {"w": normal(N, K)}
    program.set_params(weights)
    assert "wide route: its halves are widened" in program.explain()
    assert 20 * EXACT < error_of(program, transposed, x, weights) < ROUNDED


def test_each_product_has_its_own_route(session, normal):
    def layers(x, first, second):
        hidden = x @ first
        return (hidden * hidden) @ second

    x, weights = normal(M, K), {"first": normal(K, N), "second": normal(N, K)}
    program = compiled(session, layers, x, weights)
    forced = compiled(session, layers, x, weights, matmul_routing="cooperative")
    assert np.array_equal(program.run({"x": x})[0], forced.run({"x": x})[0])
    assert program.statistics().steps == forced.statistics().steps
    assert program.statistics().parameter_bytes == forced.statistics().parameter_bytes

    weights["second"] *= 1e-6
    program.set_params(weights)
    assert routes(program.explain()) == ["cooperative", "wide"]
    assert error_of(program, layers, x, weights) < ROUNDED
    weights["first"] *= 1e6
    program.set_param("first", weights["first"])
    assert_takes("wide", program, layers, x, weights)


def test_only_the_wide_route_copies_a_rearranged_activation(session, normal):
    def heads(x, w):
        return (x @ x.T).reshape(2, 6, M).swapaxes(0, 1).reshape(6, 2 * M) @ w

    def traced(x, w):
        return aj.permute_dims((x @ x.T).reshape(2, 6, M), (1, 0, 2)).reshape(6, 2 * M) @ w

    # Products of small integers are exact on either route.
    x, weights = np.round(8 * normal(M, K)), {"w": normal(2 * M, N)}
    program = compiled(session, traced, x, weights)
    forced = compiled(session, traced, x, weights, matmul_routing="cooperative")
    assert program.statistics().steps == forced.statistics().steps
    assert error_of(program, heads, x, weights) < ROUNDED
    weights["w"] *= 1e6
    program.set_params(weights)
    assert program.statistics().steps == forced.statistics().steps + 1
    assert error_of(program, heads, x, weights) < EXACT


def test_merged_products_go_wide_with_any_one_weight(session, normal):
    def projections(x, q, k, v):
        return (x @ q) * (x @ k) * (x @ v)

    # The weights that pass are held as halves, which hold these exactly.
    x = normal(M, K)
    weights = {name: normal(K, N).astype(np.float16).astype(np.float32) for name in "qkv"}
    program = compiled(
        session, projections, x, weights, policy=aj.PrecisionPolicy(intermediates="f32")
    )
    bytes_at_first = program.statistics().parameter_bytes
    for scale, route, reason in [
        (1e6, "wide", 'route: "k" reaches'),
        (1, "cooperative", '"v" has'),
    ]:
        weights["k"] = scale * normal(K, N)
        program.set_param("k", weights["k"])
        assert routes(program.explain()) == [route]
        assert_takes(route, program, projections, x, weights, reason)
    assert program.statistics().parameter_bytes == bytes_at_first == 2 * 2 * 3 * K * N


def test_a_gradient_follows_its_weight(session, normal):
    def gradient(x, w):
        return aj.grad(lambda x: aj.sum((x @ w) ** 2) / 2)(x)

    x = normal(M, K)
    program = compiled(session, gradient, x, {"w": normal(K, N)})
    for scale, route in [(1e6, "wide"), (1, "cooperative")]:
        weights = {"w": scale * normal(K, N)}
        program.set_params(weights)
        assert routes(program.explain()) == [route, route]
        assert_takes(route, program, lambda x, w: x @ w @ w.T, x, weights)


def looped(x, w):
    return aj.fori_loop(0, 3, lambda _, h: h @ w[1], x)


def scanned(x, w):
    return aj.scan(lambda h, layer: (h @ layer, None), x, w)[0]


def branched(x, w):
    return aj.cond(x[0, 0] < 100, lambda: x @ w[1], lambda: x)


@pytest.mark.parametrize(
    ("function", "reference"),
    [
        (looped, lambda x, w: x @ w[1] @ w[1] @ w[1]),
        (scanned, lambda x, w: x @ w[0] @ w[1] @ w[2]),
        (branched, lambda x, w: x @ w[1]),
    ],
    ids=["loop", "scan", "cond"],
)
def test_products_in_bodies_are_routed(session, normal, function, reference):
    x, w = normal(M, K), normal(3, K, K)
    program = compiled(session, function, x, {"w": w})
    # One layer of a stack is enough, though the others outweigh it.
    scale = 1e-6 if function is scanned else 1e6
    for factor, route in [(1, "cooperative"), (scale, "wide"), (1, "cooperative")]:
        weights = {"w": w * np.array([1, factor, 1], np.float32)[:, None, None]}
        program.set_params(weights)
        assert_takes(route, program, reference, x, weights)


@pytest.mark.usefixtures("session")
def test_jit_judges_captured_arrays_but_not_arguments(normal):
    x, w = normal(M, K), 1e6 * normal(K, N)
    target = {"device": "vulkan", "precision": "f16"}
    captures = aj.jit(lambda x: x @ w, **target)
    assert routes(captures.explain(x)) == ["wide"]
    assert error(captures(x), x.astype(float) @ w) < EXACT

    takes = aj.jit(product, **target)
    assert "cooperative route: it has no f32 weight to judge" in takes.explain(x, w)
    with pytest.raises(aj.FloatingPointError, match='input "w"'):
        takes(x, w)
    forced = aj.jit(product, matmul_routing="wide", **target)
    assert error(forced(x, w), x.astype(float) @ w) < EXACT


def test_declared_halves_can_be_forced_wide(session, normal):
    x, w = normal(M, K).astype(np.float16), normal(K, N).astype(np.float16)
    for policy in ("wide", "cooperative"):
        jitted = aj.jit(product, device=session.device, matmul_routing=policy)
        assert routes(jitted.explain(x, w)) == [policy]
        assert error(jitted(x, w), x.astype(float) @ w) < ROUNDED


def test_ordinary_weights_pass_in_bf16(session, normal):
    x, weights = normal(M, K), {"w": 1e6 * normal(K, N)}
    program = compiled(session, product, x, weights, precision="bf16")
    assert "within 7.8e-03" in program.explain()
    assert program.statistics().parameter_bytes == 2 * K * N
    assert ROUNDED < error_of(program, product, x, weights) < 8 * ROUNDED


def test_the_environment_overrides_the_options(session, normal, monkeypatch):
    x, weights = normal(4, 8), {"w": cosine(1, 8, 769)}
    for name, value, reason in [
        ("MATMUL_ROUTING", "oscillation", "wide route: N is 769"),
        ("ALLOW_LARGE_N", "1", "at least 0.35"),
        ("OSCILLATION_THRESHOLD", "1.5", "below 1.5"),
        ("AUTO_WIDEN", "false", "automatic widening is off"),
    ]:
        monkeypatch.setenv(f"ADJOIN_{name}", value)
        assert reason in compiled(session, product, x, weights, matmul_routing="wide").explain()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("MATMUL_ROUTING", "fast"),
        ("OSCILLATION_THRESHOLD", "0.3x"),
        ("OSCILLATION_THRESHOLD", "nan"),
        ("OSCILLATION_THRESHOLD", "-1"),
        ("ALLOW_LARGE_N", "2"),
        ("AUTO_WIDEN", "maybe"),
    ],
)
def test_a_bad_override_is_refused(normal, monkeypatch, name, value):
    monkeypatch.setenv(f"ADJOIN_{name}", value)
    with pytest.raises(aj.ArgumentError, match=f"ADJOIN_{name}: .*{value}"):
        compiled(aj.Session(), product, normal(M, K), {"w": normal(K, N)})


@pytest.mark.parametrize("value", ["fast", None, -1, float("nan")])
@pytest.mark.parametrize(
    "name", ["matmul_routing", "oscillation_threshold", "allow_large_n", "auto_widen"]
)
def test_a_bad_option_is_refused(name, value):
    with pytest.raises(aj.ArgumentError, match=name):
        aj.jit(product, **{name: value})
