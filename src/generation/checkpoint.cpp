#include "generation/checkpoint.hpp"

#include <cmath>

namespace adjoin::generation {
namespace {

/// A matrix [outputs, inputs] or a norm's scale, by its name in each format.
struct Part {
  std::string_view gguf;
  std::string_view hugging_face;
  Shape shape;
};

std::vector<Part> parts_of_layer(const DecoderConfig& config) {
  const int64_t width = config.width;
  const int64_t queries = config.heads * config.head_width;
  const int64_t keys = config.key_value_heads * config.head_width;
  std::vector<Part> parts = {{"attn_norm", "input_layernorm", {width}},
                             {"attn_q", "self_attn.q_proj", {queries, width}},
                             {"attn_k", "self_attn.k_proj", {keys, width}},
                             {"attn_v", "self_attn.v_proj", {keys, width}},
                             {"attn_output", "self_attn.o_proj", {width, queries}},
                             {"ffn_norm", "post_attention_layernorm", {width}},
                             {"ffn_gate", "mlp.gate_proj", {config.hidden_width, width}},
                             {"ffn_up", "mlp.up_proj", {config.hidden_width, width}},
                             {"ffn_down", "mlp.down_proj", {width, config.hidden_width}}};
  if (config.architecture == "qwen3") {
    parts.push_back({"attn_q_norm", "self_attn.q_norm", {config.head_width}});
    parts.push_back({"attn_k_norm", "self_attn.k_norm", {config.head_width}});
  }
  return parts;
}

bool can_be_weight(const Array& tensor) {
  const DType dtype = tensor.dtype();
  return dtype == DType::F32 || dtype == DType::F16 || dtype == DType::BF16 ||
         (is_quantized(dtype) && tensor.shape().size() == 2);
}

}  // namespace

void require_known_architecture(std::string_view origin, const std::string& architecture) {
  if (architecture == "llama" || architecture == "qwen2" || architecture == "qwen3") return;
  refuse<UnsupportedError>(origin, "expected the architecture llama, qwen2 or qwen3, got {:?}",
                           architecture);
}

void require_causal(std::string_view origin, const Metadata& settings, const std::string& key) {
  if (settings.boolean(key, true)) return;
  refuse<UnsupportedError>(origin, "expected causal attention, but {:?} is false", key);
}

int64_t size_setting(std::string_view origin, const Metadata& settings, const std::string& key,
                     std::optional<int64_t> fallback) {
  const int64_t size = settings.integer(key, fallback);
  if (size >= 1 && size <= int64_t{1} << 30) return size;
  refuse<FormatError>(origin, "expected {:?} to be from 1 to 2^30, got {}", key, size);
}

double positive_setting(std::string_view origin, const Metadata& settings, const std::string& key,
                        std::optional<double> fallback) {
  const double number = settings.number(key, fallback);
  if (std::isfinite(number) && number > 0) return number;
  refuse<FormatError>(origin, "expected {:?} to be positive, got {}", key, number);
}

NamedArrays checked_weights(std::string_view origin, const DecoderConfig& config,
                            NamedArrays tensors, Naming naming) {
  if (config.heads % config.key_value_heads != 0 || config.head_width % 2 != 0) {
    refuse<FormatError>(origin,
                        "expected heads of an even width, in equal groups, got {} heads of width "
                        "{} in {} groups",
                        config.heads, config.head_width, config.key_value_heads);
  }
  NamedArrays weights;
  const auto take = [&](const std::string& gguf, const std::string& hugging_face,
                        const Shape& shape, bool is_required = true) {
    const std::string& name = naming == Naming::Gguf ? gguf : hugging_face;
    const auto entry = tensors.extract(name);
    if (!entry && is_required) refuse<FormatError>(origin, "the tensor {:?} is missing", name);
    if (!entry) return;
    const Array& tensor = entry.mapped();
    if (!can_be_weight(tensor)) {
      refuse<UnsupportedError>(origin,
                               "expected the tensor {:?} to be f32, f16, bf16 or a quantised "
                               "matrix, got {}",
                               name, to_string(tensor.type()));
    }
    if (tensor.shape() != shape) {
      refuse<FormatError>(origin, "expected the tensor {:?} to have the shape {}, got {}", name,
                          to_string(shape), to_string(tensor.shape()));
    }
    weights[gguf] = tensor;
  };

  take("token_embd.weight", "model.embed_tokens.weight", {config.vocabulary, config.width});
  take("output_norm.weight", "model.norm.weight", {config.width});
  take("output.weight", "lm_head.weight", {config.vocabulary, config.width}, false);
  const std::vector<Part> parts = parts_of_layer(config);
  for (int64_t layer = 0; layer < config.layers; ++layer) {
    for (const Part& part : parts) {
      const std::string gguf = fmt::format("blk.{}.{}", layer, part.gguf);
      const std::string hugging_face = fmt::format("model.layers.{}.{}", layer, part.hugging_face);
      take(gguf + ".weight", hugging_face + ".weight", part.shape);
      if (part.shape.size() == 1) continue;
      take(gguf + ".bias", hugging_face + ".bias", {part.shape[0]}, false);
    }
  }
  if (!tensors.empty()) {
    refuse<UnsupportedError>(origin, "a {} model of {} layers has no use for the tensor {:?}",
                             config.architecture, config.layers, tensors.begin()->first);
  }
  return weights;
}

std::vector<double> rope_frequencies(int64_t head_width, double base) {
  std::vector<double> frequencies;
  for (int64_t element = 0; element < head_width; element += 2) {
    frequencies.push_back(
        std::pow(base, static_cast<double>(-element) / static_cast<double>(head_width)));
  }
  return frequencies;
}

}  // namespace adjoin::generation
