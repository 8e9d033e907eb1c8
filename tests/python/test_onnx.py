"""Reading ONNX files: how tensors are stored, what becomes a parameter, shapes, and bad files."""

import re

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node

import adjoin as aj
from adjoin import onnx_backend
from onnx_models import NARROW_TYPES, linear_model, load, make_model, port, reference_outputs

INTEGERS = [np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64]
FLOATS = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64]


def returning(tensor, dtype=np.float32):
    """A model whose output is its one initialiser, named "t"."""
    return make_model([], [], [port("t", None, dtype)], [tensor])


def one_node(node, *shapes, opset=17, **initializers):
    inputs = [port(name, shape) for name, shape in zip(node.input, shapes, strict=False)]
    return make_model([node], inputs, [port("y", None)], initializers, opset)


# Storage


@pytest.mark.parametrize("dtype", [np.bool_, *INTEGERS, *FLOATS])
@pytest.mark.parametrize("shape", [(), (0, 3), (3, 1001)])
@pytest.mark.parametrize("raw", [True, False])
def test_tensors_as_raw_bytes_and_as_typed_fields(dtype, shape, raw, rng, tmp_path):
    if dtype in INTEGERS:
        limits = np.iinfo(dtype)
        array = np.asarray(rng.integers(limits.min, limits.max, shape, dtype, endpoint=True))
    else:
        numbers = rng.standard_normal(shape)
        array = np.asarray(numbers > 0 if dtype is np.bool_ else numbers, dtype)
    element_type = helper.np_dtype_to_tensor_dtype(array.dtype)
    tensor = helper.make_tensor("t", element_type, shape, array.tobytes() if raw else array, raw)
    path = tmp_path / "model.onnx"
    path.write_bytes(returning(tensor, dtype).SerializeToString())

    for source in (path, path.read_bytes()):
        actual = np.asarray(aj.load_onnx(source)()["t"])
        assert (actual.dtype, actual.shape) == (array.dtype, shape)
        assert actual.tobytes() == array.tobytes()


def delimited(number, payload):
    assert len(payload) < 128
    return bytes([number << 3 | 2, len(payload)]) + payload


@pytest.mark.parametrize(
    ("dtype", "elements"),
    [
        (
            np.float32,
            b"\x25" + np.float32(1).tobytes() + delimited(4, np.float32([2, 3]).tobytes()),
        ),
        (np.float64, b"".join(b"\x51" + np.float64(n).tobytes() for n in (1, 2, 3))),
        (np.int64, delimited(7, b"\x01") + b"\x38\x02" + delimited(7, b"\x03")),
    ],
    ids=["float", "double", "int64"],
)
def test_numbers_may_be_packed_unpacked_or_both(dtype, elements):
    code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    packed_dims = delimited(1, b"\x01\x03")
    tensor = elements + packed_dims + TensorProto(name="t", data_type=code).SerializeToString()
    model = make_model([], [], [port("t", None, dtype)])
    graph = model.graph.SerializeToString() + delimited(5, tensor)
    model.ClearField("graph")
    actual = aj.load_onnx(model.SerializeToString() + delimited(7, graph))()["t"]
    np.testing.assert_array_equal(actual, np.array([[1, 2, 3]], dtype), strict=True)


def test_any_nonzero_byte_is_true():
    tensor = helper.make_tensor("t", TensorProto.BOOL, [3], b"\x00\x01\xfe", raw=True)
    assert np.asarray(load(returning(tensor, bool))()["t"]).tobytes() == b"\x00\x01\x01"


every_narrow_type = pytest.mark.parametrize(
    "code", sorted(NARROW_TYPES), ids=TensorProto.DataType.Name
)


def all_values(code):
    """Each bit pattern of a narrow type, and one more so that the last byte is not full."""
    dtype = helper.tensor_dtype_to_np_dtype(code)
    info = ml_dtypes.iinfo if "int" in dtype.name else ml_dtypes.finfo
    return np.uint8([*range(2 ** info(dtype).bits), 1]).view(dtype)


def as_floats(nodes, tensors, inputs=()):
    """A model that gives "t" as floats."""
    cast = make_node("Cast", ["t"], ["y"], to=TensorProto.FLOAT)
    return make_model([*nodes, cast], inputs, [port("y", None)], tensors, opset=25)


