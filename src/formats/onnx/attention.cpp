// ONNX's attention operators, and the rotary embedding.
#include "formats/onnx/attention.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "adjoin/arrays.hpp"
#include "adjoin/control.hpp"
#include "adjoin/nn.hpp"
#include "base/dtype_info.hpp"
#include "base/fail.hpp"
#include "formats/onnx/building_blocks.hpp"
#include "formats/onnx/operator.hpp"
#include "formats/onnx/tensor.hpp"
#include "ops/operands.hpp"

namespace adjoin::onnx {
namespace {

using Values = std::vector<Value>;

Value with_heads(const Call& call, std::size_t input, std::string_view heads) {
  const Value x = call.input(input);
  return x.rank() == 4 ? x : split_heads(x, call.integer(heads));
}

/// Each head of `x` serves a run of neighbouring heads of the result.
Value share_heads(const Value& x, int64_t heads) {
  if (x.extent(1) == 0 || heads % x.extent(1) != 0)
    fail<ShapeError>("cannot share {} heads among {}", x.extent(1), heads);
  return repeat(x, heads / x.extent(1), 1);
}

/// The mask, the bias and the causality of Attention, for queries after `past` keys.
nn::AttentionOptions read_masks(const Call& call, int64_t queries, int64_t keys, int64_t past) {
  nn::AttentionOptions options;
  const auto restrict_to = [&](const Value& allowed) {
    options.mask = options.mask ? logical_and(options.mask, allowed) : allowed;
  };
  if (const Value given = call.input(3)) {
    const int64_t covered = given.extent(-1);
    const Value whole = covered < keys ? window_along(given, given.rank() - 1, 0, keys) : given;
    (given.dtype() == DType::Bool ? options.mask : options.bias) = whole;
    if (covered < keys) restrict_to(arange(call.graph(), keys) < covered);
  }
  const Value key = arange(call.graph(), keys);
  Value query = positions(call.graph(), queries, 0, 2) + past;
  if (call.input(6)) {
    const Value valid = along_axis(call.input(6), 0, 4);
    restrict_to(key < valid);
    query = query + (valid - queries);
  }
  if (call.flag("is_causal", false)) {
    options.causal = past == 0 && !call.input(6);
    if (!options.causal) restrict_to(key <= query);
  }
  if (const int64_t left = call.integer("left_window_size", -1); left >= 0)
    restrict_to(query - key <= left);
  if (const int64_t right = call.integer("right_window_size", -1); right >= 0)
    restrict_to(key - query <= right);
  return options;
}

/// Attention in the steps that define it, each rounded to the inputs' dtype. Gives the result, and
/// the scores at the stage that `qk_matmul_output_mode` names.
Values attend_in_steps(const Call& call, const Value& q, const Value& k, const Value& v,
                       const nn::AttentionOptions& options) {
  const double root = std::sqrt(std::abs(*options.scale));
  Values stages = {matmul(q * std::copysign(root, *options.scale),
                          matrix_transpose(share_heads(k, q.extent(1)) * root))};
  const float cap = call.real("softcap", 0);
  Value scores = cap > 0 ? tanh(stages[0] / cap) * cap : stages[0];
  stages.push_back(scores);

  if (options.bias) scores = scores + astype(options.bias, q.dtype());
  if (options.mask) scores = where(options.mask, scores, -kInfinity);
  if (options.causal)
    scores = where(ops::positions_along(scores, 3) <= ops::positions_along(scores, 2), scores,
                   -kInfinity);
  stages.push_back(scores);

  if (call.has("softmax_precision"))
    scores = astype(scores, dtype_from_code(call.integer("softmax_precision")));
  const ReduceOptions rows{Axes{-1}, true};
  const Value peak = stop_gradient(max(scores, rows));
  stages.push_back(astype(
      normalize_exponentials(scores - where(equal(peak, -kInfinity), 0, peak), -1), q.dtype()));
  const int64_t stage =
      resolve_axis(bounded("qk_matmul_output_mode", call.integer("qk_matmul_output_mode", 0), 0),
                   std::ssize(stages));
  return {matmul(stages.back(), share_heads(v, q.extent(1))), stages[stage]};
}

Results attention(const Call& call) {
  const Value q = with_heads(call, 0, "q_num_heads");
  Value k = with_heads(call, 1, "kv_num_heads");
  Value v = with_heads(call, 2, "kv_num_heads");
  const int64_t fresh = k.extent(2);
  if (!call.input(4) != !call.input(5))
    throw FormatError("expected both past keys and past values, or neither");
  if (call.input(4)) {
    k = concat({call.input(4), k}, 2);
    v = concat({call.input(5), v}, 2);
  }
  nn::AttentionOptions options = read_masks(call, q.extent(2), k.extent(2), k.extent(2) - fresh);
  options.scale = call.has("scale") ? call.real("scale") : 1 / std::sqrt(q.extent(3));

  const bool needs_steps = call.wants(3) || call.real("softcap", 0) > 0 ||
                           call.has("softmax_precision") || is_half(q.dtype());
  const Values results = needs_steps ? attend_in_steps(call, q, k, v, options)
                                     : Values{nn::attention(q, k, v, options), {}};
  const Value y = astype(results[0], q.dtype());
  return Values{call.input(0).rank() == 3 ? merge_heads(y) : y, k, v, results[1]};
}

/// One token, with every input as [batch, heads, width]. `decay` and `rate` are optional.
Value next_state(Value state, const Value& k, Value v, const Value& decay, const Value& rate) {
  if (decay) state = state * expand_dims(exp(decay), -1);
  if (rate) v = rate * (v - sum(state * expand_dims(k, -1), {Axes{-2}}));
  return state + (expand_dims(k, -1) * expand_dims(v, -2));
}

Results linear_attention(const Call& call) {
  const std::string rule = call.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  const bool is_gated = rule.starts_with("gated");
  const bool is_delta = rule.ends_with("delta");
  if (is_gated == !call.input(4) || is_delta == !call.input(5))
    fail<FormatError>("expected 'decay' and 'beta' just as the rule '{}' needs them", rule);
  const int64_t key_heads = call.integer("kv_num_heads");
  const int64_t heads =
      call.integer("v_num_heads", 0) != 0 ? call.integer("v_num_heads") : key_heads;
  const auto read = [&](std::size_t input, int64_t count) {
    return split_heads(widen_half(call.input(input)), count);
  };
  Value q = read(0, call.integer("q_num_heads"));
  q = share_heads(q, std::max(q.extent(1), heads));
  Values xs = {q, share_heads(read(1, key_heads), heads), read(2, heads)};
  if (is_gated) xs.push_back(read(4, heads));
  if (is_delta) xs.push_back(read(5, call.input(5).extent(-1)));

  const Shape shape = {q.extent(0), heads, q.extent(3), xs[2].extent(3)};
  const Value past =
      call.input(3) ? call.input(3) : full(call.graph(), shape, 0, call.input(0).dtype());
  require_shape(past, shape);
  const double scale = call.real("scale", 0) != 0 ? call.real("scale") : 1 / std::sqrt(q.extent(3));
  const auto step = [&](const Values& carry, const Values& x) {
    const Value state =
        next_state(carry[0], x[1], x[2], is_gated ? x[3] : Value(), is_delta ? x.back() : Value());
    ScanResult result{
        {state},
        {scale * sum(share_heads(state, q.extent(1)) * expand_dims(x[0], -1), {Axes{-2}})}};
    if (call.wants(2)) result.ys.push_back(state);
    return result;
  };
  for (Value& x : xs) x = moveaxis(x, {2}, {0});
  const ScanResult result = scan(step, {widen_half(past)}, xs);
  Values outputs = {astype(merge_heads(moveaxis(result.ys[0], {0}, {2})), call.input(0).dtype()),
                    astype(result.carry[0], past.dtype())};
  if (call.wants(2)) outputs.push_back(astype(moveaxis(result.ys[1], {0}, {1}), past.dtype()));
  return outputs;
}

Results rotary_embedding(const Call& call) {
  const Value x = with_heads(call, 0, "num_heads");
  const int64_t given = bounded("rotary_embedding_dim", call.integer("rotary_embedding_dim", 0), 0);
  const int64_t width = given == 0 ? x.extent(3) : given;
  const auto table = [&](std::size_t input) {
    return call.input(3) ? take(call.input(input), call.input(3)) : call.input(input);
  };
  const Value y = rotate_pairs(x, table(1), table(2), width, call.flag("interleaved", false));
  return call.input(0).rank() == 3 ? merge_heads(y) : y;
}

constexpr auto kOperators = std::to_array<Operator>({
    {"Attention",
     23,
     attention,
     {3, 7,
      "is_causal kv_num_heads q_num_heads qk_matmul_output_mode scale softcap softmax_precision "
      "left_window_size right_window_size",
      4}},
    {"LinearAttention",
     27,
     linear_attention,
     {3, 6, "chunk_size kv_num_heads q_num_heads v_num_heads scale update_rule", 3}},
    {"RotaryEmbedding", 23, rotary_embedding, {3, 4, "interleaved num_heads rotary_embedding_dim"}},
});

}  // namespace

Value split_heads(const Value& x, int64_t heads) {
  require_rank(x, 3, 3);
  return permute_dims(reshape(x, {x.extent(0), x.extent(1), bounded("heads", heads),
                                  x.extent(2) / bounded("heads", heads)}),
                      {0, 2, 1, 3});
}

Value merge_heads(const Value& x) { return flatten_from(permute_dims(x, {0, 2, 1, 3}), 2); }

Value rotate_pairs(const Value& x, const Value& cosines, const Value& sines, int64_t width,
                   bool is_interleaved) {
  const auto for_heads = [&](const Value& table) {
    require_rank(table, 3, 3);
    return expand_dims(ops::slice_along(table, 2, {0, width / 2}), 1);
  };
  const Value first =
      ops::slice_along(x, 3, is_interleaved ? Slice{0, width, 2} : Slice{0, width / 2});
  const Value second =
      ops::slice_along(x, 3, is_interleaved ? Slice{1, width, 2} : Slice{width / 2, width});
  const Value cosine = for_heads(cosines);
  const Value sine = for_heads(sines);
  const Value turned =
      stack({(first * cosine) - (second * sine), (first * sine) + (second * cosine)},
            is_interleaved ? 4 : 3);
  return concat({flatten_from(turned, 3), ops::slice_along(x, 3, {width})}, 3);
}

std::span<const Operator> attention_operators() { return kOperators; }

}  // namespace adjoin::onnx
