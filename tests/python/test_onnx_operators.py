"""Each ONNX operator against ONNX Runtime, in every opset that changed it."""

from dataclasses import dataclass

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import adjoin as aj
from onnx_models import make_model, port, reference_outputs
from processes import ROOT

OLDEST_OPSET = 7
NEWEST_OPSET = 29
INSTALLED_OPSET = onnx.defs.onnx_opset_version()
# Cases for later opsets are checked against the onnx package's own evaluator.
NEWEST_RUNTIME_OPSET = 24
# These are in test_onnx_structure.py.
CONTROL_FLOW = {"If", "Loop", "Scan"}
I64 = np.iinfo(np.int64)
SPECIAL = np.float32([-np.inf, -2.5, -1.5, -0.5, 0, 0.5, 1.5, 2.5, np.inf, np.nan, 7])

generator = np.random.default_rng(0)


def real(*shape, dtype=np.float32):
    return np.asarray(generator.standard_normal(shape) * 2, dtype)


def positive(*shape):
    return np.asarray(generator.uniform(0.2, 3, shape), np.float32)


def whole(*shape, low=-9, high=9, dtype=np.int64):
    return np.asarray(generator.integers(low, high, shape, endpoint=True), dtype)


def truth(*shape):
    return np.asarray(generator.random(shape) < 0.5)


@dataclass
class Known:
    """An input that is in the file, rather than given to the run."""

    array: np.ndarray


def known(values, dtype=np.int64):
    return Known(np.array(values, dtype))


@dataclass
class Case:
    operator: str
    inputs: tuple
    attributes: dict
    output_count: int
    opset: int

    def model(self, constant_inputs=False):
        names = ["" if given is None else f"in{i}" for i, given in enumerate(self.inputs)]
        nodes, feeds = [], {}
        for name, given in zip(names, self.inputs, strict=True):
            if isinstance(given, Known) or (constant_inputs and name):
                tensor = numpy_helper.from_array(given.array if isinstance(given, Known) else given)
                nodes.append(helper.make_node("Constant", [], [name], value=tensor))
            elif name:
                feeds[name] = given
        outputs = [f"out{i}" for i in range(self.output_count)]
        nodes.append(helper.make_node(self.operator, names, outputs, **self.attributes))
        model = make_model(
            nodes,
            [port(name, array.shape, array.dtype) for name, array in feeds.items()],
            [helper.make_empty_tensor_value_info(name) for name in outputs],
            opset=self.opset,
        )
        return onnx.shape_inference.infer_shapes(model), feeds

    def expected(self):
        model, feeds = self.model()
        if self.opset > NEWEST_RUNTIME_OPSET:
            return ReferenceEvaluator(model).run(None, feeds)
        return reference_outputs(model, feeds)


SCHEMAS = [schema for schema in onnx.defs.get_all_schemas_with_history() if schema.domain == ""]
CASES = []
TESTED = set(CONTROL_FLOW)


def case(
    operator, *inputs, since=OLDEST_OPSET, until=NEWEST_RUNTIME_OPSET, outputs=1, **attributes
):
    """Adds a case for the first opset in the range that has `operator`, and for each revision.

    An older onnx package gets the cases that it can describe.
    """
    TESTED.add(operator)
    revisions = {max(s.since_version, since) for s in SCHEMAS if s.name == operator}
    opsets = sorted(opset for opset in revisions if opset <= min(until, INSTALLED_OPSET))
    assert opsets or INSTALLED_OPSET < NEWEST_OPSET, operator
    CASES.extend(Case(operator, inputs, attributes, outputs, opset) for opset in opsets)


# Elementwise

for name in ["Identity", "Abs", "Neg", "Sign", "Exp", "Sin", "Cos", "Tanh", "Erf", "Floor", "Ceil"]:
    case(name, real(3, 7))
for name in ["Sqrt", "Log", "Reciprocal"]:
    case(name, positive(3, 7))
for name in ["Round", "IsNaN", "IsInf"]:
    case(name, SPECIAL)
case("IsInf", SPECIAL, detect_negative=0)
case("IsInf", SPECIAL, detect_positive=0)
case("Abs", whole(11))
case("Not", truth(3, 7))
for name in ["Add", "Sub", "Mul", "Div"]:
    case(name, real(3, 1, 7), real(5, 1))
    case(name, whole(3, 7, dtype=np.int32), np.int32([-4, -3, -1, 1, 2, 3, 4]))
    case(name, whole(9, low=0, high=255, dtype=np.uint8), np.array(7, np.uint8), since=14)
