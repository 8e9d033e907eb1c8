"""Models as ONNX Runtime's quantiser saves them, and the operators that it adds to the standard."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx.helper import make_node
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

import adjoin as aj
from onnx_models import make_model, port, reference_outputs
from processes import ROOT

generator = np.random.default_rng(0)


def real(*shape):
    return np.asarray(generator.standard_normal(shape), np.float32)


def steps(*shape):
    return np.asarray(generator.uniform(0.02, 0.04, shape), np.float32)


def levels(*shape):
    return np.asarray(generator.integers(0, 256, shape), np.uint8)


def small_levels(*shape):
    """Seven bits: with AVX2, ONNX Runtime's products of unsigned and signed bytes can saturate."""
    return np.asarray(generator.integers(-64, 64, shape), np.int8)


def quantized(*shape):
    return [levels(*shape), steps(), levels()]


def classifier(normal):
    nodes = [
        make_node("Conv", ["x", "kernel", "bias"], ["a"], pads=[1, 1, 1, 1]),
        make_node("LeakyRelu", ["a"], ["b"], alpha=0.1),
        make_node("Sigmoid", ["b"], ["c"]),
        make_node("Mul", ["b", "c"], ["d"]),
        make_node("Add", ["d", "a"], ["e"]),
        make_node("Concat", ["e", "b"], ["f"], axis=1),
        make_node("MaxPool", ["f"], ["g"], kernel_shape=[2, 2]),
        make_node("AveragePool", ["g"], ["h"], kernel_shape=[3, 3], pads=[1, 0, 0, 1]),
        make_node("GlobalAveragePool", ["h"], ["i"]),
        make_node("Flatten", ["i"], ["j"]),
        make_node("Gemm", ["j", "hidden", "offset"], ["k"], transB=1),
        make_node("MatMul", ["k", "head"], ["y"]),
    ]
    weights = {"kernel": normal(5, 3, 3, 3) / 4, "bias": normal(5), "hidden": normal(11, 10) / 3}
    weights |= {"offset": normal(11), "head": normal(11, 7) / 3}
    return make_model(nodes, [port("x", ["n", 3, 9, 7])], [port("y", ["n", 7])], weights, opset=21)


def recurrent(normal):
    node = make_node("LSTM", ["x", "w", "r", "b"], ["y"], hidden_size=5, direction="bidirectional")
    weights = {"w": normal(2, 20, 7) / 2, "r": normal(2, 20, 5) / 2, "b": normal(2, 40)}
    return make_model([node], [port("x", ["n", 3, 7])], [port("y", ["n", 2, 3, 5])], weights)


class Samples(quantization.CalibrationDataReader):
    def __init__(self, x):
        self.feeds = iter([{"x": x}])

    def get_next(self):
        return next(self.feeds, None)


@pytest.mark.parametrize(
    ("build", "options", "operator"),
    [
        (classifier, {"weight_type": QuantType.QUInt8}, "ConvInteger"),
        (recurrent, {}, "DynamicQuantizeLSTM"),
        (recurrent, {"per_channel": True}, "DynamicQuantizeLSTM"),
        (classifier, {"quant_format": QuantFormat.QDQ, "per_channel": True}, "QuantizeLinear"),
        (
            classifier,
            {"quant_format": QuantFormat.QDQ, "weight_type": QuantType.QInt4},
            "QuantizeLinear",
        ),
        (
            classifier,
            {
                "quant_format": QuantFormat.QDQ,
                "activation_type": QuantType.QUInt16,
                "extra_options": {"UseQDQContribOps": True},
            },
            "QuantizeLinear",
        ),
        (
            classifier,
            {"quant_format": QuantFormat.QOperator, "activation_type": QuantType.QUInt8},
            "QGemm",
        ),
    ],
)
def test_a_quantised_model_agrees(build, options, operator, tmp_path, rng):
    def normal(*shape):
        return rng.standard_normal(shape, np.float32)

    source, path = tmp_path / "float.onnx", tmp_path / "quantised.onnx"
    onnx.save(build(normal), source)
    x = normal(4, *aj.load_onnx(source).inputs[0].shape[1:])
    reduce_range = options.get("weight_type") is None
    if "quant_format" in options:
        quantization.quantize_static(source, path, Samples(x), reduce_range=reduce_range, **options)
    else:
        quantization.quantize_dynamic(source, path, reduce_range=reduce_range, **options)
    assert operator in {node.op_type for node in onnx.load(path).graph.node}
    (expected,) = reference_outputs(path, {"x": x})
    (unquantised,) = reference_outputs(source, {"x": x})
    # A tie may round either way, so the measure is the error that quantising itself makes.
    error = np.abs(np.asarray(aj.load_onnx(path)(x=x)["y"]) - expected).mean()
    assert error < 0.1 * np.abs(unquantised - expected).mean()


def case(operator, *inputs, outputs=("y",), **attributes):
    return pytest.param(operator, inputs, outputs, attributes, id=operator)


