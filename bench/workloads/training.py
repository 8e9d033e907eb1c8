"""Whole training steps with Adam, and a Hessian-vector product in a network's weights.

A step's output is its loss. The one that is checked is the second step's, which depends on every
gradient and update of the first.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from bench.libraries import compile_with_torch, open_jax, open_torch
from bench.workload import Arrays, Case, Runner, Settings

MLP_WIDTHS = (784, 512, 512, 10)
MLP_BATCH = 128
LAYERS, WIDTH, HEADS, HIDDEN, VOCABULARY = 4, 128, 4, 512, 256
BATCH, LENGTH = 16, 128
# Slow enough that the one batch is not learned, and its gradients gone, while it is being timed.
LEARNING_RATE = 1e-4
B1, B2, EPSILON = 0.9, 0.999, 1e-8

Tensors = Mapping[str, Any]


class Layers(NamedTuple):
    """A library's own way to run each layer."""

    linear: Callable[[Any, Any, Any], Any]
    embed: Callable[[Any, Any], Any]
    relu: Callable[[Any], Any]
    gelu: Callable[[Any], Any]
    layer_norm: Callable[[Any, Any, Any], Any]
    attend: Callable[[Any, Any, Any], Any]
    """Causal, on [batch, length, heads, width]."""
    cross_entropy: Callable[[Any, Any], Any]


Loss = Callable[[Layers, Tensors, Any, Any], Any]


def _mlp_loss(layers: Layers, params: Tensors, x: Any, labels: Any) -> Any:
    for number in range(len(MLP_WIDTHS) - 1):
        x = layers.relu(x) if number else x
        x = layers.linear(x, params[f"{number}.weight"], params[f"{number}.bias"])
    return layers.cross_entropy(x, labels)


def _transformer_loss(layers: Layers, params: Tensors, tokens: Any, labels: Any) -> Any:
    def linear(name: str, x: Any) -> Any:
        return layers.linear(x, params[f"{name}.weight"], params[f"{name}.bias"])

    def norm(name: str, x: Any) -> Any:
        return layers.layer_norm(x, params[f"{name}.scale"], params[f"{name}.shift"])

    x = layers.embed(params["tokens"], tokens) + params["positions"]
    for n in range(LAYERS):
        normed = norm(f"{n}.first", x)
        heads = (linear(f"{n}.{name}", normed).reshape(BATCH, LENGTH, HEADS, -1) for name in "qkv")
        x = x + linear(f"{n}.out", layers.attend(*heads).reshape(BATCH, LENGTH, WIDTH))
        x = x + linear(f"{n}.down", layers.gelu(linear(f"{n}.up", norm(f"{n}.second", x))))
    logits = linear("head", norm("last", x))
    return layers.cross_entropy(logits.reshape(-1, VOCABULARY), labels.reshape(-1))


def _split(inputs: Arrays, place: Callable[[Any], Any]) -> tuple[dict[str, Any], Any, Any]:
    """The parameters, the batch and its labels, on the device."""
    params = {name: place(array) for name, array in inputs.items()}
    x, labels = params.pop("x"), params.pop("labels")
    return params, x, labels


def _direction(inputs: Arrays, place: Callable[[Any], Any]) -> dict[str, Any]:
    rng = np.random.default_rng(1)
    params, _, _ = _split(inputs, np.shape)
    return {name: place(rng.standard_normal(shape, np.float32)) for name, shape in params.items()}


def _by_name(tensors: Tensors, read: Callable[[Any], Any] = np.asarray) -> list[Any]:
    return [read(tensors[name]) for name in sorted(tensors)]


# Adjoin


def _adjoin_layers(aj: Any) -> Layers:
    def attend(*operands: Any) -> Any:
        q, k, v = (aj.permute_dims(x, (0, 2, 1, 3)) for x in operands)
        return aj.permute_dims(aj.nn.attention(q, k, v, causal=True), (0, 2, 1, 3))

    return Layers(
        lambda x, weight, bias: x @ weight + bias,
        lambda table, tokens: aj.take(table, tokens, axis=0),
        aj.nn.relu,
        aj.nn.gelu,
        aj.nn.layer_norm,
        attend,
        aj.nn.cross_entropy,
    )


