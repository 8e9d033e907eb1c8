"""The logits of one more token, after 128 cached ones, from a decoder of SmolLM2-135M's shape: in
f32 on the CPU, in bf16 on a GPU, or from a quantised GGUF file.

Every contender takes the position at run time, and updates its cache in place."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bench.libraries import compile_with_torch, open_jax, open_onnxruntime, open_torch
from bench.workload import Arrays, Case, Contender, Runner, Settings, UnavailableError
from bench.workloads import decoder_files as model
from bench.workloads.decoder_files import CONTEXT, GROUPS, HEAD_WIDTH, HEADS, LAYERS

CACHED = 128
HALF_TOLERANCE = 0.25
"""The peers round every intermediate of the thirty layers to bf16."""
QUANTIZED_TOLERANCE = 0.25
"""llama.cpp rounds the activations of every product to int8 and its cache to f16, and Adjoin is
asked to do the same."""


def _run_adjoin(
    path: Path, settings: Settings, inputs: Arrays, like_llama_cpp: bool = False
) -> Runner:
    import adjoin as aj

    decoder = aj.Decoder(
        path,
        device=settings.device,
        precision=settings.precision,
        threads=settings.threads,
        context=CONTEXT,
        int8_activations=like_llama_cpp,
        cache_dtype=aj.float16 if like_llama_cpp else None,
    )
    sequence, token = aj.TokenSequence(decoder), inputs["token"].tolist()
    sequence.feed(inputs["prompt"])

    def call() -> Any:
        sequence.rewind(CACHED)
        return sequence.feed(token)

    return Runner(call, lambda logits: [np.asarray(logits)])


def _run_adjoin_in_half(path: Path, settings: Settings, inputs: Arrays) -> Runner:
    half = "f16" if settings.precision == "f16" else "bf16"
    return _run_adjoin(path, replace(settings, precision=half), inputs)


def _run_onnxruntime(path: Path, settings: Settings, inputs: Arrays) -> Runner:
    from onnxruntime import OrtValue

    session = open_onnxruntime(path, settings)
    caches = {
        port.name: OrtValue.ortvalue_from_numpy(np.zeros(port.shape, np.float32))
        for port in session.get_inputs()[3:]
    }

    def bound(tokens: Any, total: int) -> Any:
        binding = session.io_binding()
        binding.bind_cpu_input("tokens", tokens[None])
        binding.bind_cpu_input("last", np.array([total - 1], np.int32))
        binding.bind_cpu_input("total", np.array(total, np.int32))
        binding.bind_output("logits")
        for name, cache in caches.items():
            binding.bind_ortvalue_input(name, cache)
            binding.bind_ortvalue_output(f"new_{name}", cache)
        return binding

    session.run_with_iobinding(bound(inputs["prompt"], CACHED))
    step = bound(inputs["token"], CACHED + 1)

    def call() -> Any:
        session.run_with_iobinding(step)
        return caches  # They must live as long as the binding.

    return Runner(call, lambda _: [step.get_outputs()[0].numpy()[0, 0]])


def _torch_decoder(torch: Any, device: str) -> Callable[..., Any]:
    """Takes tokens, their positions, and how many of the cache's places to attend to."""
    functional = torch.nn.functional
    dtype = torch.float32 if device == "cpu" else torch.bfloat16

    def fixed(array: Any) -> Any:
        # It is then known to stay where it is, so a CUDA graph neither copies it nor gives up.
        tensor = torch.from_numpy(array).to(device, dtype)
        torch._dynamo.mark_static_address(tensor)
        return tensor

    embeddings, last_norm = fixed(model.embeddings()), fixed(model.last_norm())
    cosines, sines = (fixed(np.tile(table, 2)) for table in model.rotations())
    layers = [{name: fixed(layer[name]) for name in layer} for layer in model.merged_layers()]
    for layer in layers:
        for name in "keys", "values":
            layer[name] = fixed(np.zeros((1, GROUPS, CONTEXT, HEAD_WIDTH), np.float32))

    def normalize(x: Any, scale: Any) -> Any:
        return functional.rms_norm(x, scale.shape, scale, model.NORM_EPSILON)

    def forward(tokens: Any, positions: Any, visible: int) -> Any:
        x, cosine, sine = embeddings[tokens], cosines[positions], sines[positions]
        mask = torch.arange(visible, device=device) <= positions[:, None]
        for layer in layers:
            heads = functional.linear(normalize(x, layer["attn_norm"]), layer["attn_qkv"])
            heads = heads.unflatten(1, (-1, HEAD_WIDTH)).transpose(0, 1)[None]
            turned, v = heads.split([HEADS + GROUPS, GROUPS], 1)
            first, second = turned.chunk(2, -1)
            turned = turned * cosine + torch.cat([-second, first], -1) * sine
            q, k = turned.split([HEADS, GROUPS], 1)
            keys = layer["keys"].index_copy_(2, positions, k)[:, :, :visible]
            values = layer["values"].index_copy_(2, positions, v)[:, :, :visible]
            # A group's heads are rows, since grouped heads with a mask have no fast kernel.
            attended = functional.scaled_dot_product_attention(
                q.reshape(1, GROUPS, -1, HEAD_WIDTH), keys, values, mask.repeat(HEADS // GROUPS, 1)
            )
            attended = attended.reshape(HEADS, -1, HEAD_WIDTH).transpose(0, 1).flatten(1)
            x = x + functional.linear(attended, layer["attn_output"])
            hidden = functional.linear(normalize(x, layer["ffn_norm"]), layer["ffn_gate_up"])
            gate, up = hidden.chunk(2, -1)
            x = x + functional.linear(functional.silu(gate) * up, layer["ffn_down"])
        return functional.linear(normalize(x[-1:], last_norm), embeddings)[0].float()

    return forward


def _run_torch(settings: Settings, inputs: Arrays, *, compiled: bool = False) -> Runner:
    torch = open_torch(settings)
    on_gpu = settings.device != "cpu"
    forward = _torch_decoder(torch, settings.device)
    prompt, token, positions = (
        torch.tensor(array, device=settings.device)
        for array in (inputs["prompt"], inputs["token"], np.arange(CACHED + 1))
    )
    forward(prompt, positions[:CACHED], CACHED)
    step = partial(forward, visible=CONTEXT if compiled else CACHED + 1)
    if compiled:
        step = compile_with_torch(torch, step, settings.device, graphs=on_gpu)
    position = positions[CACHED:].clone()

    def call() -> Any:
        logits = step(token, position)
        if on_gpu:
            torch.cuda.synchronize()
        return logits

    return Runner(call, lambda logits: [logits.cpu().numpy()])


def _jax_decoder(jax: Any, weights: Any, caches: Any, tokens: Any, start: Any) -> Any:
    jnp = jax.numpy
    embeddings, last_norm, tables, layers = weights
    cosine, sine = (jax.lax.dynamic_slice_in_dim(table, start, len(tokens)) for table in tables)
    mask = jnp.arange(CONTEXT) <= start + jnp.arange(len(tokens))[:, None]

    def normalize(x: Any, scale: Any) -> Any:
        squares = jnp.mean(jnp.square(x.astype("f4")), -1, keepdims=True)
        return (x * jax.lax.rsqrt(squares + model.NORM_EPSILON)).astype(x.dtype) * scale

    def rotate(x: Any) -> Any:
        first, second = jnp.split(x, 2, -1)
        return jnp.concatenate([first * cosine - second * sine, second * cosine + first * sine], -1)

    x, new_caches = embeddings[tokens], []
    for layer, (keys, values) in zip(layers, caches, strict=True):
        heads = normalize(x, layer["attn_norm"]) @ layer["attn_qkv"].T
        heads = heads.reshape(len(x), -1, HEAD_WIDTH).swapaxes(0, 1)
        q, k, v = jnp.split(heads, [HEADS, HEADS + GROUPS])
        keys = jax.lax.dynamic_update_slice_in_dim(keys, rotate(k), start, 1)
        values = jax.lax.dynamic_update_slice_in_dim(values, v, start, 1)
        new_caches.append((keys, values))
        q = rotate(q).reshape(GROUPS, -1, len(x), HEAD_WIDTH)
        scores = jnp.einsum("ghqw,gkw->ghqk", q, keys).astype("f4") * HEAD_WIDTH**-0.5
        shares = jax.nn.softmax(jnp.where(mask, scores, -jnp.inf)).astype(x.dtype)
        attended = jnp.einsum("ghqk,gkw->qghw", shares, values).reshape(len(x), -1)
        x = x + attended @ layer["attn_output"].T
        gate, up = jnp.split(normalize(x, layer["ffn_norm"]) @ layer["ffn_gate_up"].T, 2, -1)
        x = x + (jax.nn.silu(gate) * up) @ layer["ffn_down"].T
    return (embeddings @ normalize(x[-1], last_norm)).astype("f4"), new_caches


def _run_jax(settings: Settings, inputs: Arrays) -> Runner:
    jax = open_jax(settings, inputs)
    dtype = jax.numpy.float32 if settings.device == "cpu" else jax.numpy.bfloat16
    put = partial(jax.tree.map, lambda array: jax.device_put(array.astype(dtype, copy=False)))
    weights = (
        *put((model.embeddings(), model.last_norm(), model.rotations())),
        [put(layer) for layer in model.merged_layers()],
    )
    empty = partial(jax.numpy.zeros, (GROUPS, CONTEXT, HEAD_WIDTH), dtype)
    forward = jax.jit(partial(_jax_decoder, jax), donate_argnums=1)
    _, caches = forward(weights, [(empty(), empty()) for _ in range(LAYERS)], inputs["prompt"], 0)
    token, position = jax.device_put((inputs["token"], CACHED))

    def call() -> Any:
        nonlocal caches
        logits, caches = forward(weights, caches, token, position)
        return logits.block_until_ready()

    return Runner(call, lambda logits: [np.asarray(logits)])


def _run_llama_cpp(path: Path, settings: Settings, inputs: Arrays) -> Runner:
    """Through its C interface, which adds the least to a step."""
    import llama_cpp as llama

    llama._logger.set_verbose(False)
    llama.llama_backend_init()
    abilities = llama.llama_print_system_info()
    if b"AVX2 = 1" not in abilities and b"NEON = 1" not in abilities:
        raise UnavailableError("llama.cpp was built without vector instructions")
    loaded = llama.llama_model_load_from_file(bytes(path), llama.llama_model_default_params())
    options = llama.llama_context_default_params()
    options.n_ctx = CONTEXT
    options.n_threads = options.n_threads_batch = settings.threads
    context = llama.llama_init_from_model(loaded, options)
    memory = llama.llama_get_memory(context)
    prompt, token = (
        np.ctypeslib.as_ctypes(inputs[name].astype(np.int32)) for name in ("prompt", "token")
    )

    def decode(tokens: Any) -> Any:
        if status := llama.llama_decode(context, llama.llama_batch_get_one(tokens, len(tokens))):
            raise RuntimeError(f"llama_decode returned {status}")
        return llama.llama_get_logits_ith(context, -1)

    def call() -> Any:
        llama.llama_memory_seq_rm(memory, 0, CACHED, -1)
        return decode(token)

    decode(prompt)
    return Runner(call, lambda logits: [np.ctypeslib.as_array(logits, (model.VOCABULARY,))])


def _inputs() -> Arrays:
    tokens = np.random.default_rng(0).integers(model.VOCABULARY, size=CACHED + 1)
    return {"prompt": tokens[:CACHED], "token": tokens[CACHED:]}


def _written(write: Callable[[], Path]) -> Path:
    try:
        return write()
    except ModuleNotFoundError as error:
        raise UnavailableError(f"cannot write the model: {error}") from error


def in_floats(settings: Settings) -> Case:
    folder = model.write_hugging_face()
    peers: dict[str, Contender] = {
        "torch": _run_torch,
        "torch-compiled": partial(_run_torch, compiled=True),
        "jax": _run_jax,
    }
    if settings.device != "cpu":
        return Case(_inputs(), partial(_run_adjoin_in_half, folder), peers, HALF_TOLERANCE)
    peers["onnxruntime"] = partial(_run_onnxruntime, _written(model.write_onnx))
    return Case(_inputs(), partial(_run_adjoin, folder), peers)


def quantized(dtype: str, settings: Settings) -> Case:
    path = _written(partial(model.write_gguf, dtype))
    peers = {"llama.cpp": partial(_run_llama_cpp, path)}
    return Case(
        _inputs(), partial(_run_adjoin, path, like_llama_cpp=True), peers, QUANTIZED_TOLERANCE
    )