@every_narrow_type
def test_narrow_tensors_in_raw_bytes_typed_fields_and_external_data(code, tmp_path):
    array = all_values(code)
    raw = numpy_helper.from_array(array, "t")
    typed = TensorProto(name="t", data_type=code, dims=array.shape)
    typed.int32_data.extend(array.view(np.uint8) if "float6" in array.dtype.name else raw.raw_data)
    path = tmp_path / "model.onnx"
    onnx.save(as_floats([], [raw]), path, save_as_external_data=True, size_threshold=0)
    for model in (load(as_floats([], [raw])), load(as_floats([], [typed])), aj.load_onnx(path)):
        assert not model.params
        np.testing.assert_array_equal(model()["y"], array.astype(np.float32), strict=True)
    raw.dims[0] += 8
    with pytest.raises(aj.FormatError, match="but it has"):
        load(as_floats([], [raw]))


@pytest.mark.parametrize("code", range(TensorProto.FLOAT8E4M3FN, TensorProto.FLOAT8E5M2FNUZ + 1))
def test_every_half_rounds_to_an_eight_bit_float(code, device):
    x = np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)
    model = as_floats([make_node("Cast", ["x"], ["t"], to=code, saturate=0)], [], [port("x", None)])
    with np.errstate(all="ignore"):
        expected = x.astype(helper.tensor_dtype_to_np_dtype(code)).astype(np.float32)
    actual = aj.load_onnx(model.SerializeToString(), device=device)(x=x)["y"]
    np.testing.assert_array_equal(actual, expected)


def test_a_narrow_type_follows_its_elements_or_is_refused():
    zero = helper.make_tensor("zero", TensorProto.INT4, [1], [1])
    one = numpy_helper.from_array(np.float32(1), "one")
    moved = make_node("Squeeze", ["zero"], ["moved"])
    nodes = [moved, make_node("QuantizeLinear", ["x", "one", "moved"], ["t"])]
    model = load(as_floats(nodes, [zero, one], [port("x", [3])]))
    np.testing.assert_array_equal(model(x=np.float32([-20, 2.5, 20]))["y"], [-8, 3, 7])
    with pytest.raises(aj.UnsupportedError, match=r"Add.*element type int4"):
        load(as_floats([make_node("Add", ["zero", "zero"], ["t"])], [zero])).graph()
    with pytest.raises(aj.UnsupportedError, match="element type int4 in an input or an output"):
        load(as_floats([], [], [port("t", [1], ml_dtypes.int4)]))


def in_segments(*bounds):
    """The numbers from 0 to 5, as a matrix."""
    tensors = []
    for begin, end in bounds:
        tensors.append(TensorProto(name="t", data_type=TensorProto.FLOAT, dims=[2, 3]))
        tensors[-1].segment.begin, tensors[-1].segment.end = begin, end
        tensors[-1].float_data.extend(range(begin, end))
    return make_model([], [], [port("t", None)], tensors)


def test_segments():
    for bounds in [[(0, 6)], [(4, 6), (0, 1), (1, 1), (1, 4)]]:
        np.testing.assert_array_equal(load(in_segments(*bounds))()["t"], [[0, 1, 2], [3, 4, 5]])
    for bounds, message in [
        ([(0, 2), (3, 6)], "no segment of 't' has element 2"),
        ([(0, 5)], "no segment of 't' has element 5"),
        ([(0, 4), (3, 6)], "overlap at element 3"),
        ([(0, 6), (0, 6)], "overlap at element 0"),
        ([(0, 7)], "has 6 elements, but a segment from 0 to 7"),
    ]:
        with pytest.raises(aj.FormatError, match=rf"at byte \d+: .*{message}"):
            load(in_segments(*bounds))


def sparse_tensor(indices):
    values = numpy_helper.from_array(np.float32([5, 7]), "t")
    return helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64(indices)), [2, 3])


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_tensors(indices):
    sparse, outputs = sparse_tensor(indices), [port("t", None)]
    as_initializer = make_model([], [], outputs, sparse_initializer=[sparse])
    as_constant = make_model([make_node("Constant", [], ["t"], sparse_value=sparse)], [], outputs)
    for model in (as_initializer, as_constant):
        np.testing.assert_array_equal(load(model)()["t"], [[0, 5, 0], [0, 0, 7]])