case("Add", real(3, 7, dtype=np.float16), real(7, dtype=np.float16), since=14)
case("Mul", real(0, 3), real(3), since=14)
for fmod in [0, 1]:
    case("Mod", whole(5, 4), np.int64([-4, -3, 2, 5]), fmod=fmod)
case("Mod", real(5, 4) * 9, real(4), fmod=1)
case("Mod", real(5, 4) * 9, real(4), since=28, until=28)
case("Pow", positive(3, 7), real(7))
case("Pow", real(3, 7), known(2, np.float32))
case("Pow", real(3, 7), known(3), since=12)
case("Pow", whole(7), whole(7, low=0, high=5, dtype=np.int32), since=12)
case("Pow", np.int64([4097, 3, 10]), np.float32([2, 0.5, 3]), since=12)
for name in ["Less", "LessOrEqual", "Greater", "GreaterOrEqual"]:
    case(name, SPECIAL[:, None], SPECIAL)
case("Equal", whole(9, 1), whole(9))
case("Equal", SPECIAL[:, None], SPECIAL, since=11)
for name in ["And", "Or", "Xor"]:
    case(name, truth(5, 1), truth(7))
for name in ["Max", "Min", "Sum", "Mean"]:
    case(name, real(3, 7))
    case(name, real(3, 7), real(3, 7), until=7)
    case(name, real(3, 7), real(7), real(3, 1), since=8)
case("Where", truth(3, 1), real(7), real(3, 7))
case("Clip", real(3, 7), min=-1.0, max=0.5, until=10)
case("Clip", real(3, 7), max=0.5, until=10)
case("Clip", real(3, 7), known(-1, np.float32), real(), since=11)
case("Clip", real(3, 7), None, known(0.5, np.float32), since=11)
case("Clip", whole(3, 7), known(3), known(-2), since=12)
for target in ["BOOL", "INT8", "INT64", "FLOAT16", "DOUBLE"]:
    case("Cast", real(3, 7) * 9, to=getattr(TensorProto, target), until=13)
case("Cast", whole(9, low=-999, high=999), to=TensorProto.UINT8)
case("Cast", truth(9), to=TensorProto.FLOAT, since=24)
case("CastLike", real(9) * 9, whole(2, dtype=np.int32), until=15)

# Creation

case("Constant", value=numpy_helper.from_array(real(3, 2)))
for value in [{"value_int": -3}, {"value_float": 0.1}, {"value_ints": [4, -1]}]:
    case("Constant", since=12, until=13, **value)
case("Constant", since=12, until=13, value_floats=[0.1, -2.0])
case("ConstantOfShape", known([2, 3]))
case("ConstantOfShape", known([]), until=9)
case("ConstantOfShape", known([50, 31]), value=numpy_helper.from_array(np.int32([-7])), until=9)
case("Shape", real(2, 0, 3))
case("Shape", real(), until=13)
for start, end in [(1, -1), (-9, 9), (3, 1)]:
    case("Shape", real(2, 3, 4, 5), start=start, end=end, since=15, until=15)
case("Size", real(2, 3, 5))
for bounds in [(3, 9, 3), (10, 3, -2), (5, 2, 1), (0, 2000, 1)]:
    case("Range", *map(known, bounds))
case("Range", *(known(bound, np.int16) for bound in (-30000, 30000, 7001)))
case("Range", *(known(bound, np.float32) for bound in (0.5, 3.1, 0.25)))
case("Range", *(known(bound, np.float16) for bound in (0, 9, 0.5)), since=27, until=27)

# Layout

case("Reshape", real(2, 3, 4), known([0, -1, 2]))
case("Reshape", real(1, 1), known([]), until=7)
case("Reshape", real(0, 3, 4), known([3, 0]), allowzero=1, since=14, until=14)
case("Flatten", real(2, 3, 4))
for axis in [0, 3, -1]:
    case("Flatten", real(2, 3, 4), axis=axis, since=11, until=11)
