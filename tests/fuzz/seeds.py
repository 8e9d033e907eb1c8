"""Sound files for each fuzzer to start from, written by the formats' own packages."""

import contextlib
import io
import json
import warnings
from pathlib import Path

import gguf
import numpy as np
import safetensors.numpy
import scipy.io
import scipy.sparse
from onnx import TensorProto, numpy_helper
from onnx.backend.test.loader import load_model_tests

import adjoin as aj
import decoder_models

RNG = np.random.default_rng(0)
ARRAYS = {dtype: RNG.normal(size=(2, 3)).astype(dtype) for dtype in ("f2", "f4", "f8", "i1", "?")}
TINY = {"vocab_size": 8, "hidden_size": 4, "intermediate_size": 2, "num_hidden_layers": 1}
TINY |= {"num_attention_heads": 2, "num_key_value_heads": 1}


def written(write, *arguments, **options):
    file = io.BytesIO()
    write(file, *arguments, **options)
    return file.getvalue()


def decoders():
    for config in decoder_models.CONFIGS.values():
        yield config | TINY, decoder_models.random_weights(config | TINY, RNG)


def gguf_files(scratch):
    for config, weights in decoders():
        yield decoder_models.write_gguf(scratch, config, weights).read_bytes()
    for kind, (_, block_bytes) in gguf.GGML_QUANT_SIZES.items():
        writer = gguf.GGUFWriter(scratch / "model.gguf", "seed")
        writer.add_array("lists", [["a", "b"], ["c"]])
        writer.add_array("flags", [True, False])
        writer.add_uint16("split.count", 1)
        writer.add_tensor("w", RNG.integers(0, 256, (2, block_bytes), np.uint8), raw_dtype=kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        yield (scratch / "model.gguf").read_bytes()


def matrix_market_files(scratch):
    lower = np.tril(RNG.integers(-2, 3, (4, 4)), -1)
    for matrix in (lower, lower + lower.T + 0.0, (lower - lower.T) / 3):
        yield written(scipy.io.mmwrite, matrix)
        yield written(scipy.io.mmwrite, scipy.sparse.coo_array(matrix), comment="seed")
        yield written(scipy.io.mmwrite, scipy.sparse.coo_array(matrix), field="pattern")


def model_folders(scratch):
    for config, weights in decoders():
        texts = config, {"eos_token_id": [1, 2]}, {"weight_map": dict.fromkeys(weights, "shard")}
        yield b"\0".join(
            [*(json.dumps(t).encode() for t in texts), safetensors.numpy.save(weights)]
        )


def numpy_files(scratch):
    for array in (*ARRAYS.values(), ARRAYS["f4"].T, ARRAYS["f8"].astype(">c16"), np.array(1)):
        for version in ((1, 0), (2, 0), (3, 0)):
            yield written(np.lib.format.write_array, array, version)
    yield written(np.savez, **ARRAYS)
    yield written(np.savez_compressed, **ARRAYS)


def onnx_files(scratch):
    """ONNX's node tests. Integer inputs are fixed, since they often determine shapes."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tests = load_model_tests(kind="node")
    for test in tests:
        graph = test.model.graph
        for port, value in zip(list(graph.input), test.data_sets[0][0], strict=False):
            if port.type.tensor_type.elem_type == TensorProto.INT64 and hasattr(value, "dtype"):
                graph.initializer.append(numpy_helper.from_array(np.asarray(value), port.name))
                graph.input.remove(port)
        if test.model.ByteSize() < 4096:
            yield test.model.SerializeToString()


def safetensors_files(scratch):
    yield safetensors.numpy.save(ARRAYS)
    yield safetensors.numpy.save({"empty": np.zeros((0, 3))}, metadata={"format": "pt"})


def saved_programs(scratch):
    yield (Path(__file__).parents[1] / "python" / "saved" / "version1.adjoin").read_bytes()
    for file in onnx_files(scratch):
        with contextlib.suppress(aj.Error):
            aj.load_onnx(file).save(scratch / "seed.adjoin")
            yield (scratch / "seed.adjoin").read_bytes()


def texts(scratch):
    for parts in (
        "device cuda:1",
        "dtype bf16",
        "precision f16",
        "routing auto",
        "einsum ij,jk->ik 23 31",
        "einsum ...ii,a...,b 2133 23 2",
    ):
        yield parts.replace(" ", "\0").encode()


# By the names in parsers.cpp.
SEEDS = {
    "gguf": gguf_files,
    "matrix_market": matrix_market_files,
    "model_folder": model_folders,
    "numpy": numpy_files,
    "onnx": onnx_files,
    "safetensors": safetensors_files,
    "saved_program": saved_programs,
    "text": texts,
}
