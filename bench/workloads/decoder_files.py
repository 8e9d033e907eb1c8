"""A decoder of SmolLM2-135M's shape with seeded weights, and its file in each format."""

import json
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray

VOCABULARY, WIDTH, HIDDEN_WIDTH, LAYERS = 49152, 576, 1536, 30
HEADS, GROUPS, HEAD_WIDTH = 9, 3, 64
NORM_EPSILON, ROPE_BASE = 1e-5, 1e5
CONTEXT = 256
"""Every contender's cache has room for this many tokens."""

Weights = dict[str, NDArray[np.float32]]

PARTS = {
    "attn_norm": ("input_layernorm", (WIDTH,)),
    "attn_q": ("self_attn.q_proj", (HEADS * HEAD_WIDTH, WIDTH)),
    "attn_k": ("self_attn.k_proj", (GROUPS * HEAD_WIDTH, WIDTH)),
    "attn_v": ("self_attn.v_proj", (GROUPS * HEAD_WIDTH, WIDTH)),
    "attn_output": ("self_attn.o_proj", (WIDTH, HEADS * HEAD_WIDTH)),
    "ffn_norm": ("post_attention_layernorm", (WIDTH,)),
    "ffn_gate": ("mlp.gate_proj", (HIDDEN_WIDTH, WIDTH)),
    "ffn_up": ("mlp.up_proj", (HIDDEN_WIDTH, WIDTH)),
    "ffn_down": ("mlp.down_proj", (WIDTH, HIDDEN_WIDTH)),
}
"""A layer's weights by their names in GGUF, with their names in `transformers` and their shapes."""


def _weight(shape: tuple[int, ...], *seed: int) -> NDArray[np.float32]:
    values = np.random.default_rng(seed).standard_normal(shape, np.float32)
    values *= 0.02
    return values + 1 if len(shape) == 1 else values


def embeddings() -> NDArray[np.float32]:
    """They also give the logits."""
    return _weight((VOCABULARY, WIDTH), LAYERS, 0)


def last_norm() -> NDArray[np.float32]:
    return _weight((WIDTH,), LAYERS, 1)


def layers() -> Iterator[Weights]:
    for layer in range(LAYERS):
        yield {name: _weight(PARTS[name][1], layer, part) for part, name in enumerate(PARTS)}


def merged_layers() -> Iterator[Weights]:
    """With one matrix for the products that share an operand, which is faster for every peer."""
    for layer in layers():
        layer["attn_qkv"] = np.concatenate([layer.pop(f"attn_{name}") for name in "qkv"])
        layer["ffn_gate_up"] = np.concatenate([layer.pop("ffn_gate"), layer.pop("ffn_up")])
        yield layer


def rotations() -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """The cosine and the sine for each position and each pair of a head's elements."""
    angles = np.outer(np.arange(CONTEXT), ROPE_BASE ** (np.arange(0, HEAD_WIDTH, 2) / -HEAD_WIDTH))
    return np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)


@cache
def _folder() -> "TemporaryDirectory[str]":
    """Removed when the process ends."""
    return TemporaryDirectory(prefix="adjoin-bench-")