case("Squeeze", real(1, 3, 1, 2))
case("Squeeze", real(1, 3, 1, 2), axes=[2], until=12)
case("Squeeze", real(1, 3, 1, 1), known([-1, 0]), since=13)
case("Unsqueeze", real(3, 2), axes=[0, 3], until=12)
case("Unsqueeze", real(3, 2), known([-1, 0, 2]), since=13)
case("Transpose", real(2, 3, 5))
case("Transpose", real(2, 3, 5), perm=[1, 2, 0], until=13)
case("Expand", real(3, 1), known([2, 1, 5]))
case("Expand", real(2, 1, 3), known([4, 1]))
case("Tile", real(2, 3), known([3, 2]))
case("Tile", real(2, 3), known([0, 1]))
case("Concat", real(2, 3), real(2, 0), real(2, 4), axis=1)
case("Concat", whole(2, 3), whole(1, 3), axis=-2, since=11)
case("Split", real(6, 3), outputs=3, until=17)
case("Split", real(2, 7), axis=1, split=[2, 0, 5], outputs=3, until=12)
case("Split", real(2, 7), known([4, 3]), axis=-1, outputs=2, since=13)
case("Split", real(7, 2), num_outputs=3, outputs=3, since=18)
case("Slice", real(5, 7), starts=[1, -4], ends=[99, -1], until=9)
case("Slice", real(5, 7), starts=[2], ends=[5], axes=[1], until=9)
case("Slice", real(5, 7), known([1, 2], np.int32), known([4, 99], np.int32), since=10)
case("Slice", real(5, 7), known([1]), known([I64.max]), None, known([2]), since=10)
for start, end, step in [(-1, I64.min, -1), (99, 1, -2), (-99, -99, -1), (4, 2, 1), (1, 6, 99)]:
    case("Slice", real(5, 7), *(known([n]) for n in (start, end, -1, step)), since=13)
case("Gather", real(5, 3), whole(2, 4, low=0, high=4))
case("Gather", real(2, 5, 3), whole(7, low=-5, high=4, dtype=np.int32), axis=-2, since=11)
case("Gather", real(2, 5), known(-1), axis=1, since=11)
case("Pad", real(3, 4), pads=[1, 0, 2, 3], value=1.5, until=10)
case("Pad", real(3, 4), known([1, -1, -2, 3]), since=11)
case("Pad", whole(3), known([-4, 2]), whole(), since=NEWEST_OPSET, until=NEWEST_OPSET)
case("Pad", whole(3, 4), known([2, 1]), whole(), known([-1]), since=18, until=18)
for mode in ["edge", "reflect"]:
    case("Pad", real(3, 4), pads=[1, 0, 2, 3], mode=mode, until=10)
    case("Pad", real(3, 6), known([2, -1, 1, 3]), mode=mode, since=11, until=13)
case("Pad", real(3, 4), known([2, 1, 1, 3]), mode="wrap", since=19, until=19)
case("Trilu", real(2, 4, 5))
case("Trilu", whole(5, 4), np.array(-1), upper=0)

# Reductions

for kind in ["Sum", "Mean", "Max", "Min", "L1", "L2", "SumSquare", "LogSum", "LogSumExp"]:
    name = f"Reduce{kind}"
    axes_input_since = 13 if kind == "Sum" else 18
    x = positive(3, 5, 7) if kind == "LogSum" else real(3, 5, 7)
    case(name, x)
    case(name, x, axes=[2, 0], keepdims=0, until=axes_input_since - 1)
    case(name, x, known([-1, 1]), since=axes_input_since)
    case(name, x, known([]), noop_with_empty_axes=1, since=18, until=18)
    if kind != "Mean":
        case(name, real(3, 0), known([1]), keepdims=0, since=18, until=18)
    if "Log" not in kind:
        case(name, whole(7, 5, dtype=np.int32), known([1]), since=18, until=18)
case("ReduceMax", truth(9, 2), known([1]), since=20)

# Layers

case("MatMul", real(2, 1, 5, 7), real(3, 7, 4))
case("MatMul", real(7), real(2, 7, 3))
case("MatMul", whole(3, 5), whole(5), since=9)
case("Gemm", real(7, 3), real(5, 7), real(5), transA=1, transB=1, alpha=0.5, beta=-2.0)
case("Gemm", real(3, 7), real(7, 5), since=11)
case("Gemm", real(2, 3, 7), real(5, 7), real(5), transB=1, since=29, until=29)
for name in ["Relu", "LeakyRelu", "Elu", "Sigmoid", "HardSigmoid", "HardSwish", "Softplus", "Gelu"]:
    case(name, real(3, 7))
for name in ["LeakyRelu", "Elu", "HardSigmoid"]:
    case(name, real(3, 7), alpha=0.3)
case("Relu", whole(9, dtype=np.int32), since=14)
case("PRelu", real(2, 3, 7), real(3, 1))
case("Gelu", real(3, 7), approximate="tanh")
for name in ["Softmax", "LogSoftmax"]:
    case(name, real(2, 3, 7))
    case(name, real(2, 3, 7), axis=0)
    case(name, real(2, 3, 7), axis=-1, since=11)
