"""Sparse matrices, and differentiable solves with them."""

from adjoin._solvers import (
    ConvergenceWarning,
    SolveInfo,
    bicgstab,
    cg,
    gmres,
    lsqr,
    pcg,
    set_warning_handler,
)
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
    "ConvergenceWarning",
    "DirectSolveCounts",
    "Factorization",
    "SolveInfo",
    "bicgstab",
    "cg",
    "csr_transpose_pattern",
    "direct_solve_counts",
    "factorize",
    "gmres",
    "load_matrix_market",
    "lsqr",
    "matmul",
    "pcg",
    "save_matrix_market",
    "set_warning_handler",
    "solve",
    "transpose_values",
]
