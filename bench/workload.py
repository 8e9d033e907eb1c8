"""What a workload is made of. To add one, list it in `bench.workloads`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

Arrays = Mapping[str, NDArray[Any]]

OURS = "adjoin"


class UnavailableError(Exception):
    """A peer cannot run here at its proper speed, and so is left out."""


@dataclass(frozen=True)
class Settings:
    """What every contender in a run has in common."""

    device: str = "cpu"
    threads: int = 2
    model: Path | None = None
    precision: str = "f32"
    """Adjoin's alone. The peers compute as the workload says."""


@dataclass(frozen=True)
class Runner:
    """A contender that is ready, with its inputs on the device."""

    call: Callable[[], Any]
    """Does the work once, and waits for it. This is what is timed."""
    to_numpy: Callable[[Any], Sequence[NDArray[Any]]]
    """The outputs in what `call` returned."""


Contender = Callable[[Settings, Arrays], Runner]
"""Called in a process of its own, so it must pickle and import its library only then."""


@dataclass(frozen=True)
class Case:
    """A workload's inputs, and each contender's way to compute the same outputs from them."""

    inputs: Arrays
    ours: Contender
    peers: Mapping[str, Contender]
    tolerance: float = 1e-4
    """Relative to an element's size plus the root mean square of its array."""


@dataclass(frozen=True)
class Target:
    """The fastest peer's time over ours: what is required, and what is aimed at."""

    must: float | None = None
    goal: float | None = None


@dataclass(frozen=True)
class Workload:
    name: str
    make_case: Callable[[Settings], Case]
    targets: Mapping[str, Target]
    """For each kind of device that the workload runs on."""
    from_start: bool = False
    """Whether to time a new process up to its first result, with empty caches."""
    only_first_call: bool = False
    """With `from_start`: whether to leave out the process's start, its imports and its setup."""
