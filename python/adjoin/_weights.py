"""Files of named arrays."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from adjoin import _core
from adjoin._apply import as_array
from adjoin._array import Array
from adjoin._errors import ArgumentError
from adjoin._tensor import ArrayLike


def load_weights(
    source: str | os.PathLike[str] | bytes | bytearray | memoryview, /
) -> dict[str, Array]:
    """Reads a safetensors, GGUF or .npz file or its bytes, an index of shards, or a folder.

    The arrays may map the file, so while they live it may be replaced or removed, but not changed
    in place. Raises FileError, FormatError, or UnsupportedError for a dtype that Adjoin lacks.
    """
    if isinstance(source, bytes | bytearray | memoryview):
        return _core.load_weights_bytes(bytes(source))
    return _core.load_weights_file(os.fsencode(source))


def load_metadata(
    source: str | os.PathLike[str] | bytes | bytearray | memoryview, /
) -> dict[str, Any]:
    """What a source of `load_weights` says about its arrays, which are not read.

    Values are numbers, bools, strings and lists. Bytes of a string that are not UTF-8 become
    surrogates, as in `os.fsdecode`.
    """
    if isinstance(source, bytes | bytearray | memoryview):
        metadata = _core.load_metadata_bytes(bytes(source))
    else:
        metadata = _core.load_metadata_file(os.fsencode(source))
    return {key: _plain(value) for key, value in metadata.values().items()}


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return value.tolist() if isinstance(value, Array) else value


def save_weights(
    path: str | os.PathLike[str],
    weights: Mapping[str, ArrayLike],
    /,
    *,
    metadata: Mapping[str, str] | None = None,
) -> None:
    """Replaces `path` atomically with a safetensors file. The arrays may be on any device."""
    metadata = dict(metadata or {})
    for text in (*weights, *metadata, *metadata.values()):
        if not isinstance(text, str) or text.encode(errors="replace").decode() != text:
            raise ArgumentError(f"save_weights: expected names and metadata as text, got {text!r}")
    advice = "Return it from the function, and save the result."
    arrays = {name: as_array(weight, "to save it", advice) for name, weight in weights.items()}
    _core.save_weights(os.fsencode(path), arrays, metadata)
