"""Every operation against NumPy or SciPy, its derivatives against finite differences, and its
batches against a loop."""

import itertools

import numpy as np
import pytest

import adjoin as aj
from array_table import ARRAY_ROWS
from linalg_table import LINALG_ROWS
from mamba_table import MAMBA_ROWS
from network_table import NETWORK_ROWS
from op_table import FLOATS, assert_matches_reference
from op_table import ROWS as BASIC_ROWS
from signal_table import SIGNAL_ROWS
from solver_table import SOLVER_ROWS
from sparse_table import SPARSE_ROWS

pytestmark = pytest.mark.software_cases

ROWS = BASIC_ROWS + ARRAY_ROWS + NETWORK_ROWS + MAMBA_ROWS
ROWS += SIGNAL_ROWS + SPARSE_ROWS + LINALG_ROWS + SOLVER_ROWS

NOT_OPERATIONS = {"block_until_ready", "device_put", "devices", "from_dlpack", "load_onnx"}
NOT_OPERATIONS |= {"load_metadata", "load_weights", "oscillation_score", "save_weights"}
NOT_OPERATIONS |= {"can_cast", "finfo", "iinfo", "isdtype", "result_type"}
NOT_OPERATIONS |= {"compile_ahead_of_time", "load_program"}
NOT_OPERATIONS |= {"calibrate", "quantize", "quantize_model"}
# These work on whole blocks, which the tables have none of: see test_quantized.py.
NOT_OPERATIONS |= {"dequantize", "from_blocks", "round_to_int8", "to_blocks"}
# Its derivative is not that of its values, so test_quantizers.py checks it in place of a row.
NOT_OPERATIONS |= {"fake_quantize"}
TRANSFORMS = {"grad", "hvp", "jit", "jvp", "trace", "value_and_grad", "vmap", "checkpoint"}
TRANSFORMS |= {"custom_jvp", "custom_vjp", "hessian", "jacfwd", "jacrev", "linearize", "vjp"}
# These take functions too. The C++ table holds the loops and `cond` to every rule.
TRANSFORMS |= {"cond", "fori_loop", "pin_f32", "pure_callback", "scan", "while_loop"}
DIFFERENTIABLE = [
    row for row in ROWS if aj.float64 in row.dtypes and row.result(aj.float64) in FLOATS
]


def each(rows):
    return pytest.mark.parametrize("row", rows, ids=lambda row: row.name)


def dtypes_of(row, has_f64):
    """Those in which the device can run the row."""
    lacking = set() if has_f64 else {aj.float64, aj.complex128}
    dtypes = [dtype for dtype in row.dtypes if not {dtype, row.result(dtype)} & lacking]
    return dtypes or pytest.skip("the device has no f64")


def widest_of(row, has_f64):
    dtypes = dtypes_of(row, has_f64)
    widest = aj.float64 if has_f64 else aj.float32
    return widest if widest in dtypes else dtypes[0]


def test_every_public_operation_has_a_row():
    functions = {
        name for name in aj.__all__ if callable(getattr(aj, name)) and not name[0].isupper()
    }
    public = (functions - NOT_OPERATIONS - TRANSFORMS) | {
        f"nn.{name}" for name in aj.nn.__all__ if name.islower()
    }
    public |= {f"fft.{name}" for name in aj.fft.__all__}
    public |= {f"linalg.{name}" for name in set(aj.linalg.__all__) - functions}
    assert public - {row.name.split()[0] for row in ROWS} == set()


@each(ROWS)
def test_jitted_over_dtypes(row, device, has_f64, rng):
    cases = [row.operands(rng, dtype) for dtype in dtypes_of(row, has_f64)]
    results = aj.jit(lambda cases: [row.function(*case) for case in cases], device=device)(cases)
    for operands, result in zip(cases, results, strict=True):
        assert_matches_reference(row, operands, result)


@each(ROWS)
def test_run_at_once(row, device, rng):
    operands = row.operands(rng, aj.float32 if aj.float32 in row.dtypes else row.dtypes[0])
    result = row.function(*aj.device_put(operands, device))
    assert isinstance(result, aj.Array)
    assert_matches_reference(row, operands, result)


@each(ROWS)
def test_in_an_unoptimised_graph(row, device, has_f64, rng):
    operands = row.operands(rng, widest_of(row, has_f64))
    graph = aj.Graph()
    inputs = [graph.input(f"x{at}", x.shape, x.dtype) for at, x in enumerate(operands)]
    graph.set_outputs([row.function(*inputs)])
    graph.verify()
    (result,) = aj.Session(device).compile(graph, optimize=False).run(operands)
    assert_matches_reference(row, operands, result)


