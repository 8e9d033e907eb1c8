"""Made version1.adjoin, and version1.npz with its inputs and outputs. Those two never change, since
they stand for the files that users have. For a new version of the format, add a new pair."""

import sys

import numpy as np

import adjoin as aj

ROW_PTR = np.array([0, 2, 5, 8, 10], np.int32)
COL_IDX = np.array([0, 1, 0, 1, 2, 1, 2, 3, 2, 3], np.int32)
ROWS = np.repeat(np.arange(4, dtype=np.int32), np.diff(ROW_PTR))


def elementwise(x, n):
    names = "abs acos asin asinh atan atanh ceil cos cosh erf exp expm1 floor log log10 log1p log2 "
    names += "negative round sign sin sinh sqrt stop_gradient tan tanh"
    yield aj.stack([getattr(aj, name)(x) for name in names.split()] + [aj.acosh(x + 1)])
    names = "add atan2 divide floor_divide hypot logaddexp maximum minimum pow remainder subtract"
    yield aj.stack([getattr(aj, name)(x, aj.flip(x) + 0.03) for name in names.split()])
    yield aj.stack([n & 6, n | 1, n ^ 3, n << 2, n >> 1])
    yield aj.stack([n == 2, n != 2, (n < 2) | (n > 2), (n <= 2) & ~(n == 0)])
    names = "relu gelu sigmoid silu softplus softmax log_softmax layer_norm rms_norm"
    yield aj.stack([getattr(aj.nn, name)(x - 0.5) for name in names.split()])
    yield aj.nn.gelu(x, approximate=True) + aj.nn.logsumexp(x)


def arrangements(x, n, a):
    yield aj.pad(a.T[::-2, 1:], ((1, 0), (0, 2))) @ aj.arange(5, dtype=aj.float32)
    yield aj.stack([aj.max(a, axis=0), aj.min(a, axis=1), aj.sum(a, axis=0), aj.sort(x)])
    yield aj.stack([aj.cumulative_sum(x), aj.cumulative_prod(x), x[n], x.at[n].add(1.0)])
    yield x.at[1:3].set(0.0) + x.at[n[0]].set(2.0)
    yield aj.dynamic_update_slice(x, x[:2], (n[0],))
    yield aj.nn.conv(aj.reshape(a, (1, 1, 4, 4)), aj.reshape(x, (1, 1, 2, 2)))
    yield aj.fft.irfft(aj.fft.rfft(x) * 1j) + aj.imag(aj.fft.fft(x)) + aj.real(aj.fft.ifft(x))


def with_derivatives(function, x):
    yield function(x)
    yield aj.jvp(function, (x,), (aj.cos(x),))[1]
    yield aj.grad(lambda x: aj.sum(aj.sin(function(x))))(x)


def networks(x, a, blocks):
    q = aj.reshape(a, (1, 2, 4, 2))
    attend = lambda q: aj.nn.attention(q, q * 2, q + 1, causal=True)  # noqa: E731
    yield from with_derivatives(attend, q)
    yield aj.jvp(aj.grad(lambda q: aj.sum(attend(q) ** 2)), (q,), (q,))[1]
    u = aj.reshape(a, (1, 4, 4)) / 4
    yield from with_derivatives(lambda u: aj.nn.selective_scan(u, u * u, -aj.abs(a), u, u), u)
    k = aj.reshape(a, (1, 4, 1, 4)) / 4
    yield aj.nn.gated_delta_rule(k, k, k, -aj.reshape(x, (1, 4, 1)), aj.reshape(x, (1, 4, 1)))
    yield aj.round_to_int8(aj.tile(x, (8,))) @ aj.dequantize(blocks).T


def bodies(x, n):
    yield from with_derivatives(
        lambda x: aj.scan(lambda c, item: (c * item + 1, c), x[0], x, reverse=True)[1], x
    )
    yield aj.while_loop(lambda c: aj.sum(c) < 9, lambda c: c * 2, x)
    yield aj.cond(n[0] > 1, aj.sin, aj.cos, x)
    yield from with_derivatives(aj.checkpoint(aj.tanh), x)
    halved = aj.custom_vjp(aj.sin)
    halved.defvjp(lambda x: (aj.sin(x), None), lambda _, g: (g / 2,))
    yield aj.vmap(halved)(x)


def dense(x, a):
    spd = a @ a.T + aj.eye(4)
    yield aj.linalg.solve(a, x) + aj.linalg.cholesky(spd)[3] + aj.linalg.lstsq(a, x)[0]
    yield aj.linalg.eigvalsh(spd) + aj.linalg.svdvals(a) + aj.abs(aj.linalg.qr(a)[1][0])
    yield aj.abs(aj.linalg.eigh(spd)[1]) + aj.abs(aj.linalg.svd(a)[0])
    yield aj.linalg.slogdet(spd)[1]
    yield from with_derivatives(lambda a: aj.linalg.det(a / 4) + aj.linalg.expm(a / 4), a)


def sparse(x, n, a):
    # These patterns are known only at run time.
    zero = aj.astype(n[0] // 100, aj.int32)
    values = (a + a.T)[ROWS, COL_IDX] + 4 * (ROWS == COL_IDX).astype(np.float32)
    matrix = lambda values: aj.sparse.CSR(values, COL_IDX + zero, ROW_PTR, (4, 4))  # noqa: E731
    yield from with_derivatives(lambda values: aj.sparse.solve(matrix(values), x), values)
    yield matrix(values).T @ x
    yield aj.sparse.CSR.from_triplets(values, ROWS + zero, COL_IDX, (4, 4)) @ x
    yield aj.sparse.matmul(matrix(values), matrix(values), size=32) @ x
    for kind in ("jacobi", "ic0"):
        yield aj.sparse.pcg(matrix(values), x, preconditioner=kind)


def main(stem):
    rng = np.random.default_rng(1)
    blocks = aj.quantize(rng.standard_normal((3, 32), np.float32), aj.q4_0)
    a = (rng.uniform(-1, 1, (4, 4)) + np.diag([2, 3, 4, 5])).astype(np.float32)
    inputs = {"x": np.array([0.3, 0.9, 0.1, 0.6], np.float32), "n": np.array([2, 0, 3, 2])}

    def everything(x, n):
        weight = aj.asarray(a) + 0 * x
        parts = elementwise(x, n), arrangements(x, n, weight), networks(x, weight, blocks)
        parts += bodies(x, n), dense(x, weight), sparse(x, n, weight)
        return [output for part in parts for output in part]

    program = aj.jit(everything, dynamic_axes={"x": 0}).program(**inputs)
    program.save(f"{stem}.adjoin")
    np.savez_compressed(stem, *program.run(inputs), **inputs)


if __name__ == "__main__":
    main(sys.argv[1])
