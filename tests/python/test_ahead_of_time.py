"""Models compiled ahead of time, linked into C programs as their users link them."""

import json
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx.helper import make_node

import adjoin as aj
from c_programs import HOST, RUN_FILES, output_of, tool
from onnx_models import linear_model, make_model, port, reference_outputs
from processes import COMMAND
from quantized_weights import assert_product, random_weight, rounded

UNSUPPORTED_CPU, INDEX_OUT_OF_RANGE, NUMBER_OUT_OF_RANGE = 3, 7, 8

PRELUDE = r"""
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#define CHECK(holds) if (!(holds)) exit(printf("line %d: %s\n", __LINE__, #holds) > 0)
"""


@pytest.fixture
def host(machine_for):
    return machine_for(HOST)


def compile_file(*words):
    return json.loads(output_of(COMMAND, "compile", *words, "--json"))


def lookup_graph():
    """y = 2 * table[ids], for a table whose row i is all i."""
    table = aj.asarray(np.arange(5, dtype=np.float32).repeat(3).reshape(5, 3))
    return aj.trace(lambda ids: 2 * table[ids], np.zeros(2, np.int32))


@pytest.mark.parametrize("architecture", sorted({HOST, "aarch64"}))
def test_the_encoder_matches_onnx_runtime(architecture, machine_for, model_path, tmp_path, rng):
    machine = machine_for(architecture)
    words = ["--target", machine.target, "--dimension", "sequence_length=7"]
    error = output_of(COMMAND, "compile", model_path, "-o", tmp_path, *words, status=1)
    assert "--dimension batch_size=EXTENT" in error
    report = compile_file(model_path, "-o", tmp_path, *words, "--dimension", "batch_size=1")
    inputs = {
        "input_ids": rng.integers(1, 30_000, (1, 7)),
        "attention_mask": np.array([[1, 1, 1, 1, 1, 1, 0]]),
        "token_type_ids": rng.integers(0, 2, (1, 7)),
    }
    expected = reference_outputs(model_path, inputs)
    assert [each["name"] for each in report["inputs"]] == list(inputs)
    assert report["outputs"] == [
        {"name": "last_hidden_state", "dtype": "f32", "shape": [1, 7, 384]}
    ]
    assert_allclose(machine.run(tmp_path, inputs.values(), expected), expected, 0, 1e-4)

    program = tmp_path / "program"
    assert program.stat().st_size < 2_000_000
    assert "llvm" not in output_of(tool("llvm-nm-19", "nm"), "--just-symbol-name", program).lower()
    if architecture == HOST:
        libraries = set(re.findall(r"^\s*lib([\w+]+)", output_of("ldd", program), re.MULTILINE))
        assert libraries <= {"c", "m", "stdc++", "gcc_s", "pthread"}
    Path(report["weights"]).unlink()


def test_two_models_in_one_program_from_many_threads(host, tmp_path):
    aj.compile_ahead_of_time(lookup_graph(), tmp_path, name="lookup")
    ones = aj.ones((300, 300))
    graph = aj.trace(lambda x: x @ ones + 1, np.zeros((50, 300), np.float32))
    aj.compile_ahead_of_time(graph, tmp_path, name="dense")
    source = r"""
    #include "dense.h"
    #include "lookup.h"
    static adjoin_aot_instance *dense, *lookup;

    static void* work(void* number) {
      int32_t own = *(int*)number, ids[LOOKUP_INPUT_0_LENGTH] = {own, 0};
      float x[DENSE_INPUT_0_LENGTH], y[DENSE_OUTPUT_0_LENGTH], rows[LOOKUP_OUTPUT_0_LENGTH];
      for (int round = 0; round < 50; ++round) {
        for (int i = 0; i < DENSE_INPUT_0_LENGTH; ++i) x[i] = own + round;
        CHECK(dense_run(dense, x, y) == ADJOIN_AOT_OK);
        for (int i = 0; i < DENSE_OUTPUT_0_LENGTH; ++i) CHECK(y[i] == 300 * (own + round) + 1);
        CHECK(lookup_run(lookup, ids, rows) == ADJOIN_AOT_OK && rows[2] == 2 * own && rows[3] == 0);
        CHECK(dense_run(lookup, x, y) == ADJOIN_AOT_BAD_ARGUMENT);
      }
      return NULL;
    }

    int main(void) {
      CHECK(adjoin_aot_open(dense_model(), "lookup.weights", 0, &dense) != ADJOIN_AOT_OK);
      CHECK(adjoin_aot_open(dense_model(), "dense.weights", 3, &dense) == ADJOIN_AOT_OK);
      CHECK(adjoin_aot_open(lookup_model(), "lookup.weights", 0, &lookup) == ADJOIN_AOT_OK);
      pthread_t threads[5];
      int numbers[5] = {0, 1, 2, 3, 4};
      for (int i = 0; i < 5; ++i) CHECK(pthread_create(&threads[i], NULL, work, &numbers[i]) == 0);
      for (int i = 0; i < 5; ++i) pthread_join(threads[i], NULL);
      adjoin_aot_close(dense);
      adjoin_aot_close(lookup);
    }
    """
    host.link(tmp_path, PRELUDE + source)
    host.start(tmp_path)


