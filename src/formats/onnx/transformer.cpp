// ONNX Runtime's operators for whole parts of a transformer, which its optimiser and the exporters
// of language models write.
#include <algorithm>
#include <array>

#include "adjoin/arrays.hpp"
#include "adjoin/nn.hpp"
#include "base/fail.hpp"
#include "formats/onnx/attention.hpp"
#include "formats/onnx/building_blocks.hpp"
#include "formats/onnx/operator.hpp"

namespace adjoin::onnx {
namespace {

using Values = std::vector<Value>;

void refuse_input(const Call& call, std::size_t input, std::string_view name) {
  if (call.input(input)) fail<UnsupportedError>("the input '{}'", name);
}

void refuse_flags(const Call& call, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    // Exporters write -1 for some that are off.
    if (call.integer(name, 0) > 0) fail<UnsupportedError>("the attribute '{}'", name);
  }
}

nn::AttentionOptions options_with_scale(const Call& call) {
  nn::AttentionOptions options;
  if (call.real("scale", 0) != 0) options.scale = call.real("scale");
  return options;
}

/// `x` by the rows `places` of the tables in inputs `first` and `first` + 1.
Value rotate_at(const Call& call, const Value& x, const Value& places, std::size_t first,
                bool is_interleaved) {
  if (!call.input(first) || !call.input(first + 1))
    throw FormatError("expected tables of cosines and sines");
  return rotate_pairs(x, take(call.input(first), places), take(call.input(first + 1), places),
                      2 * call.input(first).extent(1), is_interleaved);
}

/// A single position is that of the first token.
Results rotary_embedding(const Call& call) {
  refuse_flags(call, {"is_packed_batching"});
  if (call.real("scale", 1) != 1) throw UnsupportedError("the attribute 'scale'");
  Value x = call.input(0);
  const int64_t width = 2 * bounded("width of the tables", call.input(2).extent(1));
  const int64_t declared = call.integer("rotary_embedding_dim", 0);
  if (declared != 0 && declared != width)
    fail<ShapeError>("expected tables for {} elements of a head, got {}", declared, width);
  if (x.rank() != 4) {
    const int64_t heads = call.integer("num_heads", 0);
    x = split_heads(x, heads != 0 ? heads : x.extent(-1) / width);
  }
  Value places = call.input(1);
  if (places.rank() < 2) places = reshape(places, {}) + positions(call.graph(), x.extent(2), 1, 2);
  const Value y = rotate_at(call, x, places, 2, call.flag("interleaved", false));
  return call.input(0).rank() == 3 ? merge_heads(y) : y;
}

/// The queries, keys and values of GroupQueryAttention, which may all be in its first input.
Values grouped_operands(const Call& call) {
  const int64_t heads = bounded("num_heads", call.integer("num_heads"));
  const int64_t groups = bounded("kv_num_heads", call.integer("kv_num_heads"));
  if (call.input(1) && call.input(2)) {
    return {split_heads(call.input(0), heads), split_heads(call.input(1), groups),
            split_heads(call.input(2), groups)};
  }
  const Value all = split_heads(call.input(0), heads + (2 * groups));
  return {window_along(all, 1, 0, heads), window_along(all, 1, heads, groups),
          window_along(all, 1, heads + groups, groups)};
}

/// Each sample has its own number of tokens in the cache, which grows if it lacks the room. Only a
/// first prompt may be padded, on the right.
Results grouped_attention(const Call& call) {
  refuse_flags(call, {"smooth_softmax", "qk_output"});
  refuse_input(call, 9, "position_ids");
  refuse_input(call, 11, "head_sink");
  if (call.real("softcap", 0) != 0) throw UnsupportedError("the attribute 'softcap'");
  if (!call.input(5) || !call.input(6)) throw FormatError("expected the lengths to be given");

  const Values operands = grouped_operands(call);
  Value q = operands[0];
  Value k = operands[1];
  const int64_t fresh = q.extent(2);
  require_length("key", k.extent(2), fresh);
  const int64_t total =
      bounded("total_sequence_length", call.known_scalar<int64_t>(call.input(6)), fresh);
  const int64_t room = std::max(total, call.input(3) ? call.input(3).extent(2) : 0);
  const Value lengths = astype(reshape(call.input(5), {q.extent(0), 1}), DType::I64) + 1;
  const Value past = total == fresh ? zeros_like(lengths) : lengths - fresh;
  const Value places = past + arange(call.graph(), fresh);
  if (call.flag("do_rotary", false)) {
    q = rotate_at(call, q, places, 7, call.flag("rotary_interleaved", false));
    k = rotate_at(call, k, places, 7, call.flag("rotary_interleaved", false));
  }

  const Value slots = positions(call.graph(), room, 2, 4) - along_axis(past, 0, 4);
  const auto extended = [&](const Value& cache, const Value& x) {
    Value added = where(logical_and(slots >= 0, slots < fresh),
                        take_along_axis(x, slots, 2, IndexMode::Clamp), 0);
    if (!cache) return added;
    require_rank(cache, 4, 4);
    return where(slots < 0, window_along(cache, 2, 0, room), added);
  };
  const Value keys = extended(call.input(3), k);
  const Value values = extended(call.input(4), operands[2]);

  nn::AttentionOptions options = options_with_scale(call);
  const Value key = arange(call.graph(), room);
  const Value distance = reshape(places, {q.extent(0), 1, fresh, 1}) - key;
  options.mask = logical_and(distance >= 0, key < along_axis(lengths, 0, 4));
  if (const int64_t window = call.integer("local_window_size", -1); window >= 0)
    options.mask = logical_and(options.mask, distance < window);
  if (const Value bias = call.input(10)) {
    require_rank(bias, 4, 4);
    options.bias = window_along(bias, 3, 0, room);
  }
  return Values{merge_heads(nn::attention(q, keys, values, options)), keys, values};
}

/// What the mask of Attention hides: it has each sample's length, or a flag for each key or pair.
Value hidden_keys(const Value& mask, int64_t batch, int64_t keys) {
  if (mask.shape() == Shape{batch}) return arange(mask.graph(), keys) >= along_axis(mask, 0, 4);
  if (mask.rank() != 2 && mask.rank() != 3)
    fail<UnsupportedError>("a mask of shape {}", to_string(mask.shape()));
  return expand_dims(mask.rank() == 2 ? expand_dims(mask, 1) : mask, 1) <= 0;
}

/// Self-attention with its projections.
Results projected_attention(const Call& call) {
  refuse_flags(call, {"do_rotary", "past_present_share_buffer"});
  refuse_input(call, 4, "past");
  if (call.wants(1)) throw UnsupportedError("the output 'present'");
  require_rank(call.input(0), 3, 3);
  Value all = matmul(call.input(0), call.input(1));
  if (call.input(2)) all = all + call.input(2);
  const Shape widths = call.integers("qkv_hidden_sizes", Shape(3, all.extent(2) / 3));
  require_length("qkv_hidden_sizes", widths.size(), 3);
  Values parts;
  int64_t start = 0;
  for (const int64_t width : widths) {
    const Value part = window_along(all, 2, start, bounded("qkv_hidden_sizes", width));
    parts.push_back(split_heads(part, call.integer("num_heads")));
    start += width;
  }
  require_length("weights", all.extent(2), start);

  nn::AttentionOptions options = options_with_scale(call);
  options.causal = call.flag("unidirectional", false);
  options.bias = call.input(5);
  if (call.input(3)) {
    const Value penalty =
        where(hidden_keys(call.input(3), all.extent(0), all.extent(1)),
              call.real("mask_filter_value", -1e4F), full(call.graph(), {}, 0, all.dtype()));
    options.bias = options.bias ? options.bias + penalty : penalty;
  }
  return merge_heads(nn::attention(parts[0], parts[1], parts[2], options));
}

/// Also gives each sample's length by its mask, and the sum before the norm.
Results embedding_normalization(const Call& call) {
  if (!call.input(2) || !call.input(3)) throw FormatError("expected the embeddings to be given");
  const Value words = call.input(0);
  const Value places = call.input(8) ? call.input(8) : arange(call.graph(), words.extent(1));
  Value total = take(call.input(2), words) + take(call.input(3), places);
  if (call.input(1) && call.input(4)) total = total + take(call.input(4), call.input(1));
  const Value lengths =
      count_nonzero(equal(call.input(7) ? call.input(7) : zeros_like(words), 1), {Axes{1}});
  return Values{nn::layer_norm(total, call.input(5), call.input(6), call.real("epsilon", 1e-12F)),
                astype(lengths, DType::I32), total};
}

constexpr auto kOperators = std::to_array<Operator>({
    {"com.microsoft.RotaryEmbedding",
     0,
     rotary_embedding,
     {4, 4, "interleaved is_packed_batching num_heads rotary_embedding_dim scale"}},
    {"com.microsoft.GroupQueryAttention",
     0,
     grouped_attention,
     {1, 12,
      "do_rotary kv_num_heads local_window_size num_heads qk_output rotary_interleaved scale "
      "smooth_softmax softcap",
      3}},
    {"com.microsoft.Attention",
     0,
     projected_attention,
     {2, 7,
      "do_rotary mask_filter_value num_heads past_present_share_buffer qkv_hidden_sizes "
      "rotary_embedding_dim scale unidirectional",
      2}},
    {"com.microsoft.EmbedLayerNormalization",
     0,
     embedding_normalization,
     {1, 9, "epsilon mask_index_type", 3}},
});

}  // namespace

std::span<const Operator> transformer_operators() { return kOperators; }

}  // namespace adjoin::onnx
