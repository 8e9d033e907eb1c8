"""Decoders against NumPy, from each kind of file."""

import copy
import json
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gguf
import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import adjoin as aj
from decoder_models import (
    CONFIGS,
    LLAMA3_ROPE,
    random_weights,
    reference_logits,
    write_folder,
    write_gguf,
)
from quantized_weights import rounded

UNSIZED_ROPE = LLAMA3_ROPE | {"original_max_position_embeddings": None}


def check_pieces(decoder, config, weights, rng, pieces, tolerance=2e-5, **options):
    tokens = rng.integers(config["vocab_size"], size=sum(pieces))
    ends = np.cumsum(pieces)
    sequence = aj.TokenSequence(decoder)
    actual = [np.asarray(sequence.feed(piece)) for piece in np.split(tokens, ends[:-1])]
    expected = reference_logits(config, weights, tokens, **options)[ends - 1]
    assert_allclose(actual, expected, atol=tolerance)
    assert sequence.tokens == tokens.tolist()


@pytest.mark.parametrize("write", [write_folder, write_gguf])
@pytest.mark.parametrize("family", CONFIGS)
def test_each_family_from_each_format(family, write, tmp_path, rng):
    config = CONFIGS[family]
    weights = random_weights(config, rng)
    decoder = aj.Decoder(write(tmp_path, config, weights))
    assert decoder.config.architecture == config["model_type"]
    assert decoder.config.end_tokens == (7,)
    check_pieces(decoder, config, weights, rng, [1, 37, 1, 1])


def test_ctrl_c_during_a_long_prompt_loses_nothing(tmp_path, rng):
    config = CONFIGS["qwen3"] | {"max_position_embeddings": 2**17}
    weights = random_weights(config, rng)
    sequence = aj.TokenSequence(aj.Decoder(write_folder(tmp_path, config, weights), context=2**17))
    sequence.feed([1, 2, 3])
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    # This clock counts work done, so the prompt, which takes many seconds of it, is under way.
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.5)
    try:
        with pytest.raises(KeyboardInterrupt):
            sequence.feed([5] * (2**17 - 3))
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
    assert sequence.tokens == [1, 2, 3]
    expected = reference_logits(config, weights, np.array([1, 2, 3, 4]))[-1]
    assert_allclose(sequence.feed([4]), expected, atol=2e-5)


@pytest.mark.parametrize(("precision", "tolerance"), [("f32", 2e-5), ("f16", 1e-2), ("bf16", 8e-2)])
@pytest.mark.software_cases(1)
def test_every_device_and_precision(precision, tolerance, device, tmp_path, rng):
    config = CONFIGS["qwen3"] | {"head_dim": 16}
    weights = random_weights(config, rng)
    folder = write_folder(tmp_path, config, weights, shards=3)
    decoder = aj.Decoder(folder, device=device, precision=precision)
    check_pieces(decoder, config, weights, rng, [21, 1, 1, 70, 1], tolerance)
    for count in 1, 16:
        explanation = decoder.program(count).explain()
        assert explanation.count("takes the memory of input") == 2
        assert explanation.count("[2, 2, 200, 16]") == 2, "only the update writes each cache"


@pytest.mark.software_cases(1)
def test_a_cache_of_halves_at_full_precision(device, tmp_path, rng):
    config = CONFIGS["qwen3"] | {"head_dim": 16}
    weights = random_weights(config, rng)
    folder = write_folder(tmp_path, config, weights)
    decoder = aj.Decoder(folder, device=device, cache_dtype=aj.float16)
    check_pieces(decoder, config, weights, rng, [21, 1, 1], 2e-3)
    assert decoder.program().explain().count("f16[2, 2, 200, 16]") == 2
    with pytest.raises(aj.DTypeError, match="f32, f16 or bf16"):
        aj.Decoder(folder, cache_dtype=aj.int8)


@pytest.mark.parametrize("precision", ["f32", "f16"])
def test_a_checkpoint_of_halves(precision, tmp_path, rng):
    config = CONFIGS["smollm2"]
    weights = {k: v.astype(ml_dtypes.bfloat16) for k, v in random_weights(config, rng).items()}
    decoder = aj.Decoder(write_folder(tmp_path, config, weights), precision=precision)
    check_pieces(decoder, config, weights, rng, [5, 1], 2e-5 if precision == "f32" else 1e-2)


