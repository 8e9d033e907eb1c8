"""Small stand-ins for the files that the manual's blocks read."""

import numpy as np
import onnx
from onnx.helper import make_node

import adjoin as aj
from decoder_models import CONFIGS, random_weights, write_folder, write_gguf
from onnx_models import make_model, port

WIDTH = 384
# SmolLM2's vocabulary, so that its tokenizer fits.
DECODER = CONFIGS["smollm2"] | {
    "vocab_size": 49152,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "max_position_embeddings": 8192,
}


def layer(rng):
    nodes = [
        make_node("MatMul", ["x", "w"], ["product"], name="/dense/MatMul"),
        make_node("Relu", ["product"], ["y"]),
    ]
    weights = {"w": rng.standard_normal((WIDTH, 96), np.float32) / 20}
    return make_model(nodes, [port("x", ["batch", WIDTH])], [port("y", ["batch", 96])], weights)


def encoder(rng):
    """With the inputs and the output of BERT."""
    shape = ["batch_size", "sequence_length"]
    names = ["input_ids", "attention_mask", "token_type_ids"]
    nodes = [make_node("Gather", ["table", name], [f"{name}_rows"]) for name in names]
    nodes.append(make_node("Sum", [node.output[0] for node in nodes], ["last_hidden_state"]))
    inputs = [port(name, shape, np.int64) for name in names]
    table = {"table": rng.standard_normal((30522, 8), np.float32)}
    return make_model(nodes, inputs, [port("last_hidden_state", [*shape, 8])], table)


def reshaper():
    inputs = [port("x", ["length"]), port("shape", [2], np.int64)]
    nodes = [make_node("Reshape", ["x", "shape"], ["y"])]
    return make_model(nodes, inputs, [port("y", ["rows", "columns"])])


def write_files(folder):
    rng = np.random.default_rng(0)
    onnx.save(layer(rng), folder / "model.onnx")
    np.save(folder / "x.npy", rng.standard_normal((8, WIDTH), np.float32))
    aj.load_onnx(folder / "model.onnx").save(folder / "model.adjoin", {"x": (8, WIDTH)})

    onnx.save(encoder(rng), folder / "encoder.onnx")
    for name, row in {"ids": [101, 7592, 102], "mask": [1, 1, 1], "types": [0, 0, 0]}.items():
        np.save(folder / f"{name}.npy", np.array([row], np.int64))
    onnx.save(reshaper(), folder / "reshape.onnx")

    weights = random_weights(DECODER, rng)
    write_gguf(folder, DECODER, weights, lambda name: "Q4_0")
    (folder / "SmolLM2-135M-Instruct").mkdir()
    write_folder(folder / "SmolLM2-135M-Instruct", DECODER, weights)
