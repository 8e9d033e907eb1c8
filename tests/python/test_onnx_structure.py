"""ONNX's control flow, local functions and external data."""

import numpy as np
import onnx
import pytest
from onnx import AttributeProto, TensorProto, helper
from onnx.helper import make_node

import adjoin as aj
from onnx_models import linear_model, load, make_model, port, reference_outputs

FLAG = port("flag", [], bool)


def assert_agrees(model, loaded, **inputs):
    outputs = loaded(**inputs)
    for output, expected in zip(model.graph.output, reference_outputs(model, inputs), strict=True):
        np.testing.assert_allclose(outputs[output.name], expected, 1e-5, 1e-6, strict=True)


def branch(node):
    return helper.make_graph([node], "branch", [], [port(node.output[0], None)])


def choice(first, second):
    return make_node("If", ["flag"], ["y"], then_branch=branch(first), else_branch=branch(second))


@pytest.mark.parametrize("is_same_shape", [True, False])
def test_if(rng, is_same_shape):
    other = make_node("Neg" if is_same_shape else "ReduceSum", ["x"], ["b"])
    nodes = [choice(make_node("Mul", ["x", "w"], ["a"]), other)]
    weights = {"w": rng.standard_normal(5, np.float32)}
    model = make_model(nodes, [port("x", [5]), FLAG], [port("y", None)], weights)
    loaded, x = load(model), rng.standard_normal(5, np.float32)
    for flag in [True, False, True]:
        assert_agrees(model, loaded, x=x, flag=np.array(flag))
    gradient = aj.grad(lambda p: aj.sum(loaded.apply(p, x=x, flag=np.array(True))["y"]))(weights)
    np.testing.assert_allclose(gradient["w"], x)
    if is_same_shape:
        assert "cond" in str(loaded.graph())


def loop_model(step, is_stacked=False, ends_early=False, count=None):
    """Carries `x` through the node `step`, from "old" to "new"."""
    nodes = [step, make_node("Identity", ["new"], ["slice"])]
    if ends_early:
        nodes.append(make_node("ReduceMax", ["new"], ["peak"], keepdims=0))
        nodes.append(make_node("Less", ["peak", "limit"], ["again"]))
    else:
        nodes.append(make_node("Identity", ["going"], ["again"]))
    inputs = [port("i", [], np.int64), port("going", [], bool), port("old", None)]
    outputs = [port("again", [], bool), port("new", None), port("slice", None)][: 2 + is_stacked]
    results = ["y", "ys"][: 1 + is_stacked]
    body = helper.make_graph(nodes, "body", inputs, outputs)
    loop = make_node("Loop", ["count", "start", "x"], results, body=body)
    known = {"w": np.float32([1.5, 2, 0.5]), "start": True, "limit": np.float32(20)}
    sources = [port("x", [3])]
    if count is None:
        sources.append(port("count", [], np.int64))
    else:
        known["count"] = count
    return make_model([loop], sources, [port(name, None) for name in results], known)


SCALING = make_node("Mul", ["old", "w"], ["new"])


@pytest.mark.parametrize(
    "model",
    [
        *(loop_model(SCALING, stacks, ends) for stacks in (0, 1) for ends in (0, 1)),
        loop_model(make_node("Concat", ["old", "w"], ["new"], axis=0)),
    ],
)
def test_loop(model):
    loaded = load(model)
    for count, first in [(1, 1), (9, 1), (9, 4)]:
        assert_agrees(model, loaded, x=np.float32([first, 1, 3]), count=np.array(count))


@pytest.mark.parametrize("is_stacked", [False, True])
def test_a_loop_is_not_unrolled_and_has_a_gradient(is_stacked):
    assert len(load(loop_model(SCALING, is_stacked, count=5000)).graph().nodes()) < 40
    model, x = load(loop_model(SCALING, is_stacked, count=4)), np.float32([1, 2, 3])
    gradient = aj.grad(lambda p: aj.sum(model.apply(p, x=x)["y"]))(model.params)
    np.testing.assert_allclose(gradient["w"], 4 * x * np.asarray(model.params["w"]) ** 3, 1e-6)


@pytest.mark.parametrize("is_stacked", [False, True])
def test_the_body_ends_a_loop_that_has_no_first_condition(is_stacked):
    model = loop_model(SCALING, is_stacked, ends_early=True, count=9)
    model.graph.node[0].input[1] = ""
    assert_agrees(model, load(model), x=np.float32([1, 1, 3]))


def test_a_branch_that_is_not_taken_need_not_fit_the_shapes():
    nodes = [choice(make_node("Gather", ["x", "first"], ["a"]), make_node("Neg", ["x"], ["b"]))]
    model = make_model(nodes, [port("x", ["n"]), FLAG], [port("y", None)], {"first": [0]})
    assert_agrees(model, load(model), x=np.float32([]), flag=np.array(False))


