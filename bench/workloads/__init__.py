"""Every workload, with its targets on each device."""

from functools import partial

from bench.workload import Case, Settings, Target, Workload
from bench.workloads import (
    decode,
    dense,
    derivatives,
    direct,
    encoder,
    iterative,
    loops,
    resnet,
    scan,
    signal,
    training,
)


def _first_call(settings: Settings) -> Case:
    return (training.first_step if settings.device == "cpu" else encoder.first_call)(settings)


WORKLOADS = (
    Workload(
        "matmul",
        dense.matmul,
        {
            "cpu": Target(1, 1.2),
            "cuda": Target(0.95, 1.05),
            "vulkan": Target(0.35, 0.6),
            "webgpu": Target(0.25, 0.6),
        },
    ),
    Workload(
        "encoder",
        encoder.single,
        {"cpu": Target(1.1, 1.4), "cuda": Target(1.25, 2.5), "vulkan": Target(0.5, 1.25)},
    ),
    Workload("encoder-short", partial(encoder.single, length=16), {"cpu": Target(1.25, 1.9)}),
    Workload("encoder-batch", encoder.batch, {"cpu": Target(1, 1.25), "cuda": Target(1.1, 2)}),
    Workload("encoder-new-length", encoder.new_lengths, {"cpu": Target()}),
    Workload("decode", decode.in_floats, {"cpu": Target(1.05, 1.3), "cuda": Target(2, 6)}),
    Workload("decode-quantized", partial(decode.quantized, "q8_0"), {"cpu": Target(1, 1.25)}),
    Workload("decode-quantized-q4", partial(decode.quantized, "q4_0"), {"cpu": Target(1, 1.25)}),
    Workload("resnet", resnet.single, {"cpu": Target(1, 1.2)}),
    Workload("train-mlp", training.mlp, {"cpu": Target(1.25, 1.8), "cuda": Target(1.5, 3)}),
    Workload("train-transformer", training.transformer, {"cpu": Target(1.3, 2)}),
    Workload("hvp", derivatives.hvp, {"cpu": Target(2, 5), "cuda": Target(2.5, 4.5)}),
    Workload("hvp-mlp", training.mlp_hvp, {"cpu": Target(1.1, 1.5)}),
    Workload("call", derivatives.call, {"cpu": Target(3, 10)}),
    Workload("loop", loops.lorenz, {"cpu": Target(1.5)}),
    Workload("pcg", iterative.pcg, {"cpu": Target(2.3, 5), "cuda": Target(2.5, 5)}),
    Workload("solve-grad", direct.solve_grad, {"cpu": Target(1.3, 5)}),
    Workload("scan", scan.forward, {"cpu": Target(4, 8), "cuda": Target(4, 15)}),
    Workload("scan-grad", scan.gradient, {"cpu": Target(5, 15), "cuda": Target(4, 12)}),
    Workload("chain", dense.chain, {"cpu": Target(1.8, 4), "cuda": Target(1.05, 1.45)}),
    Workload("softmax", dense.softmax, {"cpu": Target(1, 1.8)}),
    Workload("fft", signal.fft, {"cpu": Target(), "cuda": Target()}),
    Workload("first-result", encoder.first_result, {"cpu": Target(1, 4)}, from_start=True),
    Workload(
        "compile",
        _first_call,
        {"cpu": Target(2.5, 10), "cuda": Target(5, 20)},
        from_start=True,
        only_first_call=True,
    ),
)