def test_mistakes_come_back_as_codes(host, tmp_path):
    aj.compile_ahead_of_time(lookup_graph(), tmp_path)
    source = r"""
    #include "model.h"
    int main(void) {
      const adjoin_aot_model* model = model_model();
      adjoin_aot_instance* it;
      CHECK(adjoin_aot_open(model, "absent", 1, &it) == ADJOIN_AOT_FILE_ERROR && errno == ENOENT);
      CHECK(it == NULL && model_run(it, NULL, NULL) == ADJOIN_AOT_BAD_ARGUMENT);
      CHECK(adjoin_aot_open(model, ".", 1, &it) == ADJOIN_AOT_FILE_ERROR && errno == EISDIR);
      CHECK(adjoin_aot_open(model, NULL, 1, &it) == ADJOIN_AOT_BAD_ARGUMENT);
      CHECK(adjoin_aot_open(NULL, "model.weights", 1, &it) == ADJOIN_AOT_BAD_ARGUMENT);
      CHECK(adjoin_aot_open(model, "model.weights", -1, &it) == ADJOIN_AOT_BAD_ARGUMENT);
      adjoin_aot_model later = *model;
      ++later.version;
      CHECK(adjoin_aot_open(&later, "model.weights", 1, &it) == ADJOIN_AOT_WRONG_VERSION);

      char* weights = malloc(4096);
      size_t bytes = fread(weights, 1, 4096, fopen("model.weights", "rb"));
      CHECK(bytes > 0);
      for (size_t bit = 0; bit < 8 * bytes; ++bit) {
        weights[bit / 8] ^= 1 << bit % 8;
        CHECK(adjoin_aot_open_memory(model, weights, bytes, 1, &it) == ADJOIN_AOT_WRONG_WEIGHTS);
        weights[bit / 8] ^= 1 << bit % 8;
      }
      CHECK(adjoin_aot_open_memory(model, weights, bytes - 1, 1, &it) == ADJOIN_AOT_WRONG_WEIGHTS);
      CHECK(adjoin_aot_open_memory(model, weights + 1, bytes, 1, &it) == ADJOIN_AOT_BAD_ARGUMENT);
      CHECK(adjoin_aot_open_memory(model, weights, bytes, 1, &it) == ADJOIN_AOT_OK);

      int32_t ids[8] = {4, 5};
      float rows[7];
      CHECK(model_run(it, ids, rows) == ADJOIN_AOT_INDEX_OUT_OF_RANGE);
      ids[1] = -2;
      CHECK(model_run(it, NULL, rows) == ADJOIN_AOT_BAD_ARGUMENT);
      CHECK(model_run(it, ids, (float*)(ids + 1)) == ADJOIN_AOT_BAD_ARGUMENT);
      CHECK(model_run(it, ids, (float*)((char*)rows + 2)) == ADJOIN_AOT_BAD_ARGUMENT);
      CHECK(model_run(it, ids, rows) == ADJOIN_AOT_OK && rows[0] == 8 && rows[5] == 6);
      CHECK(strstr(adjoin_aot_message(ADJOIN_AOT_INDEX_OUT_OF_RANGE), "index") != NULL);
      adjoin_aot_close(it);
      adjoin_aot_close(NULL);
    }
    """
    host.link(tmp_path, PRELUDE + source)
    host.start(tmp_path)


def test_a_donated_input_may_be_its_output(host, tmp_path):
    graph = aj.Graph()
    graph.set_outputs([graph.input("state", (9,)).at[graph.input("at", (), aj.int64)].add(1)])
    aj.compile_ahead_of_time(graph, tmp_path, donate="state")
    source = r"""
    #include "model.h"
    int main(void) {
      adjoin_aot_instance* it;
      CHECK(adjoin_aot_open(model_model(), "model.weights", 1, &it) == ADJOIN_AOT_OK);
      float state[10] = {7}, other[9];
      int64_t at = 4;
      CHECK(model_run(it, state, &at, state) == ADJOIN_AOT_OK && state[4] == 1);
      CHECK(model_run(it, state, &at, other) == ADJOIN_AOT_OK);
      CHECK(state[4] == 1 && other[4] == 2 && other[0] == 7);
      CHECK(model_run(it, state, &at, state + 1) == ADJOIN_AOT_BAD_ARGUMENT);
    }
    """
    host.link(tmp_path, PRELUDE + source)
    host.start(tmp_path)


