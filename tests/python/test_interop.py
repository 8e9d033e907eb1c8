"""Exchanging arrays with other libraries."""

import array
import copy
import gc
import pickle
import subprocess
import sys
import weakref

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import adjoin as aj


class OnlyDLPack:
    """Hides every other protocol of a tensor."""

    def __init__(self, tensor):
        self.tensor = tensor

    def __dlpack__(self, **options):
        return self.tensor.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.tensor.__dlpack_device__()


class OldDLPack(OnlyDLPack):
    """A producer from before DLPack had versions."""

    def __dlpack__(self, stream=None):
        return self.tensor.__dlpack__(stream=stream)


def unaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


VIEWS = {
    "dense": lambda x: x,
    "transposed": lambda x: x.T,
    "reversed": lambda x: x[::-1, :, ::-2],
    "offset": lambda x: x[1:, 2],
    "broadcast": lambda x: np.broadcast_to(x[0, :, :1], (2, 5, 4)),
    "rank 0": lambda x: x[1, 2, 3, ...],
    "empty": lambda x: x[:, :0],
    "unaligned": unaligned,
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize("wrap", [np.asarray, OnlyDLPack])
def test_any_strides(view, wrap, device, rng):
    x = view(rng.standard_normal((3, 5, 7)))
    assert_array_equal(aj.jit(aj.negative, device=device)(wrap(x)), -x, strict=True)


@pytest.mark.parametrize("dtype", [dtype for dtype in aj.DType if not dtype.is_quantized], ids=str)
@pytest.mark.software_cases(4)
def test_every_dtype_goes_there_and_back(dtype, device, rng):
    x = rng.uniform(0, 100, (3, 5)).astype(dtype).T
    there = aj.device_put(x, device)
    assert there.dtype is dtype
    assert there.dtype == x.dtype
    assert x.dtype == there.dtype
    assert there.tolist() == x.tolist()
    if device in ("cpu", "cuda"):
        shared = [aj.from_dlpack(wrap(there)) for wrap in (OnlyDLPack, OldDLPack)]
    else:
        shared = []
        with pytest.raises(BufferError, match="on the host or on CUDA"):
            there.__dlpack__()
    for back in (there, *shared, copy.deepcopy(there), pickle.loads(pickle.dumps(there))):
        assert back.device == there.device
        assert_array_equal(np.asarray(back), x, strict=True)
    assert aj.asarray(x[0, 0]).dtype is dtype
    if dtype is not aj.bfloat16:
        assert_array_equal(np.from_dlpack(there, device="cpu"), x, strict=True)
        assert_array_equal(aj.from_dlpack(x), x, strict=True)


def test_other_byte_orders_and_buffers():
    assert aj.asarray(np.array([1, 256], ">i4")).tolist() == [1, 256]
    assert aj.asarray(np.array([1, 256], np.longlong)).dtype is aj.int64
    assert aj.asarray(array.array("h", [1, -2])).tolist() == [1, -2]
    assert aj.asarray(np.zeros(2, "i1,f4")["f1"]).tolist() == [0, 0]
    assert memoryview(aj.asarray([[1, 2], [3, 4]])).tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize("dtype", [np.clongdouble, "O", "U1", "M8[s]", "i1,f4", np.longdouble])
def test_other_dtypes_are_refused(dtype):
    with pytest.raises(aj.DTypeError):
        aj.asarray(np.zeros(2, dtype))
    if dtype != "O":
        with pytest.raises(aj.DTypeError):
            aj.asarray(np.zeros(2, dtype)[0])


def test_results_are_read_without_a_copy_and_cannot_be_changed():
    result = aj.arange(5) + 1
    views = [np.asarray(result), np.from_dlpack(result), result.__array__()]
    assert len({view.ctypes.data for view in views}) == 1
    assert not any(view.flags.writeable for view in views)
    for copied in (np.array(result), np.from_dlpack(result, copy=True)):
        copied[:] = 0
    del result
    gc.collect()
    assert [view.tolist() for view in views] == [[1, 2, 3, 4, 5]] * 3


def test_astype_without_a_copy():
    x = aj.ones(3)
    assert aj.astype(x, aj.float32, copy=False) is x
    assert aj.astype(x, aj.float32) is not x
    assert aj.astype(x, aj.int8, copy=False).dtype is aj.int8


def test_astype_to_a_device(device):
    converted = aj.astype(np.float32([1.5, -2]), aj.int8, device=device)
    assert converted.device == aj.Device(device)
    assert np.asarray(converted).tolist() == [1, -2]


def test_reshape_copies_unless_traced():
    assert aj.reshape(aj.ones(4), (2, 2), copy=True).shape == (2, 2)
    assert aj.jit(lambda x: aj.reshape(x, (2, 2), copy=False))(aj.ones(4)).shape == (2, 2)
    with pytest.raises(aj.ArgumentError, match="copy"):
        aj.reshape(aj.ones(4), (2, 2), copy=False)


def test_only_from_dlpack_and_copy_false_share():
    x = np.zeros(3)
    shared = [aj.from_dlpack(x), aj.asarray(x, copy=False)]
    copied = [aj.asarray(x), aj.device_put(x, "cpu"), aj.from_dlpack(x, copy=True)]
    copied.append(aj.jit(lambda x: x)(x))
    x[0] = 1
    assert [y[0].item() for y in shared + copied] == [1, 1, 0, 0, 0, 0]
    with pytest.raises(aj.ArgumentError):
        aj.asarray(x[::2], copy=False)
    with pytest.raises(BufferError):
        aj.from_dlpack(x[::2], copy=False)


@pytest.mark.parametrize("borrow", [aj.from_dlpack, lambda x: aj.asarray(x, copy=False)])
def test_borrowed_memory_lives_as_long_as_it_is_used(borrow):
    x = np.ones(3)
    reference = weakref.ref(x)
    aj.jit(aj.sin)(x)
    capsule = borrow(x).__dlpack__()
    del x
    assert reference() is not None
    del capsule
    assert reference() is None


def test_arrays_behave_as_python_expects(device):
    x = aj.asarray([[1.5, 2.0], [3.0, 4.0]], device=device)
    assert (len(x), x.ndim, x.size, x.T.tolist()) == (2, 2, 4, [[1.5, 3], [2, 4]])
    assert [row.tolist() for row in x] == x.tolist()
    assert (float(x[0, 0]), int(x[1, 1]), bool(x[0, 0] > 2)) == (1.5, 4, False)
    assert ("abc"[aj.asarray(1)], f"{x[0, 0]:.2f}", x == "x") == ("b", "1.50", False)
    assert (np.sum(x).item(), np.max(x).item(), np.mean(x, axis=1).tolist()) == (
        10.5,
        4,
        [1.75, 3.5],
    )
    assert repr(x[0].to_device("cpu")) == "Array([1.5, 2. ], dtype=float32)"
    assert aj.block_until_ready({"x": x})["x"] is x.block_until_ready() is x
    with pytest.raises(aj.ShapeError):
        bool(x)


def test_torch_tensors_are_shared(device):
    torch = pytest.importorskip("torch", reason="PyTorch comes with the bench extra only")
    if device != "cpu" and not (device == "cuda" and torch.cuda.is_available()):
        pytest.skip(f"this build of PyTorch has no {device}")
    tensor = torch.arange(35, device=device).reshape(5, 7).to(torch.bfloat16)
    assert torch.from_dlpack(aj.from_dlpack(tensor)).data_ptr() == tensor.data_ptr()
    for view in (tensor, tensor.T, tensor[1:, ::3]):
        assert torch.equal(torch.from_dlpack(aj.negative(view)), -view)
    graph = aj.trace(aj.negative, tensor)
    output = torch.empty_like(tensor)
    aj.Session(device).compile(graph).run_into([tensor], [output])
    assert torch.equal(output, -tensor)


@pytest.mark.parametrize("dtype", [aj.bool, aj.int32, aj.bfloat16, aj.float32])
def test_jax_reads_arrays(dtype, device):
    theirs = jnp.asarray(aj.asarray([[0, 1, 1]], dtype, device=device))
    assert (theirs.dtype.name, theirs.tolist()) == (str(dtype), [[0, 1, 1]])


def test_importing_loads_nothing_heavy():
    script = "import sys, adjoin; print(sorted({'numpy', 'inspect'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
