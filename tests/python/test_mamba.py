"""The layers that carry a state, and the examples that use them."""

import json
from functools import partial

import numpy as np
import pytest
from safetensors.numpy import save_file

import adjoin as aj
import mamba_table as reference
from processes import python_example

BATCH = 3


def conv_case(rng, length, window=4):
    sequences = [rng.standard_normal((BATCH, length, 7))]
    fixed = [rng.standard_normal((7, window)), rng.standard_normal(7)]
    return "causal_conv", sequences, fixed, rng.standard_normal((BATCH, window - 1, 7))


def rule_case(rng, length):
    shapes = [(2, 3), (2, 3), (2, 5), (2,), (2,)]
    sequences = [rng.uniform(-0.7, 0.7, (BATCH, length, *shape)) for shape in shapes]
    return "gated_delta_rule", sequences, [], rng.standard_normal((BATCH, 2, 3, 5))


def block_case(rng, length):
    state = aj.nn.MambaState(rng.standard_normal((BATCH, 3, 7)), rng.standard_normal((BATCH, 7, 3)))
    sequences = [rng.standard_normal((BATCH, length, 5))]
    return "mamba_block", sequences, [reference.random_weights(rng)], state


CASES = {
    "conv": conv_case,
    "conv of one tap": partial(conv_case, window=1),
    "delta rule": rule_case,
    "block": block_case,
}


def leaves(tree):
    if isinstance(tree, tuple | list):
        return [leaf for item in tree for leaf in leaves(item)]
    return [tree]


def assert_trees_close(actual, expected):
    for one, other in zip(leaves(actual), leaves(expected), strict=True):
        np.testing.assert_allclose(np.asarray(one), np.asarray(other), 1e-10, 1e-12, strict=True)


@pytest.mark.parametrize("length", [0, 2, 11])
@pytest.mark.parametrize("case", CASES)
def test_states_and_resets(case, length, device, rng):
    name, sequences, fixed, state = CASES[case](rng, length)
    arguments = (*sequences, *fixed, state, rng.random((BATCH, length)) < 0.3)
    layer = aj.jit(partial(getattr(aj.nn, name), return_state=True), device=device)
    assert_trees_close(layer(*arguments), getattr(reference, name)(*arguments))


@pytest.mark.parametrize("case", ["conv", "delta rule", "block"])
def test_pieces_agree_with_the_whole_in_values_and_gradients(case, device, rng):
    name, *operands = CASES[case](rng, 5)
    resets = rng.random((BATCH, 5)) < 0.2

    def loss(cuts, operands):
        sequences, fixed, state = operands
        ys = []
        for piece in map(slice, cuts, cuts[1:]):
            pieces = [each[:, piece] for each in sequences]
            y, state = getattr(aj.nn, name)(*pieces, *fixed, state, resets[:, piece], True)
            ys.append(y)
        return sum(aj.sum(aj.sin(each)) for each in leaves([aj.concat(ys, axis=1), state]))

    whole, *others = (
        aj.jit(aj.value_and_grad(partial(loss, cuts)), device=device)(operands)
        for cuts in ([0, 5], [0, 2, 5], range(6))
    )
    for other in others:
        assert_trees_close(other, whole)


@pytest.mark.parametrize("case", ["conv", "delta rule", "block"])
def test_nothing_passes_a_reset(case, device, rng):
    name, sequences, fixed, _ = CASES[case](rng, 6)
    for each in sequences:
        each[:, :2] = np.nan
    resets = np.tile(np.arange(6) == 2, (BATCH, 1))
    y = aj.jit(getattr(aj.nn, name), device=device)(*sequences, *fixed, None, resets)
    expected, _ = getattr(reference, name)(*(each[:, 2:] for each in sequences), *fixed)
    assert_trees_close(y[:, 2:], expected)


def test_errors_name_the_operand_and_both_shapes(rng):
    x, weights = np.ones((2, 3, 5)), reference.random_weights(rng)
    with pytest.raises(aj.ShapeError, match=r"skip must be \[channels\] = \[7\], got \[5\]"):
        aj.nn.mamba_block(x, weights._replace(skip=np.ones(5)))
    with pytest.raises(aj.GraphError, match="expected skip"):
        aj.nn.mamba_block(x, weights._replace(skip=None))
    with pytest.raises(aj.ShapeError, match=r"initial_state .* \[2, 3, 5\], got \[2, 4, 5\]"):
        aj.nn.causal_conv(x, np.ones((5, 4)), initial_state=np.ones((2, 4, 5)))
    with pytest.raises(aj.DTypeError, match="resets must be bool"):
        aj.nn.causal_conv(x, np.ones((5, 4)), resets=np.ones((2, 3)))
    with pytest.raises(aj.ShapeError, match=r"beta .* \[2, 3, 5\], got \[2, 3\]"):
        aj.nn.gated_delta_rule(*[x[..., None]] * 3, x, x[..., 0])


def test_the_example_generates_from_a_checkpoint(device, rng, tmp_path):
    names = "in_proj.weight conv1d.weight x_proj.weight dt_proj.weight dt_proj.bias A_log D"
    names += " out_proj.weight in_proj.bias conv1d.bias out_proj.bias"
    blocks = [reference.random_weights(rng) for _ in range(2)]
    embeddings, head = rng.standard_normal((2, 23, 5))
    scales = rng.uniform(0.5, 2, (3, 5))
    weights = {"backbone.embeddings.weight": embeddings, "lm_head.weight": head}
    weights["backbone.norm_f.weight"] = scales[2]
    for number, block in enumerate(blocks):
        named = zip(names.split(), block._replace(conv=block.conv[:, None]), strict=True)
        weights |= {f"backbone.layers.{number}.mixer.{name}": each for name, each in named}
        weights[f"backbone.layers.{number}.norm.weight"] = scales[number]
    stored = {name: each.astype(np.float32) for name, each in weights.items()}
    save_file(stored, tmp_path / "model.safetensors")
    config = {"model_type": "mamba", "num_hidden_layers": 2}
    (tmp_path / "config.json").write_text(json.dumps(config))

    def norm(x, scale):
        return x / np.sqrt(np.mean(x * x, -1, keepdims=True) + 1e-5) * scale

    tokens = [3, 1, 4]
    for _ in range(12):
        x = embeddings[None, tokens]
        for block, scale in zip(blocks, scales, strict=False):
            x = x + reference.mamba_block(norm(x, scale), block)[0]
        tokens.append(int(np.argmax(head @ norm(x[0, -1], scales[2]))))
    words = ("--tokens", 3, 1, 4, "--count", 12, "--device", device)
    assert python_example("mamba_generate.py", tmp_path, *words).stdout.split() == [
        *map(str, tokens[3:])
    ]


def test_the_example_learns_to_copy(device):
    lines = python_example("mamba_copying.py", "--device", device).stdout.splitlines()
    assert "500 of 500" in lines[-1]
