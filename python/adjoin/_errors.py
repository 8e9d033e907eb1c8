"""The exceptions. Each also derives from the builtin that other libraries raise in its place."""

import builtins


class Error(Exception):
    """The base of every error. Graphs, sessions and programs stay usable after one."""


class ShapeError(Error, ValueError):
    """A shape or an axis does not fit the operation, input or parameter."""


class DTypeError(Error, TypeError):
    """An element type does not fit the operation, input or parameter."""


class BindingError(Error, KeyError, ValueError):
    """An input or parameter is missing, unknown or given twice."""

    def __str__(self) -> str:
        # KeyError would put the message in quotes.
        return Exception.__str__(self)


class ArgumentError(Error, ValueError):
    """An option or argument has a value that makes no sense."""


class GraphError(Error, ValueError):
    """A graph is misused: it has no outputs, say, or is given a value from another graph."""


class TracerError(Error, TypeError):
    """Python asked for the elements of a traced value, which has only a shape and a dtype."""


class IndexError(Error, builtins.IndexError):
    """An index is out of range."""


class FloatingPointError(Error, builtins.FloatingPointError):
    """An operation produced NaN or infinity under `check_finite`."""


class DeviceError(Error, RuntimeError):
    """A device is absent, or its driver reported a failure."""


class MemoryError(Error, builtins.MemoryError):
    """The host or the device is out of memory, or a session's `memory_limit` would be passed."""


class FileError(Error, OSError):
    """A file cannot be opened, read or written."""


class FormatError(Error, ValueError):
    """A file's contents are truncated or malformed."""


class UnsupportedError(Error, NotImplementedError):
    """The request is valid, but Adjoin has no operator, rule or kernel for it."""


class InternalError(Error, RuntimeError):
    """A bug in Adjoin, never the caller's mistake."""
