"""Bad input gets a typed error that says what is wrong, and leaves everything usable."""

import numpy as np
import pytest

import adjoin as aj

pytestmark = pytest.mark.software_cases(1)

ONES = np.ones(3, np.float32)


@pytest.fixture
def graph():
    graph = aj.Graph()
    graph.set_outputs([graph.input("data", 3) * graph.param("scale", 3) + graph.param("shift", ())])
    return graph


@pytest.fixture
def program(graph, device):
    program = aj.Session(device).compile(graph)
    program.set_params({"scale": 2 * ONES, "shift": 1.0})
    yield program
    assert program.run({"data": ONES})[0].tolist() == [3, 3, 3]


@pytest.mark.parametrize(
    ("error", "builtin"),
    [
        (aj.ShapeError, ValueError),
        (aj.DTypeError, TypeError),
        (aj.BindingError, KeyError),
        (aj.ArgumentError, ValueError),
        (aj.GraphError, ValueError),
        (aj.TracerError, TypeError),
        (aj.IndexError, IndexError),
        (aj.DeviceError, RuntimeError),
        (aj.MemoryError, MemoryError),
        (aj.FileError, OSError),
        (aj.FormatError, ValueError),
        (aj.UnsupportedError, NotImplementedError),
        (aj.InternalError, RuntimeError),
    ],
)
def test_errors_are_also_builtins(error, builtin):
    assert issubclass(error, aj.Error)
    assert issubclass(error, builtin)
    assert str(error("words")) == "words"


@pytest.mark.parametrize(
    ("inputs", "error", "message"),
    [
        ({}, aj.BindingError, "data"),
        ({"date": ONES}, aj.BindingError, "date"),
        ({"data": ONES, "scale": ONES}, aj.BindingError, "scale"),
        ([ONES, ONES], aj.BindingError, "data"),
        (ONES, aj.BindingError, "dict"),
        ({"data": ONES[:2]}, aj.ShapeError, r"\[3\].*\[2\]"),
        ({"data": np.ones(3)}, aj.DTypeError, "f32.*f64"),
        ({"data": "abc"}, aj.DTypeError, "str"),
        ({"data": None}, aj.DTypeError, "None"),
        ({"data": ONES.astype(complex)}, aj.DTypeError, "f32.*c128"),
        ({"data": [[1], [1, 2]]}, aj.ShapeError, "one shape"),
    ],
)
def test_bad_inputs(program, inputs, error, message):
    with pytest.raises(error, match=message):
        program.run(inputs)


@pytest.mark.parametrize(
    ("bad", "error"),
    [
        ({"shiftt": 0.0}, aj.BindingError),
        ({"shift": ONES}, aj.ShapeError),
        ({"shift": np.int8(0)}, aj.DTypeError),
    ],
)
def test_one_bad_parameter_changes_none(program, bad, error):
    with pytest.raises(error, match="shift"):
        program.set_params({"scale": ONES, **bad})


def test_a_parameter_that_is_not_set(graph):
    with pytest.raises(aj.BindingError, match="scale"):
        aj.Session().compile(graph).run({"data": ONES})


@pytest.mark.parametrize(
    ("outputs", "error"),
    [
        ([], aj.BindingError),
        ([np.zeros(4, np.float32)], aj.ShapeError),
        ([np.zeros(3)], aj.DTypeError),
        ([np.zeros(6, np.float32)[::2]], aj.ArgumentError),
        ([np.zeros(3, ">f4")], aj.ArgumentError),
        ([np.frombuffer(bytes(12), np.float32)], aj.ArgumentError),
        ([[0.0, 0.0, 0.0]], aj.ArgumentError),
        ([ONES], aj.ArgumentError),
    ],
)
def test_bad_output_buffers(program, outputs, error):
    with pytest.raises(error, match="run_into"):
        program.run_into({"data": ONES}, outputs)