case("LayerNormalization", real(2, 3, 7), real(7), real(7), epsilon=0.1)
case("LayerNormalization", real(2, 3, 7), real(3, 7), axis=1, outputs=3)
case("RMSNormalization", real(2, 3, 7), real(7))
case("RMSNormalization", real(2, 3, 7), real(3, 7), axis=-2, epsilon=0.1)
case("Dropout", real(3, 7))
case("Dropout", real(3, 7), known(0.5, np.float32), known(False, bool), outputs=2, since=12)
LATEST = {"since": NEWEST_OPSET, "until": NEWEST_OPSET}
for name in ["Selu", "Celu", "Softsign", "Mish", "ThresholdedRelu", "Shrink", "Swish", "Hardmax"]:
    case(name, real(2, 3, 7))
for name in ["GeGLU", "SwiGLU"]:
    case(name, real(3, 7), real(3, 7), **LATEST)
case("BatchNormalization", real(2, 3, 7), real(3), real(3), real(3), positive(3))
case("InstanceNormalization", real(2, 3, 7), real(3), real(3))
case("GroupNormalization", real(2, 6, 7), real(6), real(6), num_groups=3, since=21)
case("LpNormalization", real(3, 7), p=1, axis=0)
case("MeanVarianceNormalization", real(2, 3, 5, 7), since=13)
case("LRN", real(2, 7, 3, 5), size=3, alpha=0.3)
case("Einsum", real(2, 3, 5), real(5, 7), equation="...ij, jk -> ...ki")
case("Det", real(2, 3, 3))
case("GroupedMatMul", real(5, 3), real(4, 3, 7), whole(5, 2, low=0, high=3), real(4, 7), **LATEST)

# Rarer functions, totals and losses

for name in ["Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Atanh"]:
    case(name, positive(3, 7) / 4, until=21)
case("Acosh", positive(3, 7) + 1)
for name in ["Expm1", "Log1p", "LogCumSumExp"]:
    case(name, positive(7, 3), **LATEST)
for name in ["BitwiseAnd", "BitwiseOr", "BitwiseXor"]:
    case(name, whole(3, 7), whole(7))
case("BitwiseNot", whole(7))
case("BitShift", np.uint8([1, 7, 255]), np.uint8([3, 0, 5]), direction="LEFT")
case("BitCast", real(7), to=TensorProto.INT32, **LATEST)
case("ReduceProd", real(3, 2), keepdims=0)
for name in ["ArgMax", "ArgMin"]:
    case(name, real(3, 7))
    case(name, real(3, 7).round(), axis=-1, select_last_index=1, keepdims=0, since=12)
case("CumSum", real(3, 7), np.array(-1), exclusive=1, reverse=1)
case("CumProd", real(3, 7), np.array(0), exclusive=1, **LATEST)
for name in ["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"]:
    case(name, real(3, 5, 7), whole(3, 7, low=0, high=4), positive(5), ignore_index=2, until=21)

# Indexing

case("EyeLike", real(3, 7), k=2)
case("OneHot", whole(3, 5, low=-8, high=8), np.array(7), real(2), axis=1, since=11)
case("DepthToSpace", real(2, 12, 3, 5), blocksize=2)
case("SpaceToDepth", real(2, 3, 6, 9), blocksize=3)
case("CenterCropPad", real(3, 8, 5), np.int64([5, 8]), axes=[1, 2])
case("GatherElements", real(4, 7), whole(3, 9, low=-7, high=6), axis=1)
case("GatherND", real(3, 5, 7), whole(3, 4, 1, low=-5, high=4), batch_dims=1, since=12)
case("Scatter", real(2, 5), np.int64([[4, 0], [1, 2]]), real(2, 2), axis=1, until=10)
for reduction in ["add", "mul", "max", "min"]:
    options = {"reduction": reduction, "since": 18}
    case("ScatterElements", real(3, 5), whole(11, 4, low=-3, high=2), real(11, 4), **options)
    case("ScatterND", real(3, 5), whole(7, 1, low=-3, high=2), real(7, 5), **options)
case("TensorScatter", real(2, 3, 5, 4), real(2, 3, 2, 4), np.int64([1, 3]))
case("ReverseSequence", real(5, 3, 2), np.int64([5, 1, 3]))
case("TopK", real(3, 7), k=3, outputs=2, until=9)
case("TopK", real(7, 3), np.int64([4]), axis=0, largest=0, outputs=2, since=11)
for options in [{}, {"sorted": 0}, {"axis": 0}, {"axis": 0, "sorted": 0}]:
    case("Unique", whole(13, 3, low=-1, high=0).astype(np.float32), outputs=4, **options)
