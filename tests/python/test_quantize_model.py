"""Quantised graphs, functions and models, against float ones over the gguf package's rounding."""

import gc

import gguf
import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose
from onnx.helper import make_node

import adjoin as aj
from examples.demo import QUERY, SENTENCES, download, tokenize
from network_table import conv
from onnx_models import make_model, port, reference_outputs
from processes import adjoin, adjoin_json
from quantized_weights import kind_of

CALIBRATION = (
    "The ferry leaves the harbour at six, unless there is fog.",
    "Why does the build fail on a clean machine?",
    "Two thirds of the voters stayed at home.",
    "He planted beans and tomatoes behind the shed.",
)


def rounded(weight, axis=-1, dtype=aj.q8_0):
    """What `weight` becomes in blocks along `axis`."""
    rows = np.moveaxis(np.float32(weight), axis, -1)
    padded = np.pad(rows, [(0, 0)] * (rows.ndim - 1) + [(0, -rows.shape[-1] % dtype.block_size)])
    numbers = gguf.quants.dequantize(gguf.quants.quantize(padded, kind_of(dtype)), kind_of(dtype))
    return np.moveaxis(numbers[..., : rows.shape[-1]], -1, axis)


def normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def graph_of(function, x, weight):
    graph = aj.Graph()
    inputs = graph.input("x", x.shape, x.dtype), graph.param("w", weight.shape, weight.dtype)
    graph.set_outputs([function(*inputs)])
    return graph


# For a depth k: the function, the shapes of x and of the weight, and the weight's summed axis.
PRODUCTS = {
    "right": lambda k: (lambda x, w: x @ w, (2, 3, k), (k, 37), 0),
    "right, transposed": lambda k: (lambda x, w: x @ w.T, (5, k), (37, k), 1),
    "left": lambda k: (lambda x, w: w @ x, (k, 5), (37, k), 1),
    "left, transposed": lambda k: (lambda x, w: w.T @ x, (k,), (k, 37), 0),
    "left of a batch": lambda k: (lambda x, w: w @ x, (3, k, 5), (37, k), 1),
    "heads": lambda k: (
        lambda x, w: x.__array_namespace__().einsum("bk,hkd->bhd", x, w),
        (5, k),
        (3, k, 7),
        1,
    ),
    "experts": lambda k: (lambda x, w: x @ w, (3, 5, k), (3, k, 7), 1),
}


@pytest.mark.software_cases(2)
@pytest.mark.parametrize(("depth", "dtype"), [(96, aj.q8_0), (77, aj.q4_0), (77, aj.q5_1)], ids=str)
@pytest.mark.parametrize("name", PRODUCTS)
def test_a_weight_is_packed_along_its_products_sum(name, depth, dtype, device, rng):
    function, x_shape, w_shape, axis = PRODUCTS[name](depth)
    x, w = normal(rng, *x_shape), normal(rng, *w_shape)
    graph = aj.quantize_model(graph_of(function, x, w), dtype, params={"w": w})
    (blocks,) = graph.params()
    assert (blocks.name, blocks.dtype, blocks.shape[-1]) == ("w", dtype, 96)
    program = aj.Session(device).compile(graph)
    assert_allclose(program.run([x])[0], function(x, rounded(w, axis, dtype)), 0, 1e-4)
    assert program.statistics().parameter_bytes < w.nbytes


def test_a_table_is_shared_with_its_product_and_other_users(rng):
    ids, w = np.array([[3, -1, 0], [36, 3, 9]]), normal(rng, 37, 77)

    def tied(ids, w):
        return w[ids] @ w.T + w.sum(1)

    graph = aj.quantize_model(graph_of(tied, ids, w), "int4", embeddings="int8", params={"w": w})
    (result,) = aj.Session().compile(graph).run([ids])
    assert_allclose(result, tied(ids, rounded(w, dtype=aj.q4_0)), 0, 1e-4)

    graph = graph_of(lambda ids, w: w[ids], ids, w)
    graph = aj.quantize_model(graph, "int4", embeddings="int8", params={"w": w})
    assert_allclose(aj.Session().compile(graph).run([ids])[0], rounded(w)[ids], 0, 0)


