// Threefry-2x32 in ordinary operations, so that it fuses with its consumers on every device. It is
// from "Parallel random numbers: as easy as 1, 2, 3" by Salmon, Moraes, Dror and Shaw.
#include "adjoin/random.hpp"

#include <array>
#include <cmath>
#include <limits>
#include <numbers>

#include "adjoin/arrays.hpp"
#include "adjoin/elementwise.hpp"
#include "base/dtype_info.hpp"
#include "ops/complex.hpp"
#include "ops/operands.hpp"

namespace adjoin::random {
namespace {

using std::int64_t;

/// 64 bits, as two u32 tensors of one shape.
struct Words {
  Value high;
  Value low;
};

Words words_of(const Value& integer) {
  const Value wide = astype(integer, DType::U64);
  return {astype(bitwise_right_shift(wide, 32), DType::U32), astype(wide, DType::U32)};
}

Value joined(const Words& words) {
  return bitwise_left_shift(astype(words.high, DType::U64), 32) | astype(words.low, DType::U64);
}

Value as_keys(const Words& words) { return stack({words.high, words.low}, -1); }

void require_key(std::string_view name, const Value& key) {
  if (key.type() == TensorType{{2}, DType::U32}) return;
  ops::reject<ArgumentError>(key, "{}: expected a key, which is a u32[2], got {}", name,
                             to_string(key.type()));
}

void require_dtype(std::string_view name, const Value& key, DType dtype, bool fits,
                   std::string_view kind) {
  if (!fits) ops::reject<DTypeError>(key, "{}: expected {}, got {}", name, kind, to_string(dtype));
}

void require_integer_scalar(std::string_view name, const Value& x) {
  require_dtype(name, x, x.dtype(), is_integer(x.dtype()), "an integer");
  if (x.rank() == 0) return;
  ops::reject<ShapeError>(x, "{}: expected a scalar, got {}", name, to_string(x.type()));
}

/// Twenty rounds, with the key added before the first and after every fourth.
Words threefry(const Value& key, const Words& counter) {
  constexpr std::array kRotations = {13, 15, 26, 6, 17, 29, 16, 24};
  constexpr int kParity = 0x1BD11BDA;
  const std::array<Value, 3> keys = {key[0], key[1], key[0] ^ key[1] ^ kParity};
  Value a = counter.high + keys[0];
  Value b = counter.low + keys[1];
  for (int group = 1; group <= 5; ++group) {
    for (int round = 4 * (group - 1); round < 4 * group; ++round) {
      const int rotation = kRotations[round % kRotations.size()];
      a = a + b;
      b = (bitwise_left_shift(b, rotation) | bitwise_right_shift(b, 32 - rotation)) ^ a;
    }
    a = a + keys[group % 3];
    b = b + (keys[(group + 1) % 3] + group);
  }
  return {a, b};
}

/// The cipher of each element's row-major position.
Words draw(std::string_view name, const Value& key, const Shape& shape) {
  require_key(name, key);
  const int64_t count = element_count(shape);
  if (count > std::numeric_limits<std::uint32_t>::max()) {
    return threefry(key, words_of(reshape(arange(key.graph(), count), shape)));
  }
  const Value positions = reshape(arange(key.graph(), count, DType::U32), shape);
  return threefry(key, {zeros_like(positions), positions});
}

/// How many bits of a fraction `dtype` holds exactly anywhere from 0 to 2.
int fraction_bits(DType dtype) {
  switch (dtype) {
    case DType::BF16: return 7;
    case DType::F16: return 10;
    case DType::F32: return 23;
    default: return 52;
  }
}

/// The leading `count` bits of a u32 or a u64, as an f32 or an f64 in [0, 1).
Value fraction(const Value& word, int count) {
  const bool is_wide = word.dtype() == DType::U64;
  // Vector instructions convert signed integers.
  const Value leading = astype(bitwise_right_shift(word, (is_wide ? 64 : 32) - count),
                               is_wide ? DType::I64 : DType::I32);
  return astype(leading, is_wide ? DType::F64 : DType::F32) * std::ldexp(1.0, -count);
}

/// In [0, 1), in f32 unless `dtype` is f64. Rounding it to `dtype` is exact.
Value unit(std::string_view name, const Value& key, const Shape& shape, DType dtype) {
  require_dtype(name, key, dtype, is_float(dtype), "a float dtype");
  const Words words = draw(name, key, shape);
  return fraction(dtype == DType::F64 ? joined(words) : words.high ^ words.low,
                  fraction_bits(dtype));
}

/// A bound or a probability, with the type of `like`.
Value fitted(std::string_view name, const Operand& operand, const Value& like) {
  const Value value = ops::to_value(name, operand, like.dtype(), like);
  if (ops::broadcast_shapes(value.shape(), like.shape()) != like.shape()) {
    ops::reject<ShapeError>(like, "{}: expected an argument that broadcasts to {}, got {}", name,
                            to_string(like.shape()), to_string(value.shape()));
  }
  return broadcast_to(value, like.shape());
}

DType dtype_or(const Operand& operand, DType otherwise) {
  const Value* value = std::get_if<Value>(&operand.content());
  return value != nullptr ? value->dtype() : otherwise;
}

/// Of `operand`, which must hold integers.
Value integers(std::string_view name, const Operand& operand, const Value& like) {
  const Scalar* scalar = std::get_if<Scalar>(&operand.content());
  const bool is_real = scalar != nullptr && std::holds_alternative<double>(scalar->number());
  const DType dtype = dtype_or(operand, is_real ? DType::F64 : DType::I64);
  require_dtype(name, like, dtype, is_integer(dtype), "an integer");
  return ops::to_value(name, operand, DType::I64, like);
}

}  // namespace

Array key(std::uint64_t seed) {
  return {{2}, {static_cast<std::uint32_t>(seed >> 32), static_cast<std::uint32_t>(seed)}};
}

Value key(const Value& seed) {
  require_integer_scalar("key", seed);
  return as_keys(words_of(seed));
}

Value split(const Value& key, int64_t count) { return as_keys(draw("split", key, {count})); }

Value fold_in(const Value& key, const Operand& data) {
  require_key("fold_in", key);
  const Value number = integers("fold_in", data, key);
  require_integer_scalar("fold_in", number);
  return as_keys(threefry(key, words_of(number)));
}

Value bits(const Value& key, const Shape& shape, DType dtype) {
  require_dtype("bits", key, dtype, info_of(dtype).kind == DTypeKind::Unsigned,
                "an unsigned dtype");
  const Words words = draw("bits", key, shape);
  return dtype == DType::U64 ? joined(words) : astype(words.high ^ words.low, dtype);
}

Value uniform(const Value& key, const Shape& shape, DType dtype, const Operand& low,
              const Operand& high) {
  const Value x = unit("uniform", key, shape, dtype);
  const Value start = fitted("uniform", low, x);
  return astype(start + (x * (fitted("uniform", high, x) - start)), dtype);
}

Value normal(const Value& key, const Shape& shape, DType dtype) {
  require_dtype("normal", key, dtype, is_float(dtype), "a float dtype");
  // The method of Box and Muller. An f32 has enough bits in one cipher for both fractions.
  Value radial;
  Value angular;
  if (dtype == DType::F64) {
    require_key("normal", key);
    radial = unit("normal", fold_in(key, 0), shape, dtype);
    angular = unit("normal", fold_in(key, 1), shape, dtype);
  } else {
    const Words words = draw("normal", key, shape);
    radial = fraction(words.high, std::numeric_limits<float>::digits);
    angular = fraction(words.low, std::numeric_limits<float>::digits);
  }
  return astype(sqrt(-2 * log(1 - radial)) * cos(2 * std::numbers::pi * angular), dtype);
}

Value bernoulli(const Value& key, const Operand& probability, const Shape& shape) {
  const bool is_wide = dtype_or(probability, DType::F32) == DType::F64;
  const Value x = unit("bernoulli", key, shape, is_wide ? DType::F64 : DType::F32);
  return x < fitted("bernoulli", probability, x);
}

Value randint(const Value& key, const Shape& shape, const Operand& low, const Operand& high,
              DType dtype) {
  require_dtype("randint", key, dtype, is_integer(dtype), "an integer dtype");
  require_key("randint", key);
  // This refuses a number that the dtype cannot hold.
  ops::to_value("randint", low, dtype, key);
  const Words upper = draw("randint", fold_in(key, 0), shape);
  const Value lower = joined(draw("randint", fold_in(key, 1), shape));
  const Value like = astype(lower, DType::I64);
  const Value start = fitted("randint", integers("randint", low, key), like);
  const Value stop = fitted("randint", integers("randint", high, key), like);
  const Value span = astype(where(stop > start, stop - start, 0), DType::U64);

  // The whole part of the span times a fraction of 96 bits, by long multiplication. No value's
  // probability is off by more than one part in 2^32.
  const auto top = [](const Value& x) { return bitwise_right_shift(x, 32); };
  const auto bottom = [](const Value& x) { return x & std::numeric_limits<std::uint32_t>::max(); };
  Value carry = zeros_like(span);
  for (const Value& digit : {bottom(lower), top(lower), astype(upper.high, DType::U64)}) {
    carry = (digit * top(span)) + top(carry) + top((digit * bottom(span)) + bottom(carry));
  }
  return astype(start + astype(carry, DType::I64), dtype);
}

Value categorical(const Value& key, const Value& logits, int64_t axis) {
  axis = ops::resolve_axis("categorical", logits, axis, logits.rank());
  ops::require_real("categorical", logits);
  const DType dtype = logits.dtype() == DType::F64 ? DType::F64 : DType::F32;
  // Gumbel noise. Half a step keeps the fraction away from 0, and so the noise finite.
  const Value x =
      unit("categorical", key, logits.shape(), dtype) + std::ldexp(0.5, -fraction_bits(dtype));
  const Value scores = astype(logits, dtype);
  // Large logits would round the noise away.
  const Value peak = max(scores, {.axes = Axes{axis}, .keepdims = true});
  return argmax(where(equal(scores, peak), 0, scores - peak) - log(-log(x)), {.axes = Axes{axis}});
}

Value permutation(const Value& key, const Value& x, int64_t axis) {
  axis = ops::resolve_axis("permutation", x, axis, x.rank());
  return take(x, argsort(joined(draw("permutation", key, {x.extent(axis)}))), axis,
              IndexMode::Clamp);
}

}  // namespace adjoin::random
