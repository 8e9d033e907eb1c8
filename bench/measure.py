"""The method: check every contender's outputs, then let them take turns."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.process import ContenderError, Process
from bench.result import LEAST_ROUNDS, Result, Timing
from bench.worker import Worker
from bench.workload import OURS, Contender, Settings, Target, UnavailableError, Workload

Outputs = Sequence[NDArray[Any]]

# 32 times each half's unit roundoff.
LEAST_TOLERANCES = {"f32": 0.0, "f16": 2.0**-6, "bf16": 2.0**-3}


def difference(ours: Outputs, theirs: Outputs, tolerance: float) -> str | None:
    """How the outputs disagree, if they do. NaN agrees with nothing."""
    if len(ours) != len(theirs):
        return f"{len(ours)} outputs against {len(theirs)}"
    for number, (a, b) in enumerate(zip(ours, theirs, strict=True)):
        if (a.shape, a.dtype) != (b.shape, b.dtype):
            return f"output {number} is {a.dtype}{list(a.shape)} against {b.dtype}{list(b.shape)}"
        error = np.abs(np.subtract(a, b, dtype=np.result_type(b, np.float64)))
        typical = np.sqrt(np.mean(np.square(np.abs(b), dtype=np.float64)))
        if not (np.isfinite(typical) and np.all(error <= tolerance * (np.abs(b) + typical))):
            return f"output {number} is off by up to {error.max():.3g}"
    return None


def take_turns(turns: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, list[float]]:
    """Each round starts one contender further on, so that none is always first."""
    names = list(turns)
    seconds: dict[str, list[float]] = {name: [] for name in names}
    for number in range(rounds):
        first = number % len(names)
        for name in names[first:] + names[:first]:
            with blame(name):
                seconds[name].append(turns[name]())
    return seconds


@contextmanager
def blame(name: str) -> Iterator[None]:
    try:
        yield
    except ContenderError as error:
        raise ContenderError(f"{name}: {error}") from None


class Contest:
    """The processes and files of one workload. `stack` ends and removes them."""

    def __init__(self, workload: Workload, settings: Settings, stack: ExitStack) -> None:
        self._workload, self._settings, self._stack = workload, settings, stack
        self._case = workload.make_case(settings)
        self._folder = Path(stack.enter_context(TemporaryDirectory(prefix="adjoin-bench-")))
        self._inputs = self._folder / "inputs.npz"
        arrays: Mapping[str, Any] = self._case.inputs
        np.savez(self._inputs, **arrays)
        self._entered: dict[str, tuple[Contender, Process]] = {}

    def check(self, peers: Collection[str] | None, left_out: dict[str, str]) -> None:
        """Starts the contenders, and compares our outputs with each peer's."""
        tolerance = max(self._case.tolerance, LEAST_TOLERANCES[self._settings.precision])
        ours = self._enter(OURS, self._case.ours)
        for name, contender in self._case.peers.items():
            if peers is not None and name not in peers:
                left_out[name] = "not asked for"
                continue
            try:
                theirs = self._enter(name, contender)
            except UnavailableError as error:
                left_out[name] = str(error)
                continue
            if found := difference(ours, theirs, tolerance):
                raise ContenderError(f"{OURS} and {name} disagree: {found}")
        if len(self._entered) == 1:
            raise ContenderError("no peer is left to check the outputs against")

    def time(self, rounds: int, turn_seconds: float) -> dict[str, Timing]:
        turns: dict[str, Callable[[], float]] = {
            name: partial(self._time_from_start, contender)
            if self._workload.from_start
            else partial(process.ask, Worker.take_turn, turn_seconds)
            for name, (contender, process) in self._entered.items()
        }
        seconds = take_turns(turns, rounds)
        return {
            name: Timing(seconds[name], process.ask(Worker.peak_bytes))
            for name, (_, process) in self._entered.items()
        }

    def _settings_for(self, contender: Contender) -> Settings:
        """No peer has Vulkan or WebGPU, so there they reach the same GPU through CUDA."""
        if contender is self._case.ours or self._settings.device not in ("vulkan", "webgpu"):
            return self._settings
        return replace(self._settings, device="cuda")

    def _new_process(self) -> Process:
        cache = Path(mkdtemp(dir=self._folder)) if self._workload.from_start else None
        return Process(self._settings, cache)

    def _enter(self, name: str, contender: Contender) -> Outputs:
        process = self._stack.enter_context(self._new_process())
        path = self._folder / "outputs.npz"
        with blame(name):
            process.ask(Worker.start, contender, self._settings_for(contender), self._inputs)
            process.ask(Worker.save_outputs, path)
        self._entered[name] = contender, process
        with np.load(path) as outputs:
            return list(outputs.values())

    def _time_from_start(self, contender: Contender) -> float:
        start = perf_counter()
        with self._new_process() as process:
            first_call = process.ask(
                Worker.start, contender, self._settings_for(contender), self._inputs
            )
            return first_call if self._workload.only_first_call else perf_counter() - start


def measure(
    workload: Workload,
    settings: Settings,
    *,
    peers: Collection[str] | None = None,
    rounds: int = LEAST_ROUNDS,
    turn_seconds: float = 0.1,
) -> Result:
    """Runs `workload` against `peers`, or all of its own. A failure is recorded in the result."""
    # A target holds only between contenders that compute alike.
    target = workload.targets[settings.device] if settings.precision == "f32" else Target()
    result = Result(workload.name, target)
    try:
        with ExitStack() as stack:
            contest = Contest(workload, settings, stack)
            contest.check(peers, result.left_out)
            result.timings = contest.time(rounds, turn_seconds)
    except (ContenderError, UnavailableError) as error:
        result.error = str(error)
    return result
