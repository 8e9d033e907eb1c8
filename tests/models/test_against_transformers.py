"""Mamba and the delta rule beside the `transformers` package, on random weights."""

import itertools

import numpy as np
import pytest
import torch
import transformers
from transformers.models.qwen3_next.modeling_qwen3_next import torch_recurrent_gated_delta_rule

import adjoin as aj
from examples.mamba_generate import Mamba

LAYOUTS = {
    "tied, in one file": ({}, torch.float32, "1GB"),
    "biased, in shards": ({"use_bias": True, "tie_word_embeddings": False}, torch.float32, "30KB"),
    "bf16": ({"use_conv_bias": False, "conv_kernel": 3}, torch.bfloat16, "1GB"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_mamba_generates_the_same_tokens(layout, tmp_path):
    options, dtype, shard_size = LAYOUTS[layout]
    torch.manual_seed(0)
    sizes = {"vocab_size": 101, "hidden_size": 37, "state_size": 11, "num_hidden_layers": 3}
    theirs = transformers.MambaForCausalLM(transformers.MambaConfig(**sizes, **options)).eval()
    for weight in theirs.parameters():
        weight.data += 0.3 * torch.randn_like(weight)
    theirs.to(dtype).save_pretrained(tmp_path, max_shard_size=shard_size)
    theirs.float()

    ours, prompt = Mamba(tmp_path), torch.randint(101, (1, 19))
    logits, _, _ = ours.advance(prompt.numpy(), [None] * 3)
    np.testing.assert_allclose(logits, theirs(prompt).logits[:, -1].detach(), 1e-4, 1e-4)
    expected = theirs.generate(prompt, max_new_tokens=64, do_sample=False, eos_token_id=-1)[0, 19:]
    assert len(set(expected.tolist())) > 10
    assert list(itertools.islice(ours.generate(prompt[0].tolist()), 64)) == expected.tolist()


def test_the_delta_rule_and_its_gradients():
    torch.manual_seed(0)
    q, k = torch.nn.functional.normalize(torch.randn(2, 2, 23, 3, 7), dim=-1)
    log_decay, beta = -torch.rand(2, 23, 3), torch.rand(2, 23, 3)
    operands = [q, k, torch.randn(2, 23, 3, 5), log_decay, beta, torch.randn(2, 3, 7, 5)]

    def loss(operands):
        y, state = aj.nn.gated_delta_rule(*operands, return_state=True)
        return aj.sum(aj.sin(y)) + aj.sum(aj.cos(state))

    value, gradients = aj.value_and_grad(loss)([each.numpy() for each in operands])
    operands = [each.clone().requires_grad_() for each in operands]
    y, state = torch_recurrent_gated_delta_rule(*operands, output_final_state=True)
    expected = y.sin().sum() + state.cos().sum()
    expected.backward()
    np.testing.assert_allclose(value, expected.detach(), 1e-5)
    for gradient, operand in zip(gradients, operands, strict=True):
        np.testing.assert_allclose(gradient, operand.grad, 1e-4, 1e-5)
