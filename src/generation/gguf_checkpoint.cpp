// Reads a GGUF file as llama.cpp's converter writes it.
#include <algorithm>
#include <array>
#include <cmath>

#include "adjoin/gguf.hpp"
#include "generation/checkpoint.hpp"

namespace adjoin::generation {
namespace {

/// A file may name just one end token of several, so the others are known by their text.
std::vector<Token> end_tokens_of(const Metadata& metadata) {
  constexpr std::array<std::string_view, 5> kEndTexts = {
      "<|end_of_text|>", "<|eot_id|>", "<|eom_id|>", "<|endoftext|>", "<|im_end|>"};
  std::vector<Token> tokens;
  for (const char* kind : {"eos", "eot", "eom"}) {
    const std::string key = fmt::format("tokenizer.ggml.{}_token_id", kind);
    if (metadata.contains(key)) tokens.push_back(metadata.integer(key));
  }
  if (!metadata.contains("tokenizer.ggml.tokens")) return tokens;
  const std::vector<std::string>& texts = metadata.texts("tokenizer.ggml.tokens");
  for (Token token = 0; token < std::ssize(texts); ++token) {
    if (std::ranges::count(kEndTexts, texts[token]) > 0) tokens.push_back(token);
  }
  return tokens;
}

DecoderConfig config_of(const std::string& path, const Gguf& file) {
  DecoderConfig config{.architecture = file.metadata.text("general.architecture")};
  require_known_architecture(path, config.architecture);
  const auto size = [&](const char* key, std::optional<int64_t> fallback = std::nullopt) {
    return size_setting(path, file.metadata, config.architecture + key, fallback);
  };
  const auto embeddings = file.tensors.find("token_embd.weight");
  if (embeddings == file.tensors.end() || embeddings->second.shape().size() != 2) {
    refuse<FormatError>(path, "the matrix \"token_embd.weight\" is missing");
  }
  config.vocabulary = size(".vocab_size", embeddings->second.shape()[0]);
  config.width = size(".embedding_length");
  config.layers = size(".block_count");
  config.heads = size(".attention.head_count");
  config.key_value_heads = size(".attention.head_count_kv", config.heads);
  config.head_width = size(".attention.key_length", config.width / config.heads);
  config.hidden_width = size(".feed_forward_length");
  config.longest_context = size(".context_length");
  config.end_tokens = end_tokens_of(file.metadata);

  const auto require = [&](const char* suffix, double expected) {
    const std::string key = config.architecture + suffix;
    const double actual = file.metadata.number(key, expected);
    if (actual == expected) return;
    refuse<UnsupportedError>(path, "expected {:?} to be {}, got {}", key, expected, actual);
  };
  require(".expert_count", 0);
  require(".attention.sliding_window", 0);
  require(".attention.value_length", static_cast<double>(config.head_width));
  require(".rope.dimension_count", static_cast<double>(config.head_width));
  require(".rope.scaling.attn_factor", 1);
  require_causal(path, file.metadata, config.architecture + ".attention.causal");
  return config;
}

/// `divisors` has one for each pair, and is how the converter stores Llama 3's scaling.
std::vector<double> frequencies_of(const std::string& path, const Metadata& metadata,
                                   const DecoderConfig& config, const Array* divisors) {
  const std::string rope = config.architecture + ".rope.";
  std::vector<double> frequencies = rope_frequencies(
      config.head_width, positive_setting(path, metadata, rope + "freq_base", 10000));

  const std::string kind = metadata.text(rope + "scaling.type", "linear");
  if (kind == "linear") {
    // Early files use the second key, and a factor of 0 stands for none.
    const std::string key =
        rope + (metadata.contains(rope + "scaling.factor") ? "scaling.factor" : "scale_linear");
    const double factor = metadata.number(key, 0) == 0 ? 1 : positive_setting(path, metadata, key);
    for (double& frequency : frequencies) frequency /= factor;
  } else if (kind != "none") {
    refuse<UnsupportedError>(path, "expected the rope scaling linear or none, got {:?}", kind);
  }

  if (divisors == nullptr) return frequencies;
  const TensorType expected{{std::ssize(frequencies)}, DType::F32};
  if (divisors->type() != expected ||
      !std::ranges::all_of(divisors->span<float>(), [](float divisor) { return divisor > 0; })) {
    refuse<FormatError>(path, "expected the tensor \"rope_freqs.weight\" to be {} and positive",
                        to_string(expected));
  }
  for (std::size_t pair = 0; pair < frequencies.size(); ++pair) {
    frequencies[pair] /= divisors->span<float>()[pair];
  }
  return frequencies;
}

}  // namespace

Checkpoint read_gguf_file(const std::string& path) {
  Gguf file = load_gguf(path);
  Checkpoint checkpoint{config_of(path, file)};
  const DecoderConfig& config = checkpoint.config;
  checkpoint.norm_epsilon = positive_setting(
      path, file.metadata, config.architecture + ".attention.layer_norm_rms_epsilon");
  // For this architecture alone, the converter reorders the rows of Q and K.
  checkpoint.has_interleaved_pairs = config.architecture == "llama";
  const auto divisors = file.tensors.extract("rope_freqs.weight");
  checkpoint.weights = checked_weights(path, config, std::move(file.tensors), Naming::Gguf);
  checkpoint.frequencies =
      frequencies_of(path, file.metadata, config, divisors ? &divisors.mapped() : nullptr);
  return checkpoint;
}

}  // namespace adjoin::generation
