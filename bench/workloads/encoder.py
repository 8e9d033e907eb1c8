"""The sentence encoder all-MiniLM-L6-v2 on random tokens: in f32 on the CPU, and f16 on a GPU."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np

from bench.libraries import (
    open_onnxruntime,
    open_torch,
    run_adjoin_model,
    run_onnxruntime,
    run_torch,
)
from bench.workload import Arrays, Case, Contender, Runner, Settings, UnavailableError

HEADS = 12
NORM_EPSILON = 1e-12
HALF_TOLERANCE = 3e-2
"""PyTorch rounds every intermediate of the six layers to f16."""
NEW_LENGTHS = [128 + sign * step for step in range(1, 21) for sign in (1, -1)]
"""More than a model keeps programs for, in an order in which any few average 128."""
WORD_EMBEDDINGS = "embeddings.word_embeddings.weight"
PROJECTIONS = (
    "attention.self.query",
    "attention.self.key",
    "attention.self.value",
    "attention.output.dense",
    "intermediate.dense",
    "output.dense",
)


def _model_path(settings: Settings) -> Path:
    if settings.model is not None:
        return settings.model
    try:
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    except Exception as error:  # Each HTTP client that the hub has used raises its own types.
        raise UnavailableError(f"cannot download the model, so give --model: {error}") from error


def _read_weights(path: Path) -> Arrays:
    """By their names in PyTorch, and read by Adjoin, which needs no other package for it."""
    import adjoin as aj

    try:
        weights = {name: np.asarray(array) for name, array in aj.load_onnx(path).params.items()}
    except aj.Error as error:
        raise UnavailableError(str(error)) from error
    if WORD_EMBEDDINGS not in weights:
        raise UnavailableError(f"{path} is not a BERT encoder: it lacks {WORD_EMBEDDINGS}")
    # The exporter transposed each matrix, and renamed it with a number in the order of use.
    prefix = "onnx::MatMul_"
    numbers = sorted(int(name.removeprefix(prefix)) for name in weights if name.startswith(prefix))
    for position, number in enumerate(numbers):
        layer, projection = divmod(position, len(PROJECTIONS))
        name = f"encoder.layer.{layer}.{PROJECTIONS[projection]}.weight"
        weights[name] = weights.pop(f"{prefix}{number}").T
    return weights


def _torch_encoder(
    weights: dict[str, Any], layers: int, torch: Any, tokens: Any, mask: Any, types: Any
) -> Any:
    functional = torch.nn.functional

    def linear(name: str, x: Any) -> Any:
        return functional.linear(x, weights[f"{name}.weight"], weights[f"{name}.bias"])

    def norm(name: str, x: Any) -> Any:
        scale, shift = weights[f"{name}.LayerNorm.weight"], weights[f"{name}.LayerNorm.bias"]
        return functional.layer_norm(x, scale.shape, scale, shift, NORM_EPSILON)

    x = functional.embedding(tokens, weights[WORD_EMBEDDINGS])
    x = x + functional.embedding(types, weights["embeddings.token_type_embeddings.weight"])
    x = norm("embeddings", x + weights["embeddings.position_embeddings.weight"][: tokens.shape[1]])
    bias = (1.0 - mask[:, None, None, :].to(x.dtype)) * torch.finfo(x.dtype).min
    for number in range(layers):
        layer = f"encoder.layer.{number}"
        q, k, v = (
            linear(f"{layer}.{name}", x).unflatten(-1, (HEADS, -1)).transpose(1, 2)
            for name in PROJECTIONS[:3]
        )
        context = functional.scaled_dot_product_attention(q, k, v, bias).transpose(1, 2).flatten(2)
        x = x + linear(f"{layer}.attention.output.dense", context)
        x = norm(f"{layer}.attention.output", x)
        hidden = functional.gelu(linear(f"{layer}.intermediate.dense", x))
        x = norm(f"{layer}.output", x + linear(f"{layer}.output.dense", hidden))
    return x


def _run_torch(path: Path, settings: Settings, inputs: Arrays, *, compiled: bool = False) -> Runner:
    torch = open_torch(settings)
    on_gpu = settings.device != "cpu"
    dtype = torch.float16 if on_gpu else torch.float32
    # As parameters, they are known to stay where they are, so a CUDA graph does not copy them.
    weights = {
        name: torch.nn.Parameter(
            torch.tensor(array, dtype=dtype, device=settings.device).contiguous(),
            requires_grad=False,
        )
        for name, array in _read_weights(path).items()
    }
    layers = sum(name.endswith("query.weight") for name in weights)
    encoder = partial(_torch_encoder, weights, layers)
    runner = run_torch(encoder, settings, inputs, compiled=compiled, graphs=on_gpu)
    return replace(runner, to_numpy=lambda output: [output.float().cpu().numpy()])


def _run_adjoin_in_half(path: Path, settings: Settings, inputs: Arrays) -> Runner:
    half = "bf16" if settings.precision == "bf16" else "f16"
    return run_adjoin_model(path, replace(settings, precision=half), inputs)


def _case(settings: Settings, shape: tuple[int, int]) -> Case:
    path = _model_path(settings)
    vocabulary = len(_read_weights(path)[WORD_EMBEDDINGS])
    inputs = {
        "input_ids": np.random.default_rng(0).integers(vocabulary, size=shape, dtype=np.int64),
        "attention_mask": np.ones(shape, np.int64),
        "token_type_ids": np.zeros(shape, np.int64),
    }
    peers: dict[str, Contender] = {
        "torch": partial(_run_torch, path),
        "torch-compiled": partial(_run_torch, path, compiled=True),
    }
    if settings.device != "cpu":
        return Case(inputs, partial(_run_adjoin_in_half, path), peers, HALF_TOLERANCE)
    peers["onnxruntime"] = partial(run_onnxruntime, path)
    return Case(inputs, partial(run_adjoin_model, path), peers)


def single(settings: Settings, length: int = 128) -> Case:
    return _case(settings, (1, length))


def batch(settings: Settings) -> Case:
    return _case(settings, (32 if settings.device == "cpu" else 64, 128))


def _in_turn(
    open_model: Callable[[Path, Settings], Callable[[Arrays], Iterable[Any]]],
    path: Path,
    settings: Settings,
    inputs: Arrays,
) -> Runner:
    run = open_model(path, settings)
    turns = cycle([{name: x[:, :n].copy() for name, x in inputs.items()} for n in NEW_LENGTHS])
    return Runner(lambda: run(next(turns)), lambda outputs: [np.asarray(x) for x in outputs])


def _open_adjoin(path: Path, settings: Settings) -> Callable[[Arrays], Iterable[Any]]:
    import adjoin as aj

    model = aj.load_onnx(path, precision=settings.precision, threads=settings.threads)
    return lambda inputs: model(**inputs).values()


def _open_onnxruntime(path: Path, settings: Settings) -> Callable[[Arrays], Iterable[Any]]:
    return partial(open_onnxruntime(path, settings).run, None)


def new_lengths(settings: Settings) -> Case:
    """Each call has a length whose program is not kept. Compare with `single`, the middle one."""
    path = _model_path(settings)
    return Case(
        single(settings, max(NEW_LENGTHS)).inputs,
        partial(_in_turn, _open_adjoin, path),
        {"onnxruntime": partial(_in_turn, _open_onnxruntime, path)},
    )


def first_result(settings: Settings) -> Case:
    """Against the one peer that starts from the same file."""
    case = single(settings)
    return replace(case, peers={"onnxruntime": case.peers["onnxruntime"]})


def first_call(settings: Settings) -> Case:
    """Against the one peer that compiles."""
    case = single(settings)
    return replace(case, peers={"torch-compiled": case.peers["torch-compiled"]})
