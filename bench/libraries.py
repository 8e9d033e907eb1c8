"""Each library at its best ordinary setting. With the first argument bound, a `run_` function is
a `Contender`."""

import ctypes
import platform
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.workload import Arrays, Contender, Runner, Settings, UnavailableError

PEERS = (
    "onnxruntime",
    "jax",
    "jax-unrolled",
    "jax-associative",
    "torch",
    "torch-compiled",
    "scipy",
    "cupy",
    "llama.cpp",
)

Function = Callable[..., Any]
"""Takes a library's module, then the inputs in order, and returns an array or a tuple of them."""


def _each(output: Any) -> tuple[Any, ...]:
    return output if isinstance(output, tuple) else (output,)


def _to_numpy(output: Any) -> list[NDArray[Any]]:
    return [np.asarray(array) for array in _each(output)]


def run_adjoin(function: Function, settings: Settings, inputs: Arrays) -> Runner:
    import adjoin as aj

    jitted = aj.jit(
        partial(function, aj),
        device=settings.device,
        precision=settings.precision,
        threads=settings.threads,
    )
    arguments = [aj.device_put(array, settings.device) for array in inputs.values()]
    # A call returns only once its results are complete.
    return Runner(lambda: jitted(*arguments), _to_numpy)


def run_adjoin_model(path: Path, settings: Settings, inputs: Arrays) -> Runner:
    import adjoin as aj

    model = aj.load_onnx(
        path, device=settings.device, precision=settings.precision, threads=settings.threads
    )
    arguments = {name: aj.device_put(array, settings.device) for name, array in inputs.items()}
    return Runner(
        lambda: model(**arguments), lambda outputs: [np.asarray(x) for x in outputs.values()]
    )


def keep_freed_memory() -> None:
    """For a peer with no arena of its own, which would otherwise spend up to half of its time on
    faulting in the pages that the C library has just handed back."""
    if platform.libc_ver()[0] == "glibc":
        m_trim_threshold, m_mmap_max = -1, -4  # From <malloc.h>.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(m_trim_threshold, 2**31 - 1)
        mallopt(m_mmap_max, 0)


def open_jax(settings: Settings, inputs: Arrays) -> Any:
    import jax

    keep_freed_memory()
    jax.config.update("jax_platforms", settings.device)
    jax.config.update("jax_enable_x64", any(x.dtype == np.float64 for x in inputs.values()))
    jax.config.update("jax_default_matmul_precision", "highest")  # No TF32.
    if settings.device == "cpu":
        # Handing a call to another thread only delays a caller who waits for it.
        jax.config.update("jax_cpu_enable_async_dispatch", False)
    try:
        jax.devices()
    except (RuntimeError, AssertionError) as error:
        raise UnavailableError(f"JAX finds no {settings.device} device") from error
    return jax


def run_jax(function: Function, settings: Settings, inputs: Arrays) -> Runner:
    jax = open_jax(settings, inputs)
    jitted = jax.jit(partial(function, jax))
    arguments = [jax.device_put(array) for array in inputs.values()]

    def call_and_wait() -> Any:
        output = jitted(*arguments)
        # One program's outputs are ready together.
        (output[0] if type(output) is tuple else output).block_until_ready()
        return output

    return Runner(call_and_wait, _to_numpy)


def open_torch(settings: Settings) -> Any:
    import torch

    if settings.device == "cuda" and not torch.cuda.is_available():
        raise UnavailableError("PyTorch finds no cuda device")
    keep_freed_memory()
    torch.set_num_threads(settings.threads)
    torch.set_float32_matmul_precision("highest")  # No TF32.
    torch.set_grad_enabled(False)
    return torch


def run_torch(
    function: Function,
    settings: Settings,
    inputs: Arrays,
    *,
    compiled: bool = False,
    graphs: bool = False,
) -> Runner:
    torch = open_torch(settings)
    bound = partial(function, torch)
    if compiled:
        bound = compile_with_torch(torch, bound, settings.device, graphs=graphs)
    arguments = [torch.tensor(array, device=settings.device) for array in inputs.values()]

    def call_and_wait() -> Any:
        output = bound(*arguments)
        torch.cuda.synchronize()
        return output

    call = call_and_wait if settings.device == "cuda" else lambda: bound(*arguments)
    return Runner(call, lambda output: [array.cpu().numpy() for array in _each(output)])


def compile_with_torch(
    torch: Any, function: Callable[..., Any], device: str, *, graphs: bool = False
) -> Any:
    """Refuses the two silent slow paths: scalar code, and a graph in pieces.

    `graphs` asks for CUDA graphs. They copy every input first, which only pays for many small
    kernels.
    """
    if device == "cpu":
        from torch._inductor.cpu_vec_isa import pick_vec_isa

        if not pick_vec_isa():
            raise UnavailableError("torch.compile has no working vector instructions")
    mode = "reduce-overhead" if graphs else None
    return torch.compile(function, fullgraph=True, dynamic=False, mode=mode)


def torch_peers(function: Function) -> dict[str, Contender]:
    return {
        "torch": partial(run_torch, function),
        "torch-compiled": partial(run_torch, function, compiled=True),
    }


def open_onnxruntime(model: Path | str, settings: Settings) -> Any:
    """`model` is a file, or a model in ONNX's text syntax. CPU only."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = settings.threads
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    return onnxruntime.InferenceSession(
        model if isinstance(model, Path) else _parse_onnx(model),
        options,
        providers=["CPUExecutionProvider"],
    )


def run_onnxruntime(model: Path | str, settings: Settings, inputs: Arrays) -> Runner:
    session = open_onnxruntime(model, settings)
    return Runner(lambda: session.run(None, inputs), list)


def _parse_onnx(text: str) -> bytes:
    """In another process, so that importing onnx does not count as ONNX Runtime's memory."""
    script = (
        "import sys, onnx.parser;"
        "sys.stdout.buffer.write(onnx.parser.parse_model(sys.argv[1]).SerializeToString())"
    )
    header = '<ir_version: 9, opset_import: ["": 20]>'
    return subprocess.check_output([sys.executable, "-c", script, header + text])
