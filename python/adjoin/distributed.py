"""Operations across the processes of one job, its ranks, which `mpirun` starts.

The first call of any function here joins the job, and waits for the other ranks to do so. Without a
launcher the process is the only rank.

The collectives take an array or a tree of them. Every rank must run the same ones in the same
order, on operands of one type, or all get an error. They are effects, so none is merged or dropped.
A gradient is that of the sum of all ranks' losses.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, TypeAlias

from adjoin import _core
from adjoin._apply import apply_all
from adjoin._arguments import integer
from adjoin._devices import Device
from adjoin._errors import ArgumentError
from adjoin._trace import active_trace

__all__ = [
    "all_gather",
    "all_reduce",
    "barrier",
    "broadcast",
    "local_device",
    "local_rank",
    "rank",
    "reduce_scatter",
    "size",
]

_Reduction: TypeAlias = Literal["sum", "mean", "max", "min"]
_Nodes: TypeAlias = list[_core.Value]


def rank() -> int:
    """This process's number, from 0 up to `size()`."""
    return _core.distributed_rank()


def size() -> int:
    """The number of ranks."""
    return _core.distributed_size()


def local_rank() -> int:
    """This process's number among the ranks on its machine."""
    return _core.distributed_local_rank()


def local_device(kind: str = "auto") -> Device:
    """This rank's device: the ranks on a machine take its devices of that kind in turn.

    "auto" picks CUDA, or else the CPU.
    """
    if ":" in str(kind):
        raise ArgumentError(
            f"local_device: expected a kind of device without an index, got {str(kind)!r}"
        )
    return Device(_core.distributed_local_device(str(Device(kind))))


def barrier() -> None:
    """Returns once every rank has called it. In a traced function, each run waits."""
    if (trace := active_trace()) is None:
        _core.distributed_barrier()
    else:
        _core.distributed_barrier_in(trace.graph)


def all_reduce(
    x: Any, /, op: _Reduction = "sum", *, bucket_bytes: int = _core.DEFAULT_BUCKET_BYTES
) -> Any:
    """Combines the ranks' `x`, element by element. Every rank gets the same bits.

    A sum keeps the dtype, and a mean of integers is a float. Leaves of one dtype travel together,
    in buckets of up to `bucket_bytes`, and a larger leaf travels alone.
    """
    _refuse_patterns("all_reduce", x)
    return _over_leaves(_in_buckets, (str(op), integer(bucket_bytes)), x)


def all_gather(x: Any, /, *, axis: int = 0, tiled: bool = False) -> Any:
    """The ranks' `x` in order: stacked along a new `axis`, or if `tiled` joined along `axis`."""
    options = (_core.distributed_all_gather, (integer(axis), bool(tiled)))
    return _over_leaves(_one_by_one, options, x)


def reduce_scatter(x: Any, /, op: _Reduction = "sum", *, axis: int = 0, tiled: bool = False) -> Any:
    """This rank's part of `all_reduce(x, op)`: its entry of `axis`, or if `tiled` its equal share.

    With a sum, it is the transpose of `all_gather`.
    """
    _refuse_patterns("reduce_scatter", x)
    options = (_core.distributed_reduce_scatter, (str(op), integer(axis), bool(tiled)))
    return _over_leaves(_one_by_one, options, x)


def broadcast(x: Any, /, root: int = 0) -> Any:
    """The `x` of rank `root`."""
    return _over_leaves(_one_by_one, (_core.distributed_broadcast, (integer(root),)), x)


def _refuse_patterns(operation: str, tree: Any) -> None:
    if any(_core.flatten(tree)[1].fixed()):
        raise ArgumentError(
            f"{operation}: a sparse matrix's pattern and factors cannot be reduced; where all "
            "ranks have one pattern, reduce A.values, and give the result to A.with_values"
        )


def _in_buckets(*arguments: Any) -> _Nodes:
    *nodes, op, bucket_bytes, name = arguments
    return _core.distributed_all_reduce(nodes, op, bucket_bytes, name)


def _one_by_one(*arguments: Any) -> _Nodes:
    """Only the first has the name, which grows with the tree and is hashed in each run."""
    *nodes, collective, options, name = arguments
    return [collective(node, *options, "" if at else name) for at, node in enumerate(nodes)]


def _over_leaves(build: Callable[..., _Nodes], options: tuple[Any, ...], tree: Any) -> Any:
    """Leaves go in the order of their keys, since ranks may have filled a dict in any order.

    The keys are the collective's name, so that ranks with different ones get an error.
    """
    leaves, structure = _core.flatten(tree)
    if not leaves:
        return tree
    keys = [[(len(str(key)), str(key)) for key in path] for path in structure.paths()]
    order = sorted(range(len(leaves)), key=keys.__getitem__)
    name = ", ".join(".".join(ascii(key) for _, key in keys[at]) for at in order)
    built = apply_all(build, (*options, name), *(leaves[at] for at in order))
    results = dict(zip(order, built, strict=True))
    return structure.build([results[at] for at in range(len(leaves))])
