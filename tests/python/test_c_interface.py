"""include/adjoin/adjoin.h, from C and from ctypes."""

import ctypes
from concurrent.futures import ThreadPoolExecutor
from ctypes import POINTER, byref, c_char_p, c_int32, c_int64, c_size_t, c_void_p, sizeof
from pathlib import Path

import numpy as np
import pytest

import adjoin as aj
from c_programs import STRICT
from onnx_models import linear_model, reference_outputs
from processes import BUILD, ROOT, built_example, execute

LIBRARY = BUILD / "src" / "libadjoin.so"
# These numbers are a promise.
OK, BINDING, UNSUPPORTED = 0, 4, 12
DTYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64 "
DTYPES += "complex64 complex128 q8_0 q4_0 q4_1 q5_0 q5_1 q2_k q3_k q4_k q5_k q6_k"
CODES = {name: code for code, name in enumerate(DTYPES.split(), start=1)}


class Tensor(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("name", c_char_p),
        ("dtype", c_int32),
        ("rank", c_int32),
        ("shape", POINTER(c_int64)),
        ("data", c_void_p),
        ("size_bytes", c_size_t),
    )


class LaterTensor(Tensor):
    _fields_ = (("later", c_int64),)


class Options(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("device", c_char_p),
        ("precision", c_char_p),
        ("threads", c_int64),
        ("memory_limit", c_int64),
        ("input_shapes", POINTER(Tensor)),
        ("input_shape_count", c_size_t),
    )


@pytest.fixture(scope="module")
def library():
    loaded = ctypes.CDLL(str(LIBRARY))
    loaded.adjoin_last_error.restype = loaded.adjoin_version.restype = c_char_p
    loaded.adjoin_run.argtypes = c_void_p, c_void_p, c_size_t, c_void_p, c_size_t
    loaded.adjoin_set_params.argtypes = c_void_p, c_void_p, c_size_t
    loaded.adjoin_describe_input.argtypes = c_void_p, c_size_t, c_void_p
    loaded.adjoin_load_from_memory.argtypes = c_char_p, c_size_t, c_void_p, c_void_p
    return loaded


def tensors(kind=Tensor, /, **arrays):
    def view(name, x):
        shape = (c_int64 * x.ndim)(*x.shape)
        code = CODES[x.dtype.name]
        return kind(sizeof(kind), name.encode(), code, x.ndim, shape, x.ctypes.data, x.nbytes)

    return (kind * len(arrays))(*(view(*item) for item in arrays.items()))


def load(library, data, status=OK, **members):
    program, options = c_void_p(), Options(sizeof(Options), **members)
    given = library.adjoin_load_from_memory(data, len(data), byref(options), byref(program))
    assert given == status, library.adjoin_last_error()
    return program


@pytest.fixture
def saved(tmp_path):
    """What c_interface_test.c expects."""
    graph = aj.Graph()
    x, at = graph.input("x", (2, 3)), graph.input("at", (), aj.int64)
    y = x @ graph.param("w", (3, 2))
    graph.set_outputs([y, y[at]])
    program = aj.Session().compile(graph)
    program.set_param("w", [[1, 0], [0, 1], [1, 1]])
    program.save(tmp_path / "product.adjoin")
    return tmp_path / "product.adjoin"


def test_from_c(saved, tmp_path):
    source, test = Path(__file__).with_name("c_interface_test.c"), tmp_path / "test"
    flags = ["-std=c99", *STRICT, f"-I{ROOT / 'include'}"]
    execute("cc", *flags, source, LIBRARY, f"-Wl,-rpath,{LIBRARY.parent}", "-o", test)
    assert execute(test, saved, tmp_path / "again.adjoin").stdout == f"{aj.__version__}\n"


def test_the_example(saved):
    lines = built_example("run_model", saved).stdout.splitlines()
    assert lines[1:3] == ["input at []", "output  [2, 2] starts with 0"]


@pytest.mark.software_cases
def test_an_onnx_model_from_several_threads(library, device, rng):
    proto = linear_model(rng)
    model = proto.SerializeToString()
    batches = rng.standard_normal((8, 7, 5), np.float32)
    load(library, model, BINDING)
    assert b"input_shapes" in library.adjoin_last_error()
    assert b"x" in library.adjoin_last_error()
    shapes = tensors(x=batches[0])
    program = load(library, model, device=device.encode(), input_shapes=shapes, input_shape_count=1)

    def run(x):
        y, z = np.empty((7, 3), np.float32), np.empty(7, np.float32)
        assert library.adjoin_run(program, tensors(x=x), 1, tensors(z=z, y=y), 2) == OK
        assert library.adjoin_last_error() == b""  # The failure above was another thread's.
        return y, z

    with ThreadPoolExecutor(4) as pool:
        for x, outputs in zip(batches, pool.map(run, batches), strict=True):
            for actual, wanted in zip(outputs, reference_outputs(proto, {"x": x}), strict=True):
                np.testing.assert_allclose(actual, wanted, rtol=1e-5, atol=1e-6)
    library.adjoin_free(program)


def test_every_dtype_has_its_number(library, tmp_path):
    graph = aj.Graph()
    inputs = [graph.input(dtype.name.rstrip("_"), (256,), dtype) for dtype in aj.DType]
    graph.set_outputs(inputs[:1])
    aj.Session().compile(graph).save(tmp_path / "all.adjoin")
    program = load(library, (tmp_path / "all.adjoin").read_bytes())
    found = {}
    for index in range(len(inputs)):
        tensor = Tensor(sizeof(Tensor))
        assert library.adjoin_describe_input(program, index, byref(tensor)) == OK
        found[tensor.name.decode()] = tensor.dtype
    assert found == CODES
    library.adjoin_free(program)


def test_structs_may_be_those_of_a_later_release(library, saved):
    program = load(library, saved.read_bytes())
    described = LaterTensor(sizeof(LaterTensor), later=7)
    assert library.adjoin_describe_input(program, 0, byref(described)) == OK
    assert (described.struct_size, described.name, described.later) == (56, b"x", 0)

    x, at = np.ones((2, 3), np.float32), np.array(1)
    y, row = np.zeros((2, 2), np.float32), np.zeros(2, np.float32)
    inputs, outputs = tensors(LaterTensor, at=at, x=x), tensors(LaterTensor, y=y, row=row)
    outputs[0].name = outputs[1].name = None
    assert library.adjoin_run(program, inputs, 2, outputs, 2) == OK
    np.testing.assert_array_equal(row, [2, 2])
    inputs[1].later = 1
    assert library.adjoin_run(program, inputs, 2, outputs, 2) == UNSUPPORTED
    library.adjoin_free(program)


def test_a_long_message_is_cut_between_characters(library, saved):
    program, w = load(library, saved.read_bytes()), np.ones((3, 2), np.float32)
    for name in ("é" * 5000, "a" + "é" * 5000):
        assert library.adjoin_set_params(program, tensors(**{name: w}), 1) == BINDING
        assert library.adjoin_last_error().decode().endswith("é")
    library.adjoin_free(program)