case("NonZero", truth(3, 7))
case("Compress", real(3, 7), truth(6), axis=1, since=11)

# Windows and images

IMAGE = real(2, 4, 9, 8)
for options in [{"pads": [1, 0, 2, 1], "dilations": [2, 1]}, {"auto_pad": "SAME_LOWER"}]:
    case("Conv", IMAGE, real(6, 2, 3, 2) / 8, real(6), strides=[2, 3], group=2, **options)
    case("ConvTranspose", IMAGE, real(4, 3, 3, 4) / 8, real(3), strides=[2, 3], since=11, **options)
case("CausalConvWithState", real(2, 3, 7), real(3, 1, 4), dilation=2, outputs=2, **LATEST)
WINDOW = {"kernel_shape": [3, 4], "strides": [2, 3], "pads": [1, 0, 0, 1]}
for name in ["MaxPool", "AveragePool", "LpPool"]:
    case(name, IMAGE, **WINDOW)
    case(name, IMAGE, ceil_mode=1, since=19, **WINDOW)
case("AveragePool", IMAGE, ceil_mode=1, count_include_pad=1, since=19, **WINDOW)
for order in [0, 1]:
    case("MaxPool", IMAGE, storage_order=order, outputs=2, since=12, **WINDOW)
for name in ["GlobalMaxPool", "GlobalAveragePool", "GlobalLpPool"]:
    case(name, IMAGE, until=21)
case("MaxUnpool", real(1, 1, 3), np.int64([[[1, 2, 5]]]), kernel_shape=[2], strides=[2])
case("Col2Im", real(2, 12, 8), np.int64([5, 4]), np.int64([2, 3]), pads=[0, 0, 0, 0])
SCALES = np.float32([1, 1, 1.7, 0.6])
case("Upsample", IMAGE, np.float32([1, 1, 2, 1.5]), since=9, until=9)
for mode in ["nearest", "linear"]:
    case("Resize", IMAGE, SCALES, mode=mode, until=10)
for mode in ["nearest", "linear", "cubic"]:
    case("Resize", IMAGE / 8, None, None, np.int64([2, 4, 13, 5]), mode=mode, since=19)
for mode in ["zeros", "border", "reflection"]:
    case("GridSample", IMAGE / 8, real(2, 3, 5, 2), padding_mode=mode, since=20)
case("AffineGrid", real(2, 2, 3), np.int64([2, 1, 3, 5]))

# Sequences and signals

for name, gates, states in [("RNN", 1, 1), ("GRU", 3, 1), ("LSTM", 4, 2)]:
    weights = [real(2, 4 * gates, 6) / 4, real(2, 4 * gates, 4) / 4, real(2, 8 * gates) / 4]
    initial = [real(2, 3, 4) for _ in range(states)]
    options = {"hidden_size": 4, "direction": "bidirectional", "outputs": 1 + states, "since": 14}
    case(name, real(5, 3, 6), *weights, np.int32([5, 2, 0]), *initial, **options)
case("Attention", real(2, 4, 5, 6), real(2, 2, 7, 6), real(2, 2, 7, 3), real(5, 7), softcap=2.0)
case("Attention", real(2, 4, 5, 6) / 2, real(2, 2, 5, 6), real(2, 2, 5, 3), is_causal=1)
HEADS = {"q_num_heads": 2, "kv_num_heads": 2, "update_rule": "linear", "outputs": 2}
case("LinearAttention", *real(3, 2, 5, 6) / 2, **HEADS, **LATEST)
case("RotaryEmbedding", real(2, 3, 5, 8), real(9, 4), real(9, 4), whole(2, 5, low=0, high=8))
case("DFT", real(2, 8, 2) / 8, inverse=1)
case("STFT", real(2, 37, 1) / 8, np.array(3), positive(8))
case("MelWeightMatrix", *map(np.array, [7, 51, 8000, np.float32(30), np.float32(3900)]))
for name in ["HannWindow", "HammingWindow", "BlackmanWindow"]:
    case(name, np.array(11), periodic=0)


# Quantisation


def levels(*shape):
    return whole(*shape, low=0, high=255, dtype=np.uint8)


