"""Saving programs and loading them again. test_saved_files.py has the format and bad files."""

import gc
import signal
import sys
import textwrap
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.helper import make_node

import adjoin as aj
import saved_format
from linalg_table import LINALG_ROWS
from mamba_table import MAMBA_ROWS
from onnx_models import linear_model, make_model, port, reference_outputs
from processes import execute
from signal_table import SIGNAL_ROWS
from solver_table import SOLVER_ROWS
from sparse_table import SPARSE_ROWS


@pytest.fixture
def path(tmp_path):
    return tmp_path / "program.adjoin"


def reloaded(program, path, **options):
    program.save(path)
    return aj.load_program(path, **options)


def assert_same(actual, expected):
    for one, other in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(np.asarray(one), np.asarray(other), strict=True)


def linear_graph():
    graph = aj.Graph("linear")
    x, w = graph.input("x", (5, 37)), graph.param("w", (37, 51))
    graph.set_source("product")
    product = x @ w
    graph.set_source("")
    graph.set_outputs([aj.tanh(product + graph.param("b", (51,)))])
    return graph


def linear_arrays(rng):
    return [rng.standard_normal(shape, np.float32) / 4 for shape in [(5, 37), (37, 51), (51,)]]


@pytest.mark.software_cases
@pytest.mark.parametrize("precision", ["f32", "f16"])
def test_a_program_gives_the_same_bits_after_loading(device, precision, path, rng):
    x, w, b = linear_arrays(rng)
    program = aj.Session(device, precision).compile(linear_graph())
    given = w.copy()
    program.set_params({"w": given, "b": b})
    given[:] = 0
    loaded = reloaded(program, path, device=device)
    assert (loaded.inputs(), loaded.params()) == (program.inputs(), program.params())
    on_host = [aj.device_put(each.run([x]), "cpu") for each in (loaded, program)]
    assert_same(*on_host)
    tolerance = 1e-5 if precision == "f32" else 5e-3
    np.testing.assert_allclose(on_host[0][0], np.tanh(x @ w + b), atol=tolerance)
    np.testing.assert_allclose(aj.load_program(path).run([x])[0], on_host[0][0], atol=tolerance)


# The C++ tests take every primitive and composite through a file. These are the rest.
@pytest.mark.parametrize(
    "row",
    SIGNAL_ROWS[::4] + MAMBA_ROWS + LINALG_ROWS + SPARSE_ROWS + SOLVER_ROWS,
    ids=lambda row: row.name,
)
def test_operations_and_their_transforms(row, path, rng):
    dtype = aj.float64 if aj.float64 in row.dtypes else row.dtypes[0]
    operands = row.operands(rng, dtype, smooth=True)

    def loss(operands):
        result = row.function(*operands)
        return aj.sum(aj.astype(result, aj.float64) ** 2), result

    def transformed(*operands):
        batches = [aj.stack([x, x]) for x in operands]
        return aj.vmap(aj.grad(loss, has_aux=True))(batches)

    program = aj.jit(transformed if dtype == aj.float64 else row.function).program(*operands)
    assert_same(reloaded(program, path).run(operands), program.run(operands))


def test_a_sparse_system_without_rows(path):
    def solved(values, b):
        matrix = aj.sparse.CSR(values, np.zeros(0, np.int32), np.zeros(1, np.int32), (0, 0))
        x = aj.sparse.solve(matrix, b)
        return aj.sum(x), x

    nothing = [np.zeros(0)] * 2
    program = aj.jit(aj.grad(solved, has_aux=True)).program(*nothing)
    assert_same(reloaded(program, path).run(nothing), nothing)


def test_a_jitted_function_takes_what_it_captured(path, rng):
    x, w, b = linear_arrays(rng)
    jitted = aj.jit(lambda batch, scale: {"y": batch["x"] @ w * scale, "z": b}, static_argnums=1)
    loaded = reloaded(jitted.program({"x": x}, 2), path)
    y, z = loaded.run({"batch.x": x})
    np.testing.assert_allclose(y, x @ w * 2, atol=1e-5)
    np.testing.assert_array_equal(z, b)


