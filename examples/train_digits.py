"""Trains a convolutional network on the handwritten digits that save_digits.py saves."""

import argparse
import math
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import trange

import adjoin as aj

BATCH = 64
CHANNELS = 16
DROPOUT = 0.1
SHAPES = {"filters": (CHANNELS, 1, 3, 3), "weights": (10, CHANNELS * 4 * 4)}

Params = dict[str, Any]
#: Images and their labels.
Digits = tuple[Any, Any]


def initial_params(key: aj.Tensor) -> Params:
    params = {"filter_bias": aj.zeros(CHANNELS), "bias": aj.zeros(10)}
    for number, (name, shape) in enumerate(SHAPES.items()):
        noise = aj.random.normal(aj.random.fold_in(key, number), shape)
        params[name] = noise * math.sqrt(2 / math.prod(shape[1:]))
    return params


def features(params: Params, images: Any) -> aj.Tensor:
    maps = aj.nn.conv(images[:, None], params["filters"], params["filter_bias"], padding="same")
    return aj.nn.max_pool(aj.nn.relu(maps), 2).reshape(images.shape[0], -1)


def classify(params: Params, x: aj.Tensor) -> Any:
    return x @ params["weights"].T + params["bias"]


def loss(params: Params, images: Any, labels: Any, key: aj.Tensor) -> aj.Tensor:
    kept = aj.nn.dropout(key, features(params, images), DROPOUT)
    return aj.nn.cross_entropy(classify(params, kept), labels)


def optimizer_for(steps: int) -> aj.optim.Optimizer:
    return aj.optim.adamw(aj.optim.cosine_decay_schedule(0.02, steps))


def train(images: Any, labels: Any, steps: int, device: str) -> Params:
    optimizer = optimizer_for(steps)

    def step(params: Params, state: Any, key: Any, images: Any, labels: Any) -> Any:
        key, for_batch, for_dropout = aj.random.split(key, 3)
        rows = aj.random.randint(for_batch, BATCH, 0, images.shape[0])
        batch = (aj.take(images, rows, axis=0), aj.take(labels, rows, axis=0))
        value, gradients = aj.value_and_grad(loss)(params, *batch, for_dropout)
        updates, state = optimizer.update(gradients, state, params)
        return aj.optim.apply_updates(params, updates), state, key, value

    # Sampling, both passes and the update are one program, which changes the weights in place.
    jitted = aj.jit(step, device=device, donate_argnums=(0, 1))
    params = initial_params(aj.random.key(0))
    state, key = optimizer.init(params), aj.random.key(1)
    for _ in (bar := trange(steps)):
        params, state, key, value = jitted(params, state, key, images, labels)
        bar.set_postfix(loss=f"{float(value):.4f}", refresh=False)
    return params


def load_digits(folder: Path) -> tuple[Digits, Digits]:
    """Those to train on, and those to test with."""
    images, labels = (np.load(folder / name) for name in ("images.npy", "labels.npy"))
    cut = len(labels) * 4 // 5
    return (images[:cut], labels[:cut]), (images[cut:], labels[cut:])


def report(params: Params, unseen: Digits, device: str) -> None:
    images, labels = unseen
    predict = aj.jit(lambda x: classify(params, features(params, x)), device=device)
    guesses = np.asarray(predict(images)).argmax(axis=1)
    print(f"accuracy on {len(guesses)} unseen digits: {np.mean(guesses == labels):.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    seen, unseen = load_digits(arguments.folder)
    images, labels = aj.device_put(seen, arguments.device)
    report(train(images, labels, arguments.steps, arguments.device), unseen, arguments.device)


if __name__ == "__main__":
    main()
