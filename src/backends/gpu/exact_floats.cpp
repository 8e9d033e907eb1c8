#include "backends/gpu/exact_floats.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <vector>

#include "backends/gpu/rewrite.hpp"
#include "kernel/math_support.hpp"

namespace adjoin::gpu {
namespace {

using kernel::bits_of;
using kernel::Buffer;
using kernel::Expr;
using kernel::FloatFormat;
using kernel::format_of;
using kernel::kInfinity;
using kernel::Opcode;

/// |x| as `significand * 2^exponent`, with the significand in [1, 2), if x is finite and not zero.
struct Parts {
  explicit Parts(Expr x) {
    const FloatFormat format = format_of(x);
    const Expr size = abs(x);
    const Expr is_tiny = size < format.least_normal();
    const Expr bits = bits_of(select(is_tiny, size * std::ldexp(1.0, format.width), size));
    const Expr biased = convert(bits >> format.fraction_bits, DType::I32);
    is_regular = (size > 0) & (size < kInfinity);
    significand =
        bitcast((bits & format.fraction_mask()) | bits_of(constant_like(x, 1)), x.dtype());
    exponent = select(is_tiny, biased - format.width, biased) - format.bias;
  }

  Expr is_regular;
  Expr significand;
  Expr exponent;
};

/// 2^exponent, which must be a normal number, in the dtype of `like`.
Expr power_of_two(Expr exponent, Expr like) {
  const FloatFormat format = format_of(like);
  return bitcast(convert(exponent + format.bias, format.bits) << format.fraction_bits,
                 like.dtype());
}

/// x * 2^exponent, for an x near 1 and any exponent.
Expr scaled(Expr x, Expr exponent) {
  const int limit = 2 * (format_of(x).bias - 1);
  const Expr bounded = min(max(exponent, -limit), limit);
  const Expr half = bounded >> 1;
  return x * power_of_two(half, x) * power_of_two(bounded - half, x);
}

/// The float that is `steps` after a positive one.
Expr neighbour(Expr x, int steps) { return bitcast(bits_of(x) + steps, x.dtype()); }

/// Newton's steps from a device's guess, which has 21 bits at least, to within one unit.
int refinements(Expr x) { return x.dtype() == DType::F64 ? 2 : 1; }

Expr exact_divide(Expr a, Expr b) {
  const Parts top(a);
  const Parts bottom(b);
  // Zeros, infinities and NaN stay as they are, so that the first guess is their result.
  const Expr dividend = select(top.is_regular, top.significand, abs(a));
  const Expr divisor = select(bottom.is_regular, bottom.significand, abs(b));
  const Expr reciprocal = 1 / divisor;
  const Expr guess = dividend * reciprocal;
  const auto residual = [&](Expr quotient) { return fma(-divisor, quotient, dividend); };

  Expr quotient = guess;
  for (int i = 0; i < refinements(a); ++i) quotient = fma(residual(quotient), reciprocal, quotient);
  const Expr error = residual(quotient);
  const Expr other = select(error > 0, neighbour(quotient, 1), neighbour(quotient, -1));
  const Expr nearest = select(abs(residual(other)) < abs(error), other, quotient);
  const Expr size = select(top.is_regular & bottom.is_regular,
                           scaled(nearest, top.exponent - bottom.exponent), guess);
  return kernel::flip_sign(size, bits_of(a) ^ bits_of(b));
}

Expr exact_sqrt(Expr x) {
  const Parts parts(x);
  const Expr square =
      select(equal(parts.exponent & 1, 0), parts.significand, parts.significand * 2);
  Expr root = sqrt(square);
  const Expr slope = 0.5 / root;
  for (int i = 0; i < refinements(x); ++i) root = fma(fma(-root, root, square), slope, root);
  // Tuckerman's test: the root is the nearest if below * root < square <= root * above.
  const Expr above = neighbour(root, 1);
  const Expr below = neighbour(root, -1);
  root = select(fma(root, above, -square) < 0, above,
                select(fma(root, below, -square) >= 0, below, root));
  const Expr size = select(parts.is_regular, root * power_of_two(parts.exponent >> 1, x), x);
  return select(x < 0, kernel::kNotANumber, size);
}

/// C's `fmod` by long division, each step of which is exact.
Expr exact_remainder(Expr a, Expr b) {
  kernel::Builder& builder = a.builder();
  const Parts top(a);
  const Parts bottom(b);
  const auto reduced = [&](Expr x) {
    return select(x >= bottom.significand, x - bottom.significand, x);
  };
  const Expr steps = select(top.is_regular & bottom.is_regular, top.exponent - bottom.exponent, 0);
  const Expr most_steps = reduce_lanes(steps, [](Expr x, Expr y) { return max(x, y); });
  const kernel::Variable rest(reduced(top.significand));
  const int64_t bound = int64_t{4} * format_of(a).bias;
  builder.loop(0, builder.index(most_steps, {-bound, bound}), [&](const kernel::Index& step) {
    const Expr before = rest.get();
    rest.set(select(builder.value(step) < steps, reduced(before * 2), before));
  });
  const Expr result = kernel::flip_sign(scaled(rest.get(), bottom.exponent), bits_of(a));
  return select(abs(a) < abs(b), a,
                select(top.is_regular & bottom.is_regular, result, kernel::kNotANumber));
}

/// Dekker's product and Knuth's sum, each of which also gives its rounding error.
Expr fma_in_parts(Expr a, Expr b, Expr c) {
  const auto upper_half = [](Expr x) {
    const int64_t unit = int64_t{1} << ((format_of(x).fraction_bits / 2) + 1);
    return bitcast((bits_of(x) + (unit / 2)) & -unit, x.dtype());
  };
  const Expr a_high = upper_half(a);
  const Expr b_high = upper_half(b);
  const Expr a_low = a - a_high;
  const Expr b_low = b - b_high;
  const Expr product = a * b;
  const Expr product_error =
      (a_high * b_high) - product + (a_high * b_low) + (a_low * b_high) + (a_low * b_low);
  const Expr sum = product + c;
  const Expr part = sum - product;
  const Expr error = (product - (sum - part)) + (c - part) + product_error;
  // The error is NaN after an overflow, and adding a zero could change the sign of another.
  return select((abs(error) > 0) & (abs(error) < kInfinity), sum + error, sum);
}

Expr fma_through_f64(Expr a, Expr b, Expr c) {
  const auto wide = [](Expr x) { return convert(x, DType::F64); };
  return convert((wide(a) * wide(b)) + wide(c), DType::F32);
}

Expr round_to_even(Expr x) {
  const Expr below = floor(abs(x));
  const Expr excess = abs(x) - below;
  const Expr is_odd = floor(below * 0.5) * 2 < below;
  const Expr goes_up = (excess > 0.5) | (equal(excess, 0.5) & is_odd);
  return kernel::flip_sign(select(goes_up, below + 1, below), bits_of(x));
}

// The exponents of f32 and f16 differ by this much in bias, and their fractions by 13 bits.
constexpr int kRebias = (127 - 15) << 23;

Expr from_f16(Expr x) {
  const Expr bits = convert(bitcast(x, DType::U16), DType::U32);
  const Expr size = bits & 0x7fff;
  const Expr normal =
      (size << 13) + select(size < 0x7c00, constant_like(size, kRebias), 2 * kRebias);
  const Expr subnormal = bits_of(convert(size, DType::F32) * 0x1p-24);
  return bitcast(select(size < 0x400, subnormal, normal) | ((bits & 0x8000) << 16), DType::F32);
}

Expr to_f16(Expr x) {
  const Expr size = bits_of(abs(x));
  const Expr normal = (size - kRebias + 0xfff + ((size >> 13) & 1)) >> 13;
  // The last place of 0.5 is the least f16, so this sum does the rounding.
  const Expr subnormal = bits_of(abs(x) + 0.5) - bits_of(constant_like(x, 0.5));
  const Expr number = select(abs(x) < 0x1p-14, subnormal, min(normal, 0x7c00));
  const Expr bits = select(size > 0x7f80'0000, 0x7e00, number) | ((bits_of(x) >> 16) & 0x8000);
  return bitcast(convert(bits, DType::U16), DType::F16);
}

/// Division and roots, whose replacements use fma.
Expr replace_quotients(const Rewriting& old, const Exactness& exactness) {
  const DType dtype = old.instruction.type.element;
  if (!is_float(dtype)) return old.keep();
  const Exactness::Operations& exact = dtype == DType::F64 ? exactness.f64 : exactness.f32;
  const Opcode opcode = old.instruction.opcode;
  if (opcode == Opcode::Remainder) return exact_remainder(old.operand(0), old.operand(1));
  if (opcode == Opcode::Divide && !exact.divide)
    return exact_divide(old.operand(0), old.operand(1));
  return opcode == Opcode::Sqrt && !exact.sqrt ? exact_sqrt(old.operand(0)) : old.keep();
}

Expr replace_roundings(const Rewriting& old, const Exactness& exactness) {
  const DType dtype = old.instruction.type.element;
  if (old.instruction.opcode == Opcode::Convert) {
    if (dtype == DType::F16 && !exactness.to_f16) return to_f16(old.operand(0));
    if (old.operand(0).dtype() == DType::F16 && !exactness.from_f16)
      return from_f16(old.operand(0));
  }
  const Exactness::Operations& exact = dtype == DType::F64 ? exactness.f64 : exactness.f32;
  if (old.instruction.opcode == Opcode::Round && !exact.round) return round_to_even(old.operand(0));
  if (old.instruction.opcode != Opcode::Fma || exact.fma) return old.keep();
  const auto replacement =
      dtype == DType::F32 && exactness.has_f64 ? fma_through_f64 : fma_in_parts;
  return replacement(old.operand(0), old.operand(1), old.operand(2));
}

// Measuring

constexpr int kSamples = 1024;

/// Applies `formulas` to two columns of operands, and gives a column of results for each.
template <class T>
std::vector<T> run_on_samples(const std::vector<T>& operands, const KernelRunner& run,
                              const std::function<std::vector<Expr>(Expr, Expr)>& formulas,
                              int64_t count) {
  constexpr int kThreads = 128;
  const DType dtype = dtype_of<T>();
  kernel::Builder builder({{Buffer::Space::Input, dtype, std::ssize(operands)},
                           {Buffer::Space::Output, dtype, count * kSamples}},
                          DType::I32);
  const kernel::Index task = builder.tasks(kSamples / kThreads);
  kernel::Index position = (task * kThreads) + builder.threads(kThreads);
  const Expr first = builder.load(0, position);
  for (const Expr result : formulas(first, builder.load(0, position + kSamples))) {
    builder.store(1, position, result);
    position = position + kSamples;
  }
  const std::array arrays = {Array({std::ssize(operands)}, operands),
                             Array::empty({count * kSamples}, dtype)};
  run(builder.finish(), arrays);
  return arrays[1].template to_vector<T>();
}

/// A number in [1, 2) whose digits look random.
double sample(int number) { return 1 + std::fmod(std::sqrt(2.0) * number * number, 1.0); }

template <class T>
Exactness::Operations measure_operations(const KernelRunner& run) {
  std::vector<T> operands(std::size_t{2} * kSamples);
  for (int i = 0; i < 2 * kSamples; ++i) operands[i] = static_cast<T>(sample(i));
  // A quotient that is taken by way of the reciprocal fails here.
  operands[0] = operands[kSamples] = std::numeric_limits<T>::max();
  const auto formulas = [](Expr a, Expr b) {
    const Expr halves = floor((a - b) * 64) * 0.5;
    return std::vector{fma(a, b, -2), a / b, sqrt(a), round(halves)};
  };
  const std::vector<T> results = run_on_samples(operands, run, formulas, 4);
  Exactness::Operations exact{true, true, true, true};
  for (int i = 0; i < kSamples; ++i) {
    const T a = operands[i];
    const T b = operands[kSamples + i];
    exact.fma &= results[i] == std::fma(a, b, T{-2});
    exact.divide &= results[kSamples + i] == a / b;
    exact.sqrt &= results[(2 * kSamples) + i] == std::sqrt(a);
    exact.round &= results[(3 * kSamples) + i] == std::nearbyint(std::floor((a - b) * 64) / 2);
  }
  return exact;
}

Expr own_to_f16(Expr x) { return convert(x, DType::F16); }

/// Whether `narrow` and then the device's widening round to f16. The round trip also shows a
/// compiler that takes two conversions to cancel.
bool rounds_to_f16(Expr (*narrow)(Expr), const KernelRunner& run) {
  std::vector<float> operands(std::size_t{2} * kSamples);
  for (int i = 0; i < kSamples; ++i) {
    // Twelve bits make every other one a tie. The exponents run from underflow to overflow.
    const double significand = std::floor(sample(i) * 2048) / (i % 3 == 0 ? -2048 : 2048);
    operands[i] = static_cast<float>(std::ldexp(significand, (i % 45) - 27));
  }
  const std::vector<float> results = run_on_samples(
      operands, run, [&](Expr x, Expr) { return std::vector{convert(narrow(x), DType::F32)}; }, 1);
  return std::equal(results.begin(), results.end(), operands.begin(), [](float result, float x) {
    return std::bit_cast<std::uint32_t>(result) ==
           std::bit_cast<std::uint32_t>(static_cast<float>(Float16::from(x)));
  });
}

}  // namespace

Exactness measure_exactness(bool has_f64, const KernelRunner& run) {
  const bool narrows = rounds_to_f16(own_to_f16, run);
  return {.f32 = measure_operations<float>(run),
          .f64 = has_f64 ? measure_operations<double>(run) : Exactness::Operations{},
          .from_f16 = narrows || rounds_to_f16(to_f16, run),
          .to_f16 = narrows,
          .has_f64 = has_f64};
}

kernel::Kernel with_exact_floats(const kernel::Kernel& kernel, const Exactness& exactness) {
  const kernel::Kernel divided = rewrite(kernel, kernel.buffers, [&](const Rewriting& old) {
    return replace_quotients(old, exactness);
  });
  return rewrite(divided, divided.buffers,
                 [&](const Rewriting& old) { return replace_roundings(old, exactness); });
}

}  // namespace adjoin::gpu
