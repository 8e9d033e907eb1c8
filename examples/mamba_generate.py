"""Continues a text greedily with a Mamba language model in the Hugging Face layout: a folder with
config.json, safetensors weights and, for text, tokenizer.json."""

import argparse
import itertools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import adjoin as aj

States = Sequence[aj.nn.MambaState | None]


class Mamba:
    def __init__(self, folder: Path, device: str = "cpu", precision: str = "f32") -> None:
        self.config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
        if (kind := self.config.get("model_type")) != "mamba":
            raise ValueError(f"expected a model of the type 'mamba' in {folder}, got {kind!r}")
        self.weights = aj.load_weights(folder)
        # A prompt and a single token each compile once. The weights become their parameters.
        self.advance = aj.jit(self._advance, device=device, precision=precision)

    def generate(self, prompt: Sequence[int]) -> Iterator[int]:
        tokens: Any = np.array([prompt])
        states = [None] * self.config["num_hidden_layers"]
        while True:
            _, tokens, states = self.advance(tokens, states)
            yield int(tokens[0, 0])

    def _advance(self, tokens: aj.Tensor, states: States) -> tuple[aj.Tensor, aj.Tensor, States]:
        """The logits after the last token, the likeliest next one, and the layers' new states."""
        embeddings = self._weight("backbone.embeddings.weight")
        x = aj.take(embeddings, tokens, axis=0)
        new_states = []
        for number, state in enumerate(states):
            layer = f"backbone.layers.{number}"
            normed = self._norm(f"{layer}.norm", x)
            y, last = aj.nn.mamba_block(normed, self._mixer(layer), state, return_state=True)
            x = x + y
            new_states.append(last)
        # A checkpoint leaves out a head that is tied to the embeddings.
        head = self._weight("lm_head.weight") if "lm_head.weight" in self.weights else embeddings
        logits = self._norm("backbone.norm_f", x[:, -1]) @ head.T
        return logits, aj.argmax(logits, axis=-1, keepdims=True), new_states

    def _weight(self, name: str) -> aj.Tensor:
        return aj.astype(self.weights[name], aj.float32)

    def _norm(self, name: str, x: aj.Tensor) -> aj.Tensor:
        eps = self.config.get("layer_norm_epsilon", 1e-5)
        return aj.nn.rms_norm(x, self._weight(f"{name}.weight"), eps)

    def _mixer(self, layer: str) -> aj.nn.MambaWeights:
        def weight(name: str) -> aj.Tensor:
            return self._weight(f"{layer}.mixer.{name}")

        def optional(name: str) -> aj.Tensor | None:
            return weight(name) if f"{layer}.mixer.{name}" in self.weights else None

        return aj.nn.MambaWeights(
            in_projection=weight("in_proj.weight"),
            conv=weight("conv1d.weight")[:, 0],
            scan_projection=weight("x_proj.weight"),
            delta_projection=weight("dt_proj.weight"),
            delta_bias=weight("dt_proj.bias"),
            a_log=weight("A_log"),
            skip=weight("D"),
            out_projection=weight("out_proj.weight"),
            in_bias=optional("in_proj.bias"),
            conv_bias=optional("conv1d.bias"),
            out_bias=optional("out_proj.bias"),
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    prompt = parser.add_mutually_exclusive_group(required=True)
    prompt.add_argument("--text")
    prompt.add_argument("--tokens", type=int, nargs="+", help="token numbers, in and out")
    parser.add_argument("--count", type=int, default=40, help="how many tokens to add")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", default="f32")
    arguments = parser.parse_args()
    model = Mamba(arguments.folder, arguments.device, arguments.precision)
    if arguments.tokens:
        print(*itertools.islice(model.generate(arguments.tokens), arguments.count))
        return

    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(arguments.folder / "tokenizer.json")).compile()
    if not (tokens := list(tokenizer.encode(arguments.text).ids)):
        parser.error("the text has no tokens")
    added = list(itertools.islice(model.generate(tokens), arguments.count))
    print(tokenizer.decode(tokens + added))


if __name__ == "__main__":
    main()
