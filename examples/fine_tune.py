"""Fine-tunes every weight of all-MiniLM-L6-v2, loaded from ONNX, to tell praise from complaint."""

import argparse
from collections.abc import Sequence
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Padding, Tokenizer
from tqdm import trange

import adjoin as aj

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
CLASSES = ("complaint", "praise")
# Made up for this example. Complaint and praise take turns.
TRAINING = (
    "The soup was cold and bland.",
    "The soup was rich and delicious.",
    "A dull film with terrible acting.",
    "A gripping film with superb acting.",
    "This phone broke within a week.",
    "This phone works beautifully.",
    "Our room was dirty and noisy.",
    "Our room was lovely and quiet.",
)
UNSEEN = ("The service was awful.", "What a wonderful book!")

Tensors = dict[str, Any]


def tokenize(texts: Sequence[str]) -> Tensors:
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json")).compile()
    encodings = tokenizer.encode_batch(texts, padding=Padding())
    return {
        "input_ids": np.array([each.ids for each in encodings], np.int64),
        "attention_mask": np.array([each.attention_mask for each in encodings], np.int64),
        "token_type_ids": np.array([each.type_ids for each in encodings], np.int64),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="a local copy of model.onnx")
    parser.add_argument("--steps", type=int, default=8)
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    model = aj.load_onnx(arguments.model or hf_hub_download(REPOSITORY, "onnx/model.onnx"))
    optimizer = aj.optim.chain(aj.optim.clip_by_global_norm(1), aj.optim.adamw(1e-4))

    def logits(params: Tensors, inputs: Tensors) -> Any:
        states = model.apply(params["encoder"], **inputs)["last_hidden_state"]
        mask = inputs["attention_mask"][..., None]
        return aj.sum(states * mask, axis=1) / aj.sum(mask, axis=1) @ params["head"]

    def loss(params: Tensors, inputs: Tensors, labels: Any) -> aj.Tensor:
        return aj.nn.cross_entropy(logits(params, inputs), labels)

    def step(params: Tensors, state: Any, inputs: Tensors, labels: Any) -> Any:
        value, gradients = aj.value_and_grad(loss)(params, inputs, labels)
        updates, state = optimizer.update(gradients, state, params)
        return aj.optim.apply_updates(params, updates), state, value

    jitted = aj.jit(step, device=arguments.device, donate_argnums=(0, 1))
    params = {"encoder": model.params, "head": 0.05 * aj.random.normal(aj.random.key(0), (384, 2))}
    state = optimizer.init(params)
    inputs, labels = tokenize(TRAINING), np.arange(len(TRAINING)) % 2
    losses = []
    for _ in (bar := trange(arguments.steps)):
        params, state, value = jitted(params, state, inputs, labels)
        losses.append(float(value))
        bar.set_postfix(loss=f"{losses[-1]:.4f}")
    print(f"loss: {losses[0]:.4f} at first, {losses[-1]:.4f} at last")

    scores = np.asarray(aj.jit(logits, device=arguments.device)(params, tokenize(UNSEEN)))
    for text, guess in zip(UNSEEN, scores.argmax(axis=1), strict=True):
        print(f"{CLASSES[guess]}: {text}")


if __name__ == "__main__":
    main()