@pytest.mark.parametrize("indices", [[1, 6], [-1, 2], [[0, 3], [1, 2]], [1, 2, 3]])
def test_bad_sparse_indices(indices):
    model = make_model([], [], [port("t", None)], sparse_initializer=[sparse_tensor(indices)])
    with pytest.raises(aj.FormatError, match=r"at byte \d+.*sparse"):
        load(model)


# What the graph is made of


def test_weights_are_parameters_and_scalars_are_constants(rng):
    nodes = [make_node("Mul", ["x", "half"], ["h"]), make_node("Add", ["h", "bias"], ["y"])]
    initializers = {"half": np.float32(0.5), "bias": np.float32([3]), "axes": np.int64([0])}
    # Old exporters list the initialisers among the inputs too.
    inputs = [port("x", [4]), port("half", []), port("bias", [1])]
    model = load(make_model(nodes, inputs, [port("y", [4])], initializers))
    assert [each.name for each in model.inputs] == ["x"]
    assert list(model.params) == ["bias"]

    x = rng.standard_normal(4, np.float32)
    np.testing.assert_allclose(model.apply({"bias": np.float32([9])}, x=x)["y"], x / 2 + 9, 1e-6)


def test_what_a_shape_is_computed_from_is_not_a_parameter():
    nodes = [
        make_node("Mul", ["x", "w"], ["a"]),
        make_node("Resize", ["a", "", "scales"], ["b"]),
        make_node("Shape", ["b"], ["shape"]),
        make_node("CastLike", ["shape", "w"], ["real"]),
        make_node("Mul", ["real", "factor"], ["scaled"]),
        make_node("Cast", ["scaled"], ["sizes"], to=TensorProto.INT64),
        make_node("Resize", ["b", "", "", "sizes"], ["y"]),
    ]
    initializers = {name: np.float32([2]) for name in ["w", "scales", "factor"]}
    model = load(make_model(nodes, [port("x", [1])], [port("y", None)], initializers))
    assert list(model.params) == ["w"]
    y = model.apply({"w": np.float32([5])}, x=np.float32([3]))["y"]
    np.testing.assert_array_equal(y, [15] * 4)


def test_an_output_that_is_listed_twice_is_given_once():
    outputs = [port(name, [1]) for name in "yyx"]
    model = make_model([make_node("Neg", ["x"], ["y"])], [port("x", [1])], outputs)
    x = np.float32([3])
    assert {name: float(y[0]) for name, y in load(model)(x=x).items()} == {"y": -3, "x": 3}
    np.testing.assert_array_equal(onnx_backend.run_model(model, x), [-x, -x, x])


def test_node_names_label_the_graph(rng):
    sources = {node.source for node in load(linear_model(rng)).graph({"x": (2, 5)}).nodes()}
    assert {"/layer/MatMul", "/layer/Add", "/layer/Relu", "z"} <= sources


def test_shape_arithmetic_leaves_nothing_to_run(rng):
    nodes = [
        make_node("Shape", ["x"], ["shape"]),
        make_node("Gather", ["shape", "one"], ["width"]),
        make_node("Cast", ["width"], ["real_width"], to=TensorProto.FLOAT),
        make_node("Sqrt", ["real_width"], ["root"]),
        make_node("Cast", ["root"], ["side"], to=TensorProto.INT64),
        make_node("Concat", ["rest", "side", "side"], ["square"], axis=0),
        make_node("Reshape", ["x", "square"], ["y"]),
    ]
    constants = {"one": [1], "rest": [-1]}
    proto = make_model(nodes, [port("x", ["n", "m"])], [port("y", None)], constants)
    model = load(proto)
    for shape in [(2, 9), (3, 25)]:
        x = rng.standard_normal(shape, np.float32)
        (expected,) = reference_outputs(proto, {"x": x})
        np.testing.assert_array_equal(model(x=x)["y"], expected, strict=True)
        assert [node.op for node in model.graph({"x": shape}).nodes()] == ["input", "reshape"]


