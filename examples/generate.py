"""Streams a language model's answer to each message in turn, as one conversation."""

import argparse
import json
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import Tokenizer

import adjoin as aj

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENIZER_FILES = ["tokenizer.json", "tokenizer_config.json", "chat_template.jinja"]
MODEL_FILES = ["config.json", "generation_config.json", "model*.safetensors*"]


def fetch(name: str, files: list[str]) -> Path:
    """A path as it is, or else the folder of those files of a model on the Hugging Face hub."""
    if Path(name).exists():
        return Path(name)
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(name, allow_patterns=files))


class Vocabulary:
    """Turns a conversation into tokens, in the format that the model was trained on, and back."""

    def __init__(self, folder: Path) -> None:
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
        config = json.loads((folder / "tokenizer_config.json").read_bytes())
        file = folder / "chat_template.jinja"
        self._template = file.read_text("utf-8") if file.exists() else config.get("chat_template")
        self._markers = {
            name: marker["content"] if isinstance(marker, dict) else marker
            for name in ("bos_token", "eos_token")
            if (marker := config.get(name))
        }

    def encode(self, messages: list[dict[str, str]]) -> list[int]:
        """A model with no chat format just continues the text."""
        if not self._template:
            return list(self._tokenizer.encode("".join(each["content"] for each in messages)).ids)
        environment = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
        text = environment.from_string(self._template).render(
            messages=messages, add_generation_prompt=True, **self._markers
        )
        # The template has put in whatever starts a text.
        return list(self._tokenizer.encode(text, add_special_tokens=False).ids)

    def stream(self, prompt: list[int], tokens: Iterable[int]) -> Iterator[str]:
        """Text for each token: none while a character's bytes are only partly there."""
        decoder = self._tokenizer.decode_stream(prompt, skip_special_tokens=True)
        return (decoder.step(token) or "" for token in tokens)


def rewind_to_shared_start(sequence: aj.TokenSequence, prompt: list[int]) -> list[int]:
    """Keeps what is cached of `prompt`, and returns the rest: at least one token."""
    pairs = list(zip(sequence.tokens, prompt[:-1], strict=False))
    shared = next((i for i, (old, new) in enumerate(pairs) if old != new), len(pairs))
    sequence.rewind(shared)
    return prompt[shared:]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("messages", nargs="*", help="by default, each line of standard input")
    parser.add_argument("--model", default=MODEL, help="a folder, a GGUF file or a name on the hub")
    parser.add_argument("--tokenizer", help="a folder or a name on the hub; needed for GGUF")
    parser.add_argument("--max-tokens", type=int, default=256, help="in each answer")
    parser.add_argument("--context", type=int)
    parser.add_argument("--temperature", type=float, default=0)
    parser.add_argument("--top-k", type=int)
    parser.add_argument("--top-p", type=float, default=1)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", default="f32")
    arguments = parser.parse_args()
    if Path(arguments.model).is_file() and not arguments.tokenizer:
        parser.error("a GGUF file needs --tokenizer, for the model that it was made from")
    return arguments


def converse(arguments: argparse.Namespace) -> None:
    decoder = aj.Decoder(
        fetch(arguments.model, MODEL_FILES),
        device=arguments.device,
        precision=arguments.precision,
        context=arguments.context,
    )
    vocabulary = Vocabulary(fetch(arguments.tokenizer or arguments.model, TOKENIZER_FILES))
    sampler = aj.Sampler(
        arguments.temperature, top_k=arguments.top_k, top_p=arguments.top_p, seed=arguments.seed
    )
    decoder.program()  # Compiled now, so that the first answer does not stall.
    sequence, messages = aj.TokenSequence(decoder), []
    for message in arguments.messages or sys.stdin:
        messages.append({"role": "user", "content": message.rstrip("\n")})
        prompt = vocabulary.encode(messages)
        unread = rewind_to_shared_start(sequence, prompt)
        tokens = sequence.generate(unread, max_tokens=arguments.max_tokens, sampler=sampler)
        pieces, start = [], time.perf_counter()
        for piece in vocabulary.stream(prompt, tokens):
            print(piece, end="", flush=True)
            pieces.append(piece)
        print(flush=True)
        print(f"[{len(pieces)} tokens in {time.perf_counter() - start:.2f} s]", file=sys.stderr)
        messages.append({"role": "assistant", "content": "".join(pieces)})


if __name__ == "__main__":
    try:
        converse(parse_arguments())
    except aj.Error as error:
        sys.exit(f"\n{error}")