def test_bad_graphs(graph):
    (x,) = graph.inputs()
    with pytest.raises(aj.ShapeError, match=r"\[3\].*\[4\]"):
        x + graph.input("longer", 4)
    with pytest.raises(aj.GraphError):
        x + aj.Graph().input("x", 3)
    with pytest.raises(aj.BindingError, match="data"):
        graph.input("data", 3)
    with pytest.raises(aj.GraphError):
        aj.Session().compile(aj.Graph())
    with pytest.raises(aj.BindingError, match="absent"):
        aj.graph.grad(graph, ["absent"])
    graph.verify()


def test_bad_sessions(graph):
    for name in ("tpu", "cuda:99", "cpu:x", 0):
        with pytest.raises(aj.DeviceError):
            aj.Session(name)
    with pytest.raises(aj.DeviceError):
        aj.jit(aj.sin, device="cuda:99")
    with pytest.raises(aj.ArgumentError, match="f8"):
        aj.Session(precision="f8")
    with pytest.raises(aj.MemoryError):
        aj.Session(memory_limit=1).compile(graph)


@pytest.mark.parametrize("call", [lambda function: function, aj.jit], ids=["at once", "jitted"])
@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda x: x @ aj.ones((2, 2)), aj.ShapeError),
        (lambda x: x.reshape(2, -1), aj.ShapeError),
        (lambda x: x.reshape(1.5), aj.ShapeError),
        (lambda x: x.sum(1), aj.ShapeError),
        (lambda x: aj.pad(x, [(1, 1), (1, 1)]), aj.ShapeError),
        (lambda x: aj.zeros(-1), aj.ShapeError),
        (lambda x: x.astype("complex32"), aj.DTypeError),
        (lambda x: x.astype(aj.uint8) + 300, aj.DTypeError),
        (lambda x: aj.pad(x.astype(aj.uint8), 1, constant_values=300), aj.DTypeError),
        (lambda x: aj.add(x.astype(aj.int8), [1, -200, 1]), aj.DTypeError),
        (lambda x: x.astype(aj.int64) + 2**63, aj.DTypeError),
        (lambda x: x + 2**70, aj.DTypeError),
        (lambda x: x + None, aj.DTypeError),
        (lambda x: x + "1", aj.DTypeError),
        (lambda x: aj.asarray([1, 300], aj.uint8), aj.DTypeError),
        (lambda x: x[x], aj.DTypeError),
        (lambda x: x[3], aj.IndexError),
        (lambda x: x[0, 0], aj.IndexError),
        (lambda x: x[[0, -4]], aj.IndexError),
        (lambda x: x[::0], aj.ArgumentError),
        (lambda x: aj.concat([]), aj.ArgumentError),
        (lambda x: aj.take(x, [0], mode="wrap"), aj.ArgumentError),
        (lambda x: x & x, aj.DTypeError),
    ],
)
def test_bad_operations(call, function, error):
    with pytest.raises(error):
        call(function)(aj.ones(3))
    assert (aj.ones(3) + 1).tolist() == [2, 2, 2]


@pytest.mark.parametrize(
    "function",
    [
        aj.add,
        lambda x, n: aj.where(x > 0, x + n, n),
        lambda x, n: x + aj.full_like(x, n),
        lambda x, n: x + aj.pad(x, 1, constant_values=n)[0],
    ],
)
@pytest.mark.parametrize(
    "wrap",
    [
        lambda f: f,
        aj.jit,
        lambda f: aj.jit(lambda x, n: aj.jit(f)(x, n)),
        lambda f: aj.jit(lambda x, n: aj.jit(f)(x, n), static_argnums=1),
    ],
    ids=["eager", "argument", "nested", "static"],
)
def test_an_integer_never_wraps_to_fit_an_array(function, wrap):
    call, x = wrap(function), aj.ones(1, aj.uint8)
    assert call(x, 254).tolist() == [255]
    for number in (256, -1):
        with pytest.raises(aj.DTypeError, match=str(number)):
            call(x, number)
    assert call(x, 0).tolist() == [1]


