"""A direct sparse solve with its gradient, for new values on a known pattern."""

from typing import Any

import numpy as np

from bench.workload import Arrays, Case, Runner, Settings

# SuperLU's best setting for a definite matrix.
_DEFINITE: dict[str, Any] = {
    "permc_spec": "MMD_AT_PLUS_A",
    "diag_pivot_thresh": 0,
    "options": {"SymmetricMode": True},
}


def _adjoin(settings: Settings, inputs: Arrays) -> Runner:
    import adjoin as aj

    values, col_idx, row_ptr, b = (aj.device_put(x, settings.device) for x in inputs.values())

    def loss(values: Any, b: Any) -> Any:
        x = aj.sparse.solve(aj.sparse.CSR(values, col_idx, row_ptr, (b.size, b.size)), b)
        return aj.sum(x * x) / 2, x

    # Nothing outlives a call but the pattern's ordering, so each one factors its values anew.
    jitted = aj.jit(aj.grad(loss, has_aux=True), device=settings.device, threads=settings.threads)
    return Runner(lambda: jitted(values, b), lambda outputs: [np.asarray(x) for x in outputs])


def _scipy(_: Settings, inputs: Arrays) -> Runner:
    from scipy.sparse import csc_array
    from scipy.sparse.linalg import splu

    values, col_idx, row_ptr, b = inputs.values()
    rows = np.repeat(np.arange(b.size), np.diff(row_ptr))

    def call() -> Any:
        # The matrix is symmetric, so its rows serve as its columns.
        factors = splu(csc_array((values, col_idx, row_ptr)), **_DEFINITE)
        x = factors.solve(b)
        return -factors.solve(x)[rows] * x[col_idx], x

    return Runner(call, list)


def solve_grad(_: Settings, side: int = 256) -> Case:
    from scipy import sparse

    rng = np.random.default_rng(0)
    step = sparse.eye_array(side + 1, side) - sparse.eye_array(side + 1, side, k=-1)
    same = sparse.eye_array(side)
    edges = sparse.vstack([sparse.kron(step, same), sparse.kron(same, step)])
    matrix = (edges.T @ sparse.diags_array(rng.uniform(0.5, 2, edges.shape[0])) @ edges).tocsr()
    matrix.sort_indices()
    return Case(
        {
            "values": matrix.data,
            "col_idx": matrix.indices.astype(np.int32),
            "row_ptr": matrix.indptr.astype(np.int32),
            "b": rng.standard_normal(side * side),
        },
        _adjoin,
        {"scipy": _scipy},
        tolerance=1e-9,
    )