def test_a_model_keeps_its_names_and_precision(path, rng, tmp_path):
    onnx.save(linear_model(rng), tmp_path / "linear.onnx")
    x = rng.standard_normal((7, 5), np.float32)
    aj.load_onnx(tmp_path / "linear.onnx").save(path, {"x": x.shape})
    loaded = reloaded(aj.load_program(path.read_bytes(), threads=1), path)
    assert [each.name for each in loaded.outputs()] == ["y", "z"]
    expected = reference_outputs(str(tmp_path / "linear.onnx"), {"x": x})
    for actual, wanted in zip(loaded.run({"x": x}), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=1e-5, atol=1e-6)
    assert saved_format.decode(path.read_bytes()).options["dynamic_axes.x"] == ("integers", [0])

    halved = aj.load_onnx(tmp_path / "linear.onnx", precision="bf16")
    halved.save(path, {"x": x.shape})
    assert_same(aj.load_program(path).run({"x": x}), halved(x=x).values())


def test_inputs_that_determine_a_shape_become_constants(path, tmp_path):
    inputs = [port("x", ["n"]), port("start", ["one"], np.int64), port("end", [1], np.int64)]
    nodes = [make_node("Slice", ["x", "start", "end"], ["part"])]
    nodes += [make_node("Add", ["start", "end"], ["total"])]
    outputs = [port("part", ["m"]), port("total", [1], np.int64)]
    onnx.save(make_model(nodes, inputs, outputs), tmp_path / "slice.onnx")
    model, x = aj.load_onnx(tmp_path / "slice.onnx"), np.arange(6, dtype=np.float32)
    with pytest.raises(aj.UnsupportedError, match="elements of 'end'"):
        model.save(path, {"x": x.shape}, values={"start": [1]})

    model.save(path, {"x": x.shape}, values={"start": [1], "end": [4]})
    program = aj.load_program(path)
    assert [each.tolist() for each in program.run({"x": x})] == [[1, 2, 3], [5]]
    with pytest.raises(aj.BindingError, match="start"):
        program.run({"x": x, "start": np.array([3])})


def test_the_encoder(model_path, path, rng):
    model = aj.load_onnx(model_path)
    ids = rng.integers(1000, 20000, (2, 11))
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
    graph = model.graph(dict.fromkeys(inputs, ids.shape))
    program = aj.Session().compile(graph, dynamic_axes=model.dynamic_axes)
    program.set_params(model.params)
    assert_same(reloaded(program, path).run(inputs), model(**inputs).values())
    file = saved_format.decode(path.read_bytes())
    for name, weight in model.params.items():
        assert file.tensors[file.params[name]][1] == np.asarray(weight).tobytes(), name


def test_options_that_change_meaning_are_kept(path, rng):
    x, w, b = linear_arrays(rng)
    results = []
    for pinned in ([], ["product"]):
        policy = aj.PrecisionPolicy(products="bf16", pinned=pinned)
        program = aj.Session(policy=policy).compile(linear_graph())
        program.set_params({"w": w, "b": b})
        results += reloaded(program, path).run([x])
        assert_same(results[-1:], program.run([x]))
    assert not np.array_equal(*results)

    loaded = reloaded(aj.jit(aj.log, donate_argnums=0, check_finite=True).program(x), path)
    donated = aj.abs(x)
    np.testing.assert_allclose(loaded.run([donated])[0], np.log(np.abs(x)), atol=1e-6)
    with pytest.raises(aj.ArgumentError, match="donated"):
        np.asarray(donated + 1)
    with pytest.raises(aj.FloatingPointError):
        loaded.run([x])


def test_parameters_may_be_missing_and_may_change(path, rng):
    x, w, b = linear_arrays(rng)
    graph = linear_graph()
    program = aj.Session().compile(graph)
    graph.set_outputs([graph.input("later", ())])
    program.set_param("w", 2 * w)
    program.set_param("w", w)
    loaded = reloaded(program, path)
    with pytest.raises(aj.BindingError, match='"b"'):
        loaded.run([x])
    loaded.set_param("b", b)
    np.testing.assert_allclose(loaded.run([x])[0], np.tanh(x @ w + b), atol=1e-5)


