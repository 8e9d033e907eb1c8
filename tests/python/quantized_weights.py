"""Random quantised weights, and NumPy's account of their products."""

import gguf
import numpy as np

import adjoin as aj

FORMATS = [dtype for dtype in aj.DType if dtype.is_quantized]
# Where the halves of a block start, if not at its first byte.
SCALE_BYTES = {aj.q2_k: 80, aj.q3_k: 108, aj.q6_k: 208}
WITH_MINIMUM = {aj.q4_1, aj.q5_1, aj.q2_k, aj.q4_k, aj.q5_k}


def kind_of(dtype):
    return gguf.GGMLQuantizationType[dtype.value.upper()]


def random_weight(rng, dtype, rows, blocks):
    """Random bits under finite scales, and what they stand for."""
    data = rng.integers(0, 256, (rows, blocks, dtype.size_bytes), np.uint8)
    first, count = SCALE_BYTES.get(dtype, 0), 1 + (dtype in WITH_MINIMUM)
    halves = rng.normal(0, 0.01, (rows, blocks, count)).astype(np.float16)
    data[..., first : first + 2 * count] = halves.view(np.uint8)
    data = data.reshape(rows, -1)
    return aj.from_blocks(data, dtype), gguf.quants.dequantize(data, kind_of(dtype))


def rounded(x, step=None):
    """`round_to_int8` in NumPy."""
    spans = x.reshape(-1, 32)
    steps = np.abs(spans).max(1, keepdims=True) / np.float32(127) if step is None else step
    steps = np.float32(steps)
    codes = np.round(spans / np.where(steps == 0, np.float32(1), steps))
    return (np.clip(codes, -127, 127) * steps).reshape(x.shape)


def assert_product(actual, x, matrix, addend=0):
    """Within a few roundings of the terms' size."""
    x, matrix = x.astype(np.float64), matrix.astype(np.float64)
    bound = 1e-6 * (np.abs(x) @ np.abs(matrix) + np.abs(addend))
    assert actual.shape == bound.shape
    np.testing.assert_array_less(np.abs(np.asarray(actual) - (x @ matrix + addend)), bound + 1e-30)
