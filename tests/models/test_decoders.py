"""Decoders beside the `transformers` package."""

import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import snapshot_download

import adjoin as aj

SIZES = {
    "vocab_size": 211,
    "hidden_size": 48,
    "intermediate_size": 77,
    "num_hidden_layers": 3,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 5000.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
CONFIGS = {
    "llama2, linear": ("llama", {"rope_parameters": {"rope_type": "linear", "factor": 3.0}}),
    "llama2, dynamic": ("llama", {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0}}),
    "llama, biased": ("llama", {"attention_bias": True, "mlp_bias": True}),
    "llama3": ("llama", {"rope_parameters": LLAMA3_ROPE, "head_dim": 32}),
    "qwen2": ("qwen2", {}),
    "qwen3": ("qwen3", {"head_dim": 16, "tie_word_embeddings": True}),
}


def check_greedy_generation(folder, theirs, prompt):
    sequence = aj.TokenSequence(aj.Decoder(folder))
    with torch.no_grad():
        logits = theirs(prompt).logits[0, -1]
    np.testing.assert_allclose(sequence.feed(prompt[0].tolist()), logits, 2e-4, 2e-4)
    # Without a mask it takes each token that ends a turn for padding.
    mask = torch.ones_like(prompt)
    generated = theirs.generate(
        prompt, attention_mask=mask, max_new_tokens=64, do_sample=False, eos_token_id=-1
    )
    expected = generated[0, prompt.shape[1] :].tolist()
    assert len(expected) == 64
    assert len(set(expected)) > 10
    sequence.rewind(0)
    assert list(sequence.generate(prompt[0].tolist(), max_tokens=64, end_tokens=[])) == expected


@pytest.mark.parametrize("name", CONFIGS)
def test_random_weights_generate_the_same_tokens(name, tmp_path):
    torch.manual_seed(0)
    architecture, options = CONFIGS[name]
    config = transformers.AutoConfig.for_model(architecture, **SIZES, **options)
    theirs = transformers.AutoModelForCausalLM.from_config(config).eval()
    for weight in theirs.parameters():
        weight.data += 0.2 * torch.randn_like(weight)
    theirs.save_pretrained(tmp_path, max_shard_size="100KB")
    check_greedy_generation(tmp_path, theirs, torch.randint(211, (1, 147)))


def test_smollm2_generates_the_same_tokens():
    files = ["*config.json", "tokenizer.json", "model.safetensors"]
    folder = snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=files)
    theirs = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    messages = [{"role": "user", "content": "Explain at length why the sky is blue."}]
    prompt = transformers.AutoTokenizer.from_pretrained(folder).apply_chat_template(
        messages, add_generation_prompt=True, return_tensors="pt", return_dict=True
    )
    check_greedy_generation(folder, theirs, prompt["input_ids"])
