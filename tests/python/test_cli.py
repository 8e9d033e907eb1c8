"""The `adjoin` command, run as a user runs it."""

import json
import os
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.helper import make_node

import adjoin as aj
from onnx_models import linear_model, make_model, port, reference_outputs
from processes import COMMAND, adjoin, adjoin_error, adjoin_json, execute


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch, rng):
    """Each test runs in a folder that holds linear.onnx and an input for it, x.npy."""
    monkeypatch.chdir(tmp_path)
    onnx.save(linear_model(rng), "linear.onnx")
    np.save("x.npy", rng.standard_normal((7, 5), np.float32))


def test_run_writes_outputs(device):
    words = ["--input", "x=x.npy", "--output", "y=y.npy", "--device", device, "--threads", 2]
    report = adjoin_json("run", *words, "linear.onnx")
    y, z = reference_outputs("linear.onnx", {"x": np.load("x.npy")})
    np.testing.assert_allclose(np.load("y.npy"), y, rtol=1e-5, atol=1e-6, strict=True)

    written, shown = report["outputs"]
    assert (written["name"], written["shape"], written["file"]) == ("y", [7, 3], "y.npy")
    assert (shown["name"], shown["dtype"], shown["file"]) == ("z", "f32", None)
    np.testing.assert_allclose(shown["first_values"], z, rtol=1e-5, atol=1e-6)


