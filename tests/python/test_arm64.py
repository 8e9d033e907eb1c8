"""The NEON kernels, compiled ahead of time and run under QEMU."""

import os
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import adjoin as aj
from array_table import ARRAY_ROWS
from c_programs import output_of, tool
from mamba_table import MAMBA_ROWS
from network_table import NETWORK_ROWS
from op_table import ALL, FLOATS, assert_matches_reference
from op_table import ROWS as BASIC_ROWS
from quantized_weights import FORMATS, assert_product, random_weight, rounded
from signal_table import SIGNAL_ROWS
from sparse_table import SPARSE_ROWS

ROWS = BASIC_ROWS + ARRAY_ROWS + NETWORK_ROWS + MAMBA_ROWS + SIGNAL_ROWS
ROWS += [row for row in SPARSE_ROWS if row.name not in ("sparse.solve", "sparse.factorize")]
ROWS_IN_A_PROGRAM = 12
# Otherwise each row has one of its dtypes.
HAS_EVERY_DTYPE = "ADJOIN_TEST_EVERYTHING" in os.environ
# What a kernel may ask of the C library, which has no more than a C compiler links by default.
LIBRARY_FUNCTIONS = {"fmod", "fmodf", "memcpy", "memset"}


@pytest.fixture
def on_arm(machine_for, tmp_path):
    def call(function, *inputs, cpu="neon", **options):
        # The first processor with AArch64, so that no later instruction goes unnoticed.
        processor = "cortex-a53" if cpu == "neon" else None
        outputs = machine_for("aarch64").call(
            tmp_path, function, *inputs, cpu=cpu, processor=processor, **options
        )
        symbols = output_of(tool("llvm-nm-19", "llvm-nm"), "-u", tmp_path / "model.o")
        assert set(re.findall(r"U (\w+)", symbols)) <= LIBRARY_FUNCTIONS
        return outputs

    return call


def normal(rng, *shape):
    return rng.standard_normal(shape).astype(np.float32)


@pytest.mark.parametrize("first", range(0, len(ROWS), ROWS_IN_A_PROGRAM))
def test_the_table_of_operations(first, on_arm, rng):
    cases = [
        (row, row.operands(rng, dtype))
        for row in ROWS[first : first + ROWS_IN_A_PROGRAM]
        for dtype in (row.dtypes if HAS_EVERY_DTYPE else [row.dtypes[rng.choice(len(row.dtypes))]])
    ]

    def every(*flat):
        given = iter(flat)
        return [row.function(*(next(given) for _ in operands)) for row, operands in cases]

    results = on_arm(every, *(operand for _, operands in cases for operand in operands))
    for (row, operands), result in zip(cases, results, strict=True):
        print(row.name)
        assert_matches_reference(row, operands, aj.asarray(result))


