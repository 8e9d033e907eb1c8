"""The `adjoin` command and the examples, run as a user runs them."""

import io
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.helper import make_node

import adjoin as aj
from onnx_models import linear_model, make_model, port, reference_outputs

ROOT = Path(__file__).parents[2]
# The package is imported from <build>/python/adjoin.
BUILD = Path(aj.__file__).parents[2]
COMMAND = BUILD / "cli" / "adjoin"
DTYPES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]


def execute(*words, status=0):
    result = subprocess.run(list(map(str, words)), capture_output=True, text=True, check=False)
    assert result.returncode == status, result.stderr
    return result


def adjoin(*words):
    result = execute(COMMAND, *words)
    assert result.stderr == ""
    return result.stdout


def adjoin_json(*words):
    return json.loads(adjoin(*words, "--json"), parse_constant=pytest.fail)


def adjoin_error(*words, status=1):
    result = execute(COMMAND, *words, status=status)
    assert result.stdout == ""
    return result.stderr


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


# .npy files


def npy_bytes(array, version=None):
    stream = io.BytesIO()
    np.lib.format.write_array(stream, array, version)
    return stream.getvalue()


def through_the_command(contents):
    """The files that Adjoin writes after it has read those with these `contents`."""
    ports, words = [], []
    for index, content in enumerate(contents):
        Path(f"in{index}.npy").write_bytes(content)
        ports.append(port(f"a{index}", None, np.load(f"in{index}.npy").dtype.newbyteorder("=")))
        words += ["--input", f"a{index}=in{index}.npy", "--output", f"a{index}=out{index}.npy"]
    onnx.save(make_model([], ports, ports), "identity.onnx")
    adjoin("run", "identity.onnx", *words)
    return [Path(f"out{index}.npy") for index in range(len(contents))]


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)], ids=str)
@pytest.mark.parametrize("byte_order", ["<", ">"], ids=["little", "big"])
@pytest.mark.parametrize("axis_order", ["C", "F"])
def test_npy_variants(version, byte_order, axis_order, rng):
    arrays = [
        np.asarray(rng.integers(0, 2 if code == "?" else 127, shape), byte_order + code, axis_order)
        for code in DTYPES
        for shape in [(), (5,), (0, 2), (3, 5, 71)]
    ]
    written = through_the_command([npy_bytes(array, version) for array in arrays])
    for array, path in zip(arrays, written, strict=True):
        expected = array.astype(array.dtype.newbyteorder("="))
        np.testing.assert_array_equal(np.load(path), expected, strict=True)
        assert (path.stat().st_size - array.nbytes) % 64 == 0


@pytest.mark.parametrize("code", ["<c8", ">c8", ">c16"])
def test_complex_npy(code):
    np.save("z.npy", np.array([[0.1 - 2j, 3], [4j, -5 + 6j]], code, order="F"))
    assert adjoin("inspect", "z.npy") == f"c{8 * int(code[2:])}[2, 2] 0.1-2j 3+0j 0+4j -5+6j\n"
    assert adjoin_json("inspect", "z.npy")["first_values"][1:] == [-2, 3, 0, 0, 4, -5, 6]


def with_header(header, elements=b""):
    return b"\x93NUMPY\x01\x00" + len(header).to_bytes(2, "little") + header.encode() + elements


@pytest.mark.filterwarnings("ignore:Reading `.npy`")
def test_npy_headers_from_other_writers():
    headers = [
        '{"shape":(2,3),"fortran_order":False,"descr":"<i2"}\n',
        "{'descr': '<i2', 'fortran_order': False, 'shape': (2L, 3L), }\n",
        "{ 'descr' : '=i2' , 'fortran_order' : False , 'shape' : ( 2 , 3 , ) , }\n",
    ]
    array = np.int16([[1, 2, 3], [4, 5, 6]])
    for path in through_the_command([with_header(header, array.tobytes()) for header in headers]):
        np.testing.assert_array_equal(np.load(path), array, strict=True)


def header_with_shape(shape):
    return with_header(f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}}}")


BAD_NPY = {
    "dates": (npy_bytes(np.zeros(2, "M8[s]")), "elements of type '<M8"),
    "objects": (npy_bytes(np.array([None])), "elements of type '|O'"),
    "records": (npy_bytes(np.zeros(2, [("a", "f4")])), "records"),
    "version": (b"\x93NUMPY\x04\x00", "at byte 6: expected version 1, 2 or 3, got 4"),
    "long header": (b"\x93NUMPY\x02\x00\xff\xff\xff\xff", "at most 65535 bytes"),
    "missing key": (with_header("{'descr': '<f4'}"), "expected the keys"),
    "negative": (header_with_shape("(-1,)"), "expected an extent"),
    "overflow": (header_with_shape((2**40, 2**40)), "at most 2^56 elements"),
    "huge": (header_with_shape((2**50,)), "truncated"),
}


@pytest.mark.parametrize("kind", BAD_NPY)
def test_bad_npy(kind):
    content, message = BAD_NPY[kind]
    Path("bad.npy").write_bytes(content)
    assert message in adjoin_error("inspect", "bad.npy")


# Examples


def test_the_cpp_example_finds_the_least_squares_line(device, has_f64):
    if not has_f64:
        assert "needs f64" in execute(BUILD / "examples" / "fit_line", device, status=1).stderr
        return
    output = execute(BUILD / "examples" / "fit_line", device).stdout
    found = re.search(r"y = (\S+) x \+ (\S+)", output).groups()
    expected = np.polyfit([0, 1, 2, 3, 4], [1.1, 2.9, 5.2, 6.8, 9.1], 1)
    np.testing.assert_allclose(np.float64(found), expected, atol=1e-5)


def test_the_custom_operation_has_the_derivatives_of_its_matrix(device, has_f64):
    if not has_f64:
        assert "needs f64" in execute(BUILD / "examples" / "custom_op", device, status=1).stderr
        return
    output = execute(BUILD / "examples" / "custom_op", device).stdout
    matrix = np.tril(0.5 ** np.subtract.outer(np.arange(4), np.arange(4)))
    x = np.array([[1, 2, 3, 4], [0, -1, 0, 2]])
    hessian = 2 * matrix.T @ matrix
    expected = np.sum((x @ matrix.T) ** 2, 1), x @ hessian, [hessian @ [1, 0, 0, -1]] * 2
    for line, values in zip(output.splitlines(), expected, strict=False):
        np.testing.assert_allclose(np.float64(line.split()[1:]), np.ravel(values), rtol=1e-5)
    assert ("[cpu custom kernel] decaying_sum" in output) == (device == "cpu")


def test_the_demo_differentiates_and_ranks():
    sentences = ["Interest rates rose again.", "A kitten naps on the sofa.", "It may snow."]
    demo = ROOT / "examples" / "demo.py"
    output = execute(sys.executable, demo, "--query", "The cat is asleep.", *sentences).stdout
    derivatives = re.findall(r"= (\[.*?\]) +by hand.*= (\[.*?\])", output)
    assert len(derivatives) == 2
    assert all(computed == by_hand for computed, by_hand in derivatives)
    assert output.splitlines()[-len(sentences)].endswith(sentences[1])