@pytest.mark.parametrize(
    ("architecture", "cpu", "processor"),
    [
        ("x86_64", "avx2", "IvyBridge"),
        ("x86_64", "avx2", "core2duo"),
        ("x86_64", "avx512", "Haswell"),
        ("x86_64", "avx512-vnni", "Haswell"),
        ("aarch64", "neon-dotprod", "cortex-a53"),
    ],
)
def test_a_lesser_processor_gets_an_error(architecture, cpu, processor, machine_for, tmp_path):
    if architecture not in (HOST, "aarch64"):
        pytest.skip("the tests install no libraries for that target")
    weight = aj.quantize(np.ones((40, 64), np.float32), aj.q4_0)
    machine_for(architecture).call(
        tmp_path,
        lambda x: aj.tanh(aj.round_to_int8(x) @ aj.dequantize(weight).T),
        np.ones((2, 64), np.float32),
        cpu=cpu,
        processor=processor,
        status=UNSUPPORTED_CPU,
    )


@pytest.mark.parametrize(
    ("cpu", "flag"), [("avx2", "avx2"), ("avx512", "avx512vl"), ("avx512-vnni", "avx512_vnni")]
)
def test_code_for_each_x86_processor_that_this_one_can_run(cpu, flag, host, tmp_path, rng):
    if flag not in Path("/proc/cpuinfo").read_text().split():
        pytest.skip(f"this processor has no {flag}")
    weight, matrix = random_weight(rng, aj.q4_0, 37, 5)
    x = rng.standard_normal((13, 160)).astype(np.float32)

    def function(x):
        return [x @ x.T, aj.round_to_int8(x) @ aj.dequantize(weight).T, aj.tanh(x[:, 3:])]

    plain, quantised, mapped = host.call(tmp_path, function, x, cpu=cpu)
    assert_product(plain, x, x.T)
    assert_product(quantised, rounded(x), matrix.T)
    assert_allclose(mapped, np.tanh(x[:, 3:]), 1e-6)


def test_a_number_beyond_the_half_is_a_code(host, tmp_path):
    weight, x = aj.ones((32, 32)), np.full((32, 32), 1e6, np.float32)
    host.call(tmp_path, lambda x: x @ weight, x, precision="f16", status=NUMBER_OUT_OF_RANGE)


@pytest.mark.parametrize("length", [0, 1, 4, 5])
@pytest.mark.parametrize("reverse", [False, True])
def test_loops_and_branches_of_large_bodies(length, reverse, host, tmp_path, rng):
    """The same code, once with NumPy's arrays and Python's control flow."""
    weight = rng.normal(0, 0.1, (67, 67)).astype(np.float32)
    first, xs = rng.normal(size=(9, 67)), rng.normal(size=(length, 9, 67))

    def run(first, xs, xp, scan, while_loop, cond):
        def step(carry, x):
            a, b, count = carry
            a = cond(count % 2 == 0, lambda: xp.tanh(a @ weight + x), lambda: b @ weight.T)
            settle = lambda state: (state[0] + 1, xp.sin(state[1] @ weight))  # noqa: E731
            _, b = while_loop(lambda state: state[0] < count, settle, (count * 0, b))
            return (b + x, a, count + 1), a - b

        (a, b, _), ys = scan(step, (first, -first, xp.asarray(0)), xs, reverse=reverse)
        return [a, b, ys]

    def scan(step, carry, xs, reverse):
        ys = np.empty_like(xs)
        for at in range(length)[:: -1 if reverse else 1]:
            carry, ys[at] = step(carry, xs[at])
        return carry, ys

    def while_loop(goes_on, step, state):
        while goes_on(state):
            state = step(state)
        return state

    expected = run(first, xs, np, scan, while_loop, lambda holds, yes, no: yes() if holds else no())
    traced = lambda first, xs: run(first, xs, aj, aj.scan, aj.while_loop, aj.cond)  # noqa: E731
    actual = host.call(tmp_path, traced, first.astype(np.float32), xs.astype(np.float32))
    for found, wanted in zip(actual, expected, strict=True):
        assert_allclose(found, wanted, 1e-4, 1e-4)