def test_a_weight_that_is_rounded_to_one_half_and_then_the_other(path):
    graph = aj.Graph()
    w = aj.astype(aj.astype(graph.param("w", (2, 2)), "f16"), "f32")
    graph.set_outputs([graph.input("x", (2, 2)) + aj.astype(w.T, "bf16")])
    program = aj.Session().compile(graph)
    # The largest f16 rounds up, to a bf16 that is beyond it.
    program.set_param("w", np.float32([[65504, 1], [2, 3]]))
    outputs = reloaded(program, path).run([np.zeros((2, 2), np.float32)])
    assert_same(outputs, [np.float32([[65536, 2], [1, 3]])])


def test_weights_are_mapped_and_outlive_their_file(path):
    table = np.arange(1 << 16, dtype=np.float32)
    loaded = reloaded(aj.jit(lambda at: aj.take(table, at)).program(np.array([5])), path)
    assert str(path) in Path("/proc/self/maps").read_text()
    aj.jit(aj.negative).program(table).save(path)
    assert_same(loaded.run([[60000]]), [table[[60000]]])
    del loaded
    gc.collect()
    assert str(path) not in Path("/proc/self/maps").read_text()


def test_a_solver_still_warns(path):
    matrix = aj.sparse.CSR(np.arange(1.0, 5), np.arange(4), np.arange(5), (4, 4))
    solve = aj.vmap(lambda b: aj.sparse.cg(matrix, b, max_iter=1))
    b = np.array([[1.0, 0, 0, 0], [1, 1, 1, 1]])
    loaded = reloaded(aj.jit(solve).program(b), path)
    with pytest.warns(aj.sparse.ConvergenceWarning, match="max_iter after 1") as caught:
        loaded.run([b])
    assert len(caught) == 1


def test_callbacks_and_collectives_are_refused_by_name(path):
    def printing(x):
        return aj.scan(lambda c, item: (aj.debug.print("{}", item) or c, item), 0.0, x)[1]

    path.write_text("old")
    x = np.ones(3, np.float32)
    with pytest.raises(aj.UnsupportedError, match=r"cannot save callback"):
        aj.jit(printing).program(x).save(path)
    with pytest.raises(aj.UnsupportedError, match=r"cannot save pure_callback"):
        aj.jit(lambda x: aj.pure_callback(np.sin, x, x)).program(x).save(path)
    with pytest.raises(aj.UnsupportedError, match=r"cannot save all_gather"):
        aj.jit(aj.distributed.all_gather).program(x).save(path)
    assert path.read_text() == "old"


def test_custom_operations_must_be_given(path):
    # It has the name of a built-in operation.
    def make():
        return aj.CustomOp("add", lambda x, **_: x, cpu=lambda x, by, unit: x + by[1] * len(unit))

    op, x = make(), np.ones(3, np.float32)
    aj.jit(lambda x: op(x, by=(1, 2), unit="cm") + x).program(x).save(path)
    with pytest.raises(aj.UnsupportedError, match='custom operation "add"'):
        aj.load_program(path)
    assert_same(aj.load_program(path, custom_ops=[make()]).run([x]), [x * 6])
    other = aj.CustomOp("add", lambda x, **_: aj.ShapeDtypeStruct((2,), x.dtype))
    with pytest.raises(aj.FormatError, match="does not give the types that it declares"):
        aj.load_program(path, custom_ops=[other])
    with pytest.raises(aj.ArgumentError, match="list of CustomOp"):
        aj.load_program(path, custom_ops=op)
    twin = make()
    with pytest.raises(aj.UnsupportedError, match="two different custom operations"):
        aj.jit(lambda x: twin(op(x, by=(1, 2), unit=""), by=(1, 2), unit="")).program(x).save(path)


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_failed_save_leaves_the_old_file_and_no_other(is_killed, path):
    script = f"""
        import resource, signal
        w = aj.ones(1 << 16)
        program = aj.jit(lambda x: x * w).program(1.0)
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL if {is_killed} else signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 16, 1 << 16))
        program.save({str(path)!r})
    """
    path.write_text("old")
    code = "import adjoin as aj" + textwrap.dedent(script)
    result = execute(sys.executable, "-c", code, status=-signal.SIGXFSZ if is_killed else 1)
    assert is_killed or "FileError: cannot write" in result.stderr
    assert [each.read_text() for each in path.parent.iterdir()] == ["old"]