STEP = np.array(0.03, np.float32)
case("QuantizeLinear", real(3, 7), STEP, levels())
case("DequantizeLinear", levels(3, 7), positive(7), levels(7), since=13)
case("DynamicQuantizeLinear", real(3, 7), outputs=3)
case("MatMulInteger", levels(3, 7), levels(7, 5), levels(), levels(5))
case("ConvInteger", levels(2, 3, 7), levels(5, 3, 3), levels(), levels(), pads=[1, 2])
for name, shapes in [("QLinearMatMul", [(3, 7), (7, 5)]), ("QLinearConv", [(2, 3, 7), (5, 3, 3)])]:
    operands = [part for shape in shapes for part in (levels(*shape), STEP, levels())]
    case(name, *operands, np.array(0.7, np.float32), levels())
for options, count in [({"bits": 3}, 11), ({"bits": 4}, 7), ({"radix": 3, "group_size": 25}, 31)]:
    codes = whole(count, 3, low=0, high=2, dtype=np.uint8)
    case("Pack", codes, axis=0, output_type=TensorProto.UINT32, **options, **LATEST)
BLOCKS = np.hstack([real(3, 1, dtype=np.float16).view(np.uint8), levels(3, 16)]).ravel()
case("DequantizePacked", BLOCKS, format="gguf:q4_0", shape=[3, 32], **LATEST)
case("Unpack", levels(3, 5), np.array(13), bits=3, **LATEST)
case("Unpack", levels(4, 3) % 243, np.array(18), axis=0, radix=3, group_size=5, **LATEST)

every_case = pytest.mark.parametrize("given", CASES, ids=lambda c: f"{c.operator}-{c.opset}")


def assert_matches(model, feeds, expected, device="cpu"):
    outputs = aj.load_onnx(model.SerializeToString(), device=device)(**feeds)
    for declared, wanted in zip(model.graph.output, expected, strict=True):
        actual = np.asarray(outputs[declared.name])
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(actual, wanted, rtol=1e-5, atol=2e-6, strict=True)
        else:
            np.testing.assert_array_equal(actual, wanted, strict=True)


@every_case
def test_operator(given, device):
    assert_matches(*given.model(), given.expected(), device)


@every_case
def test_operator_on_constants(given):
    assert_matches(*given.model(constant_inputs=True), given.expected())


@pytest.mark.parametrize(
    ("opset", "expected"), [(11, [0.1, 0.2, 0.3, 0.4]), (13, [1 / 4, 1 / 3, 3 / 4, 2 / 3])]
)
def test_softmax_axis_changed_meaning_in_opset_13(opset, expected):
    x = np.log(np.float32([[[1, 2], [3, 4]]]))
    model, feeds = Case("Softmax", (x,), {"axis": 1}, 1, opset).model()
    assert_matches(model, feeds, [np.float32(expected).reshape(x.shape)])


@pytest.mark.parametrize(("more", "fewer"), [(3, 5), (1, 3), (11, 10), (7, 10)])
def test_the_rounding_of_a_scale_moves_no_sample_to_the_next_pixel(more, fewer):
    x, scales = np.arange(60, dtype=np.float32), known([more / fewer], np.float32)
    options = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    model, feeds = Case("Resize", (x, None, scales), options, 1, 19).model()
    assert_matches(model, feeds, [x[np.arange(60 * more // fewer) * fewer // more]])


def is_supported(schema, opset):
    """Whether a node loads that has the most inputs and attributes that `schema` allows."""
    attributes = dict.fromkeys(schema.attributes.keys() - {"value_string", "value_strings"}, 0)
    outputs = [f"y{i}" for i in range(min(schema.max_output, 5))]
    node = helper.make_node(schema.name, ["x"] * min(schema.max_input, 9), outputs, **attributes)
    model = make_model([node], [port("x", [1])], [port("y0", [1])], opset=opset)
    try:
        aj.load_onnx(model.SerializeToString())
    except aj.UnsupportedError:
        return False
    return True


def test_exactly_the_tested_operators_load_in_every_revision():
    for name in {schema.name for schema in SCHEMAS}:
        revisions = {max(s.since_version, OLDEST_OPSET) for s in SCHEMAS if s.name == name}
        for opset in (revision for revision in revisions if revision <= NEWEST_OPSET):
            schema = onnx.defs.get_schema(name, opset)
            assert is_supported(schema, opset) == (name in TESTED), (name, opset)


def test_the_manual_lists_every_operator():
    manual = (ROOT / "docs" / "onnx.md").read_text(encoding="utf-8")
    words = set(manual.replace(",", " ").split())
    assert words >= TESTED