RESULT = [np.array(0.05, np.float32), np.array(120, np.uint8)]
PROBABILITY = [np.array(1 / 256, np.float32), np.array(0, np.uint8)]
SUM = ("y", "", "", "total")
CASES = [
    case("QLinearAdd", *quantized(3, 7), *quantized(7), *RESULT),
    case("QLinearMul", *quantized(3, 1), *quantized(7), *RESULT),
    case("QLinearSigmoid", *quantized(3, 7), *PROBABILITY),
    case("QLinearLeakyRelu", *quantized(3, 7), *RESULT, alpha=0.3),
    case("QLinearGlobalAveragePool", *quantized(2, 3, 5, 7), *RESULT, channels_last=1),
    case("QLinearAveragePool", *quantized(2, 3, 5, 7), *RESULT, kernel_shape=[3, 2]),
    case("QLinearSoftmax", *quantized(2, 3, 7), *PROBABILITY, axis=1, opset=13),
    case("QLinearSoftmax", *quantized(2, 3, 7), *PROBABILITY, axis=1, opset=11),
    case("QLinearConcat", *RESULT, *quantized(3, 2), *quantized(3, 5), axis=-1),
    case("QLinearWhere", real(3, 7) > 0, *quantized(3, 7), *quantized(7), *RESULT),
    case("QGemm", *quantized(7, 3), levels(7, 5), steps(5), levels(5), transA=1, alpha=0.5),
    case("MatMulIntegerToFloat", levels(2, 3, 7), levels(7, 5), steps(), steps(5), levels()),
    case("DynamicQuantizeMatMul", real(2, 3, 7), small_levels(7, 5), steps(5), None, real(5)),
    case("Gelu", real(3, 7)),
    case("BiasGelu", real(3, 7), real(7)),
    case("FastGelu", real(3, 7), real(7)),
    case("QuickGelu", real(3, 7)),
    case("FusedMatMul", real(2, 7, 3), real(5, 7), transA=1, transB=1, alpha=0.5),
    case("FusedMatMul", real(3, 2, 7), real(5, 2, 7), transBatchA=1, transBatchB=1, transB=1),
    case("SimplifiedLayerNormalization", real(2, 3, 7), real(7), epsilon=0.1),
    case("SkipLayerNormalization", *real(2, 2, 3, 7), *real(3, 7), outputs=SUM, epsilon=0.1),
    case("SkipSimplifiedLayerNormalization", *real(2, 2, 3, 7), *real(2, 7), outputs=SUM),
]
TABLES = real(2, 20, 8)
GROUPS = {"num_heads": 4, "kv_num_heads": 2, "outputs": ("y", "keys", "values")}
# A prompt, a token for a cache that must grow, one for a cache with room, and a chunk.
for fresh, past, last, total in [
    (5, 0, [4, 4], 5),
    (1, 6, [6, 3], 7),
    (1, 9, [2, 4], 5),
    (3, 4, [6], 7),
]:
    batch = len(last)
    rest = [*real(2, batch, 2, past, 16), np.int32(last), np.array(total, np.int32)]
    apart = [real(batch, fresh, 64), *real(2, batch, fresh, 32)]
    packed = [real(batch, fresh, 128), None, None]
    CASES += [
        case("GroupQueryAttention", *apart, *rest, local_window_size=3, scale=0.3, **GROUPS),
        case("GroupQueryAttention", *packed, *rest, *TABLES, do_rotary=1, **GROUPS),
    ]
PLACES = np.int64([[3, 1, 4], [1, 5, 9]])
PROJECTION = [real(2, 3, 7), real(7, 18) / 3, real(18)]
EMBEDDINGS = [np.int32(PLACES), np.int32(PLACES % 2), real(10, 7), real(5, 7), real(2, 7)]
MASK = np.int32([[1, 1, 1], [1, 1, 0]])
CASES += [
    case("RotaryEmbedding", real(2, 3, 48), PLACES, *TABLES),
    case("RotaryEmbedding", real(2, 5, 3, 16), np.int64([4]), *TABLES, interleaved=1),
    case("RotaryEmbedding", real(2, 3, 48), PLACES, *TABLES, num_heads=2, rotary_embedding_dim=16),
    case("Attention", *PROJECTION, np.int32([3, 2]), num_heads=2, qkv_hidden_sizes=[4, 4, 10]),
    case("Attention", *PROJECTION, MASK, None, real(2, 2, 3, 3), num_heads=2, unidirectional=1),
    case("EmbedLayerNormalization", *EMBEDDINGS, *real(2, 7), MASK, outputs=("y", "n", "total")),
]
for bits, zero_points in [(4, None), (4, levels(5, 2)), (4, real(5, 3)), (8, levels(5, 3))]:
    operands = [real(2, 41), levels(5, 3, 2 * bits), steps(5, 3) / bits, zero_points, None, real(5)]
    CASES.append(case("MatMulNBits", *operands, K=41, N=5, bits=bits, block_size=16))


@pytest.mark.parametrize(("operator", "inputs", "outputs", "attributes"), CASES)
def test_a_contributed_operator(operator, inputs, outputs, attributes):
    names = ["" if given is None else f"in{i}" for i, given in enumerate(inputs)]
    constants = {name: given for name, given in zip(names, inputs, strict=True) if name}
    x = constants.pop("in0")
    domain = "" if operator == "SimplifiedLayerNormalization" else "com.microsoft"
    node = make_node(operator, names, outputs, domain=domain, **attributes)
    results = [helper.make_empty_tensor_value_info(name) for name in outputs if name]
    model = make_model([node], [port("in0", x.shape, x.dtype)], results, constants)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    expected = reference_outputs(model, {"in0": x})
    for result, wanted in zip(model.graph.output, expected, strict=True):
        result.type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(wanted.dtype)

    actual = aj.load_onnx(model.SerializeToString())(in0=x)
    for result, wanted in zip(model.graph.output, expected, strict=True):
        if result.type.tensor_type.elem_type == TensorProto.FLOAT:
            np.testing.assert_allclose(actual[result.name], wanted, 1e-5, 2e-6, strict=True)
        else:
            np.testing.assert_array_equal(actual[result.name], wanted, strict=True)
    manual = (ROOT / "docs" / "onnx.md").read_text(encoding="utf-8")
    assert operator in manual.replace(",", " ").split()
