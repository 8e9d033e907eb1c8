"""Loading saved programs."""

from __future__ import annotations

import os
from collections.abc import Iterable

from adjoin import _core
from adjoin._devices import Device
from adjoin._errors import ArgumentError
from adjoin._extension import CustomOp
from adjoin._session import Program, Session


def load_program(
    source: str | os.PathLike[str] | bytes,
    /,
    device: Device | str = "cpu",
    *,
    threads: int = 0,
    memory_limit: int | None = None,
    custom_ops: Iterable[CustomOp] = (),
) -> Program:
    """Compiles what `Program.save` or `Model.save` wrote, and sets the parameters that it holds.

    `source` is a path, or the bytes of a file. `custom_ops` has your own operations that the
    program uses. Raises FileError, FormatError, or UnsupportedError for an unknown operation.
    """
    ops = list(custom_ops) if isinstance(custom_ops, Iterable) else [None]
    if not all(isinstance(op, CustomOp) for op in ops):
        raise ArgumentError(f"load_program: expected a list of CustomOp, got {custom_ops!r}")
    handles = [op._op for op in ops if op is not None]
    session = Session(device, threads=threads, memory_limit=memory_limit)._session
    if isinstance(source, bytes | bytearray | memoryview):
        return Program(*_core.load_program_bytes(bytes(source), session, handles))
    return Program(*_core.load_program_file(os.fsencode(source), session, handles))