@pytest.mark.parametrize("call", [lambda function: function, aj.jit], ids=["at once", "jitted"])
def test_integers_past_int64_keep_their_value(call):
    assert call(aj.add)(aj.ones(1, aj.uint64), 2**63).tolist() == [2**63 + 1]
    assert call(aj.add)(2**63, 1).item() == 2**63 + 1
    assert call(aj.multiply)(aj.ones(1), 2**63).tolist() == [2.0**63]


@pytest.mark.parametrize(
    "options", [{"threads": 2.5}, {"threads": 10**12}, {"memory_limit": 1e9}, {"threads": -1}]
)
def test_bad_session_options(options):
    with pytest.raises(aj.ArgumentError, match=next(iter(options))):
        aj.Session(**options)


def test_an_index_out_of_range_at_run_time(device):
    lookup = aj.jit(lambda x, i: x[i], device=device)
    with pytest.raises(aj.IndexError, match="7"):
        lookup(ONES, np.array([0, 7]))
    assert lookup(ONES, np.array([0, -3])).tolist() == [1, 1]


@pytest.mark.parametrize(
    ("function", "advice"),
    [
        (lambda x: 1 if x > 0 else 0, "adjoin.where"),
        (range, "static_argnums"),
        (aj.zeros, "static_argnums"),
        (float, "number"),
        (np.sin, "NumPy"),
    ],
)
def test_python_cannot_read_a_traced_value(function, advice):
    with pytest.raises(aj.TracerError, match=advice):
        aj.jit(function)(1)


def test_a_value_that_outlives_its_trace():
    leaked = []
    aj.jit(leaked.append)(ONES)
    with pytest.raises(aj.GraphError, match=r"append.*escaped from a traced function"):
        aj.jit(lambda x: x + leaked[0])(ONES)


def test_bad_arguments_of_a_jitted_function():
    with pytest.raises(aj.DTypeError, match="static_argnums"):
        aj.jit(lambda mode: 1)("fast")
    with pytest.raises(aj.ArgumentError, match="hashable"):
        aj.jit(lambda shape: 1, static_argnums=0)([2, 3])
    endless = []
    endless.append(endless)
    with pytest.raises(RecursionError):
        aj.jit(lambda x: x)(endless)


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda: aj.grad(aj.sin)(ONES), aj.ShapeError),
        (lambda: aj.grad(lambda x: (x, x))(1.0), aj.ShapeError),
        (lambda: aj.grad(aj.sin)(1), aj.DTypeError),
        (lambda: aj.grad(lambda x: x > 0)(1.0), aj.DTypeError),
        (lambda: aj.grad(aj.sin, argnums=1)(1.0), aj.ArgumentError),
        (lambda: aj.grad(aj.sin, has_aux=True)(1.0), aj.ArgumentError),
        (lambda: aj.jvp(aj.sin, ONES, ONES), aj.ArgumentError),
        (lambda: aj.jvp(aj.sin, (ONES,), (ONES, ONES)), aj.ArgumentError),
        (lambda: aj.hvp(aj.sum, ONES, ONES[:2]), aj.ShapeError),
        (lambda: aj.hvp(aj.sum, ONES, np.ones(3)), aj.DTypeError),
    ],
)
def test_bad_derivatives(call, error):
    with pytest.raises(error):
        call()


def test_a_callback_that_is_no_function_is_refused_when_traced():
    with pytest.raises(aj.ArgumentError, match="expected a function"):
        aj.trace(lambda x: aj.debug.callback("x is {}", x), ONES)


def test_an_exception_in_a_callback_reaches_the_caller(device):
    def function(x):
        aj.debug.callback(lambda x: 1 / x.item(), x)
        return x

    jitted = aj.jit(function, device=device)
    with pytest.raises(ZeroDivisionError):
        jitted(0)
    assert jitted(2).item() == 2