def _adjoin_training(loss: Loss, settings: Settings, inputs: Arrays) -> Runner:
    import adjoin as aj

    optimizer = aj.optim.adam(LEARNING_RATE, B1, B2, EPSILON)
    with_gradient = aj.value_and_grad(partial(loss, _adjoin_layers(aj)))

    def step(params: Any, state: Any, x: Any, labels: Any) -> Any:
        value, gradients = with_gradient(params, x, labels)
        updates, state = optimizer.update(gradients, state)
        return aj.optim.apply_updates(params, updates), state, value

    jitted = aj.jit(
        step,
        device=settings.device,
        precision=settings.precision,
        threads=settings.threads,
        donate_argnums=(0, 1),
    )
    params, x, labels = _split(inputs, lambda array: aj.device_put(array, settings.device))
    state = optimizer.init(params)

    def call() -> Any:
        nonlocal params, state
        params, state, value = jitted(params, state, x, labels)
        return value

    return Runner(call, lambda value: [np.asarray(value)])


def _adjoin_hvp(settings: Settings, inputs: Arrays) -> Runner:
    import adjoin as aj

    def product(params: Any, direction: Any, x: Any, labels: Any) -> Any:
        return aj.hvp(lambda at: _mlp_loss(_adjoin_layers(aj), at, x, labels), params, direction)

    place = partial(aj.device_put, device=settings.device)
    (params, x, labels), direction = _split(inputs, place), _direction(inputs, place)
    jitted = aj.jit(
        product, device=settings.device, precision=settings.precision, threads=settings.threads
    )
    return Runner(lambda: jitted(params, direction, x, labels), _by_name)


# JAX


def _jax_layers(jax: Any) -> Layers:
    def cross_entropy(logits: Any, labels: Any) -> Any:
        return -jax.numpy.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1).mean()

    return Layers(
        lambda x, weight, bias: x @ weight + bias,
        lambda table, tokens: table[tokens],
        jax.nn.relu,
        partial(jax.nn.gelu, approximate=False),
        lambda x, scale, shift: jax.nn.standardize(x, epsilon=1e-5) * scale + shift,
        partial(jax.nn.dot_product_attention, is_causal=True),
        cross_entropy,
    )


def _jax_training(loss: Loss, settings: Settings, inputs: Arrays) -> Runner:
    jax = open_jax(settings, inputs)
    with_gradient = jax.value_and_grad(partial(loss, _jax_layers(jax)))

    def step(params: Any, state: Any, x: Any, labels: Any) -> Any:
        value, gradients = with_gradient(params, x, labels)
        count, first, second = state
        count = count + 1
        first = jax.tree.map(lambda m, g: B1 * m + (1 - B1) * g, first, gradients)
        second = jax.tree.map(lambda v, g: B2 * v + (1 - B2) * g * g, second, gradients)

        def moved(param: Any, m: Any, v: Any) -> Any:
            deviation = jax.numpy.sqrt(v / (1 - B2**count))
            return param - LEARNING_RATE / (1 - B1**count) * m / (deviation + EPSILON)

        return jax.tree.map(moved, params, first, second), (count, first, second), value

    jitted = jax.jit(step, donate_argnums=(0, 1))
    params, x, labels = _split(inputs, jax.numpy.array)
    zeros = partial(jax.tree.map, jax.numpy.zeros_like, params)
    state = (jax.numpy.zeros((), "float32"), zeros(), zeros())

    def call() -> Any:
        nonlocal params, state
        params, state, value = jitted(params, state, x, labels)
        return value.block_until_ready()

    return Runner(call, lambda value: [np.asarray(value)])


def _jax_hvp(settings: Settings, inputs: Arrays) -> Runner:
    jax = open_jax(settings, inputs)

    def product(params: Any, direction: Any, x: Any, labels: Any) -> Any:
        gradient = jax.grad(lambda at: _mlp_loss(_jax_layers(jax), at, x, labels))
        return jax.jvp(gradient, (params,), (direction,))[1]

    params, x, labels = _split(inputs, jax.device_put)
    direction = _direction(inputs, jax.device_put)
    jitted = jax.jit(product)
    return Runner(lambda: jax.block_until_ready(jitted(params, direction, x, labels)), _by_name)


# PyTorch


def _torch_layers(torch: Any) -> Layers:
    functional = torch.nn.functional

    def attend(*operands: Any) -> Any:
        q, k, v = (x.transpose(1, 2) for x in operands)
        return functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2)

    return Layers(
        lambda x, weight, bias: functional.linear(x, weight.T, bias),
        lambda table, tokens: functional.embedding(tokens, table),
        functional.relu,
        functional.gelu,
        lambda x, scale, shift: functional.layer_norm(x, scale.shape, scale, shift),
        attend,
        functional.cross_entropy,
    )


def _waited(torch: Any, settings: Settings, output: Any) -> Any:
    if settings.device == "cuda":
        torch.cuda.synchronize()
    return output