def test_what_stays_float(rng):
    graph = aj.Graph()
    x = graph.input("x", (2, 64))
    shapes = {"excluded": (64, 9), "pinned": (64, 9), "added": (2, 64), "thin": (3, 9)}
    params = {name: normal(rng, *shape) for name, shape in {**shapes, "plain": (64, 9)}.items()}
    params["double"] = rng.standard_normal((64, 9))
    w = {name: graph.param(name, array.shape, array.dtype) for name, array in params.items()}
    pinned = aj.pin_f32(lambda x: x @ w["pinned"])(x)
    products = [x @ w["excluded"], x[:, :3] @ w["thin"], x @ w["double"], x @ w["plain"]]
    graph.set_outputs([pinned, x + w["added"], *products])
    packed = aj.quantize_model(graph, exclude="excluded", params=params).params()
    assert [value.name for value in packed if value.dtype.is_quantized] == ["plain"]


def test_constants_and_halves(rng):
    x, w = normal(rng, 5, 64).astype(np.float16), normal(rng, 64, 9).astype(np.float16)
    graph = aj.Graph()
    graph.set_outputs([graph.input("x", x.shape, x.dtype) @ w])
    for constants, weight in [(False, np.float32(w)), (True, rounded(w, 0, aj.q4_0))]:
        packed = aj.quantize_model(graph, "int4", constants=constants)
        (result,) = aj.Session().compile(packed).run([x])
        assert_allclose(result, np.float16(np.float32(x) @ weight), 1e-3, 1e-4, strict=True)


def test_a_jitted_function_keeps_its_options_and_can_be_transformed(rng):
    first, second = normal(rng, 40, 64), aj.asarray(normal(rng, 40, 9))

    def network(x, mode, first=first, second=second):
        hidden = x @ first.T
        return {"y": (hidden * hidden if mode == "square" else hidden) @ second}

    packed = aj.quantize_model(aj.jit(network, static_argnames="mode", threads=1), "int4")
    weights = rounded(first, 1, aj.q4_0), rounded(second, 0, aj.q4_0)
    for rows, mode in [(3, "square"), (7, "plain")]:
        x = normal(rng, rows, 64)
        assert_allclose(packed(x, mode)["y"], network(x, mode, *weights)["y"], 1e-4, 1e-2)
    gradient = aj.grad(lambda x: aj.sum(packed(x, mode="plain")["y"]))(x)
    assert_allclose(gradient[0], (weights[0].T @ weights[1]).sum(1), 0, 1e-3)


def test_a_weight_that_has_changed_is_packed_again(rng):
    x, w = normal(rng, 3, 32), normal(rng, 32, 5)
    packed = aj.quantize_model(lambda x: x @ w)
    packed(x)
    w[:] = normal(rng, 32, 5)
    assert_allclose(packed(x[:2]), x[:2] @ rounded(w, 0), 0, 1e-5)


def two_layers(weights, rows="batch"):
    nodes = [
        make_node("MatMul", ["x", "first"], ["hidden"]),
        make_node("Relu", ["hidden"], ["active"]),
        make_node("Gemm", ["active", "second", "bias"], ["y"], transB=1),
    ]
    return make_model(nodes, [port("x", [rows, 64])], [port("y", [rows, 9])], weights)


@pytest.fixture
def weights(rng):
    return {"first": normal(rng, 64, 50), "second": normal(rng, 9, 50), "bias": normal(rng, 9)}