def test_a_shape_may_come_from_a_large_constant():
    nodes = [
        make_node("Range", ["zero", "count", "one"], ["numbers"]),
        make_node("ReduceMax", ["numbers"], ["last"]),
        make_node("ConstantOfShape", ["last"], ["y"]),
    ]
    model = make_model(nodes, [], [port("y", None)], {"zero": 0, "one": 1, "count": 5000})
    assert load(model)()["y"].shape == (4999,)


def test_a_shape_may_not_come_from_a_huge_constant():
    nodes = [
        make_node("Range", ["zero", "count", "one"], ["numbers"]),
        make_node("ReduceMin", ["numbers"], ["first"]),
        make_node("ConstantOfShape", ["first"], ["y"]),
    ]
    model = make_model(nodes, [], [port("y", None)], {"zero": 0, "one": 1, "count": 2**31})
    with pytest.raises(aj.UnsupportedError, match="over 16777216 elements"):
        load(model).graph()


def test_a_long_chain_imports():
    count = 100_000
    nodes = [make_node("Sin", [f"v{i}"], [f"v{i + 1}"]) for i in range(count)]
    model = make_model(nodes, [port("v0", [2])], [port(f"v{count}", [2])])
    assert len(load(model).graph().nodes()) == count + 1


def test_the_real_model_is_raised_to_composites(model_path):
    model = aj.load_onnx(model_path)
    operations = [node.op for node in model.graph({i.name: (2, 9) for i in model.inputs}).nodes()]
    counts = {name: operations.count(name) for name in ("attention", "gelu", "layer_norm")}
    assert counts == {"attention": 6, "gelu": 6, "layer_norm": 13}


# Shapes that do not fit


def test_input_shapes_are_checked():
    inputs = [port("a", ["n", 3]), port("b", ["n", -1])]
    model = load(
        make_model([make_node("Add", ["a", "b"], ["y"], "sum")], inputs, [port("y", None)])
    )
    for shapes, error, message in [
        ({"a": (2, 3)}, aj.BindingError, r"'b' is missing; expected f32\[n, \?\]"),
        ({"a": (2, 3), "c": (2, 3)}, aj.BindingError, "no input 'c'; it has 'a', 'b'"),
        ({"a": (2, 4), "b": (2, 4)}, aj.ShapeError, r"'a' must be f32\[n, 3\], got shape \[2, 4\]"),
        ({"a": (3,), "b": (2, 3)}, aj.ShapeError, "'a' must be"),
        ({"a": (2, 3), "b": (1, 3)}, aj.ShapeError, "'n' is 2 in input 'a', but 1 in input 'b'"),
        ({"a": (2, 3), "b": (2, 5)}, aj.ShapeError, r"Add node 'sum'.*\[2, 3\].*\[2, 5\]"),
    ]:
        with pytest.raises(error, match=message):
            model.graph(shapes)
    assert model.graph({"a": (2, 3), "b": (2, 1)}).outputs()[0].shape == (2, 3)