@each(ROWS)
def test_batches_match_a_loop(row, device, has_f64, rng):
    dtype = widest_of(row, has_f64)
    members = [row.operands(rng, dtype) for _ in range(2)]
    positions = range(len(row.shapes))
    subsets = sorted({tuple(positions), *((at,) for at in positions)})

    def batch(members, subset):
        axes = tuple(-1 if at in subset else None for at in positions)
        operands = (
            aj.stack(pair, axis=-1) if at in subset else pair[0]
            for at, pair in enumerate(zip(*members, strict=True))
        )
        return aj.unstack(aj.vmap(row.function, axes)(*operands))

    every = aj.jit(lambda members: [batch(members, subset) for subset in subsets], device=device)
    for subset, results in zip(subsets, every(members), strict=True):
        for member, result in zip(members, results, strict=True):
            operands = [(member if at in subset else members[0])[at] for at in positions]
            assert_matches_reference(row, operands, result)


def central_difference(function, point, direction, step=1e-6):
    ahead, behind = (
        np.asarray(function(*(x + sign * step * v for x, v in zip(point, direction, strict=True))))
        for sign in (1, -1)
    )
    return (ahead - behind) / (2 * step)


@each(DIFFERENTIABLE)
def test_first_derivatives_with_each_subset_varying(row, device, has_f64, widest, rng):
    point = row.operands(rng, aj.float64, smooth=True)
    direction = [rng.standard_normal(x.shape) for x in point]
    weights = rng.standard_normal(np.shape(row.reference(*point))).astype(widest)
    differenced, rounded = (1e-6, 1e-10) if has_f64 else (1e-3, 1e-3)
    sizes = range(1, len(point) + 1)
    subsets = [s for size in sizes for s in itertools.combinations(range(len(point)), size)]

    def derivatives(point, direction, subset):
        def function(*varying):
            replaced = dict(zip(subset, varying, strict=True))
            return row.function(*(replaced.get(at, x) for at, x in enumerate(point)))

        primals, tangents = ([items[at] for at in subset] for items in (point, direction))
        gradients = aj.grad(lambda xs: aj.sum(function(*xs) * weights))(primals)
        return aj.jvp(function, primals, tangents)[1], gradients

    every = aj.jit(lambda *both: [derivatives(*both, subset) for subset in subsets], device=device)
    results = every(*([x.astype(widest) for x in arrays] for arrays in (point, direction)))
    for subset, (tangent, gradients) in zip(subsets, results, strict=True):
        along = [v * (at in subset) for at, v in enumerate(direction)]
        expected = central_difference(row.reference, point, along)
        np.testing.assert_allclose(tangent, expected, differenced, differenced, err_msg=str(subset))
        slope = sum(np.vdot(g, direction[at]) for g, at in zip(gradients, subset, strict=True))
        np.testing.assert_allclose(slope, np.vdot(tangent, weights), rounded, rounded)


@each(DIFFERENTIABLE)
def test_second_derivatives_in_every_order_of_modes(row, device, has_f64, widest, rng):
    point = row.operands(rng, aj.float64, smooth=True)
    direction = [rng.standard_normal(x.shape).astype(widest) for x in point]

    def loss(operands):
        return aj.sum(aj.sin(row.function(*operands) / 8))

    def flat(arrays):
        return aj.concat(arrays, axis=None)

    def forward(operands):
        return aj.jvp(loss, (operands,), (direction,))[1]

    def reverse(operands):
        return aj.sum(flat(aj.grad(loss)(operands)) * flat(direction))

    def derivatives(point):
        products = aj.hvp(loss, point, direction), aj.grad(forward)(point), aj.grad(reverse)(point)
        return aj.jvp(forward, (point,), (direction,))[1], *map(flat, products)

    # Differences need f64.
    exact = device if has_f64 else "cpu"
    gradient = aj.jit(lambda *operands: flat(aj.grad(loss)(operands)), device=exact)
    expected = central_difference(gradient, point, [v.astype(np.float64) for v in direction])
    curvature, *products = aj.jit(derivatives, device=device)([x.astype(widest) for x in point])
    differenced, rounded = (1e-5, 1e-10) if has_f64 else (1e-3, 1e-3)
    for product in products:
        np.testing.assert_allclose(product, expected, differenced, differenced / 10)
    along = np.vdot(products[0], np.concatenate(direction, None))
    np.testing.assert_allclose(curvature, along, rounded, rounded)
