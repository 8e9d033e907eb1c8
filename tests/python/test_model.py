"""The real all-MiniLM-L6-v2, against ONNX Runtime and finite differences."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose

import adjoin as aj
from encoder_inputs import OUTPUT, sentences


@pytest.fixture(scope="module")
def model(model_path, device):
    return aj.load_onnx(model_path, device=device)


@pytest.fixture(scope="module")
def reference(model_path):
    session = onnxruntime.InferenceSession(model_path, providers=["CPUExecutionProvider"])
    return lambda inputs: session.run([OUTPUT], inputs)[0]


@pytest.mark.parametrize(
    ("batch", "length"), [(1, 1), (1, 16), (3, 37), (2, 128), (7, 9), (2, 301)]
)
def test_the_output_matches_onnx_runtime(model, reference, device, rng, batch, length):
    inputs = sentences(model, rng, batch, length)
    outputs = model(**inputs)
    assert list(outputs) == [OUTPUT]
    assert outputs[OUTPUT].device.kind == device
    assert_allclose(outputs[OUTPUT], reference(inputs), 0, 1e-4)


@pytest.mark.parametrize(("precision", "least_cosine"), [("f16", 0.9999), ("bf16", 0.999)])
def test_half_precision_keeps_the_embeddings(
    model, reference, device, rng, precision, least_cosine
):
    inputs = sentences(model, rng, 3, 37)
    graph = model.graph(dict.fromkeys(inputs, (3, 37)))
    single, half = (aj.Session(device, own).compile(graph) for own in ("f32", precision))
    half.set_params(model.params)
    found, wanted = np.asarray(half.run(inputs)[0], np.float64), reference(inputs)
    norms = np.linalg.norm(found, axis=-1) * np.linalg.norm(wanted, axis=-1)
    assert (np.sum(found * wanted, axis=-1) / norms).min() >= least_cosine
    # Biases and the scales of norms stay f32.
    assert half.statistics().parameter_bytes < 0.505 * single.statistics().parameter_bytes


def test_every_way_of_running_agrees(model, reference, device, rng):
    inputs = sentences(model, rng, 2, 11)
    program = aj.Session(device).compile(model.graph(dict.fromkeys(inputs, (2, 11))))
    program.set_params(model.params)
    for output in (
        program.run(inputs)[0],
        model(**{name: value.tolist() for name, value in reversed(inputs.items())})[OUTPUT],
        model.apply(model.params, **inputs)[OUTPUT],
        aj.jit(lambda inputs: model(**inputs)[OUTPUT], device=device)(inputs),
    ):
        assert_allclose(output, reference(inputs), 0, 1e-4)


def test_the_gradient_in_the_weights_matches_finite_differences(model, device, rng):
    inputs = sentences(model, rng, 2, 9)
    weights = rng.standard_normal((2, 9, 384), np.float32)
    params = {name: np.asarray(value) for name, value in model.params.items()}

    def loss(params):
        return aj.sum(model.apply(params, **inputs)[OUTPUT] * weights)

    def loss_along(direction, step):
        moved = {name: params[name] + np.float32(step) * v for name, v in direction.items()}
        return np.vdot(model.apply(params | moved, **inputs)[OUTPUT], weights.astype(np.float64))

    gradient = aj.jit(aj.grad(loss), device=device)(params)
    # Each kind of weight has its own direction, so that a small one cannot hide behind a large.
    for kind in ("embeddings.", "MatMul", "LayerNorm.weight", "bias", ""):
        direction = {
            name: rng.standard_normal(value.shape, np.float32) * value.std()
            for name, value in params.items()
            if kind in name
        }
        terms = [np.asarray(gradient[name], np.float64) * v for name, v in direction.items()]
        slope = sum(term.sum() for term in terms)
        typical_slope = np.sqrt(sum(np.square(term).sum() for term in terms))
        # A fourth-order difference allows a step that float32's rounding does not swamp.
        step = 4e-3
        near, far = (loss_along(direction, s) - loss_along(direction, -s) for s in (step, 2 * step))
        assert typical_slope > 1, kind
        assert abs((8 * near - far) / (12 * step) - slope) < 5e-3 * typical_slope, kind


def test_the_model_describes_its_ports(model):
    assert [port.name for port in model.inputs] == ["input_ids", "attention_mask", "token_type_ids"]
    assert model.outputs == [(OUTPUT, ("batch_size", "sequence_length", 384), aj.float32)]


def test_bad_inputs_leave_the_model_usable(model, reference, rng):
    inputs = sentences(model, rng, 1, 16)
    ids = inputs["input_ids"]
    for changes, error, message in [
        ({"input_id": ids}, aj.BindingError, "input_id"),
        ({"input_ids": ids[0]}, aj.ShapeError, "input_ids"),
        ({"input_ids": ids.astype(np.float32)}, aj.DTypeError, "input_ids"),
        ({"input_ids": ids + 10**6}, aj.IndexError, "range"),
    ]:
        with pytest.raises(error, match=message):
            model(**inputs | changes)
    with pytest.raises(aj.BindingError, match="attention_mask"):
        model(input_ids=ids)
    with pytest.raises(aj.BindingError, match="missing parameters"):
        model.apply({}, **inputs)
    assert_allclose(model(**inputs)[OUTPUT], reference(inputs), 0, 1e-4)


def test_bad_files(model_path, tmp_path):
    with pytest.raises(aj.FileError, match="absent"):
        aj.load_onnx(tmp_path / "absent\udcff.onnx")
    with pytest.raises(aj.FileError, match="null"):
        aj.load_onnx(f"{model_path}\0.txt")
    with Path(model_path).open("rb") as file, pytest.raises(aj.FormatError):
        aj.load_onnx(file.read(100_000))