@pytest.mark.parametrize("cpu", ["neon", "neon-dotprod"])
@pytest.mark.parametrize("dtype", FORMATS if HAS_EVERY_DTYPE else [aj.q8_0, aj.q4_k], ids=str)
def test_quantised_products(dtype, cpu, on_arm, rng):
    weight, matrix = random_weight(rng, dtype, 37, 512 // dtype.block_size)
    xs = [normal(rng, rows, 512) for rows in (1, 13)]

    def layers(*xs):
        return [each @ aj.dequantize(weight).T for x in xs for each in (x, aj.round_to_int8(x))]

    operands = [each for x in xs for each in (x, rounded(x))]
    for actual, x in zip(on_arm(layers, *xs, cpu=cpu), operands, strict=True):
        assert_product(actual, x, matrix.T)


def test_every_conversion_matches_the_host(on_arm):
    """Out of range, the two architectures' own instructions give different integers."""
    dtypes = [dtype for dtype in ALL if HAS_EVERY_DTYPE or dtype not in (aj.int16, aj.uint16)]
    edges = [
        0.0,
        2.5,
        1e-40,
        6e-5,
        1 + 2**-11 + 2**-30,
        128,
        256,
        65520,
        2**24 + 1,
        3e9,
        1e19,
        1e39,
    ]
    values = np.array([*edges, *np.negative(edges), np.inf, -np.inf, np.nan])
    with np.errstate(all="ignore"):
        xs = [values.astype(dtype) for dtype in dtypes]

    def convert(*xs):
        return [aj.astype(x, dtype) for x in xs for dtype in dtypes]

    for found, wanted in zip(on_arm(convert, *xs), aj.jit(convert)(*xs), strict=True):
        wide = np.float64 if wanted.dtype in FLOATS else found.dtype
        assert_array_equal(found.astype(wide), np.asarray(wanted).astype(wide))


def products(rng):
    large, small = aj.asarray(normal(rng, 301, 233)), aj.asarray(normal(rng, 233, 5))
    inputs = [normal(rng, 1, 301), normal(rng, 53, 301), normal(rng, 3, 19, 45)]
    return lambda a, b, c: [a @ large, aj.nn.gelu(b @ large) @ small, c @ c.mT, b.T @ b], inputs


def attention(rng):
    def loss(q, k, v):
        return aj.sum(aj.nn.attention(q, k, v, causal=True) ** 2)

    def function(q, k, v):
        few = aj.nn.attention(q[:, :, :1], k, v)
        return [aj.nn.attention(q, k, v), few, *aj.grad(loss, (0, 1, 2))(q, k, v)]

    return function, [normal(rng, 1, 2, 77, 22) for _ in range(3)]


def convolutions(rng):
    three, five = aj.asarray(normal(rng, 67, 64, 3, 3)), aj.asarray(normal(rng, 7, 64, 5, 5))

    def function(x):
        return [aj.nn.conv(x, three, padding=1), aj.nn.conv(x, five, stride=2)]

    return function, [normal(rng, 1, 64, 19, 17)]


def long_axes(rng):
    def function(x):
        sums = [aj.sum(x), aj.sum(x, axis=0), aj.max(x, axis=1), aj.cumulative_sum(x, axis=1)]
        return [*sums, aj.nn.softmax(x), x.T + 1, aj.sort(x), aj.abs(aj.fft.rfft(x))]

    return function, [normal(rng, 19, 1031)]


def selective_scans(rng):
    def scan(x, delta, a, b, c):
        return aj.nn.selective_scan(x, aj.nn.softplus(delta), -aj.exp(a), b, c)

    def function(*operands):
        return [
            scan(*operands),
            *aj.grad(lambda *each: aj.sum(scan(*each) ** 2), (0, 3))(*operands),
        ]

    shapes = [(2, 71, 21), (2, 71, 21), (21, 5), (2, 71, 5), (2, 71, 5)]
    return function, [normal(rng, *shape) for shape in shapes]


def loops(rng):
    def last(weight, xs):
        return aj.sum(aj.scan(lambda h, x: (aj.tanh(h @ weight + x), None), xs[0], xs)[0])

    def function(small, xs, large, ys):
        halvings = aj.while_loop(lambda x: x > 1e-3, lambda x: x / 2, aj.sum(aj.abs(small)))
        return [halvings, aj.grad(last)(small, xs), aj.grad(last)(large / 8, ys)]

    return function, [normal(rng, *shape) for shape in [(2, 2), (9, 2), (45, 45), (5, 7, 45)]]


@pytest.mark.parametrize(
    ("case", "precision", "error"),
    [
        *((case, "f32", 2e-5) for case in (products, attention, convolutions)),
        *((case, "f32", 2e-5) for case in (long_axes, selective_scans, loops)),
        # A sum that differs in its last bit may round to the next half.
        (products, "f16", 2**-10),
        (products, "bf16", 2**-7),
    ],
)
def test_larger_work_matches_the_host(case, precision, error, on_arm, rng):
    function, inputs = case(rng)
    expected = aj.jit(function, precision=precision)(*inputs)
    for found, wanted in zip(on_arm(function, *inputs, precision=precision), expected, strict=True):
        assert_allclose(found, wanted, 0, error * np.abs(wanted).max())


def test_a_product_keeps_its_tile_in_registers(tmp_path):
    weight = aj.ones((384, 384)) + aj.arange(384)
    graph = aj.trace(lambda x: x @ weight, np.ones((120, 384), np.float32))
    files = aj.compile_ahead_of_time(graph, tmp_path, target="aarch64-linux-gnu")
    text = output_of(
        tool("llvm-objdump-19", "llvm-objdump"), "-d", "--no-show-raw-insn", files.object
    )
    blocks = re.split(r"\s(?:b|b\.\w+|cbn?z|tbn?z)\s", text)
    innermost = max(blocks, key=lambda block: block.count("fmla"))
    assert len(set(re.findall(r"fmla\s+(v\d+)\.4s", innermost))) >= 24
    assert not re.search(r"\[sp|\bst[rp]\b|\bmov\s+v", innermost)