def test_a_model_is_packed_once_for_all_shapes(weights, rng, tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(two_layers(weights), path)
    model = aj.load_onnx(path)
    packed = aj.quantize_model(model, aj.q4_1)
    types = {name: (array.dtype, array.shape) for name, array in packed.params.items()}
    assert types == {
        "first": (aj.q4_1, (50, 64)),
        "second": (aj.q4_1, (9, 64)),
        "bias": (aj.float32, (9,)),
    }
    assert model.params["first"].dtype is aj.float32
    del model
    gc.collect()

    changed = {
        "first": rounded(weights["first"], 0, aj.q4_1),
        "second": rounded(weights["second"], 1, aj.q4_1),
    }
    for rows in (1, 13):
        x = normal(rng, rows, 64)
        (expected,) = reference_outputs(two_layers(weights | changed), {"x": x})
        assert_allclose(packed(x=x)["y"], expected, 0, 2e-4)
        assert_allclose(packed.apply(packed.params, x=x)["y"], expected, 0, 2e-4)
    with pytest.raises(aj.ArgumentError, match="quantised already"):
        aj.quantize_model(packed)

    np.save(tmp_path / "x.npy", x)
    command = "run", path, "--input", tmp_path / "x.npy", "--quantize", "q4_1"
    assert_allclose(adjoin_json(*command)["outputs"][0]["first_values"], expected[0, :8], 0, 2e-4)
    assert "f32 with q4_1 weights against f32" in adjoin(*command, "--compare", "f32")


def test_a_model_that_needs_an_example(rng):
    nodes = [
        make_node("Reshape", ["x", "shape"], ["rows"]),
        make_node("MatMul", ["rows", "w"], ["y"]),
    ]
    x, w = normal(rng, 128), normal(rng, 64, 5)
    file = make_model(nodes, [port("x", ["n"])], [port("y", None)], {"w": w, "shape": [-1, 64]})
    model = aj.load_onnx(file.SerializeToString())
    with pytest.raises(aj.BindingError, match="needs an example"):
        aj.quantize_model(model)
    packed = aj.quantize_model(model, example={"x": x})
    assert_allclose(packed(x=x[:64])["y"][0], x[:64] @ rounded(w, 0), 0, 1e-5)


@pytest.mark.parametrize("percentile", [100, 99, 50])
def test_ranges_are_numpys_percentiles(percentile, weights, rng):
    samples = [normal(rng, rows, 64) for rows in (90, 90, 31)]
    model = aj.load_onnx(two_layers(weights).SerializeToString())
    ranges = aj.calibrate(model, ({"x": x} for x in samples), percentile=percentile)
    x = np.concatenate(samples)
    tails = [50 - percentile / 2, 50 + percentile / 2]
    assert ranges.keys() == {"first", "second"}
    for name, activations in {"first": x, "second": np.maximum(x @ weights["first"], 0)}.items():
        expected = np.percentile(activations, tails, method="inverted_cdf")
        assert_allclose(ranges[name], expected, 1e-5 if percentile == 100 else 0.01, 1e-30)


def test_the_narrowest_range_holds_the_middle_activations(rng):
    w, x = normal(rng, 64, 3), np.arange(64, dtype=np.float32)
    [(low, high)] = aj.calibrate(lambda x: x @ aj.asarray(w), [x], percentile=1e-30).values()
    assert_allclose([low, high], [31, 32], 0.01)


@pytest.mark.software_cases(1)
@pytest.mark.parametrize("kind", ["function", "graph"])
def test_calibrated_products_take_int8_activations(kind, device, rng):
    x, w = normal(rng, 7, 64) + 1, normal(rng, 64, 37)
    buffer = np.empty_like(x)

    def refilled():
        for sample in (x / 2, x / 4):
            buffer[:] = sample
            yield {"x": buffer}

    if kind == "function":
        function = aj.jit(lambda x: x @ w, device=device)
        ranges = aj.calibrate(function, refilled(), device=device)
        result = aj.quantize_model(function, activations=ranges)(x)
    else:
        graph = graph_of(lambda x, w: x @ w, x, w)
        ranges = aj.calibrate(graph, refilled(), params={"w": w}, device=device)
        graph = aj.quantize_model(graph, activations=ranges, params={"w": w})
        (result,) = aj.Session(device).compile(graph).run([x])
    ((low, high),) = ranges.values()
    assert (low, high) == (x.min() / 2, x.max() / 2)
    step = np.float32(high / 127)
    assert_allclose(
        result, (np.clip(np.round(x / step), -127, 127) * step) @ rounded(w, 0), 0, 1e-4
    )


@pytest.mark.parametrize("activations", [None, "dynamic", {"w": (-4.0, 1.0)}], ids=str)
@pytest.mark.parametrize("name", ["right", "left, transposed", "left of a batch", "heads"])
def test_products_reach_the_cpus_kernels_for_blocks(name, activations, rng):
    function, x_shape, w_shape, axis = PRODUCTS[name](77)
    # Every block of activations has the same largest magnitude, and so all steps are one.
    x, w = 4 * np.sign(normal(rng, *x_shape)), normal(rng, *w_shape)
    graph = aj.quantize_model(graph_of(function, x, w), activations=activations, params={"w": w})
    program = aj.Session().compile(graph)
    assert_allclose(program.run([x])[0], function(x, rounded(w, axis)), 0, 1e-3)
    assert f"takes {'i8' if activations else 'f32'}, q8_0" in program.explain()


def test_an_input_that_determines_a_shape_is_read_for_each_sample(rng):
    nodes = [
        make_node("Slice", ["x", "start", "end"], ["rows"]),
        make_node("MatMul", ["rows", "w"], ["y"]),
    ]
    inputs = [port("x", [3, 32]), port("end", [1], np.int64)]
    file = make_model(nodes, inputs, [port("y", None)], {"w": normal(rng, 32, 5), "start": [0]})
    model = aj.load_onnx(file.SerializeToString())
    x = np.float32([[1], [2], [3]]).repeat(32, 1)
    samples = [{"x": x, "end": [1]}, {"x": x, "end": [2]}]
    assert aj.calibrate(model, samples) == {"w": (1, 2)}
    assert aj.quantize_model(model, example=samples[0])(**samples[1])["y"].shape == (2, 5)


@pytest.fixture(scope="module")
def encoder(model_path):
    """MiniLM, the inputs for some sentences, and ONNX Runtime's float output for those."""
    inputs = tokenize(download("tokenizer.json"), [QUERY, *SENTENCES])
    return aj.load_onnx(model_path), inputs, reference_outputs(model_path, inputs)[0]


@pytest.mark.parametrize(
    ("weights", "activations", "least_cosine", "most_memory"),
    [("int8", None, 0.9995, 0.3), ("int4", "dynamic", 0.94, 0.16), ("int8", "static", 0.96, 0.3)],
)
def test_minilm_keeps_its_embeddings(encoder, weights, activations, least_cosine, most_memory):
    model, inputs, reference = encoder
    if activations == "static":
        others = tokenize(download("tokenizer.json"), CALIBRATION)
        activations = aj.calibrate(model, [others], percentile=99.99)
    packed = aj.quantize_model(model, weights, activations=activations)
    program = aj.Session().compile(packed.graph(values=inputs))
    program.set_params(packed.params)

    def embeddings(states):
        sums = (np.asarray(states, np.float64) * inputs["attention_mask"][..., None]).sum(1)
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)

    cosines = (embeddings(program.run(inputs)[0]) * embeddings(reference)).sum(1)
    assert cosines.min() >= least_cosine
    float_bytes = 4 * sum(weight.size for weight in model.params.values())
    assert program.statistics().parameter_bytes < most_memory * float_bytes


