"""The image classifier ResNet-50 on one random image, from a file that torch.onnx exported."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bench.libraries import open_torch, run_adjoin_model, run_onnxruntime, run_torch
from bench.workload import Arrays, Case, Contender, Runner, Settings, UnavailableError

MODEL = "microsoft/resnet-50"
IMAGE_SHAPE = (1, 3, 224, 224)


def _torch_model() -> Any:
    from transformers import AutoModelForImageClassification, logging

    logging.disable_progress_bar()
    return AutoModelForImageClassification.from_pretrained(MODEL, return_dict=False).eval()


def _export(path: Path) -> None:
    import torch

    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_suffix(f".{os.getpid()}")
    torch.onnx.export(
        _torch_model(),
        (torch.zeros(IMAGE_SHAPE),),
        unfinished,
        input_names=["image"],
        output_names=["logits"],
        dynamo=False,
    )
    unfinished.replace(path)


def _model_path() -> Path:
    """Exports it once, in another process, so that this one stays small."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    path = cache / "adjoin-bench" / "resnet-50.onnx"
    if not path.exists():
        try:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                pool.submit(_export, path).result()
        except Exception as error:  # The hub and the exporter each raise types of their own.
            raise UnavailableError(f"cannot export {MODEL}: {error}") from error
    return path


def _run_torch(settings: Settings, inputs: Arrays, *, compiled: bool = False) -> Runner:
    """Channels last, and frozen when compiled, which folds batch norms and packs the filters."""
    torch = open_torch(settings)
    model = _torch_model().to(memory_format=torch.channels_last)
    if compiled:
        from torch._inductor import config

        config.freezing = True

    def classify(torch: Any, image: Any) -> Any:
        return model(image.contiguous(memory_format=torch.channels_last))[0]

    return run_torch(classify, settings, inputs, compiled=compiled)


def single(settings: Settings) -> Case:
    path = _model_path()
    inputs = {"image": np.random.default_rng(0).standard_normal(IMAGE_SHAPE, np.float32)}
    peers: dict[str, Contender] = {
        "onnxruntime": partial(run_onnxruntime, path),
        "torch": _run_torch,
        "torch-compiled": partial(_run_torch, compiled=True),
    }
    return Case(inputs, partial(run_adjoin_model, path), peers)
