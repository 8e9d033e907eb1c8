"""Other libraries' tensors. The extension reads plain buffers itself, and the rest through here."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from adjoin import _core
from adjoin._dtypes import DType, as_dtype
from adjoin._errors import ArgumentError, DTypeError

if TYPE_CHECKING:
    from adjoin._array import Array

_DLPACK_CUDA_DEVICES = (2, 13)
_LEGACY_DEFAULT_STREAM = 1


def read_dlpack(tensor: Any, *, writable: bool = False) -> Array:
    """Borrows the tensor if it is dense, and otherwise copies it."""
    device_type, _ = tensor.__dlpack_device__()
    # The producer orders its work before this stream, and ours wait for it.
    stream = {"stream": _LEGACY_DEFAULT_STREAM} if device_type in _DLPACK_CUDA_DEVICES else {}
    try:
        capsule = tensor.__dlpack__(max_version=(1, 0), **stream)
    except TypeError:
        capsule = tensor.__dlpack__(**stream)
    return _core.from_capsule(capsule, writable)


def read_foreign(tensor: Any) -> Array:
    """Borrows the tensor if it is dense and in the host's byte order, and otherwise copies it."""
    import numpy as np

    if hasattr(tensor, "__dlpack__") and not isinstance(tensor, np.ndarray):
        return read_dlpack(tensor)
    if isinstance(tensor, float):
        return _core.filled((), tensor, DType.float64.value)
    if isinstance(tensor, complex):
        return _core.filled((), tensor, DType.complex128.value)
    if not hasattr(tensor, "__array__") and not hasattr(tensor, "__array_interface__"):
        raise DTypeError(
            f"expected an array or a number, got {type(tensor).__name__}; "
            "if it is an argument of a jitted function, name it in static_argnums"
        )
    elements = np.asarray(tensor)
    dtype = as_dtype(elements.dtype)
    if not elements.dtype.isnative:
        elements = elements.astype(elements.dtype.newbyteorder("="))
    if elements.dtype.kind == "c":
        return _core.view(elements)
    return _core.bitcast(_core.view(elements.view(f"u{elements.itemsize}")), dtype.value)


def borrow_output(tensor: Any) -> Array:
    """The caller's own memory, for a program to write to."""
    import numpy as np

    if isinstance(tensor, _core.Storage):
        return _core.view(tensor)
    if isinstance(tensor, np.ndarray) and tensor.flags.writeable:
        array = _core.view(tensor)
    elif hasattr(tensor, "__dlpack__") and not isinstance(tensor, np.ndarray):
        array = read_dlpack(tensor, writable=True)
    else:
        raise ArgumentError(f"run_into: expected a writable array, got {type(tensor).__name__}")
    if not _core.is_borrowed(array) or not getattr(
        getattr(tensor, "dtype", None), "isnative", True
    ):
        raise ArgumentError(
            "run_into: an output must be row-major, aligned and in native byte order"
        )
    return array
