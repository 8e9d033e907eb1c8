"""Tiny random decoders: their files, and their logits in NumPy."""

import json

import gguf
import numpy as np
from safetensors.numpy import save_file

LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
SMALL = {
    "model_type": "llama",
    "vocab_size": 101,
    "hidden_size": 36,
    "intermediate_size": 53,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "max_position_embeddings": 200,
    "rms_norm_eps": 1e-2,
    "rope_theta": 500.0,
    "tie_word_embeddings": False,
    "eos_token_id": 7,
}
CONFIGS = {
    "smollm2": SMALL | {"tie_word_embeddings": True},
    "llama2": SMALL | {"num_key_value_heads": 6, "rope_scaling": {"type": "linear", "factor": 4}},
    "llama3": SMALL | {"head_dim": 20, "rope_scaling": LLAMA3_ROPE},
    "qwen2": SMALL | {"model_type": "qwen2", "num_key_value_heads": 1},
    "qwen3": SMALL | {"model_type": "qwen3", "head_dim": 10, "tie_word_embeddings": True},
}


def head_width(config):
    return config.get("head_dim", config["hidden_size"] // config["num_attention_heads"])


def random_weights(config, rng):
    width, hidden, head = config["hidden_size"], config["intermediate_size"], head_width(config)
    queries, keys = config["num_attention_heads"] * head, config["num_key_value_heads"] * head
    layer = {
        "input_layernorm.weight": (width,),
        "self_attn.q_proj.weight": (queries, width),
        "self_attn.k_proj.weight": (keys, width),
        "self_attn.v_proj.weight": (keys, width),
        "self_attn.o_proj.weight": (width, queries),
        "post_attention_layernorm.weight": (width,),
        "mlp.gate_proj.weight": (hidden, width),
        "mlp.up_proj.weight": (hidden, width),
        "mlp.down_proj.weight": (width, hidden),
    }
    if config["model_type"] == "qwen2":
        sizes = {"q": queries, "k": keys, "v": keys}
        layer |= {f"self_attn.{name}_proj.bias": (size,) for name, size in sizes.items()}
    if config["model_type"] == "qwen3":
        layer |= {f"self_attn.{name}_norm.weight": (head,) for name in "qk"}
    shapes = {"model.embed_tokens.weight": (config["vocab_size"], width)}
    shapes["model.norm.weight"] = (width,)
    if not config["tie_word_embeddings"]:
        shapes["lm_head.weight"] = (config["vocab_size"], width)
    for number in range(config["num_hidden_layers"]):
        shapes |= {f"model.layers.{number}.{name}": shape for name, shape in layer.items()}
    return {
        name: rng.normal("norm" in name, shape[-1] ** -0.5, shape).astype("f4")
        for name, shape in shapes.items()
    }


def rope_divisors(config):
    """The unscaled frequencies, and what the scaling divides each by."""
    frequencies = config["rope_theta"] ** -np.linspace(0, 1, head_width(config) // 2, False)
    scaling = config.get("rope_scaling", {"factor": 1})
    if scaling.get("rope_type") != "llama3":
        return frequencies, scaling["factor"]
    turns = scaling["original_max_position_embeddings"] * frequencies / (2 * np.pi)
    ends = [scaling["low_freq_factor"], scaling["high_freq_factor"]]
    return frequencies, 1 / np.interp(turns, ends, [1 / scaling["factor"], 1])


def reference_logits(config, weights, tokens, activations=lambda x: x):
    """After each of the tokens, in f64 and without a cache."""
    weights = {name: weight.astype(float) for name, weight in weights.items()}
    length, head = len(tokens), head_width(config)
    turns = np.exp(1j * np.outer(np.arange(length), np.divide(*rope_divisors(config))))

    def norm(name, x):
        squares = np.mean(x**2, -1, keepdims=True)
        return x / np.sqrt(squares + config["rms_norm_eps"]) * weights[f"{name}.weight"]

    def linear(name, x):
        return activations(x) @ weights[f"{name}.weight"].T + weights.get(f"{name}.bias", 0)

    def heads(name, x):
        y = linear(f"{name}_proj", x).reshape(length, -1, head).swapaxes(0, 1)
        y = norm(f"{name}_norm", y) if f"{name}_norm.weight" in weights else y
        return y.repeat(config["num_attention_heads"] // len(y), 0)

    x = weights["model.embed_tokens.weight"][tokens]
    for number in range(config["num_hidden_layers"]):
        layer = f"model.layers.{number}"
        y = norm(f"{layer}.input_layernorm", x)
        q, k, v = (heads(f"{layer}.self_attn.{name}", y) for name in "qkv")
        q, k = ((z[..., : head // 2] + 1j * z[..., head // 2 :]) * turns for z in (q, k))
        shares = np.tril(np.exp((q @ k.conj().swapaxes(1, 2)).real / np.sqrt(head)))
        attended = (shares / shares.sum(2, keepdims=True) @ v).swapaxes(0, 1).reshape(length, -1)
        x = x + linear(f"{layer}.self_attn.o_proj", attended)
        y = norm(f"{layer}.post_attention_layernorm", x)
        gate, up = linear(f"{layer}.mlp.gate_proj", y), linear(f"{layer}.mlp.up_proj", y)
        x = x + linear(f"{layer}.mlp.down_proj", gate / (1 + np.exp(-gate)) * up)
    output = "model.embed_tokens" if config["tie_word_embeddings"] else "lm_head"
    return linear(output, norm("model.norm", x))


def write_folder(folder, config, weights, shards=1):
    (folder / "config.json").write_text(json.dumps(config))
    if shards == 1:
        save_file(weights, folder / "model.safetensors")
        return folder
    files = {name: f"model-{i % shards}.safetensors" for i, name in enumerate(weights)}
    for file in set(files.values()):
        save_file({name: weights[name] for name in weights if files[name] == file}, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    return folder


def write_gguf(folder, config, weights, dtype_of=lambda name: "F32", adjust=lambda writer: None):
    """As llama.cpp's converter would. `dtype_of` takes a matrix's name in `weights`."""
    architecture, layers = config["model_type"], config["num_hidden_layers"]
    head = head_width(config)
    writer = gguf.GGUFWriter(folder / "model.gguf", architecture)
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config["vocab_size"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(layers)
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    if "head_dim" in config:
        writer.add_key_length(head)
        writer.add_value_length(head)
    divisors = rope_divisors(config)[1]
    if np.ndim(divisors) == 1:
        writer.add_tensor("rope_freqs.weight", divisors.astype("f4"))
    elif divisors != 1:
        writer.add_rope_scaling_type(gguf.RopeScalingType.LINEAR)
        writer.add_rope_scaling_factor(divisors)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN3, layers)
    for name, weight in weights.items():
        if architecture == "llama" and ("q_proj" in name or "k_proj" in name):
            weight = weight.reshape(-1, 2, head // 2, weight.shape[1]).swapaxes(1, 2)
            weight = weight.reshape(-1, weight.shape[-1])
        kind = gguf.GGMLQuantizationType[dtype_of(name) if weight.ndim == 2 else "F32"]
        own_name = names.get_name(name, (".weight", ".bias"))
        writer.add_tensor(own_name, gguf.quantize(weight, kind), raw_dtype=kind)
    adjust(writer)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return folder / "model.gguf"
