#include "generation/network.hpp"

#include <cmath>

#include "adjoin/arrays.hpp"
#include "adjoin/nn.hpp"
#include "adjoin/quantize.hpp"

namespace adjoin::generation {
namespace {

/// Where a request holds its first token's position, its last token's row, and the tokens.
constexpr int64_t kPosition = 0;
constexpr int64_t kLastRow = 1;
constexpr int64_t kTokens = 2;

class Network {
 public:
  Network(const Checkpoint& checkpoint, int64_t length, bool int8_activations)
      : checkpoint_(checkpoint),
        config_(checkpoint.config),
        length_(length),
        int8_activations_(int8_activations),
        graph_(config_.architecture),
        request_(graph_.input("request", {kTokens + length}, DType::I32)),
        position_(request_[kPosition]) {
    for (const auto& [name, array] : checkpoint.weights) {
      const Value stored = graph_.param(name, array.shape(), array.dtype());
      weights_[name] =
          is_quantized(array.dtype()) ? dequantize(stored) : astype(stored, DType::F32);
    }
    const Value positions = astype(position_ + arange(graph_, length, DType::I32), DType::F32);
    const Value angles = reshape(positions, {length, 1, 1}) * signed_frequencies();
    cosines_ = cos(angles);
    sines_ = sin(angles);
  }

  Graph build(const TensorType& cache_type) {
    const Value tokens = request_[Slice{.start = kTokens}];
    Value x = take(weights_.at("token_embd.weight"), tokens, 0, IndexMode::Clamp);
    std::vector<Value> outputs(1);
    for (int64_t number = 0; number < config_.layers; ++number) {
      const std::string layer = fmt::format("blk.{}.", number);
      Value cache = graph_.input(layer + "cache", cache_type.shape, cache_type.dtype);
      x = x + attend(layer, normalize(layer + "attn_norm", x), cache);
      x = x + feed_forward(layer, normalize(layer + "ffn_norm", x));
      outputs.push_back(cache);
    }
    if (length_ > 1) x = take(x, request_[Slice{kLastRow, kLastRow + 1}], 0, IndexMode::Clamp);
    const char* const output = weights_.contains("output.weight") ? "output" : "token_embd";
    outputs[0] = reshape(project(output, normalize("output_norm", x)), {config_.vocabulary});
    graph_.set_outputs(std::move(outputs));
    return graph_;
  }

 private:
  Value project(const std::string& name, const Value& x) const {
    const std::string weight = name + ".weight";
    const bool rounds = int8_activations_ && is_quantized(checkpoint_.weights.at(weight).dtype());
    const Value product =
        matmul(rounds ? round_to_int8(x) : x, matrix_transpose(weights_.at(weight)));
    const auto bias = weights_.find(name + ".bias");
    return bias == weights_.end() ? product : product + bias->second;
  }

  Value normalize(const std::string& name, const Value& x) const {
    return nn::rms_norm(x, weights_.at(name + ".weight"), checkpoint_.norm_epsilon);
  }

  /// For each element of a head, the frequency of its pair: negated for the pair's first element,
  /// which gives its sine the sign that a rotation needs.
  Value signed_frequencies() {
    const int64_t pairs = config_.head_width / 2;
    const bool is_interleaved = checkpoint_.has_interleaved_pairs;
    std::vector<float> frequencies(config_.head_width);
    for (int64_t pair = 0; pair < pairs; ++pair) {
      const int64_t first = is_interleaved ? 2 * pair : pair;
      const auto frequency = static_cast<float>(checkpoint_.frequencies[pair]);
      frequencies[first] = -frequency;
      frequencies[first + (is_interleaved ? 1 : pairs)] = frequency;
    }
    return graph_.constant(Array({config_.head_width}, frequencies));
  }

  /// The rotary embedding of [length, heads, head width].
  Value rotate(const Value& x) const {
    const Value partners = checkpoint_.has_interleaved_pairs
                               ? flip(reshape(x, {length_, x.extent(1), -1, 2}), {3})
                               : flip(reshape(x, {length_, x.extent(1), 2, -1}), {2});
    return (x * cosines_) + (reshape(partners, x.shape()) * sines_);
  }

  /// Also puts the new keys and values in `cache`.
  Value attend(const std::string& layer, const Value& x, Value& cache) const {
    const auto heads = [&](const char* projection, bool is_rotated) {
      const std::string name = layer + projection;
      Value y = reshape(project(name, x), {length_, -1, config_.head_width});
      if (weights_.contains(name + "_norm.weight")) y = normalize(name + "_norm", y);
      return expand_dims(permute_dims(is_rotated ? rotate(y) : y, {1, 0, 2}), 0);
    };
    const Value queries = heads("attn_q", true);
    const Value zero = zeros_like(position_);
    const Value keys = heads("attn_k", true);
    const Value values = heads("attn_v", false);
    // Padding and rewound tokens stay in the cache, where a value that is not finite would spoil
    // even the sums that give it no weight. As a key, it spoils only the tokens that attend to it.
    const Value fits = isfinite(astype(values, cache.dtype()));
    const Value entries = concat({where(fits, keys, NAN), where(fits, values, 0)});
    cache = dynamic_update_slice(cache, entries, {zero, zero, position_, zero});
    const Value attended = nn::attention(queries, cache[Slice{0, 1}], cache[Slice{1, 2}],
                                         {.causal = true, .offset = position_});
    return project(layer + "attn_output",
                   reshape(permute_dims(attended, {0, 2, 1, 3}), {length_, -1}));
  }

  Value feed_forward(const std::string& layer, const Value& x) const {
    const Value gate = nn::silu(project(layer + "ffn_gate", x));
    return project(layer + "ffn_down", gate * project(layer + "ffn_up", x));
  }

  const Checkpoint& checkpoint_;
  const DecoderConfig& config_;
  int64_t length_;
  bool int8_activations_;
  Graph graph_;
  Value request_;
  Value position_;
  /// As f32, though the compiler keeps each as it is stored.
  std::map<std::string, Value> weights_;
  /// [length, 1, head width]
  Value cosines_;
  Value sines_;
};

}  // namespace

TensorType cache_type(const DecoderConfig& config, int64_t context, DType dtype) {
  return {{2, config.key_value_heads, context, config.head_width}, dtype};
}

Graph decoder_graph(const Checkpoint& checkpoint, const TensorType& cache, int64_t length,
                    bool int8_activations) {
  return Network(checkpoint, length, int8_activations).build(cache);
}

Array make_request(std::span<const Token> tokens, int64_t position, int64_t length) {
  Array request = Array::full({kTokens + length}, 0, DType::I32);
  const std::span<std::int32_t> fields = request.mutable_span<std::int32_t>();
  fields[kPosition] = static_cast<std::int32_t>(position);
  fields[kLastRow] = static_cast<std::int32_t>(tokens.size() - 1);
  for (std::size_t i = 0; i < tokens.size(); ++i) {
    fields[kTokens + i] = static_cast<std::int32_t>(tokens[i]);
  }
  return request;
}

}  // namespace adjoin::generation