@pytest.mark.parametrize(
    ("operator", "constants", "attributes", "error"),
    [
        ("Add", [np.int64(1)], {}, aj.DTypeError),
        ("Reshape", [[4, 4]], {}, aj.ShapeError),
        ("Reshape", [[0, 0, 0]], {}, aj.ShapeError),
        ("Reshape", [np.float32(6)], {}, aj.DTypeError),
        ("Unsqueeze", [[1, 1]], {}, aj.ShapeError),
        ("Squeeze", [[0]], {}, aj.ShapeError),
        ("Flatten", [], {"axis": 3}, aj.ShapeError),
        ("Flatten", [], {"axis": 1.0}, aj.FormatError),
        ("Concat", [], {}, aj.FormatError),
        ("Unsqueeze", [np.arange(63)], {}, aj.ShapeError),
        ("Expand", [np.ones(999, np.int64)], {}, aj.ShapeError),
        ("Transpose", [], {"perm": [0, 0]}, aj.ShapeError),
        ("Expand", [[2**62, 2, 3]], {}, aj.ShapeError),
        ("Tile", [[2**62, 1]], {}, aj.ShapeError),
        ("Tile", [[2]], {}, aj.ShapeError),
        ("Split", [[5]], {}, aj.ShapeError),
        ("Slice", [[0, 0], [1]], {}, aj.ShapeError),
        ("Slice", [[0], [1], [2]], {}, aj.ShapeError),
        ("Slice", [[0], [1], [0], [0]], {}, aj.ArgumentError),
        ("Pad", [[-2, 0, -1, 0]], {}, aj.ShapeError),
        ("Pad", [[2**63 - 1, 0, 1, 0]], {"mode": "edge"}, aj.ShapeError),
        ("Pad", [[0, 0, 0, 0]], {"mode": "mirror"}, aj.FormatError),
        ("ReduceSum", [[2]], {}, aj.ShapeError),
        ("Softmax", [], {"axis": 2}, aj.ShapeError),
        ("PRelu", [np.ones((4, 2, 3), np.float32)], {}, aj.ShapeError),
        ("Cast", [], {"to": TensorProto.STRING}, aj.UnsupportedError),
        ("Dropout", [np.float32(0.5), True], {}, aj.UnsupportedError),
    ],
)
def test_a_bad_node_is_named(operator, constants, attributes, error):
    initializers = {f"c{i}": constant for i, constant in enumerate(constants)}
    node = make_node(operator, ["x", *initializers], ["y"], "culprit", **attributes)
    with pytest.raises(error, match=f"{operator} node 'culprit'"):
        load(one_node(node, [2, 3], **initializers)).graph()


def test_an_input_that_determines_a_shape_joins_the_signature():
    inputs = [port("x", [6]), port("shape", [2], np.int64)]
    nodes = [make_node("Reshape", ["x", "shape"], ["y"])]
    model = load(make_model(nodes, inputs, [port("y", None)]))
    x, shape = np.arange(6, dtype=np.float32), np.int64([0, 0])
    for extents in [(2, 3), (3, 2), (2, 3)]:
        shape[:] = extents
        np.testing.assert_array_equal(model(x=x, shape=shape)["y"], x.reshape(extents))
        assert model.apply({}, x=x, shape=shape)["y"].shape == extents
    assert model.graph(values={"shape": [6, 1]}).outputs()[0].shape == (6, 1)
    with pytest.raises(aj.UnsupportedError, match="elements of 'shape'"):
        model.graph()
    with pytest.raises(aj.UnsupportedError, match="elements of 'shape'"):
        aj.jit(lambda traced: model(x=x, shape=traced))(shape)


# Bad files


def test_everything_unsupported_is_listed_at_once():
    branch = helper.make_graph([make_node("RoiAlign", ["x"], ["d"])], "branch", [], [port("d", [])])
    nodes = [
        make_node("Bernoulli", ["x"], ["a"]),
        make_node("Bernoulli", ["a"], ["b"]),
        make_node("Relu", ["b"], ["c"], domain="com.example"),
        make_node("If", ["c"], ["d"], then_branch=branch, else_branch=branch),
        make_node("Gelu", ["d"], ["e"]),
        make_node("Squeeze", ["e"], ["y"], axes=[0]),
    ]
    words = helper.make_tensor("words", TensorProto.STRING, [1], [b"word"])
    outside = TensorProto(name="w", data_type=TensorProto.FLOAT, data_location=TensorProto.EXTERNAL)
    with pytest.raises(aj.UnsupportedError) as caught:
        load(make_model(nodes, [port("x", [1])], [port("y", [1])], [words, outside]))
    assert str(caught.value).endswith(
        "operators Bernoulli, Gelu (in opset 17), RoiAlign, "
        "Squeeze (with attribute 'axes' in opset 17), com.example.Relu; element type string; "
        "external data, for a model that is not loaded from a path"
    )


@pytest.mark.parametrize("opset", [6, 30])
def test_unknown_opsets_are_refused(opset):
    model = one_node(make_node("Relu", ["x"], ["y"]), [1])
    model.opset_import[0].version = opset
    with pytest.raises(aj.UnsupportedError, match=f"opset {opset}; expected 7 to 29"):
        load(model)