def _torch_training(
    loss: Loss, settings: Settings, inputs: Arrays, *, compiled: bool = False
) -> Runner:
    torch = open_torch(settings)
    torch.set_grad_enabled(True)
    params, x, labels = _split(inputs, partial(torch.tensor, device=settings.device))
    leaves = [param.requires_grad_() for param in params.values()]
    optimizer = torch.optim.Adam(leaves, LEARNING_RATE, (B1, B2), EPSILON, fused=True)
    forward = partial(loss, _torch_layers(torch))
    if compiled:
        forward = compile_with_torch(torch, forward, settings.device)

    def call() -> Any:
        optimizer.zero_grad()
        value = forward(params, x, labels)
        value.backward()
        optimizer.step()
        return _waited(torch, settings, value)

    return Runner(call, lambda value: [value.detach().cpu().numpy()])


def _torch_hvp(settings: Settings, inputs: Arrays, *, compiled: bool = False) -> Runner:
    torch = open_torch(settings)
    layers = _torch_layers(torch)
    place = partial(torch.tensor, device=settings.device)
    (params, x, labels), direction = _split(inputs, place), _direction(inputs, place)

    def product(params: Any, direction: Any, x: Any, labels: Any) -> Any:
        gradient = torch.func.grad(lambda at: _mlp_loss(layers, at, x, labels))
        return torch.func.jvp(gradient, (params,), (direction,))[1]

    run = compile_with_torch(torch, product, settings.device) if compiled else product
    return Runner(
        lambda: _waited(torch, settings, run(params, direction, x, labels)),
        partial(_by_name, read=lambda tensor: tensor.cpu().numpy()),
    )


# Cases


def _linear(rng: np.random.Generator, name: str, inputs: int, outputs: int) -> dict[str, Any]:
    return {
        f"{name}.weight": rng.standard_normal((inputs, outputs), np.float32) * inputs**-0.5,
        f"{name}.bias": np.zeros(outputs, np.float32),
    }


def _norm(name: str) -> dict[str, Any]:
    return {
        f"{name}.scale": np.ones(WIDTH, np.float32),
        f"{name}.shift": np.zeros(WIDTH, np.float32),
    }


def _mlp_inputs() -> Arrays:
    rng = np.random.default_rng(0)
    inputs: dict[str, Any] = {
        "x": rng.standard_normal((MLP_BATCH, MLP_WIDTHS[0]), np.float32),
        "labels": rng.integers(MLP_WIDTHS[-1], size=MLP_BATCH),
    }
    for number, widths in enumerate(pairwise(MLP_WIDTHS)):
        inputs |= _linear(rng, str(number), *widths)
    return inputs


def _transformer_inputs() -> Arrays:
    rng = np.random.default_rng(0)
    inputs: dict[str, Any] = {
        "x": rng.integers(VOCABULARY, size=(BATCH, LENGTH)),
        "labels": rng.integers(VOCABULARY, size=(BATCH, LENGTH)),
        "tokens": rng.standard_normal((VOCABULARY, WIDTH), np.float32),
        "positions": rng.standard_normal((LENGTH, WIDTH), np.float32),
    }
    for n in range(LAYERS):
        for name in ("q", "k", "v", "out"):
            inputs |= _linear(rng, f"{n}.{name}", WIDTH, WIDTH)
        inputs |= _linear(rng, f"{n}.up", WIDTH, HIDDEN) | _linear(rng, f"{n}.down", HIDDEN, WIDTH)
        inputs |= _norm(f"{n}.first") | _norm(f"{n}.second")
    return inputs | _norm("last") | _linear(rng, "head", WIDTH, VOCABULARY)


def _training_case(loss: Loss, inputs: Arrays) -> Case:
    return Case(
        inputs,
        partial(_adjoin_training, loss),
        {
            "jax": partial(_jax_training, loss),
            "torch": partial(_torch_training, loss),
            "torch-compiled": partial(_torch_training, loss, compiled=True),
        },
        tolerance=1e-5,
    )


def mlp(_: Settings) -> Case:
    return _training_case(_mlp_loss, _mlp_inputs())


def transformer(_: Settings) -> Case:
    return _training_case(_transformer_loss, _transformer_inputs())


def first_step(settings: Settings) -> Case:
    """Against the quicker of the two peers that compile."""
    case = transformer(settings)
    return replace(case, peers={"jax": case.peers["jax"]})


def mlp_hvp(_: Settings) -> Case:
    compiled = partial(_torch_hvp, compiled=True)
    return Case(
        _mlp_inputs(),
        _adjoin_hvp,
        {"jax": _jax_hvp, "torch": _torch_hvp, "torch-compiled": compiled},
    )