def test_a_quantised_file_of_mixed_dtypes(device, tmp_path, rng):
    config = CONFIGS["smollm2"] | {"hidden_size": 96, "intermediate_size": 160}
    weights = random_weights(config, rng)

    def dtype_of(name):
        return "Q8_0" if "embed" in name or "0.self_attn.v" in name else "Q4_0"

    path = write_gguf(tmp_path, config, weights, dtype_of)
    for name, weight in weights.items():
        kind = gguf.GGMLQuantizationType[dtype_of(name) if weight.ndim == 2 else "F32"]
        weights[name] = gguf.dequantize(gguf.quantize(weight, kind), kind)
    decoder = aj.Decoder(path, device=device)
    check_pieces(decoder, config, weights, rng, [9, 1, 1])
    in_f32 = sum(weight.nbytes for weight in weights.values())
    assert decoder.program().statistics().parameter_bytes < in_f32 / 3
    if device == "cpu":
        rounding = aj.Decoder(path, int8_activations=True)
        check_pieces(rounding, config, weights, rng, [9, 1, 1], activations=rounded)
        assert "takes i8, q4_0" in rounding.program().explain()
        assert "takes f32, q" not in rounding.program().explain()


@pytest.mark.software_cases(1)
def test_nan_in_padding_or_in_rewound_tokens_spoils_nothing(device, tmp_path, rng):
    config = CONFIGS["llama3"] | {"num_hidden_layers": 1}
    weights = random_weights(config, rng)
    weights["model.embed_tokens.weight"][0] = np.nan
    sequence = aj.TokenSequence(aj.Decoder(write_folder(tmp_path, config, weights), device=device))
    expected = reference_logits(config, weights, [5, 6, 7, 8])
    assert_allclose(sequence.feed([5, 6, 7]), expected[2], atol=2e-5)
    assert np.isnan(np.asarray(sequence.feed([9, 0, 9]))).all()
    sequence.rewind(3)
    assert_allclose(sequence.feed([8]), expected[3], atol=2e-5)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    config = CONFIGS["llama3"]
    weights = random_weights(config, np.random.default_rng(0))
    folder = write_folder(tmp_path_factory.mktemp("model"), config, weights)
    return aj.Decoder(folder), config, weights


@pytest.mark.parametrize("pieces", [[200], [100, 100], [80, 117, 3], [3, 129, 53, 15]])
def test_prompts_of_any_length_up_to_the_last_place(pieces, model, rng):
    check_pieces(*model, rng, pieces)


def test_rewinding_forgets_and_sequences_are_independent(model, rng):
    decoder, config, weights = model

    def run(tokens):
        sequence = aj.TokenSequence(decoder)
        sequence.feed([*tokens[:9], *range(30)])
        sequence.rewind(9)
        return np.asarray([sequence.feed([token]) for token in tokens[9:]])

    texts = rng.integers(101, size=(4, 20))
    with ThreadPoolExecutor(4) as pool:
        for tokens, logits in zip(texts, pool.map(run, texts), strict=True):
            assert_allclose(logits, reference_logits(config, weights, tokens)[9:], atol=2e-5)


def test_generation_ends_at_a_count_an_end_token_or_the_context(model):
    decoder, config, weights = model
    prompt = [3, 1, 4]

    def generate(**options):
        return list(aj.TokenSequence(decoder).generate(prompt, **options))

    tokens = generate(max_tokens=40, end_tokens=[])
    assert_array_equal(tokens, reference_logits(config, weights, prompt + tokens)[2:-1].argmax(1))
    assert generate(end_tokens=[tokens[9]]) == tokens[: tokens.index(tokens[9]) + 1]
    drawn = generate(sampler=aj.Sampler(100, seed=3), max_tokens=190)
    assert drawn.index(7) == len(drawn) - 1

    sequence = aj.TokenSequence(decoder)
    with pytest.raises(aj.ArgumentError, match="context of 200 tokens holds 200"):
        list(sequence.generate(prompt, end_tokens=[]))
    assert sequence.tokens[:43] == prompt + tokens