def test_a_bad_index_ends_a_loop(host, tmp_path):
    def walk(table, ids):
        return aj.scan(lambda total, at: (total @ table + table[at], None), table[0], ids)[0]

    table = np.eye(99, dtype=np.float32)
    host.call(tmp_path, walk, table, np.array([1, 99, 2]), status=INDEX_OUT_OF_RANGE)


def test_outputs_that_no_kernel_computes(host, tmp_path):
    x, known = np.int16([1, 2, 3]), aj.asarray([4.0, 5.0])
    outputs = host.call(tmp_path, lambda x, none: [x, x, known, 2 * known, none], x, x[:0])
    assert [each.tolist() for each in outputs] == [[1, 2, 3], [1, 2, 3], [4, 5], [8, 10], []]


def test_names_are_only_data(host, tmp_path):
    names = ['a"; oops /* \\', "*/ ??/\n#error", "é1\t%s{}"]
    graph = aj.Graph(names[1])
    graph.set_source(names[0])
    graph.set_outputs([graph.input(names[0], ()) + graph.input(names[1], (2, 3))])
    aj.compile_ahead_of_time(graph, tmp_path, output_names=iter(names[2:]))
    source = r"""
    #include "model.h"
    int main(void) {
      const adjoin_aot_port *inputs = model_model()->inputs, *output = model_model()->outputs;
      CHECK(output->rank == 2 && output->shape[1] == 3 && strcmp(output->dtype, "f32") == 0);
      printf("%s|%s|%s|", MODEL_INPUT_0_NAME, MODEL_INPUT_1_NAME, MODEL_OUTPUT_0_NAME);
      printf("%s|%s|%s", inputs[0].name, inputs[1].name, output->name);
    }
    """
    host.link(tmp_path, PRELUDE + source)
    assert host.start(tmp_path).split("|") == names * 2


def test_the_header_says_which_outputs_may_be_in_place(host, tmp_path):
    square = np.ones((5, 5), np.float32)
    graph = aj.trace(lambda a, b: [a.T + b, b * 2], square, square)
    aj.compile_ahead_of_time(graph, tmp_path, donate=["b"])
    source = r"""
    #include "model.h"
    int main(void) {
      float a[25] = {0}, b[25] = {3}, other[25];
      const int donors[] = {MODEL_OUTPUT_0_DONOR, MODEL_OUTPUT_1_DONOR};
      CHECK(donors[0] + donors[1] == 0 && abs(donors[0]) == 1);
      float *first = donors[0] == 1 ? b : other, *second = donors[1] == 1 ? b : other;
      adjoin_aot_instance* it;
      CHECK(adjoin_aot_open(model_model(), "model.weights", 1, &it) == ADJOIN_AOT_OK);
      CHECK(model_run(it, a, b, second, first) == ADJOIN_AOT_BAD_ARGUMENT);
      CHECK(model_run(it, a, b, first, second) == ADJOIN_AOT_OK && first[0] == 3 && second[0] == 6);
    }
    """
    host.link(tmp_path, PRELUDE + source)
    host.start(tmp_path)


def test_a_header_with_other_shapes_does_not_link(host, tmp_path):
    header = Path(aj.compile_ahead_of_time(aj.trace(aj.exp, np.ones(3)), tmp_path).header)
    stale = header.read_text()
    aj.compile_ahead_of_time(aj.trace(aj.exp, np.ones(4)), tmp_path)
    header.write_text(stale)
    assert "undefined" in host.link(tmp_path, RUN_FILES, status=1)


def test_the_files_depend_on_the_model_alone(tmp_path, rng):
    weight = aj.asarray(rng.normal(size=(37, 21)))
    for folder in "ab":
        graph = aj.trace(lambda x: x @ weight, np.ones((5, 37)))
        aj.compile_ahead_of_time(graph, tmp_path / folder / "deep")
    first, second = (sorted((tmp_path / folder / "deep").iterdir()) for folder in "ab")
    assert len(first) == 5
    assert list(map(Path.read_bytes, first)) == list(map(Path.read_bytes, second))


def test_the_library_may_work_on_weights_beforehand(host, tmp_path, rng):
    matrix, x = rng.normal(size=(6, 6)) + 4 * np.eye(6), rng.normal(size=6)
    graph = aj.Graph()
    inverse = aj.linalg.inv(graph.param("matrix", (6, 6), aj.float64))
    graph.set_outputs([inverse @ graph.input("x", (6,), aj.float64)])
    aj.compile_ahead_of_time(graph, tmp_path, {"matrix": matrix})
    assert_allclose(host.run(tmp_path, [x], [x])[0], np.linalg.solve(matrix, x), 1e-10)


