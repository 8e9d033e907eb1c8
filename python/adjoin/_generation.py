"""Text generation with a decoder of the Llama family."""

from __future__ import annotations

import itertools
import operator
import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn

from adjoin import _core
from adjoin._apply import as_array
from adjoin._array import Array
from adjoin._devices import Device
from adjoin._dtypes import DTypeLike, Precision, as_dtype
from adjoin._errors import ArgumentError
from adjoin._session import Program, Session
from adjoin._tensor import ArrayLike


def _integer(name: str, value: Any) -> int:
    with suppress(TypeError):
        if -(2**63) <= (number := operator.index(value)) < 2**63:
            return number
    raise ArgumentError(f"expected {name} to be an integer of up to 64 bits, got {value!r}")


class Sampler:
    """Draws tokens. The same options and logits give the same tokens.

    `temperature` divides the logits, and 0 always picks the first of the likeliest tokens. `top_k`
    keeps only so many of the likeliest, and `top_p` then keeps the fewest whose probabilities add
    up to at least that.
    """

    __slots__ = ("_lock", "_sampler")

    def __init__(
        self,
        temperature: float = 0.0,
        *,
        top_k: int | None = None,
        top_p: float = 1.0,
        seed: int = 0,
    ) -> None:
        count = None if top_k is None else _integer("top_k", top_k)
        bits = operator.index(seed) % 2**64
        self._sampler = _core.make_sampler(float(temperature), count, float(top_p), bits)
        self._lock = threading.Lock()

    def sample(self, logits: ArrayLike, /) -> int:
        """A token, from a float32 vector in which minus infinity rules a token out."""
        tensor = as_array(logits, "to sample from it", "Return the logits from the function first.")
        with self._lock:
            return self._sampler.sample(tensor)


class DecoderConfig(NamedTuple):
    """What a model's files say of it."""

    #: "llama", "qwen2" or "qwen3".
    architecture: str
    vocabulary: int
    width: int
    layers: int
    heads: int
    key_value_heads: int
    head_width: int
    #: Of the feed-forward layers.
    hidden_width: int
    #: The most tokens that the model was made for.
    longest_context: int
    #: The tokens that end a text or a turn, in ascending order.
    end_tokens: tuple[int, ...]


class Decoder:
    """A model's weights and programs, from a Hugging Face model's folder or a GGUF file.

    `context` is the most tokens in a sequence, and sizes its cache: by default 2048 or the model's
    longest context, whichever is less. The files must not be changed in place while the decoder
    lives. Raises UnsupportedError for a model that it cannot compute exactly. It is thread-safe.

    With `int8_activations`, products with quantised weights round their activations, which is
    faster on the CPU: see `round_to_int8`. `cache_dtype` is what the cache's keys and values are
    rounded to: float32, float16 or bfloat16, and by default that of `precision`.
    """

    __slots__ = ("_decoder",)

    def __init__(
        self,
        path: str | os.PathLike[str],
        /,
        *,
        device: Device | str = "cpu",
        precision: Precision | str = Precision.F32,
        threads: int = 0,
        context: int | None = None,
        int8_activations: bool = False,
        cache_dtype: DTypeLike | None = None,
    ) -> None:
        session = Session(device, precision, threads)
        length = None if context is None else _integer("context", context)
        cached = None if cache_dtype is None else as_dtype(cache_dtype).value
        self._decoder = _core.load_decoder(
            os.fsencode(path), session._session, length, bool(int8_activations), cached
        )

    @property
    def config(self) -> DecoderConfig:
        """The model's sizes and end tokens."""
        return DecoderConfig(*self._decoder.config())

    @property
    def context(self) -> int:
        """The most tokens in a sequence."""
        return self._decoder.context()

    def program(self, count: int = 1) -> Program:
        """The program that takes the first piece of `count` tokens, compiled now if need be."""
        return Program(self._decoder.program(_integer("count", count)))


class TokenSequence:
    """The tokens that a decoder has read, and their keys and values."""

    __slots__ = ("_changes", "_end_tokens", "_lock", "_sequence")

    def __init__(self, decoder: Decoder, /) -> None:
        self._sequence = decoder._decoder.start()
        self._end_tokens = decoder.config.end_tokens
        self._lock = threading.RLock()
        self._changes = 0

    def __copy__(self) -> NoReturn:
        raise TypeError("a copy would share this TokenSequence's cache; feed a new one its tokens")

    @property
    def tokens(self) -> list[int]:
        """A copy of the tokens so far."""
        with self._lock:
            return self._sequence.tokens()

    def feed(self, tokens: Iterable[int], /) -> Array:
        """Appends `tokens`, and returns the logits of the next one, on the device.

        Raises ArgumentError if there are none or they pass the context's end, and IndexError for
        one outside the vocabulary. Nothing is then appended.
        """
        numbers = [_integer("a token", token) for token in tokens]
        with self._lock:
            logits = self._sequence.feed(numbers)
            self._changes += 1
            return logits

    def rewind(self, length: int, /) -> None:
        """Keeps only the first `length` tokens."""
        with self._lock:
            self._sequence.rewind(_integer("length", length))
            self._changes += 1

    def generate(
        self,
        prompt: Iterable[int],
        /,
        *,
        max_tokens: int | None = None,
        sampler: Sampler | None = None,
        end_tokens: Iterable[int] | None = None,
    ) -> Iterator[int]:
        """Feeds `prompt` now, and yields each token as it is drawn: greedily, without a `sampler`.

        It stops after `max_tokens`, or after one of `end_tokens`, which are the model's by default.
        The last token is not fed, so to go on, start the next prompt with it. Raises as `feed` does
        if the context ends first, and ArgumentError if resumed after the sequence has been changed.
        """
        if max_tokens is not None and _integer("max_tokens", max_tokens) < 1:
            raise ArgumentError(f"generate: expected max_tokens of at least 1, got {max_tokens}")
        ends = set(self._end_tokens if end_tokens is None else map(operator.index, end_tokens))
        with self._lock:
            tokens = self._draw(self.feed(prompt), self._changes, sampler or Sampler(), ends)
        return itertools.islice(tokens, max_tokens)

    def _draw(self, logits: Array, changes: int, sampler: Sampler, ends: set[int]) -> Iterator[int]:
        token = None
        while token not in ends:
            with self._lock:
                if self._changes != changes:
                    raise ArgumentError(
                        "generate: the sequence was fed or rewound meanwhile; give each text a "
                        "TokenSequence of its own"
                    )
                if token is not None:
                    logits = self.feed([token])
                    changes = self._changes
            token = sampler.sample(logits)
            yield token
