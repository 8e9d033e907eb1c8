"""Outputs that take the memory of donated inputs."""

import numpy as np
import pytest

import adjoin as aj

pytestmark = pytest.mark.software_cases(1)


def address(array):
    """Where the elements are. The view that tells is gone on return."""
    return np.asarray(array).ctypes.data


def adam(p, m, v, g):
    m = 0.9 * m + 0.1 * g
    v = 0.99 * v + 0.01 * g * g
    return p - 0.1 * m / (aj.sqrt(v * v) + 1), m, v


def softmax_and_old(x):
    return aj.nn.softmax(x), x * 2


def early_store_late_load(x):
    return x + 1, x / aj.sum(x * x, axis=-1, keepdims=True)


def row_update(b, x):
    return b - aj.sum(x, axis=0)


def row_update_that_the_row_reads(b, x):
    return aj.sum(x * b, axis=0)


def guarded_products(x, y):
    return aj.grad(lambda x, y: aj.sum(aj.where(x > 0, aj.sqrt(x) * aj.log(y * y), y)), (0, 1))(
        x, y
    )


def swapping_scan(x, y, rows):
    (x, y), history = aj.scan(lambda c, row: ((c[1][::-1], c[0] + row), c[0]), (x, y), rows)
    return x * 2, y + 1, history + rows


SQUARE = (67, 67)
# A function, its arguments' shapes, and how many of its outputs must be in place.
CASES = {
    "map": (lambda x: x * 2 + 1, [(1001,)], 1),
    "scalar": (lambda x: x + 1, [()], 1),
    "unchanged": (lambda x: x, [(33,)], 1),
    "twice": (lambda x: (x, x + 1, x), [(33,)], 1),
    "swap": (lambda x, y: (y, x), [(33,), (33,)], 2),
    "butterfly": (lambda x, y: (x + y, x - y), [(1001,), (1001,)], 2),
    "unused": (lambda x, y: y[::-1], [(33,), (33,)], 1),
    "adam": (adam, [(37, 29)] * 4, 3),
    "reverse": (lambda x: x[::-1], [(2**20,)], 0),
    "transpose": (lambda x: x.T + x, [SQUARE], 0),
    "stencil": (lambda x: x + aj.pad(x[1:], ((0, 1),)), [(5001,)], 0),
    "first element": (lambda x: x - x[0], [(5001,)], 0),
    "softmax": (aj.nn.softmax, [(13, 301)], 1),
    "softmax across": (lambda x: aj.nn.softmax(x, 0), [(13, 301)], 1),
    "softmax and old": (softmax_and_old, [(13, 301)], 1),
    "early store, late load": (early_store_late_load, [(13, 3001)], 1),
    "row update": (row_update, [(301,), (13, 301)], 1),
    "row update that the row reads": (row_update_that_the_row_reads, [(301,), (13, 301)], 0),
    "long row": (lambda x: (x * 2, aj.sum(x)), [(100_003,)], 0),
    "product": (lambda x: x @ x, [SQUARE], 0),
    "epilogue": (lambda w, x: w - x.T @ x, [SQUARE, (9, 67)], 1),
    "dead": (lambda x: aj.tanh(x @ x) @ aj.ones(SQUARE), [SQUARE], 1),
    "speculation": (guarded_products, [(9001,), (9001,)], 2),
    "native scan": (swapping_scan, [(3,), (3,), (5, 3)], 3),
    "nested scan": (swapping_scan, [(3001,), (3001,), (5, 3001)], 3),
}


@pytest.mark.parametrize("name", CASES)
def test_donation_changes_no_bit(name, device, rng):
    function, shapes, in_place = CASES[name]
    values = [rng.standard_normal(shape, np.float32) for shape in shapes]
    donating = aj.jit(function, device=device, threads=2, donate_argnums=range(len(shapes)))
    expected = aj.jit(function, device=device, threads=2)(*values)
    assert donating.explain(*values).count("takes the memory") >= in_place

    arrays = [aj.asarray(value, device=device) for value in values]
    before = {address(array) for array in arrays}
    copies = [value.copy() for value in values]
    for given in (arrays, copies):
        results = donating(*given)
        results, wanted = (results, expected) if type(results) is tuple else ([results], [expected])
        for result, each in zip(results, wanted, strict=True):
            np.testing.assert_array_equal(result, each, strict=True)
        if given is arrays and device == "cpu":
            assert len(before & set(map(address, results))) >= in_place
    np.testing.assert_equal(copies, values)


