"""Differentiates a small graph, then ranks sentences against a query with all-MiniLM-L6-v2."""

import argparse
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Padding, Tokenizer, Truncation

import adjoin as aj

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
MOST_TOKENS = 256
QUERY = "How can I make my program run faster?"
SENTENCES = (
    "The bread needs another ten minutes in the oven.",
    "Profile the code first, then optimise the slowest loop.",
    "She trains every morning to finish the marathon sooner.",
    "A compiler that fuses operations speeds up software.",
    "Rain is expected along the coast on Sunday.",
)


@contextmanager
def timed(label: str) -> Iterator[None]:
    """Prints `label` at once, and the time that the block took when it ends."""
    print(f"  {label:<44}", end="", flush=True)
    start = time.perf_counter()
    try:
        yield
    finally:
        print(f"{(time.perf_counter() - start) * 1000:8.2f} ms")


def differentiate_small_graph(device: str) -> None:
    print("1. The gradient and a Hessian-vector product of f(x) = sum(x^4)")
    graph = aj.Graph("quartic")
    x = graph.input("x", (3,), aj.float64)
    graph.set_outputs([aj.sum(x**4)])

    point = np.array([0.5, -1.0, 2.0])
    direction = np.array([1.0, 0.25, -0.5])
    with timed("differentiate twice and compile"):
        program = aj.Session(device=device).compile(aj.graph.hvp(graph, [x]))
    with timed("run"):
        value, gradient, _, product = program.run({"x": point, "tangent_x": direction})

    print(f"\n  x = {point}, v = {direction}")
    print(f"  f(x)     = {np.asarray(value)}")
    print(f"  gradient = {np.asarray(gradient)}    by hand, 4 x^3    = {4 * point**3}")
    print(f"  H v      = {np.asarray(product)}    by hand, 12 x^2 v = {12 * point**2 * direction}")


def download(name: str) -> str:
    print(f"  fetch {name} from huggingface.co, unless it is cached", flush=True)
    try:
        return str(hf_hub_download(REPOSITORY, name))
    except OSError as error:
        sys.exit(f"demo: cannot fetch {name} of {REPOSITORY}: {error}")


def tokenize(tokenizer_path: str, texts: Sequence[str]) -> dict[str, NDArray[np.int64]]:
    """The model's inputs, with every text padded to the length of the longest."""
    tokenizer = Tokenizer.from_file(tokenizer_path).compile()
    encodings = tokenizer.encode_batch(texts, padding=Padding(), truncation=Truncation(MOST_TOKENS))
    return {
        "input_ids": np.array([each.ids for each in encodings], np.int64),
        "attention_mask": np.array([each.attention_mask for each in encodings], np.int64),
        "token_type_ids": np.array([each.type_ids for each in encodings], np.int64),
    }


def rank_sentences(device: str, query: str, sentences: Sequence[str]) -> None:
    print(f"\n2. Sentences ranked by meaning, with {REPOSITORY} (90 MB)")
    model_path = download("onnx/model.onnx")
    inputs = tokenize(download("tokenizer.json"), [query, *sentences])
    mask = inputs["attention_mask"]

    with timed("load the model"):
        model = aj.load_onnx(model_path, device=device)
    with timed(f"compile for {mask.shape[0]} x {mask.shape[1]} tokens, and run"):
        model(**inputs)
    with timed("run again"):
        states = np.asarray(model(**inputs)["last_hidden_state"])

    # A text's embedding is the direction of the sum of its tokens' states, without the padding.
    embeddings = (states * mask[..., None]).sum(axis=1)
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    similarities = embeddings[1:] @ embeddings[0]

    print(f"\n  {query}")
    for index in np.argsort(-similarities):
        print(f"  {similarities[index]:7.3f}  {sentences[index]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    parser.add_argument("--query", default=QUERY)
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    try:
        differentiate_small_graph(arguments.device)
        rank_sentences(arguments.device, arguments.query, arguments.sentences)
    except aj.Error as error:
        sys.exit(f"demo: {error}")


if __name__ == "__main__":
    main()
