"""Trains the network of train_digits.py across the ranks that mpirun starts, sharing each batch.

It resumes from the checkpoint if there is one, with any number of ranks.
"""

import argparse
from pathlib import Path
from typing import Any, NamedTuple

from tqdm import trange
from train_digits import (
    BATCH,
    DROPOUT,
    Params,
    classify,
    features,
    initial_params,
    load_digits,
    optimizer_for,
    report,
)

import adjoin as aj
from adjoin import distributed


class Progress(NamedTuple):
    """All that the rest of a run depends on. Every rank holds the same."""

    params: Params
    state: aj.optim.State
    key: Any


def save(path: Path, progress: Progress) -> None:
    """Replaces the file atomically, so a rank may die at any moment."""
    params, (step, (first, second)), key = progress
    trees = {"params": params, "first": first, "second": second}
    arrays = {f"{kind}.{name}": tree[name] for kind, tree in trees.items() for name in tree}
    aj.save_weights(path, arrays | {"step": step, "key": key})


def load(path: Path, names: list[str]) -> Progress:
    arrays = aj.load_weights(path)
    params, first, second = (
        {name: arrays[f"{kind}.{name}"] for name in names} for kind in ("params", "first", "second")
    )
    return Progress(params, aj.optim.State(arrays["step"], (first, second)), arrays["key"])


def share_of_loss(params: Params, images: Any, labels: Any, keys: Any, batch: int) -> Any:
    """The ranks' shares add up to the mean loss over the whole batch, however it divides."""
    rank, size = distributed.rank(), distributed.size()
    own = slice(batch * rank // size, batch * (rank + 1) // size)
    # All ranks draw the same numbers for the whole batch, so their count changes no result.
    for_batch, for_dropout = keys
    rows = aj.random.randint(for_batch, batch, 0, images.shape[0])[own]
    x = features(params, aj.take(images, rows, axis=0))
    kept = x * aj.nn.dropout(for_dropout, aj.ones((batch, x.shape[1])), DROPOUT)[own]
    mean = aj.nn.cross_entropy(classify(params, kept), aj.take(labels, rows, axis=0))
    return mean * (rows.shape[0] / batch)


def train(images: Any, labels: Any, options: argparse.Namespace, device: str) -> Params:
    optimizer = optimizer_for(options.steps)
    is_first = distributed.rank() == 0

    def step(progress: Progress, images: Any, labels: Any) -> Any:
        params, state, key = progress
        key, *keys = aj.random.split(key, 3)
        own = aj.value_and_grad(share_of_loss)(params, images, labels, keys, options.batch)
        # The loss and all gradients travel in one bucket.
        value, gradients = distributed.all_reduce(own)
        updates, state = optimizer.update(gradients, state, params)
        return Progress(aj.optim.apply_updates(params, updates), state, key), value

    # Only the first rank touches the file, so the machines need share no disk.
    params = initial_params(aj.random.key(0))
    progress = Progress(params, optimizer.init(params), aj.random.key(1))
    if is_first and options.checkpoint.exists():
        progress = load(options.checkpoint, list(params))
        print(f"resuming after step {int(progress.state.step)}")
    progress = aj.device_put(distributed.broadcast(progress), device)

    jitted = aj.jit(step, device=device, donate_argnums=0)
    for done in (bar := trange(int(progress.state.step), options.steps, disable=not is_first)):
        progress, value = jitted(progress, images, labels)
        bar.set_postfix(loss=f"{float(value):.4f}", refresh=False)
        if is_first and ((done + 1) % options.save_every == 0 or done + 1 == options.steps):
            save(options.checkpoint, progress)
    trained: Params = progress.params
    return trained


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--batch", type=int, default=BATCH, help="for all ranks together")
    parser.add_argument("--save-every", type=int, default=100, metavar="STEPS")
    parser.add_argument("--device", default="cpu", help="a kind: each rank takes its own")
    options = parser.parse_args()
    if options.batch < distributed.size() or options.save_every < 1:
        parser.error("expected a digit for each rank in a batch, and at least a step between saves")
    device = str(distributed.local_device(options.device))
    seen, unseen = load_digits(options.folder)
    images, labels = aj.device_put(seen, device)
    params = train(images, labels, options, device)
    if distributed.rank() == 0:
        report(params, unseen, device)


if __name__ == "__main__":
    main()
