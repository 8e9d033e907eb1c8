"""The process that runs one contender, at the orders of `bench.process`."""

import resource
import statistics
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from time import perf_counter

import numpy as np

from bench.workload import Contender, Runner, Settings, UnavailableError

# Quick calls are timed in batches at least this long, so that reading the clock does not count.
BATCH_SECONDS = 1e-3


@dataclass(frozen=True)
class Failure:
    message: str
    is_unavailable: bool


def time_batch(call: Callable[[], object], count: int) -> float:
    calls = range(count)
    start = perf_counter()
    for _ in calls:
        call()
    return perf_counter() - start


class Worker:
    """Each public method is an order."""

    _runner: Runner

    def start(self, contender: Contender, settings: Settings, inputs: Path) -> float:
        """Sets the contender up, makes its first call, and returns the time of that call."""
        with np.load(inputs) as arrays:
            self._runner = contender(settings, dict(arrays))
        return time_batch(self._runner.call, 1)

    def save_outputs(self, path: Path) -> None:
        # From a later call than the first, like those that are timed.
        np.savez(path, *self._runner.to_numpy(self._runner.call()))

    def take_turn(self, seconds: float) -> float:
        """The median time of a call, once caches are warm and thread pools awake."""
        call, count = self._runner.call, 1
        warm = perf_counter() + seconds / 4
        while True:
            if time_batch(call, count) < BATCH_SECONDS:
                count *= 2
            elif perf_counter() >= warm:
                break
        end = perf_counter() + seconds
        batches = [time_batch(call, count)]
        while perf_counter() < end:
            batches.append(time_batch(call, count))
        return statistics.median(batches) / count

    def peak_bytes(self) -> int:
        # getrusage is second best, as it also counts the parent's size at the fork.
        for line in Path("/proc/self/status").read_text().splitlines():
            if line.startswith("VmHWM:"):
                return int(line.split()[1]) * 1024
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def serve(descriptor: int) -> None:
    worker = Worker()
    with Connection(descriptor) as connection, suppress(EOFError, ConnectionError):
        while True:
            order, arguments, keywords = connection.recv()
            try:
                reply = order(worker, *arguments, **keywords)
            except (ModuleNotFoundError, UnavailableError) as error:
                reply = Failure(str(error), is_unavailable=True)
            except Exception as error:
                traceback.print_exc(file=sys.stderr)
                reply = Failure(f"{type(error).__name__}: {error}", is_unavailable=False)
            connection.send(reply)
