// Layers and losses that need no rule or kernel of their own: they are ordinary operations.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "adjoin/nn.hpp"
#include "adjoin/random.hpp"
#include "base/integers.hpp"
#include "nn/definitions.hpp"
#include "ops/complex.hpp"
#include "ops/operands.hpp"
#include "ops/primitives.hpp"

namespace adjoin::nn {
namespace {

using ops::reject;
using std::int64_t;

const ReduceOptions kRows = {.axes = Axes{-1}, .keepdims = true};

/// As i64. A u64 saturates, so that a huge one does not wrap to a valid number.
Value integers(std::string_view name, std::string_view argument, const Value& x) {
  if (!is_integer(x.dtype())) {
    reject<DTypeError>(x, "{}: {} must be integers, got {}", name, argument, to_string(x.type()));
  }
  const Value wide = astype(x, DType::I64);
  return x.dtype() == DType::U64 ? where(wide < 0, INT64_MAX, wide) : wide;
}

/// `index`, which makes the run throw IndexError unless it is in [0, extent).
Value checked(const Value& index, int64_t extent) {
  return ir::apply(ops::kCheckIndex, {index, where(index < 0, 0, full_like(index, extent))});
}

/// For each element of a short vector, the sum of those before it.
Value sums_before(const Value& x) {
  const Value positions = arange(x.graph(), x.size());
  return sum(where(positions < expand_dims(positions, 1), x, 0), {.axes = Axes{1}});
}

/// For each of 0 to `count` - 1, how many of the sorted `ends` are at most that number.
Value runs_of(const Value& ends, int64_t count) {
  return sum(ends <= expand_dims(arange(ends.graph(), count), 1), {.axes = Axes{1}});
}

/// A product in f32 would be off by a hundredth of a radian at position 100,000, and some devices
/// have no f64. So whole positions count in 2^-64 turns, where overflow drops the whole ones.
Value rope_angles(const Value& positions, double base, int64_t pairs, DType dtype) {
  if (dtype == DType::F64 || is_float(positions.dtype()) || base < 1) {
    return astype(positions, DType::F64) *
           pow(base, arange(positions.graph(), pairs, DType::F64) / -pairs);
  }
  constexpr double kUnit = 2 * std::numbers::pi * 0x1p-64;
  std::vector<int64_t> rates(pairs);
  for (int64_t i = 0; i < pairs; ++i) {
    rates[i] =
        std::llround(std::pow(base, static_cast<double>(-i) / static_cast<double>(pairs)) / kUnit);
  }
  const Value turns =
      astype(positions, DType::I64) * positions.graph().constant(Array({pairs}, rates));
  return astype(turns, DType::F32) * kUnit;
}

}  // namespace

Value rope(const Value& x, const RopeOptions& options) {
  const DType dtype = result_dtype("rope", x);
  if (x.rank() < 2 || x.extent(-1) % 2 != 0) {
    reject<ShapeError>(x, "rope: expected [..., length, width] with an even width, got {}",
                       to_string(x.shape()));
  }
  if (!std::isfinite(options.base) || options.base <= 0) {
    fail<ArgumentError>("rope: base must be finite and positive, got {}", options.base);
  }
  const Shape rows(x.shape().begin(), x.shape().end() - 1);
  const Value positions = options.positions ? options.positions : arange(x.graph(), rows.back());
  fitted("rope", "positions", positions, rows);
  ops::require_real("rope", positions);

  const int64_t pairs = x.extent(-1) / 2;
  const Value angles = rope_angles(expand_dims(positions, -1), options.base, pairs, dtype);

  const int64_t axis = options.interleaved ? -1 : -2;
  Shape paired = rows;
  paired.insert(paired.end(), {options.interleaved ? pairs : 2, options.interleaved ? 2 : pairs});
  const Value points = reshape(widened(x, dtype), paired);
  const Value sine = widened(sin(angles), dtype);
  const Value turned = (points * expand_dims(widened(cos(angles), dtype), axis)) +
                       (flip(points, {axis}) * stack({-sine, sine}, axis));
  return astype(reshape(turned, x.shape()), dtype);
}

Value group_norm(const Value& x, int64_t groups, const Value& scale, const Value& bias,
                 double eps) {
  constexpr std::string_view kName = "group_norm";
  DType dtype = result_dtype(kName, x);
  if (x.rank() < 2 || groups < 1 || x.extent(1) % groups != 0) {
    reject<ShapeError>(x, "{}: expected [batch, channels, ...] with channels in {} groups, got {}",
                       kName, groups, to_string(x.shape()));
  }
  if (scale) dtype = promote(dtype, scale.dtype());
  if (bias) dtype = promote(dtype, bias.dtype());
  Shape channels(x.rank() - 1, 1);
  channels[0] = x.extent(1);
  const auto per_channel = [&](std::string_view argument, const Value& value) {
    return reshape(fitted(kName, argument, widened(value, dtype), {x.extent(1)}), channels);
  };

  const int64_t length = element_count({x.shape().begin() + 1, x.shape().end()}) / groups;
  const Value rows = reshape(widened(x, dtype), {x.extent(0), groups, length});
  Value y = reshape(layer_norm(rows, {}, {}, eps), x.shape());
  if (scale) y = y * per_channel("scale", scale);
  if (bias) y = y + per_channel("bias", bias);
  return astype(y, dtype);
}

// Each group's rows are cut into blocks of one height, the last of them padded, and one batched
// product multiplies every block by its group's matrix. That is at most twice the work.
Value grouped_matmul(const Value& x, const Value& weights, const Value& group_sizes) {
  constexpr std::string_view kName = "grouped_matmul";
  if (x.rank() != 2 || weights.rank() != 3 || weights.extent(0) == 0 ||
      weights.extent(1) != x.extent(1) || group_sizes.shape() != Shape{weights.extent(0)}) {
    reject<ShapeError>(x,
                       "{}: expected x [rows, depth], weights [groups, depth, columns] and "
                       "group_sizes [groups] with at least one group, got {}, {} and {}",
                       kName, to_string(x.shape()), to_string(weights.shape()),
                       to_string(group_sizes.shape()));
  }
  const int64_t rows = x.extent(0);
  const int64_t groups = weights.extent(0);
  const int64_t height = std::max<int64_t>(divide_up(rows, groups), 1);
  const int64_t blocks = std::min(rows, (rows + (groups * (height - 1))) / height);
  const auto at = [](const Value& table, const Value& index) {
    return take(table, index, 0, IndexMode::Clamp);
  };

  const Value sizes = checked(integers(kName, "group_sizes", group_sizes), rows + 1);
  const Value starts = sums_before(sizes);
  const Value ends = checked(starts + sizes, rows + 1);
  const Value block_counts = floor_divide(sizes + (height - 1), height);
  const Value first_blocks = sums_before(block_counts);
  // How far the padding before it moves each group's rows.
  const Value shifts = (first_blocks * height) - starts;

  const Value owners = runs_of(first_blocks + block_counts, blocks);
  const Value slots = reshape(arange(x.graph(), blocks * height), {blocks, height});
  const Value sources = slots - expand_dims(at(shifts, owners), 1);
  const Value is_real = sources < expand_dims(at(ends, owners), 1);
  const Value padded = take(x, where(is_real, sources, rows), 0, IndexMode::Fill);
  const Value products =
      reshape(matmul(padded, at(weights, owners)), {blocks * height, weights.extent(2)});

  const Value members = runs_of(ends, rows);
  const Value targets = arange(x.graph(), rows) + at(shifts, members);
  return take(products, where(members < groups, targets, blocks * height), 0, IndexMode::Fill);
}

Value cross_entropy(const Value& logits, const Value& labels, const CrossEntropyOptions& options) {
  constexpr std::string_view kName = "cross_entropy";
  const DType dtype = result_dtype(kName, logits);
  if (logits.rank() == 0 || logits.extent(-1) == 0 ||
      labels.shape() != Shape(logits.shape().begin(), logits.shape().end() - 1)) {
    reject<ShapeError>(
        logits, "{}: expected logits [..., classes] with a class and labels [...], got {} and {}",
        kName, to_string(logits.shape()), to_string(labels.shape()));
  }
  const int64_t classes = logits.extent(-1);
  const Value given = expand_dims(integers(kName, "labels", labels), -1);
  const Value is_kept = options.ignore_index ? not_equal(given, *options.ignore_index) : Value();
  const Value label = checked(is_kept ? where(is_kept, given, 0) : given, classes);

  // A comparison picks the label's logit, so that the gradient needs no scatter: it is one
  // elementwise formula in the exponentials. Positions as narrow as the logits fill whole vectors.
  const DType narrow = classes <= INT32_MAX ? DType::I32 : DType::I64;
  const Value is_label = equal(arange(logits.graph(), classes, narrow), astype(label, narrow));
  const Value x = widened(logits, dtype);
  const Value shifted = x - max(stop_gradient(x), kRows);
  Value losses = log(sum(exp(shifted), kRows)) - sum(where(is_label, shifted, 0), kRows);
  if (is_kept) losses = where(is_kept, losses, 0);

  if (options.reduction == Reduction::None) return astype(squeeze(losses, {-1}), dtype);
  const Value total = sum(losses);
  if (options.reduction == Reduction::Sum) return astype(total, dtype);
  const Value count = is_kept ? sum(is_kept) : full(x.graph(), {}, labels.size(), DType::I64);
  return astype(total / maximum(count, 1), dtype);
}

Value dropout(const Value& key, const Value& x, double rate) {
  const DType dtype = result_dtype("dropout", x);
  if (!(rate >= 0 && rate <= 1)) {
    fail<ArgumentError>("dropout: rate must be from 0 to 1, got {}", rate);
  }
  const Value is_kept = random::bernoulli(key, 1 - rate, x.shape());
  if (rate == 0) return astype(x, dtype);
  return astype(where(is_kept, widened(x, dtype) * (rate < 1 ? 1 / (1 - rate) : 0), 0), dtype);
}

}  // namespace adjoin::nn