def test_a_reversal_is_reversed(device):
    x = np.arange(2**20, dtype=np.float32)
    reverse = aj.jit(lambda x: x[::-1], threads=2, donate_argnums=0)
    np.testing.assert_array_equal(reverse(aj.asarray(x, device=device)), x[::-1])


def test_a_state_stays_where_it_is():
    step = aj.jit(lambda state, g: adam(*state, g), donate_argnames="state")
    state = [aj.ones(100), aj.zeros(100), aj.zeros(100)]
    first = set(map(address, state))
    for _ in range(3):
        state = list(step(state=state, g=np.ones(100, np.float32)))
        assert set(map(address, state)) == first


def test_a_donated_array_cannot_be_used(device):
    x = aj.asarray([1.0, 2.0], device=device)
    double = aj.jit(lambda x: x * 2, donate_argnums=0)
    assert double(x).tolist() == [2, 4]
    uses = [double, np.asarray, aj.sin, np.from_dlpack, lambda x: aj.jit(lambda y: x + y)(1.0)]
    for use in uses if device == "cpu" else uses[:3]:
        with pytest.raises(aj.ArgumentError, match="donated"):
            use(x)
    assert repr(x) == "Array(donated, shape=(2,), dtype=float32)"


@pytest.mark.parametrize("view", [np.asarray, memoryview, np.from_dlpack, aj.from_dlpack])
def test_an_array_that_is_viewed_is_not_overwritten(view):
    x = aj.asarray([1.0, 2.0])
    seen = view(x)
    assert aj.jit(lambda x: x * 2, donate_argnums=0)(x).tolist() == [2, 4]
    assert seen.tolist() == [1, 2]


def test_shared_memory_is_not_overwritten():
    foreign = np.ones(3, np.float32)
    double = aj.jit(lambda x: x * 2, donate_argnums=0)
    double(aj.from_dlpack(foreign))
    assert foreign.tolist() == [1, 1, 1]

    x = aj.asarray([1.0, 2.0, 3.0])
    capturing = aj.jit(lambda y: x + y)
    capturing(0.0)
    double(x)
    assert capturing(0.0).tolist() == [1, 2, 3]

    for donated in (0, (0, 1)):
        z = aj.asarray(np.arange(100, dtype=np.float32))
        total = aj.jit(lambda a, b: a + b[::-1], donate_argnums=donated)(z, z)
        assert total.tolist() == [99] * 100


def test_a_program_donates_by_name_and_a_refused_run_loses_nothing(device):
    graph = aj.Graph()
    x, y = graph.input("x", 3), graph.input("y", 3)
    graph.set_outputs([x + y])
    program = aj.Session(device).compile(graph, donate=[x])
    assert 'output 0 takes the memory of input "x"' in program.explain()
    a, b = aj.ones(3, device=device), aj.ones(3, device=device)
    with pytest.raises(aj.ShapeError):
        program.run({"x": a, "y": aj.ones(4)})
    program.profile([a, b])
    into = np.empty(3, np.float32)
    program.run_into([a, b], [into])
    assert into.tolist() == program.run([a, b])[0].tolist() == [2, 2, 2]
    assert b.tolist() == [1, 1, 1]
    with pytest.raises(aj.ArgumentError, match='input "x" was donated'):
        program.run([a, b])
    with pytest.raises(aj.BindingError, match='cannot donate "z"'):
        aj.Session().compile(graph, donate="z")
    with pytest.raises(aj.ArgumentError, match="both static and donated"):
        aj.jit(lambda x: x, static_argnums=0, donate_argnames="x")
