"""The real all-MiniLM-L6-v2 on a thousand shapes."""

import gc
import resource
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

import adjoin as aj


def resident_bytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def test_a_thousand_shapes_leave_memory_flat():
    model = aj.load_onnx(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))

    def run(shape):
        model(**{port.name: np.ones(shape, np.int64) for port in model.inputs})

    shapes = [(batch, n) for batch in range(1, 6) for n in range(1, 512 // batch + 1)]
    np.random.default_rng(0).shuffle(shapes)
    # The largest workspace, the classes of one and of few, and a full cache of programs.
    for shape in [(1, 512), (5, 102), (1, 1), (2, 1), (1, 5), (2, 5), *shapes[:50]]:
        run(shape)
    before = resident_bytes()
    for shape in shapes[50:1050]:
        run(shape)
    assert resident_bytes() - before < 8 << 20