def printing(x):
    aj.debug.print("{}", x)
    return x


@pytest.mark.parametrize(
    ("function", "step"),
    [
        (aj.linalg.cholesky, "cholesky"),
        (lambda x: aj.pure_callback(np.sin, x, x), "callback"),
        (lambda x: aj.fori_loop(0, 3, lambda _, x: printing(x), x), "print|callback"),
    ],
)
def test_steps_that_need_the_library_are_refused(function, step, tmp_path):
    with pytest.raises(aj.UnsupportedError, match=f"need the Adjoin library.*({step})"):
        aj.compile_ahead_of_time(aj.trace(function, np.eye(40)), tmp_path / "out")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("options", "error", "text"),
    [
        ({"target": "riscv64-linux-gnu"}, aj.UnsupportedError, "aarch64-linux-gnu"),
        ({"target": "aarch64-apple-darwin"}, aj.UnsupportedError, "darwin"),
        ({"target": "x86_64-linux-gnux32"}, aj.UnsupportedError, "gnux32"),
        ({"target": "aarch64-linux-gnu", "cpu": "avx2"}, aj.UnsupportedError, "neon, neon-dotprod"),
        ({"target": 3}, aj.ArgumentError, "str"),
        ({"name": "../up"}, aj.ArgumentError, "letters"),
        ({"name": "9lives"}, aj.ArgumentError, "letters"),
        ({"name": "adjoin_aot"}, aj.ArgumentError, "runtime"),
        ({"output_names": ["a", "b"]}, aj.ArgumentError, "each of 1 outputs"),
        ({"params": {}}, aj.BindingError, '"w"'),
        ({"params": {"w": [1, 2], "v": 1}}, aj.BindingError, '"v"'),
        ({"params": {"w": [1, 2, 3]}}, aj.ShapeError, '"w"'),
    ],
)
def test_bad_options_write_nothing(options, error, text, tmp_path):
    graph = aj.Graph()
    graph.set_outputs([graph.input("x", (2,)) * graph.param("w", (2,))])
    with pytest.raises(error, match=text):
        aj.compile_ahead_of_time(graph, tmp_path, **{"params": {"w": [1, 2]}, **options})
    assert list(tmp_path.iterdir()) == []


def test_the_command_takes_shapes_from_files(host, tmp_path, monkeypatch, rng):
    monkeypatch.chdir(tmp_path)
    onnx.save(linear_model(rng), "linear.onnx")
    np.save("x.npy", x := rng.standard_normal((7, 5), np.float32))
    text = output_of(COMMAND, "compile", "linear.onnx", "-o", ".", "--input", "x.npy")
    assert "x: f32[7, 5]" in text
    expected = reference_outputs("linear.onnx", {"x": x})
    for found, wanted in zip(host.run(tmp_path, [x], expected), expected, strict=True):
        assert_allclose(found, wanted, 1e-5, 1e-6)
    words = ["linear.onnx", "--dimension", 7, "-o", "x.npy/out"]
    assert "x.npy" in output_of(COMMAND, "compile", *words, status=1)


def test_the_command_makes_up_no_shape(host, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    inputs = [port("x", [6]), port("shape", [2], np.int64)]
    nodes = [make_node("Reshape", ["x", "shape"], ["y"])]
    onnx.save(make_model(nodes, inputs, [port("y", ["rows", "columns"])]), "reshape.onnx")
    error = output_of(COMMAND, "compile", "reshape.onnx", "-o", ".", status=1)
    assert "'shape' determine a shape" in error
    np.save("shape.npy", np.array([2, 3]))
    report = compile_file("reshape.onnx", "-o", ".", "--input", "shape=shape.npy")
    assert [each["name"] for each in report["inputs"]] == ["x"]
    x = np.arange(6, dtype=np.float32)
    assert_array_equal(host.run(tmp_path, [x], [x.reshape(2, 3)])[0], x.reshape(2, 3))


def test_the_command_takes_a_saved_program(host, tmp_path, rng):
    weight, x = rng.standard_normal((2, 37, 37), np.float32)
    graph = aj.trace(lambda x: aj.fori_loop(0, 3, lambda _, y: aj.tanh(y @ weight / 9), x), x)
    aj.Session().compile(graph).save(tmp_path / "loop.adjoin")
    compile_file(tmp_path / "loop.adjoin", "-o", tmp_path)
    expected = np.tanh(np.tanh(np.tanh(x @ weight / 9) @ weight / 9) @ weight / 9)
    assert_allclose(host.run(tmp_path, [x], [x])[0], expected, 1e-5, 1e-6)
