"""Trains a small Mamba until it solves selective copying: a few symbols lie at random places among
blanks, and the markers that follow ask for them in order. Its state must take in the symbols and
ignore the blanks, which a recurrence with fixed coefficients cannot do.
"""

import argparse
import math
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

import adjoin as aj

SYMBOLS, COPIED, PLACES = 6, 3, 16
BLANK, MARKER = SYMBOLS, SYMBOLS + 1
LAYERS, WIDTH, CHANNELS, STATE, RANK, WINDOW = 2, 32, 64, 8, 4, 4
BATCH, TEST_BATCH, STEPS_BETWEEN_TESTS = 32, 500, 100

Params = dict[str, Any]
Integers = NDArray[np.int64]


def examples(rng: np.random.Generator, count: int) -> tuple[Integers, Integers]:
    symbols = rng.integers(SYMBOLS, size=(count, COPIED))
    places = np.sort(rng.random((count, PLACES)).argsort()[:, :COPIED])
    tokens = np.full((count, PLACES + COPIED), BLANK)
    np.put_along_axis(tokens, places, symbols, axis=1)
    tokens[:, PLACES:] = MARKER
    return tokens, symbols


def initial_params(rng: np.random.Generator) -> Params:
    def matrix(outputs: int, inputs: int) -> NDArray[np.float32]:
        return (rng.standard_normal((outputs, inputs)) / math.sqrt(inputs)).astype(np.float32)

    def block() -> aj.nn.MambaWeights:
        delta = np.geomspace(0.01, 0.3, CHANNELS, dtype=np.float32)
        rates = np.tile(np.arange(1, STATE + 1, dtype=np.float32), (CHANNELS, 1))
        return aj.nn.MambaWeights(
            in_projection=matrix(2 * CHANNELS, WIDTH),
            conv=matrix(CHANNELS, WINDOW),
            scan_projection=matrix(RANK + 2 * STATE, CHANNELS),
            delta_projection=matrix(CHANNELS, RANK),
            delta_bias=np.log(np.expm1(delta)),
            a_log=np.log(rates),
            skip=np.ones(CHANNELS, np.float32),
            out_projection=matrix(WIDTH, CHANNELS),
        )

    blocks = [block() for _ in range(LAYERS)]
    return {
        "embeddings": matrix(MARKER + 1, WIDTH),
        "blocks": blocks,
        "head": matrix(SYMBOLS, WIDTH),
    }


def logits(params: Params, tokens: Any) -> Any:
    x = aj.take(params["embeddings"], tokens, axis=0)
    for weights in params["blocks"]:
        x = x + aj.nn.mamba_block(aj.nn.rms_norm(x), weights)
    return aj.nn.rms_norm(x[:, PLACES:]) @ params["head"].T


def loss(params: Params, tokens: Any, symbols: Any) -> aj.Tensor:
    return aj.nn.cross_entropy(logits(params, tokens), symbols)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--most-steps", type=int, default=3000)
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    schedule = aj.optim.exponential_decay(0.01, 300, 0.5)
    optimizer = aj.optim.chain(aj.optim.clip_by_global_norm(1), aj.optim.adam(schedule))

    def step(params: Params, state: Any, tokens: Any, symbols: Any) -> Any:
        updates, state = optimizer.update(aj.grad(loss)(params, tokens, symbols), state, params)
        return aj.optim.apply_updates(params, updates), state

    train = aj.jit(step, device=arguments.device, donate_argnums=(0, 1))
    predict = aj.jit(logits, device=arguments.device)
    rng = np.random.default_rng(0)
    params = initial_params(rng)
    state = aj.jit(optimizer.init, device=arguments.device)(params)
    for count in range(1, arguments.most_steps + 1):
        params, state = train(params, state, *examples(rng, BATCH))
        if count % STEPS_BETWEEN_TESTS == 0:
            tokens, symbols = examples(rng, TEST_BATCH)
            right = (np.asarray(predict(params, tokens)).argmax(-1) == symbols).all(-1).sum()
            print(f"step {count}: {right} of {TEST_BATCH} new sequences copied", flush=True)
            if right == TEST_BATCH:
                return
    sys.exit("the task is not solved")


if __name__ == "__main__":
    main()
