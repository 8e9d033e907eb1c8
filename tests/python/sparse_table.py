"""The op table's rows for sparse matrices. Their references are dense."""

import numpy as np

import adjoin as aj
from adjoin.sparse import CSR
from op_table import Row

# A 5 x 7 pattern with an empty row, rows out of order, and a repeat.
WIDE = np.array([3, 0, 6, 0, 2, 5, 1, 6, 4, 2], np.int32), np.array([0, 4, 4, 5, 9, 10], np.int32)
# A 5 x 5 pattern of the same kind, whose rows start on the diagonal.
SQUARE = np.array([0, 3, 1, 0, 4, 0, 2, 3, 4, 1, 4, 2]), np.array([0, 2, 6, 7, 10, 12])
DOMINANCE = np.isin(np.arange(12), SQUARE[1]) * np.float32(12)


def rows_of(pattern):
    return np.repeat(np.arange(5), np.diff(pattern[1]))


def dense(values, pattern=WIDE):
    matrix = np.zeros((5, pattern[0].max() + 1))
    np.add.at(matrix, (rows_of(pattern), pattern[0]), values)
    return matrix


def wide(values):
    return CSR(values, *WIDE, (5, 7))


def regular(values):
    return CSR(values + DOMINANCE, *SQUARE, (5, 5))


def dense_regular(values):
    return dense(values + DOMINANCE, SQUARE)


def traced(indices):
    """Indices that are not known until the program runs."""
    return aj.asarray(indices) + 0


def transposed_values(values):
    return aj.sparse.transpose_values(wide(values), *aj.sparse.csr_transpose_pattern(*WIDE, (5, 7)))


def from_triplets(values, prepare=np.asarray):
    rows, columns = prepare(WIDE[0]), prepare(rows_of(WIDE))
    return CSR.from_triplets(values, rows, columns, (7, 5)).to_dense()


def row(name, function, reference, *shapes):
    dtypes = (aj.float32, aj.float64)
    return Row(f"sparse.{name}", function, reference, shapes, dtypes, epsilons=8, scale=10)


SPARSE_ROWS = [
    row("CSR @ vector", lambda v, x: wide(v) @ x, lambda v, x: dense(v) @ x, (10,), (7,)),
    row("CSR @ matrix", lambda v, x: wide(v) @ x, lambda v, x: dense(v) @ x, (10,), (7, 11)),
    row("CSR on the right", lambda v, x: x @ wide(v), lambda v, x: x @ dense(v), (10,), (3, 5)),
    row(
        "CSR diagonal",
        lambda v: regular(v).diagonal(),
        lambda v: dense_regular(v).diagonal(),
        (12,),
    ),
    row("CSR from triplets", from_triplets, lambda v: dense(v).T, (10,)),
    row(
        "CSR from traced triplets", lambda v: from_triplets(v, traced), lambda v: dense(v).T, (10,)
    ),
    row(
        "transpose_values", transposed_values, lambda v: v[np.argsort(WIDE[0], stable=True)], (10,)
    ),
    row(
        "matmul",
        lambda a, b: (wide(a).T @ regular(b)).to_dense() / 16,
        lambda a, b: dense(a).T @ dense_regular(b) / 16,
        (10,),
        (12,),
    ),
    row(
        "matmul with a size",
        lambda a, b: aj.sparse.matmul(regular(a), wide(b), size=32).to_dense() / 16,
        lambda a, b: dense_regular(a) @ dense(b) / 16,
        (12,),
        (10,),
    ),
    row(
        "solve",
        lambda v, b: aj.sparse.solve(regular(v), b),
        lambda v, b: np.linalg.solve(dense_regular(v), b),
        (12,),
        (5,),
    ),
    row(
        "factorize",
        lambda v, b: aj.sparse.factorize(regular(v)).solve(b, transposed=True),
        lambda v, b: np.linalg.solve(dense_regular(v).T, b),
        (12,),
        (5, 3),
    ),
]