@pytest.mark.parametrize("direction", [0, 1])
def test_scan_with_sequence_lengths(direction):
    nodes = [make_node("Add", ["old", "item"], ["new"]), make_node("Neg", ["new"], ["out"])]
    ports = [port(name, []) for name in ["old", "item", "new", "out"]]
    body = helper.make_graph(nodes, "body", ports[:2], ports[2:])
    options = {"body": body, "num_scan_inputs": 1, "directions": [direction]}
    scan = make_node("Scan", ["n", "s", "x"], ["t", "y"], **options)
    inputs = [port("n", [2], np.int64), port("s", [2]), port("x", [2, 3])]
    model = make_model([scan], inputs, [port("t", None), port("y", None)], opset=8)
    x = np.float32([[1, 2, 4], [8, 16, 32]])
    outputs = load(model)(n=np.int64([3, 2]), s=np.float32([100, 0]), x=x)
    np.testing.assert_array_equal(outputs["t"], [107, 24])
    totals = [[104, 106, 107], [16, 24, 0]] if direction else [[101, 103, 107], [8, 24, 0]]
    np.testing.assert_array_equal(outputs["y"], np.negative(totals))


def test_a_parameter_that_ends_a_stacked_loop_joins_the_signature():
    model = load(loop_model(SCALING, is_stacked=True, ends_early=True, count=9))
    x = np.float32([1, 1, 1])
    for factor, steps in [(2, 5), (5, 2), (1, 9)]:
        ys = model.apply({"w": np.float32([1, factor, 1])}, x=x)["ys"]
        np.testing.assert_array_equal(ys[:, 1], factor ** np.arange(1, steps + 1))
    assert model(x=x)["ys"].shape == (5, 3)
    assert model.graph(values={"x": x, "w": [1, 5, 1]}).outputs()[1].shape == (2, 3)
    with pytest.raises(aj.UnsupportedError, match="elements of 'w'"):
        model.graph(values={"x": x})
    with pytest.raises(aj.UnsupportedError, match="elements of 'w'"):
        aj.grad(lambda p: aj.sum(model.apply(p, x=x)["y"]))(model.params)


def test_a_subgraph_may_shadow_a_name_and_list_its_initialisers_as_inputs():
    nodes = [
        make_node("Exp", ["x"], ["powers"]),
        make_node("Add", ["bias", "bias"], ["x"]),
        make_node("ReduceSum", ["powers"], ["total"]),
        make_node("Log", ["total"], ["logarithm"]),
        make_node("Add", ["logarithm", "x"], ["z"]),
    ]
    bias = helper.make_tensor("bias", TensorProto.FLOAT, [2], [1, 2])
    body = helper.make_graph(nodes, "body", [port("bias", [2])], [port("z", None)], [bias])
    node = make_node("If", ["flag"], ["y"], then_branch=body, else_branch=body)
    model = load(make_model([node], [port("x", [2]), FLAG], [port("y", None)]))
    y = model(x=np.log(np.float32([3, 4])), flag=np.array(True))["y"]
    np.testing.assert_allclose(y, np.log(7) + np.array([2, 4]), 1e-6)


def test_scan_along_other_axes_and_backward(rng):
    nodes = [make_node("Add", ["old", "column"], ["new"]), make_node("Tanh", ["new"], ["out"])]
    ports = [port(name, [3]) for name in ["old", "column", "new", "out"]]
    body = helper.make_graph(nodes, "body", ports[:2], ports[2:])
    axes = {"scan_input_axes": [1], "scan_input_directions": [1], "scan_output_axes": [-1]}
    scan = make_node("Scan", ["s", "x"], ["t", "y"], body=body, num_scan_inputs=1, **axes)
    outputs = [port("t", None), port("y", None)]
    model = make_model([scan], [port("s", [3]), port("x", [3, 7])], outputs)
    x = rng.standard_normal((3, 7), np.float32)
    assert_agrees(model, load(model), s=np.float32([1, 2, 3]), x=x)


@pytest.mark.parametrize(
    ("nodes", "shape", "weight"),
    [
        ([make_node("Conv", ["x", "w"], ["y"], auto_pad="SAME_UPPER")], (2, 3, 7), (4, 3, 2)),
        ([make_node("LSTM", ["x", "w", "w"], ["y"], hidden_size=3)], (5, 2, 3), (1, 12, 3)),
        ([make_node("GridSample", ["x", "w"], ["y"])], (1, 2, 5, 7), (1, 3, 3, 2)),
        ([make_node("LogSoftmax", ["w"], ["y"])], (1,), (3, 7)),
    ],
)
def test_gradients_agree_with_differences(rng, nodes, shape, weight):
    x, w, direction = (rng.standard_normal(extents) for extents in (shape, weight, weight))
    ports = [port("x", shape, np.float64)], [port("y", None, np.float64)]
    model = load(make_model(nodes, *ports, {"w": w}))

    def loss(w):
        return aj.sum(aj.sin(model.apply({"w": w}, x=x)["y"]))

    difference = (float(loss(w + 1e-6 * direction)) - float(loss(w - 1e-6 * direction))) / 2e-6
    np.testing.assert_allclose(np.vdot(aj.grad(loss)(w), direction), difference, rtol=1e-6)


