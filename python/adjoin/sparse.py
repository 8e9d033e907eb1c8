"""Sparse matrices, and differentiable solves with them."""

from adjoin._sparse import (
    CSR,
    DirectSolveCounts,
    Factorization,
    csr_transpose_pattern,
    direct_solve_counts,
    factorize,
    load_matrix_market,
    matmul,
    save_matrix_market,
    solve,
    transpose_values,
)

__all__ = [
    "CSR",
    "DirectSolveCounts",
    "Factorization",
    "csr_transpose_pattern",
    "direct_solve_counts",
    "factorize",
    "load_matrix_market",
    "matmul",
    "save_matrix_market",
    "solve",
    "transpose_values",
]