def test_mistakes(rng):
    x, w = normal(rng, 3, 32), normal(rng, 32, 5)
    graph = graph_of(lambda x, w: x @ w, x, w)
    for error, words, options in [
        (aj.BindingError, "parameter 'w', got none", {"params": {}}),
        (aj.BindingError, r"got f32\[5, 32\]", {"params": {"w": w.T}}),
        (aj.FloatingPointError, "in the weight 'w'", {"params": {"w": w * np.inf}}),
        (aj.BindingError, "no parameter 'v'", {"exclude": ["v"]}),
        (aj.BindingError, "none of the graph's weights", {"activations": {"v": (0, 1)}}),
        (aj.ArgumentError, "finite range", {"activations": {"w": (1, 0)}}),
        (aj.ArgumentError, "dynamic", {"activations": "int8"}),
        (aj.DTypeError, "quantised dtype", {"weights": aj.float16}),
    ]:
        with pytest.raises(error, match=words):
            aj.quantize_model(graph, **{"params": {"w": w}, **options})
    with pytest.raises(aj.ArgumentError, match="no sample"):
        aj.calibrate(graph, [], params={"w": w})
    with pytest.raises(aj.ArgumentError, match="percentile"):
        aj.calibrate(graph, [{"x": x}], params={"w": w}, percentile=101)


@pytest.mark.parametrize("groups", [1, 2])
def test_a_convolutions_filters_are_packed_with_their_channels_last(groups, rng):
    x, w = normal(rng, 2, 24 * groups, 9, 11), normal(rng, 8, 24, 3, 3)
    graph = graph_of(lambda x, w: aj.nn.conv(x, w, padding=1, groups=groups), x, w)
    program = aj.Session().compile(aj.quantize_model(graph, params={"w": w}))
    filters = rounded(w.transpose(0, 2, 3, 1).reshape(8, -1)).reshape(8, 3, 3, 24)
    expected = conv(x, filters.transpose(0, 3, 1, 2), padding=1, groups=groups)
    assert_allclose(program.run([x])[0], expected, 0, 2e-4)
    assert program.statistics().parameter_bytes < w.nbytes