def write_hugging_face(folder: Path | None = None) -> Path:
    import adjoin as aj

    folder = folder or Path(_folder().name)
    weights = {"model.embed_tokens.weight": embeddings(), "model.norm.weight": last_norm()}
    for number, layer in enumerate(layers()):
        weights |= {f"model.layers.{number}.{PARTS[name][0]}.weight": layer[name] for name in layer}
    aj.save_weights(folder / "model.safetensors", weights)
    config = {
        "model_type": "llama",
        "vocab_size": VOCABULARY,
        "hidden_size": WIDTH,
        "intermediate_size": HIDDEN_WIDTH,
        "num_hidden_layers": LAYERS,
        "num_attention_heads": HEADS,
        "num_key_value_heads": GROUPS,
        "rms_norm_eps": NORM_EPSILON,
        "rope_theta": ROPE_BASE,
        "tie_word_embeddings": True,
    }
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def write_gguf(dtype: str, folder: Path | None = None) -> Path:
    """The embeddings are always Q8_0, as llama.cpp's quantiser has them at this width."""
    import gguf

    path = (folder or Path(_folder().name)) / f"{dtype}.gguf"
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(VOCABULARY)
    writer.add_context_length(CONTEXT)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(HIDDEN_WIDTH)
    writer.add_block_count(LAYERS)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(GROUPS)
    writer.add_layer_norm_rms_eps(NORM_EPSILON)
    writer.add_rope_freq_base(ROPE_BASE)

    def add(name: str, weight: NDArray[np.float32], dtype: str) -> None:
        kind = gguf.GGMLQuantizationType["F32" if weight.ndim == 1 else dtype.upper()]
        writer.add_tensor(f"{name}.weight", gguf.quantize(weight, kind), raw_dtype=kind)

    add("token_embd", embeddings(), "q8_0")
    add("output_norm", last_norm(), dtype)
    for number, layer in enumerate(layers()):
        for name, weight in layer.items():
            add(f"blk.{number}.{name}", weight, dtype)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def write_onnx() -> Path:
    """With ONNX Runtime's own fused operators, as its builder of generative models uses them."""
    import onnx
    from onnx import helper

    nodes: list[Any] = []
    initializers: list[Any] = []

    def constant(array: NDArray[Any]) -> str:
        initializers.append(onnx.numpy_helper.from_array(array, f"weight{len(initializers)}"))
        return str(initializers[-1].name)

    def node(operator: str, *inputs: str, **attributes: Any) -> str:
        output = f"value{len(nodes)}"
        nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def project(x: str, matrix: NDArray[np.float32]) -> str:
        return node("MatMul", x, constant(matrix.T))

    def add_and_normalize(x: str, change: str | None, scale: NDArray[Any]) -> tuple[str, str]:
        if change is None:
            return x, node("SimplifiedLayerNormalization", x, constant(scale), epsilon=NORM_EPSILON)
        operator = "SkipSimplifiedLayerNormalization"
        normal = node(operator, x, change, constant(scale), epsilon=NORM_EPSILON, domain=microsoft)
        nodes[-1].output.extend(["", "", f"{normal}_sum"])
        return f"{normal}_sum", normal

    def port(name: str, dtype: Any, *shape: int | str) -> Any:
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return helper.make_tensor_value_info(name, element, shape)

    microsoft = "com.microsoft"
    inputs = [port("tokens", "i8", 1, "length"), port("last", "i4", 1), port("total", "i4")]
    outputs = [port("logits", "f4", 1, "length", VOCABULARY)]
    tables = [constant(table) for table in rotations()]
    x, change = node("Gather", constant(embeddings()), "tokens"), None
    for number, layer in enumerate(merged_layers()):
        caches = [f"{kind}{number}" for kind in ("keys", "values")]
        inputs += [port(name, "f4", 1, GROUPS, CONTEXT, HEAD_WIDTH) for name in caches]
        outputs += [port(f"new_{name}", "f4", 1, GROUPS, CONTEXT, HEAD_WIDTH) for name in caches]
        x, normal = add_and_normalize(x, change, layer["attn_norm"])
        operands = project(normal, layer["attn_qkv"]), "", "", *caches, "last", "total", *tables
        options = {"num_heads": HEADS, "kv_num_heads": GROUPS, "do_rotary": 1}
        attended = node("GroupQueryAttention", *operands, domain=microsoft, **options)
        nodes[-1].output.extend(f"new_{name}" for name in caches)
        x, normal = add_and_normalize(x, project(attended, layer["attn_output"]), layer["ffn_norm"])
        gate = node("Split", project(normal, layer["ffn_gate_up"]), axis=-1, num_outputs=2)
        nodes[-1].output.append(f"{gate}_up")
        hidden = node("Mul", node("Mul", gate, node("Sigmoid", gate)), f"{gate}_up")
        change = project(hidden, layer["ffn_down"])
    project(add_and_normalize(x, change, last_norm())[1], embeddings())
    nodes[-1].output[0] = "logits"

    graph = helper.make_graph(nodes, "decoder", inputs, outputs, initializers)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid(microsoft, 1)]
    path = Path(_folder().name) / "decoder.onnx"
    model = helper.make_model(graph, ir_version=10, opset_imports=opsets)
    onnx.save(model, path, save_as_external_data=True)
    return path