def test_a_refused_call_loses_nothing(model):
    decoder, config, weights = model
    sequence = aj.TokenSequence(decoder)
    sequence.feed([5, 6])
    for error, message, call in [
        (aj.ArgumentError, "at least one token", lambda: sequence.feed([])),
        (aj.ArgumentError, "holds 2, and has no room for 199", lambda: sequence.feed([0] * 199)),
        (aj.IndexError, "from 0 to 100, got 101", lambda: sequence.feed([0] * 30 + [101])),
        (aj.IndexError, "got -1", lambda: sequence.feed([-1])),
        (aj.ArgumentError, "a token to be an integer", lambda: sequence.feed("text")),
        (aj.ArgumentError, "0 to 2, got 3", lambda: sequence.rewind(3)),
        (aj.ArgumentError, "max_tokens", lambda: sequence.generate([1], max_tokens=0)),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert_allclose(sequence.feed([8]), reference_logits(config, weights, [5, 6, 8])[-1], atol=2e-5)


def test_a_generation_cannot_go_on_in_another_text(model):
    sequence = aj.TokenSequence(model[0])
    unstarted = sequence.generate([1], end_tokens=[])
    started = sequence.generate([2], end_tokens=[])
    next(started)
    sequence.rewind(1)
    for tokens in unstarted, started:
        with pytest.raises(aj.ArgumentError, match="fed or rewound meanwhile"):
            next(tokens)
    assert sequence.tokens == [1]
    with pytest.raises(TypeError, match="would share"):
        copy.copy(sequence)


@pytest.mark.parametrize(
    "change",
    [
        {"tie_word_embeddings": True},
        {"rope_scaling": {}, "rope_parameters": LLAMA3_ROPE},
        {"rope_parameters": {"rope_type": "default", "rope_theta": 7.0}},
        {"rope_scaling": UNSIZED_ROPE, "max_position_embeddings": 64},
        {"rope_scaling": UNSIZED_ROPE, "original_max_position_embeddings": 64},
        {"k" * 500_000: dict.fromkeys(map(str, range(40_000)), 0)},
    ],
    ids=["tuned apart", "empty scaling", "both names", "no length", "outer length", "long key"],
)
def test_other_spellings_of_a_config(change, model, tmp_path, rng):
    _, config, weights = model
    decoder = aj.Decoder(write_folder(tmp_path, config | change, weights), context=32)
    check_pieces(decoder, config, weights, rng, [16])


@pytest.mark.parametrize("has_both", [False, True])
def test_tied_embeddings_are_held_once_under_either_name(has_both, tmp_path, rng):
    config = CONFIGS["smollm2"]
    weights = random_weights(config, rng)
    stored = weights | {"lm_head.weight": weights["model.embed_tokens.weight"]}
    if not has_both:
        del stored["model.embed_tokens.weight"]
    decoder = aj.Decoder(write_folder(tmp_path, config, stored))
    check_pieces(decoder, config, weights, rng, [1])
    assert "output.weight" not in [param.name for param in decoder.program().params()]


def test_a_rope_factor_of_zero_means_none(tmp_path, rng):
    config = CONFIGS["smollm2"]
    weights = random_weights(config, rng)
    path = write_gguf(tmp_path, config, weights, adjust=lambda out: out.add_rope_scaling_factor(0))
    check_pieces(aj.Decoder(path), config, weights, rng, [1, 1])


def test_end_tokens_come_from_every_place_that_names_them(model, tmp_path):
    _, config, weights = model
    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": [9, 4]}))
    assert aj.Decoder(write_folder(tmp_path, config, weights)).config.end_tokens == (4, 9)

    def adjust(writer):
        writer.add_eot_token_id(11)
        writer.add_token_list(["a", "<|eot_id|>", *map(str, range(99))])

    path = write_gguf(tmp_path, config, weights, adjust=adjust)
    assert aj.Decoder(path).config.end_tokens == (1, 7, 11)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"model_type": "gemma"}, aj.UnsupportedError, 'llama, qwen2 or qwen3, got "gemma"'),
        ({"rope_scaling": {"type": "yarn"}}, aj.UnsupportedError, '"yarn"'),
        ({"hidden_act": "gelu"}, aj.UnsupportedError, '"gelu"'),
        ({"use_sliding_window": True}, aj.UnsupportedError, "use_sliding_window"),
        ({"quantization_config": {"bits": 4}}, aj.UnsupportedError, "quantization_config"),
        ({"partial_rotary_factor": 0.5}, aj.UnsupportedError, "partial_rotary_factor"),
        ({"rope_scaling": {"partial_rotary_factor": 0.5}}, aj.UnsupportedError, "partial_rotary"),
        ({"is_causal": False}, aj.UnsupportedError, "is_causal"),
        ({"rope_scaling": "linear"}, aj.FormatError, '"rope_scaling" to be an object'),
        ({"num_hidden_layers": 1}, aj.UnsupportedError, 'no use for the tensor "model.layers.1'),
        ({"num_hidden_layers": 2**30}, aj.FormatError, '"model.layers.2.input_layernorm.weight"'),
        ({"head_dim": 2**30}, aj.FormatError, "q_proj"),
        ({"num_attention_heads": 0}, aj.FormatError, "num_attention_heads"),
        ({"num_key_value_heads": 4}, aj.FormatError, "6 heads of width 20 in 4 groups"),
        ({"hidden_size": "wide"}, aj.FormatError, "hidden_size"),
        ({"vocab_size": None}, aj.FormatError, "vocab_size"),
        ({"rope_theta": -1}, aj.FormatError, "rope_theta"),
    ],
)
def test_another_model_is_refused_by_name(change, error, message, model, tmp_path):
    _, config, weights = model
    with pytest.raises(error, match=re.escape(message)) as caught:
        aj.Decoder(write_folder(tmp_path, config | change, weights))
    assert str(tmp_path) in str(caught.value)