# Local functions


def call(name, source="x", result="y", **attributes):
    return make_node(name, [source], [result], domain="local", **attributes)


def with_functions(nodes, bodies, **fields):
    model = make_model(nodes, [port("x", [3])], [port("y", [3])])
    model.ir_version = 10
    model.opset_import.append(helper.make_opsetid("local", 1))
    model.functions.extend(
        helper.make_function("local", name, ["x"], ["y"], body, model.opset_import, **fields)
        for name, body in bodies.items()
    )
    return model


def test_functions_pass_attributes_on_and_have_defaults():
    leaky, inner = make_node("LeakyRelu", ["x"], ["y"]), call("Inner")
    for node, name in [(leaky, "alpha"), (inner, "slope")]:
        node.attribute.add(name=name, type=AttributeProto.FLOAT, ref_attr_name="slope")
    nodes = [call("Outer", result="a", slope=0.25), call("Outer", source="a")]
    defaults = [helper.make_attribute("slope", 0.5)]
    model = with_functions(nodes, {"Outer": [inner], "Inner": [leaky]}, attribute_protos=defaults)
    np.testing.assert_array_equal(load(model)(x=np.float32([-8, 0, 3]))["y"], [-1, 0, 3])


def test_a_reference_outside_a_function_is_refused():
    node = make_node("LeakyRelu", ["x"], ["y"])
    node.attribute.add(name="alpha", type=AttributeProto.FLOAT, ref_attr_name="slope")
    with pytest.raises(aj.FormatError, match="refers to 'slope' outside a function"):
        load(with_functions([node], {}))


def test_a_recursive_function_is_refused():
    with pytest.raises(aj.FormatError, match="nest over 32 deep"):
        load(with_functions([call("Again")], {"Again": [call("Again")]}))


def test_functions_that_double_at_each_level_are_refused():
    bodies = {f"F{i}": [call(f"F{i + 1}", result="a"), call(f"F{i + 1}", "a")] for i in range(28)}
    with pytest.raises(aj.FormatError, match="over 1000000 nodes"):
        load(with_functions([call("F0")], bodies | {"F28": [make_node("Neg", ["x"], ["y"])]}))


def test_deep_subgraphs_are_refused():
    model = make_model([], [FLAG], [port("y", [])])
    graph = model.graph
    for _ in range(33):
        graph = graph.node.add(op_type="If").attribute.add(name="then_branch").g
        graph.name = "inner"
    with pytest.raises(aj.FormatError, match="nest over 32 deep"):
        load(model)


# External data


@pytest.fixture
def saved(rng, tmp_path):
    """The path of a model whose tensors are in `data` beside it."""
    path = tmp_path / "model" / "model.onnx"
    path.parent.mkdir()
    onnx.save(
        linear_model(rng), path, save_as_external_data=True, location="data", size_threshold=0
    )
    return path


def test_external_data_beside_the_model_and_in_a_download_cache(rng, saved, tmp_path):
    model, x = onnx.load(saved), rng.standard_normal((4, 5), np.float32)
    assert_agrees(model, aj.load_onnx(saved), x=x)
    (tmp_path / "snapshot").mkdir()
    for name in ["model.onnx", "data"]:
        (tmp_path / "snapshot" / name).symlink_to(saved.parent / name)
    assert_agrees(model, aj.load_onnx(tmp_path / "snapshot" / "model.onnx"), x=x)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("location", "../outside", "outside the model's folder"),
        ("location", "{folder}/outside", "outside the model's folder"),
        ("location", "link", "outside the model's folder"),
        ("offset", "4", "overlaps another"),
        ("offset", str(2**63 - 1), "truncated"),
        ("offset", "-1", "expected a count of bytes"),
        ("length", "8", "needs 12 bytes"),
    ],
)
def test_bad_external_data(saved, tmp_path, key, value, message):
    (tmp_path / "outside").write_bytes(bytes(200))
    (saved.parent / "link").symlink_to(tmp_path / "outside")
    model = onnx.load(saved, load_external_data=False)
    model.graph.initializer[1].external_data.add(key=key, value=value.format(folder=tmp_path))
    saved.write_bytes(model.SerializeToString())
    with pytest.raises(aj.FormatError, match=message):
        aj.load_onnx(saved)


@pytest.mark.parametrize("extents", [[2**40], [1, 2**28]])
def test_huge_sparse_tensors_are_refused(extents):
    values = helper.make_tensor("y", TensorProto.FLOAT, [1], [1])
    indices = helper.make_tensor("", TensorProto.INT64, [1], [0])
    sparse = [helper.make_sparse_tensor(values, indices, [extent]) for extent in extents]
    with pytest.raises(aj.FormatError, match="would take over"):
        load(make_model([], [], [port("y", None)], sparse_initializer=sparse))
