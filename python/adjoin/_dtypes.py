"""Element types, and the precision that a program computes in."""

from __future__ import annotations

import enum
from typing import TYPE_CHECKING, Any, TypeAlias

from adjoin import _core
from adjoin._errors import ArgumentError, DTypeError

if TYPE_CHECKING:
    import numpy as np

DTypeLike: TypeAlias = "DType | str | type | np.dtype[Any]"


class DType(enum.Enum):
    """An element type. It equals NumPy's of the same name, and NumPy accepts it as a dtype."""

    bool_ = "bool"
    int8 = "i8"
    int16 = "i16"
    int32 = "i32"
    int64 = "i64"
    uint8 = "u8"
    uint16 = "u16"
    uint32 = "u32"
    uint64 = "u64"
    float16 = "f16"
    bfloat16 = "bf16"
    float32 = "f32"
    float64 = "f64"
    complex64 = "c64"
    complex128 = "c128"
    q8_0 = "q8_0"
    q4_0 = "q4_0"
    q4_1 = "q4_1"
    q5_0 = "q5_0"
    q5_1 = "q5_1"
    q2_k = "q2_k"
    q3_k = "q3_k"
    q4_k = "q4_k"
    q5_k = "q5_k"
    q6_k = "q6_k"

    @property
    def is_quantized(self) -> bool:
        """Whether elements are stored in blocks along the last axis, which `dequantize` reads."""
        return self.value[0] == "q"

    @property
    def block_size(self) -> int:
        """How many elements are stored together: 1, unless the dtype is quantised."""
        return _core.block_of(self.value)[0]

    @property
    def size_bytes(self) -> int:
        """The size of one element, or of one block of a quantised dtype."""
        return _core.block_of(self.value)[1]

    @property
    def dtype(self) -> np.dtype[Any]:
        """NumPy's dtype, which is what `numpy.dtype(self)` reads. bfloat16 needs `ml_dtypes`."""
        import numpy as np

        if self.is_quantized:
            raise DTypeError(f"NumPy has no {self}: apply dequantize or to_blocks first")
        if self is DType.bfloat16:
            try:
                import ml_dtypes  # noqa: F401 (it registers the name with NumPy)
            except ImportError:
                raise DTypeError(
                    "NumPy has no bfloat16: install ml_dtypes, or convert with astype(float32)"
                ) from None
        return np.dtype(str(self))

    def __eq__(self, other: Any) -> bool:
        try:
            return self is as_dtype(other)
        except DTypeError:
            return False

    def __hash__(self) -> int:
        return hash(self.value)

    def __str__(self) -> str:
        return self.name.rstrip("_")

    def __repr__(self) -> str:
        return f"adjoin.{self}"


class Precision(enum.Enum):
    """How a graph's float32 values are stored and multiplied."""

    F32 = "f32"
    F16 = "f16"
    BF16 = "bf16"

    @property
    def size_bytes(self) -> int:
        """The size of one stored element."""
        return DType(self.value).size_bytes

    def __str__(self) -> str:
        return self.value


class Kind(enum.IntEnum):
    """A weak scalar takes the dtype of an array of its own kind or a higher one."""

    QUANTIZED = -1
    BOOL = 0
    INTEGER = 1
    FLOAT = 2
    COMPLEX = 3


def kind_of(dtype: DType) -> Kind:
    if dtype is DType.bool_:
        return Kind.BOOL
    if dtype.is_quantized:
        return Kind.QUANTIZED
    if dtype.value[0] == "c":
        return Kind.COMPLEX
    return Kind.INTEGER if dtype.value[0] in "iu" else Kind.FLOAT


def meet(strong: DType, weak: DType) -> DType:
    """The dtype that an array and a weak scalar meet in. A float keeps its precision."""
    if (kind_of(strong), kind_of(weak)) == (Kind.FLOAT, Kind.COMPLEX):
        return DType.complex128 if strong is DType.float64 else DType.complex64
    return max(strong, weak, key=kind_of)


def default_for(dtype: DType) -> DType:
    """The dtype of a new array of Python numbers that `dtype` holds exactly."""
    return {EXACT[type_]: DEFAULT[type_] for type_ in EXACT}.get(dtype, dtype)


# The dtypes of Python's scalars: the one that keeps all their digits, and that of new arrays.
EXACT = {bool: DType.bool_, int: DType.int64, float: DType.float64, complex: DType.complex128}
DEFAULT = {bool: DType.bool_, int: DType.int64, float: DType.float32, complex: DType.complex64}

_BY_NAME = {name: dtype for dtype in DType for name in (dtype.value, str(dtype))}


def as_dtype(dtype: DTypeLike) -> DType:
    """Reads one of our dtypes, its short or long name, or NumPy's dtype or scalar type."""
    if isinstance(dtype, DType):
        return dtype
    if isinstance(dtype, type) and dtype in EXACT:
        return EXACT[dtype]
    name = dtype if isinstance(dtype, str) else _numpy_name(dtype)
    if name not in _BY_NAME:
        raise DTypeError(f"expected a dtype ({', '.join(map(str, DType))}), got {dtype!r}")
    return _BY_NAME[name]


def _numpy_name(dtype: Any) -> str:
    import numpy as np

    try:
        return "" if dtype is None else str(np.dtype(dtype).name)
    except (TypeError, ValueError):
        return ""


def as_precision(precision: Precision | str) -> Precision:
    try:
        return Precision(precision)
    except ValueError:
        raise ArgumentError(f"expected the precision f32, f16 or bf16, got {precision!r}") from None