def test_bad_files_and_options_are_refused(model, tmp_path):
    _, config, weights = model
    with pytest.raises(aj.FileError, match=r"no config\.json"):
        aj.Decoder(tmp_path)
    with pytest.raises(aj.FileError, match="absent"):
        aj.Decoder(tmp_path / "absent")
    (tmp_path / "config.json").write_text("<html>")
    with pytest.raises(aj.FormatError, match=r"config\.json: expected JSON"):
        aj.Decoder(tmp_path)
    with pytest.raises(aj.ArgumentError, match="1 to 200 tokens, got 201"):
        aj.Decoder(write_folder(tmp_path, config, weights), context=201)
    for message, adjust in {
        "expert_count": lambda writer: writer.add_expert_count(8),
        "dimension_count": lambda writer: writer.add_rope_dimension_count(10),
        "attn_factor": lambda writer: writer.add_rope_scaling_attn_factors(1.5),
        "causal": lambda writer: writer.add_causal_attention(False),
        "yarn": lambda writer: writer.add_rope_scaling_type(gguf.RopeScalingType.YARN),
    }.items():
        with pytest.raises(aj.UnsupportedError, match=message):
            aj.Decoder(write_gguf(tmp_path, config, weights, adjust=adjust))


# The example


def test_the_example_formats_a_chat_and_streams_whole_characters():
    from huggingface_hub import hf_hub_download

    from examples.generate import MODEL, Vocabulary

    hf_hub_download(MODEL, "tokenizer_config.json")
    vocabulary = Vocabulary(Path(hf_hub_download(MODEL, "tokenizer.json")).parent)
    tokens = vocabulary.encode([{"role": "user", "content": "naïve 🦜 鸚鵡"}])
    pieces = list(vocabulary.stream([], tokens))
    assert "".join(pieces).endswith("\nuser\nnaïve 🦜 鸚鵡\nassistant\n")
    assert tokens.count(1) == 3, "the system, the user and the assistant each start a turn"
    assert pieces.count("") > 5 + 2, "besides the five markers, some characters span tokens"


# The kernels of a step


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("shape", [(2, 301, 227), (4500, 19), (63, 1100), (22000, 3)])
def test_one_row_times_a_large_weight(shape, dtype, rng):
    *batch, depth, columns = shape
    x = (rng.standard_normal((*batch, 1, depth)) / np.sqrt(depth)).astype(dtype)
    weight, bias = (rng.standard_normal(size).astype(dtype) for size in (shape, columns))
    jitted = aj.jit(lambda x: x @ weight + bias)
    assert "packed_dot" in jitted.explain(x)
    tolerance = {"f2": 4e-3, "f4": 1e-5, "f8": 1e-13}[dtype]
    assert_allclose(jitted(x), x.astype(float) @ weight.astype(float) + bias, atol=tolerance)


def test_programs_share_packed_weights(tmp_path, rng):
    config = CONFIGS["llama2"] | {"hidden_size": 264, "intermediate_size": 256}
    weights = random_weights(config, rng)
    decoder = aj.Decoder(write_folder(tmp_path, config, weights))
    check_pieces(decoder, config, weights, rng, [1, 5])
    layers = sum(weights[name].nbytes for name in weights if "proj" in name)
    assert decoder.program(5).statistics().reused_bytes >= layers
