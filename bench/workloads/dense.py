"""Single products and chains of row-wise work, in f32 unless said. Every array is an input."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bench.libraries import Function, run_adjoin, run_jax, run_onnxruntime, torch_peers
from bench.workload import Case, Contender, Settings


def _case(
    settings: Settings,
    shapes: dict[str, tuple[int, ...]],
    *,
    adjoin: Function,
    jax: Function,
    torch: Function,
    onnx: str,
) -> Case:
    """Gaussian inputs. `onnx` is a graph's nodes, giving a `y` shaped like the first input."""
    rng = np.random.default_rng(0)
    inputs = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    peers: dict[str, Contender] = {"jax": partial(run_jax, jax), **torch_peers(torch)}
    if settings.device == "cpu":
        ports = ", ".join(f"float{list(shape)} {name}" for name, shape in shapes.items())
        model = f"workload ({ports}) => (float{list(next(iter(shapes.values())))} y) {{ {onnx} }}"
        peers["onnxruntime"] = partial(run_onnxruntime, model)
    return Case(inputs, partial(run_adjoin, adjoin), peers)


def _product(_: Any, a: Any, b: Any) -> Any:
    return a @ b


def matmul(settings: Settings) -> Case:
    """In f16 where there are tensor cores."""
    shape = (1024, 1024) if settings.device == "cpu" else (4096, 4096)
    case = _case(
        settings,
        {"a": shape, "b": shape},
        adjoin=_product,
        jax=_product,
        torch=_product,
        onnx="y = MatMul(a, b)",
    )
    if settings.device in ("cpu", "webgpu"):
        return case
    halves = {name: array.astype(np.float16) for name, array in case.inputs.items()}
    return replace(case, inputs=halves, tolerance=2 * float(np.finfo(np.float16).eps))


def _softmax(library: Any, x: Any) -> Any:
    return library.nn.softmax(x, axis=-1)


def _torch_softmax(torch: Any, x: Any) -> Any:
    return torch.softmax(x, dim=-1)


def softmax(settings: Settings) -> Case:
    return _case(
        settings,
        {"x": (4096, 1024)},
        adjoin=_softmax,
        jax=_softmax,
        torch=_torch_softmax,
        onnx="y = Softmax(x)",
    )


def _adjoin_chain(aj: Any, x: Any, bias: Any, residual: Any, scale: Any, shift: Any) -> Any:
    return aj.nn.layer_norm(aj.nn.gelu(x + bias) + residual, scale, shift)


def _jax_chain(jax: Any, x: Any, bias: Any, residual: Any, scale: Any, shift: Any) -> Any:
    hidden = jax.nn.gelu(x + bias, approximate=False) + residual
    return jax.nn.standardize(hidden, axis=-1, epsilon=1e-5) * scale + shift


def _torch_chain(torch: Any, x: Any, bias: Any, residual: Any, scale: Any, shift: Any) -> Any:
    functional = torch.nn.functional
    return functional.layer_norm(functional.gelu(x + bias) + residual, scale.shape, scale, shift)


def chain(settings: Settings) -> Case:
    """Bias, exact GELU, residual and layer norm."""
    row = (1024,)
    matrix = (4096 if settings.device == "cpu" else 65536, *row)
    return _case(
        settings,
        {"x": matrix, "bias": row, "residual": matrix, "scale": row, "shift": row},
        adjoin=_adjoin_chain,
        jax=_jax_chain,
        torch=_torch_chain,
        onnx="""
            biased = Add(x, bias)
            activated = Gelu(biased)
            hidden = Add(activated, residual)
            y = LayerNormalization(hidden, scale, shift)
        """,
    )