def test_an_input_may_determine_a_shape():
    inputs = [port("x", [7, 5]), port("shape", [1], np.int64)]
    nodes = [make_node("Reshape", ["x", "shape"], ["y"])]
    onnx.save(make_model(nodes, inputs, [port("y", ["length"])]), "flat.onnx")
    np.save("shape.npy", np.array([-1]))
    words = ["flat.onnx", "--input", "x=x.npy", "--input", "shape=shape.npy"]
    adjoin("run", *words, "--output", "y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), np.load("x.npy").ravel())
    assert [each["name"] for each in adjoin_json("bench", *words)["inputs"]] == ["x"]


def test_saved_programs_run_bench_and_inspect():
    x = np.load("x.npy")
    model = aj.load_onnx("linear.onnx", precision="bf16")
    model.save("linear.adjoin", {"x": x.shape})
    words = ["run", "linear.adjoin", "--input", "x.npy", "--output", "y=y.npy"]
    assert adjoin_json(*words)["precision"] == "bf16"
    np.testing.assert_array_equal(np.load("y.npy"), model(x=x)["y"])
    adjoin(*words, "--precision", "f32")
    expected, _ = reference_outputs("linear.onnx", {"x": x})
    np.testing.assert_allclose(np.load("y.npy"), expected, rtol=1e-5, atol=1e-6)
    assert "may be rounded" in execute(COMMAND, *words, "--compare", "f32").stderr
    assert "quantise before saving" in adjoin_error(*words, "--quantize", "int8")
    assert adjoin_json("compile", "linear.adjoin", "-o", "out")["outputs"][1]["name"] == "z"
    np.save("short.npy", x[:2])
    assert "saved as f32[7, 5]" in adjoin_error("bench", "linear.adjoin", "--input", "short.npy")

    report = adjoin_json("inspect", "linear.adjoin", "--graph", "--explain")
    assert (report["precision"], report["parameter_elements"]) == ("bf16", 18)
    assert report["outputs"][0] == {"name": "y", "dtype": "f32", "shape": [7, 3]}
    assert report["operators"]["dot"] == 1
    assert "relu" in report["graph"]
    assert "precision   bf16" in adjoin("inspect", "linear.adjoin")

    aj.jit(lambda x: x + 1, donate_argnums=0).program(x).save("step.adjoin")
    assert adjoin_json("bench", "step.adjoin", "--runs", 2)["inputs"][0]["shape"] == [7, 5]
    adjoin("run", "step.adjoin", "--input", "x.npy", "--output", "0=y.npy", "--compare", "f16")
    np.testing.assert_array_equal(np.load("y.npy"), x + 1)


def test_a_comparison_counts_imaginary_parts():
    x = np.load("x.npy")
    aj.jit(lambda x: aj.make_complex(1.0, x @ x.T)).program(x).save("complex.adjoin")
    words = ["run", "complex.adjoin", "--input", "x.npy", "--output", "0=z.npy"]
    report = adjoin_json(*words, "--precision", "bf16", "--compare", "f32")
    error = np.abs(np.load("z.npy").imag - x @ x.T).max()
    assert error > 1e-4
    assert report["outputs"][0]["comparison"]["largest_error"] == pytest.approx(error, 1e-2)


@pytest.mark.parametrize("precision", ["f16", "bf16"])
def test_run_reports_the_error_of_a_precision(precision, device):
    words = ["run", "linear.onnx", "--input", "x.npy", "--output", "y=y.npy", "--device", device]
    words += ["--precision", precision, "--compare", "f32"]
    report = adjoin_json(*words)
    assert (report["precision"], report["compared_with"]) == (precision, "f32")
    y = np.load("y.npy").astype(np.float64)
    exact, _ = reference_outputs("linear.onnx", {"x": np.load("x.npy")})
    assert report["outputs"][0]["comparison"] == {
        "largest_error": pytest.approx(np.abs(y - exact).max(), 1e-2),
        "relative_error": pytest.approx(np.linalg.norm(y - exact) / np.linalg.norm(exact), 1e-2),
        "cosine": pytest.approx(np.vdot(y, exact) / np.linalg.norm(y) / np.linalg.norm(exact)),
        "non_finite_mismatches": 0,
    }
    line = adjoin(*words).splitlines()[1]
    printed = re.match(rf"  {precision} against f32: largest error (\S+), relative", line)[1]
    assert float(printed) == pytest.approx(np.abs(y - exact).max(), 2e-2)


def test_run_prints_first_values():
    lines = adjoin("run", "linear.onnx", "--input", "x.npy").splitlines()
    y, _ = reference_outputs("linear.onnx", {"x": np.load("x.npy")})
    printed = re.fullmatch(r"y: f32\[7, 3\] (.*) \.\.\.", lines[0])[1].split()
    np.testing.assert_allclose(np.float32(printed), y.ravel()[:8], rtol=1e-5, atol=1e-6)
    assert lines[1].startswith("z: f32[7] ")


@pytest.mark.parametrize("lengths", [[5], [33, 2, 17]])
def test_the_real_model_matches_onnx_runtime(lengths, model_path, device, rng):
    mask = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype(np.int64)
    inputs = {
        "input_ids": rng.integers(1, 1000, mask.shape) * mask,
        "attention_mask": mask,
        "token_type_ids": rng.integers(0, 2, mask.shape),
    }
    words = ["--output", "states.npy", "--device", device]
    for name, array in inputs.items():
        np.save(f"{name}.npy", array)
        words += ["--input", f"{name}={name}.npy"]
    adjoin("run", model_path, *words)
    (expected,) = reference_outputs(model_path, inputs)
    np.testing.assert_allclose(np.load("states.npy"), expected, rtol=0, atol=1e-4, strict=True)


def test_the_command_does_not_link_python():
    libraries = [line.split()[0] for line in execute("ldd", COMMAND).stdout.splitlines()]
    assert any(name.startswith("libadjoin") for name in libraries)
    assert not any("python" in name for name in libraries)


def test_bench():
    report = adjoin_json(
        "bench", "linear.onnx", "--dimension", "batch=9", "--runs", 4, "--threads=1"
    )
    assert report["inputs"] == [{"name": "x", "dtype": "f32", "shape": [9, 5]}]
    assert (report["device"], report["threads"], report["runs"]) == ("cpu", 1, 4)
    assert 0 < report["fastest_ms"] <= report["median_ms"] <= report["slowest_ms"]
    assert "x: f32[1, 5]" in adjoin("bench", "linear.onnx")
    assert "x: f32[7, 5]" in adjoin("bench", "linear.onnx", "--input", "x=x.npy")


def test_bench_profiles(device):
    words = ["bench", "linear.onnx", "--device", device, "--runs", 2]
    report = adjoin_json(*words, "--profile", "--trace", "trace.json")
    assert len(report["profile"]) == report["steps"]
    events = json.loads(Path("trace.json").read_bytes())["traceEvents"]
    assert sum(event["ph"] == "X" for event in events) == 2 * report["steps"]
    assert report["profile"][0]["description"] in adjoin(*words, "--profile")
    assert "cannot write 'absent/trace.json'" in adjoin_error(*words, "--trace=absent/trace.json")


def test_inspect():
    assert adjoin_json("inspect", "linear.onnx") == {
        "name": "test",
        "opset": 17,
        "inputs": [{"name": "x", "dtype": "f32", "shape": ["batch", 5]}],
        "outputs": [
            {"name": "y", "dtype": "f32", "shape": ["batch", 3]},
            {"name": "z", "dtype": "f32", "shape": ["batch"]},
        ],
        "parameter_tensors": 2,
        "parameter_elements": 18,
        "parameter_bytes": 72,
        "operators": {"Add": 1, "MatMul": 1, "ReduceSum": 1, "Relu": 1},
    }
    assert "x: f32[batch, 5]" in adjoin("inspect", "linear.onnx")
    report = adjoin_json("inspect", "linear.onnx", "--graph", "--explain", "--dimension", "batch=4")
    assert "f32[4, 3]" in report["graph"]
    assert "/layer/MatMul" in report["explanation"]


def test_devices_and_version():
    listed = [entry["device"] for entry in adjoin_json("devices")]
    assert listed == [str(device) for device in aj.devices()]
    assert adjoin("devices").startswith("cpu ")
    assert adjoin("--version") == f"adjoin {aj.__version__}\n"


def test_names_stay_text():
    name = 'a="b"\\/..\x1b[2J\té'
    node = make_node("Neg", [name], [name + "=y"], name)
    onnx.save(make_model([node], [port(name, None)], [port(name + "=y", None)]), "odd.onnx")
    words = ["run", "odd.onnx", "--input", f"{name}=x.npy", "--output", f"{name}=y=y.npy"]
    assert adjoin_json(*words)["outputs"][0]["name"] == name + "=y"
    np.testing.assert_array_equal(np.load("y.npy"), -np.load("x.npy"))
    assert "\x1b" not in adjoin(*words) + adjoin_error("run", "odd.onnx")

    path = os.fsdecode(b"\xff.npy")
    report = adjoin_json("run", "odd.onnx", "--input", "x.npy", "--output", path)
    assert report["outputs"][0]["file"] == "\ufffd.npy"
    assert Path(path).exists()


def test_json_keeps_large_integers_and_spells_what_is_not_finite():
    np.save("a.npy", np.float16([np.nan, np.inf, -np.inf, 0.5]))
    assert adjoin_json("inspect", "a.npy")["first_values"] == ["NaN", "Infinity", "-Infinity", 0.5]
    np.save("a.npy", np.uint64([2**64 - 1]))
    assert adjoin_json("inspect", "a.npy")["first_values"] == [2**64 - 1]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("run absent.onnx", "cannot open 'absent.onnx'"),
        ("run x.npy", "ONNX model"),
        ("run linear.onnx", "input 'x' is missing"),
        ("run linear.onnx --input w=x.npy", "the model has 'x'"),
        ("run linear.onnx --input x=x.npy --input x=x.npy", "'x' is given twice"),
        ("run linear.onnx --input x=absent.npy", "cannot open 'absent.npy'"),
        ("run linear.onnx --input x=linear.onnx", "magic string"),
        ("run linear.onnx --input x=wide.npy", "must be f32[batch, 5], got shape [2, 6]"),
        ("run linear.onnx --input x=double.npy", "'double.npy' holds f64[2, 5]"),
        ("run linear.onnx --input x.npy --output y.npy", "the model has 'y', 'z'"),
        ("run linear.onnx --input x.npy --output y=o.npy --output z=o.npy", "two outputs"),
        ("run linear.onnx --input x.npy --output y=absent/y.npy", "cannot write 'absent/y.npy'"),
        ("run linear.onnx --input x.npy --device tpu", "tpu"),
        ("run linear.onnx --input x.npy --device cuda:99", "cuda"),
        ("run linear.onnx --input x.npy --precision f8", "f8"),
        ("run linear.onnx --input x.npy --compare f8", "f8"),
        ("run linear.onnx --input x.npy --threads -1", "threads"),
        ("bench linear.onnx --dimension rows=2", "the model has 'batch'"),
        ("bench linear.onnx --dimension batch=2x", "expected an extent"),
    ],
)
def test_errors(words, message):
    np.save("wide.npy", np.zeros((2, 6), np.float32))
    np.save("double.npy", np.zeros((2, 5)))
    error = adjoin_error(*words.split())
    assert error.startswith("adjoin: error: ")
    assert message in error


@pytest.mark.parametrize("words", ["", "walk", "run", "devices --fast", "bench m.onnx --runs 0"])
def test_bad_usage(words):
    assert "--help" in adjoin_error(*words.split(), status=2)
