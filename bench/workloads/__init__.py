"""Every workload, with its targets on each device."""

from functools import partial

from bench.workload import Target, Workload
from bench.workloads import dense, derivatives, encoder

WORKLOADS = (
    Workload("matmul", dense.matmul, {"cpu": Target(1, 1.2), "cuda": Target()}),
    Workload("encoder", encoder.single, {"cpu": Target(1.1, 1.4), "cuda": Target(1)}),
    Workload("encoder-short", partial(encoder.single, length=16), {"cpu": Target(1.25, 1.9)}),
    Workload("encoder-batch", encoder.batch, {"cpu": Target(1, 1.25), "cuda": Target(1)}),
    Workload("hvp", derivatives.hvp, {"cpu": Target(2, 5), "cuda": Target(2.5, 4.5)}),
    Workload("call", derivatives.call, {"cpu": Target(3, 10)}),
    Workload("chain", dense.chain, {"cpu": Target(1.8, 4), "cuda": Target(1.05, 1.45)}),
    Workload("softmax", dense.softmax, {"cpu": Target(1, 1.8)}),
    Workload("first-result", encoder.first_result, {"cpu": Target(1, 4)}, from_start=True),
)
