"""NumPy's account of the layers that carry a state, one step at a time, and their rows in the op
table. Each reference takes the library's arguments, and gives y and the final state."""

from dataclasses import replace

import numpy as np
from scipy import special

import adjoin as aj
from op_table import Row


def kept(state, resets, at):
    return state if resets is None else np.where(resets[:, at].T, 0, state.T).T


def causal_conv(x, weights, bias=None, initial_state=None, resets=None):
    blank = np.zeros((len(x), weights.shape[1] - 1, x.shape[2]))
    state, y = blank if initial_state is None else initial_state, np.zeros(x.shape)
    for at in range(x.shape[1]):
        window = np.concatenate([kept(state, resets, at), x[:, at, None]], 1)
        y[:, at], state = (window * weights.T).sum(1), window[:, 1:]
    return y + (0 if bias is None else bias), state


def gated_delta_rule(q, k, v, log_decay, beta, initial_state=None, resets=None):
    blank = np.zeros((len(q), *q.shape[2:], v.shape[3]))
    state, y = blank if initial_state is None else initial_state, np.zeros(v.shape)
    for at in range(q.shape[1]):
        key, strength = k[:, at, :, :, None], beta[:, at, :, None, None]
        forgetting = np.eye(q.shape[3]) - strength * key @ key.swapaxes(2, 3)
        state = np.exp(log_decay[:, at, :, None, None]) * forgetting @ kept(state, resets, at)
        state = state + strength * key * v[:, at, :, None]
        y[:, at] = np.einsum("bhk,bhkv->bhv", q[:, at], state) / np.sqrt(q.shape[3])
    return y, state


def mamba_block(x, weights, initial_state=(None, None), resets=None):
    def project(x, matrix, bias=None):
        return x @ matrix.T + (0 if bias is None else bias)

    u, gate = np.split(project(x, weights.in_projection, weights.in_bias), 2, -1)
    u, conv_state = causal_conv(u, weights.conv, weights.conv_bias, initial_state[0], resets)
    u = u * special.expit(u)
    rank, size = weights.delta_projection.shape[1], weights.a_log.shape[1]
    low, b, c = np.split(project(u, weights.scan_projection), [rank, rank + size], -1)
    delta = np.logaddexp(0, project(low, weights.delta_projection, weights.delta_bias))[..., None]
    blank = np.zeros((len(x), *weights.a_log.shape))
    state, y = blank if initial_state[1] is None else initial_state[1], u * weights.skip
    for at in range(x.shape[1]):
        state = np.exp(-delta[:, at] * np.exp(weights.a_log)) * kept(state, resets, at)
        state = state + delta[:, at] * u[:, at, :, None] * b[:, at, None]
        y[:, at] += (state * c[:, at, None]).sum(-1)
    y = project(y * gate * special.expit(gate), weights.out_projection, weights.out_bias)
    return y, (conv_state, state)


def random_weights(rng, width=5, channels=7, state=3, rank=2, window=4):
    shapes = [(2 * channels, width), (channels, window), (rank + 2 * state, channels)]
    shapes += [(channels, rank), channels, (channels, state), channels, (width, channels)]
    shapes += [2 * channels, channels, width]
    return aj.nn.MambaWeights(*(rng.uniform(-0.6, 0.6, shape) for shape in shapes))


WEIGHTS = random_weights(np.random.default_rng(0))


def block_of(function, x, a_log):
    weights = aj.nn.MambaWeights(*(each.astype(x.dtype) for each in WEIGHTS))
    return function(x, weights._replace(a_log=a_log))


def rule_of(function, keys, v, gates):
    """Three operands stand for five, since the table tries every subset of them."""
    return function(keys[0], keys[1], v, gates[0], gates[1])


def row(reference, arrange, *shapes):
    name = reference.__name__
    return Row(
        f"nn.{name}",
        lambda *operands: arrange(getattr(aj.nn, name), *operands),
        lambda *operands: arrange(reference, *operands)[0],
        shapes,
        low=-1,
        high=1,
        epsilons=8,
        scale=2,
    )


MAMBA_ROWS = [
    row(causal_conv, lambda f, *operands: f(*operands), (2, 5, 7), (7, 3), (7,)),
    row(gated_delta_rule, rule_of, (2, 2, 3, 2, 3), (2, 3, 2, 5), (2, 2, 3, 2)),
    replace(row(mamba_block, block_of, (2, 3, 5), (7, 3)), dtypes=(aj.float32, aj.float64)),
]