def test_truncation_at_every_offset(rng, tmp_path):
    whole = linear_model(rng).SerializeToString()
    path = tmp_path / "cut.onnx"
    for size in range(len(whole)):
        path.write_bytes(whole[:size])
        for source in (path, whole[:size]):
            with pytest.raises(aj.FormatError, match=rf"truncated at byte {size}\b"):
                aj.load_onnx(source)


def test_a_corrupt_byte_gives_a_model_or_a_typed_error(rng):
    whole = linear_model(rng).SerializeToString()
    errors = []
    for offset in range(len(whole)):
        for byte in (0x00, 0x7F, 0xFF, whole[offset] ^ 0x01, whole[offset] ^ 0x08):
            try:
                aj.load_onnx(whole[:offset] + bytes([byte]) + whole[offset + 1 :]).graph(
                    {"x": (2, 5)}
                )
            except aj.Error as error:
                errors.append(error)
    assert len(errors) > len(whole)
    assert not [error for error in errors if isinstance(error, aj.InternalError)]
    assert all(re.search(r"byte \d+", str(e)) for e in errors if isinstance(e, aj.FormatError))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"dims": [3], "raw_data": bytes(8)}, "needs 12 bytes, but it has 8"),
        ({"dims": [1], "float_data": [1, 2]}, "needs 4 bytes, but it has 8"),
        ({"dims": [2**50]}, "but it has 0"),
        ({"dims": [2**40, 2**40]}, "at most 2"),
        ({"dims": [-1]}, "negative"),
        ({"dims": [0] * 65}, "65 axes"),
    ],
)
def test_a_tensor_must_fill_its_shape(fields, message):
    tensor = TensorProto(name="t", data_type=TensorProto.FLOAT, **fields)
    data = returning(tensor).SerializeToString()
    offset = data.index(tensor.SerializeToString())
    with pytest.raises(aj.FormatError, match=f"at byte {offset}: .*{message}"):
        aj.load_onnx(data)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (make_node("Relu", ["nowhere"], ["y"]), "uses 'nowhere'"),
        (make_node("Relu", ["y"], ["y"]), "uses 'y'"),
        (make_node("Relu", ["x"], ["x"]), "'x' is defined twice"),
        (make_node("Relu", ["x"], ["z"]), "nothing defines the output 'y'"),
        (make_node("Add", ["x", ""], ["y"]), "at least 2 input"),
        (make_node("Relu", ["x", "x"], ["y"]), "at most 1 input"),
        (make_node("Relu", ["x"], ["y", "z"]), "at most 1 output"),
    ],
)
def test_malformed_graphs(node, message):
    with pytest.raises(aj.FormatError, match=rf"at byte \d+: .*{message}"):
        load(make_model([node], [port("x", [1])], [port("y", [1])]))


def test_a_malformed_attribute_names_the_file(tmp_path):
    onnx.save(one_node(make_node("Flatten", ["x"], ["y"], axis=1.0), [2]), tmp_path / "bad.onnx")
    with pytest.raises(aj.FormatError, match=r"bad\.onnx' is malformed: the Flatten node at byte"):
        aj.load_onnx(tmp_path / "bad.onnx").graph()


def model_named(name):
    model = one_node(make_node("Relu", ["x"], ["y"]), [1])
    model.graph.name = "#" * len(name)
    return model.SerializeToString().replace(b"#" * len(name), name)


def test_names_must_be_utf8():
    name = "a\x80\u07ff\u0800\ud7ff\ue000\U00010000\U0010ffff"
    assert aj.load_onnx(model_named(name.encode())).name == name
    for bad in ["6180", "61c3", "c341", "c1bf", "e09fbf", "eda080", "f4908080", "f888808080"]:
        with pytest.raises(aj.FormatError, match=r"at byte \d+: expected text in UTF-8"):
            aj.load_onnx(model_named(bytes.fromhex(bad)))


def test_files_that_are_not_models(tmp_path):
    with pytest.raises(aj.FileError, match=r"absent\.onnx"):
        aj.load_onnx(tmp_path / "absent.onnx")
    with pytest.raises(aj.FileError, match="not a regular file"):
        aj.load_onnx(tmp_path)
    for text, cause in [
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"<!doctype html>", "web page"),
        (bytes(99), "ONNX model"),
    ]:
        with pytest.raises(aj.FormatError, match=cause):
            aj.load_onnx(text)
