""".npy files against NumPy, through the command, which reads and writes them."""

import io
from pathlib import Path

import numpy as np
import onnx
import pytest

from onnx_models import make_model, port
from processes import adjoin, adjoin_error, adjoin_json

DTYPES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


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
