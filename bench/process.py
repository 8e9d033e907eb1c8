"""Starts, stops and talks to the process of one contender."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing import Pipe
from pathlib import Path
from typing import Concatenate, ParamSpec, Self, TypeVar, cast

from bench.worker import Failure, Worker
from bench.workload import Settings, UnavailableError

Arguments = ParamSpec("Arguments")
Reply = TypeVar("Reply")

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
CACHE_VARIABLES = (
    "ADJOIN_CACHE_DIR",
    "CUDA_CACHE_PATH",
    "JAX_COMPILATION_CACHE_DIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "TRITON_CACHE_DIR",
)


class ContenderError(Exception):
    """A contender raised an error, or its process ended."""


class Process:
    """A worker that runs only while it is carrying out an order, so its pools cannot spin."""

    def __init__(self, settings: Settings, cache: Path | None = None) -> None:
        """`cache`, if given, is the folder that replaces every library's disk cache."""
        environment = os.environ | dict.fromkeys(THREAD_VARIABLES, str(settings.threads))
        environment["PYTHONPATH"] = os.pathsep.join(sys.path)
        if cache is not None:
            environment |= {name: str(cache / name) for name in CACHE_VARIABLES}
        self._connection, far_end = Pipe()
        with far_end:
            self._child = subprocess.Popen(
                [
                    sys.executable,
                    "-c",
                    f"from bench.worker import serve; serve({far_end.fileno()})",
                ],
                env=environment,
                pass_fds=[far_end.fileno()],
                stdin=subprocess.DEVNULL,
                process_group=0,  # Signals then reach the compilers that it starts, too.
            )
        if settings.device == "cpu":
            # JAX has no other way to be told how many threads to use.
            os.sched_setaffinity(self.pid, sorted(os.sched_getaffinity(0))[: settings.threads])

    @property
    def pid(self) -> int:
        return self._child.pid

    def ask(
        self,
        order: Callable[Concatenate[Worker, Arguments], Reply],
        *arguments: Arguments.args,
        **keywords: Arguments.kwargs,
    ) -> Reply:
        """Calls a method of the process's `Worker`."""
        try:
            with self._awake():
                self._connection.send((order, arguments, keywords))
                reply = self._connection.recv()
        except (EOFError, ConnectionError):
            raise ContenderError(f"its process ended with status {self._child.wait()}") from None
        if isinstance(reply, Failure):
            raise (UnavailableError if reply.is_unavailable else ContenderError)(reply.message)
        return cast(Reply, reply)

    @contextmanager
    def _awake(self) -> Iterator[None]:
        os.killpg(self.pid, signal.SIGCONT)
        yield
        os.killpg(self.pid, signal.SIGSTOP)
        os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        self._child.wait()
        self._connection.close()
