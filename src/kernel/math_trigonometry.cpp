// Sine, cosine and arc tangent, accurate for every finite argument.
#include <bit>
#include <numbers>
#include <vector>

#include "kernel/math.hpp"
#include "kernel/math_constants.hpp"
#include "kernel/math_support.hpp"

namespace adjoin::kernel {
namespace {

/// An angle as `quadrant` right angles plus `rest`, with |rest| ≤ π / 4.
struct Angle {
  /// Unsigned, and as wide as `rest`. Only its two low bits count.
  Expr quadrant;
  Expr rest;
};

constexpr int64_t kLowHalf = 0xffff'ffff;

/// The upper half of the 128-bit product of two u64.
Expr multiply_high(Expr a, Expr b) {
  const Expr middle = ((a >> 32) * (b & kLowHalf)) + (((a & kLowHalf) * (b & kLowHalf)) >> 32);
  const Expr other = ((a & kLowHalf) * (b >> 32)) + (middle & kLowHalf);
  return ((a >> 32) * (b >> 32)) + (middle >> 32) + (other >> 32);
}

/// The 192 bits of kTwoOverPi from bit `start` on, which is at most `last_start`. Kernels have no
/// constant memory, so the table passes through a barrel shifter.
std::array<Expr, 3> bits_of_two_over_pi(Expr start, int last_start) {
  const auto last_word = static_cast<std::size_t>(last_start / 64);
  std::vector<Expr> words(last_word + 4);
  for (std::size_t i = 0; i < words.size(); ++i) {
    words[i] = start.builder().constant_bits(start.type(), kTwoOverPi.at(i));
  }
  for (std::size_t step = std::bit_floor(last_word); step > 0; step /= 2) {
    const Expr moves = not_equal(start & static_cast<int64_t>(64 * step), 0);
    for (std::size_t i = 0; i < step + 3 && i + step < words.size(); ++i) {
      words[i] = select(moves, words[i + step], words[i]);
    }
  }
  const Expr shift = start & 63;
  std::array<Expr, 3> window;
  for (std::size_t i = 0; i < window.size(); ++i) {
    window[i] = (words[i] << shift) | (words[i + 1] >> 1 >> (63 - shift));
  }
  return window;
}

/// Payne and Hanek's reduction of a large, finite, positive scalar. The bits of 2 / π that are too
/// high add whole turns and those too low add nothing, so a window of them is enough.
Angle reduce_huge(Expr size) {
  const FloatFormat format = format_of(size);
  const Expr bits = convert(bits_of(size), DType::U64);
  // size = significand * 2^e. The window starts at the bit worth 2^(1 - e), which is bit e + 62.
  const Expr significand = (bits & format.fraction_mask()) | (format.fraction_mask() + 1);
  const int offset = 62 - format.fraction_bits;
  const auto [first, second, third] = bits_of_two_over_pi(
      (bits >> format.fraction_bits) + (offset - format.bias), format.bias + offset);

  // The angle in right angles modulo 4, with 126 bits after the point.
  const Expr partial = significand * second;
  const Expr low = partial + multiply_high(significand, third);
  const Expr high = (significand * first) + multiply_high(significand, second) +
                    convert(low < partial, DType::U64);
  const Expr quadrant = (high + (int64_t{1} << 61)) >> 62;

  const Expr top = bitcast(high - (quadrant << 62), DType::I64);
  if (size.dtype() == DType::F32) {
    // 62 bits outlast any cancellation of an f32, and some devices have no f64.
    const Expr head = convert(top, DType::F32);
    const Expr tail = convert(top - convert(head, DType::I64), DType::F32);
    const std::span<const double> half_pi = kHalfPi[DType::F32];
    const Expr rest = fma(head, half_pi[0], fma(head, half_pi[1], tail * half_pi[0]));
    return {convert(quadrant, format.bits), rest * 0x1p-62};
  }

  // Summed from the top, the parts are exact for as long as they cancel.
  Expr fraction = convert(top, DType::F64);
  for (const Expr part : {low >> 32, low & kLowHalf}) {
    fraction = fma(fraction, 0x1p32, convert(bitcast(part, DType::I64), DType::F64));
  }
  const Expr rest =
      fma(fraction, kHalfPi.f64[0] * 0x1p-126, fraction * (kHalfPi.f64[1] * 0x1p-126));
  return {quadrant, rest};
}

/// Cody and Waite's reduction, by π / 2 in three parts.
Angle reduce_moderate(Expr size) {
  const double rounder = format_of(size).rounder();
  const std::span<const double> half_pi = kHalfPi[size.dtype()];
  const Expr rounded = fma(size, 1 / kHalfPi.f64[0], rounder);
  Expr rest = size;
  for (const double part : half_pi) rest = fma(rounded - rounder, -part, rest);
  return {bits_of(rounded), rest};
}

/// `size` is not negative. Huge lanes are rare, so they take turns in a loop of little code.
Angle reduce(Expr size) {
  Builder& builder = size.builder();
  const double limit = size.dtype() == DType::F32 ? 0x1p16 : 0x1p40;
  const auto greatest = [](Expr x) {
    return reduce_lanes(x, [](Expr a, Expr b) { return max(a, b); });
  };

  const Angle moderate = reduce_moderate(size);
  const Variable quadrant(moderate.quadrant);
  const Variable rest(moderate.rest);
  const Expr without_nan = max(size, 0);
  builder.when(greatest(without_nan) > limit, [&] {
    builder.loop(0, size.lanes(), [&](const Index& lane) {
      const Expr is_lane = equal(builder.value(builder.lanes(size.lanes())), builder.value(lane));
      const Expr chosen = greatest(select(is_lane, without_nan, 0));
      builder.when((chosen > limit) & (chosen < kInfinity), [&] {
        const Angle exact = reduce_huge(chosen);
        quadrant.set(select(is_lane, exact.quadrant, quadrant.get()));
        rest.set(select(is_lane, exact.rest, rest.get()));
      });
    });
  });
  return {quadrant.get(), rest.get()};
}

Expr sine(Angle angle) {
  const Expr r = angle.rest;
  const Expr z = r * r;
  const Expr even = fma(r * z, polynomial(z, kSin[r.dtype()]), r);
  const Expr odd = fma(z, polynomial(z, kCos[r.dtype()]), 1);
  const int width = format_of(r).width;
  const Expr is_odd = has_sign(bitcast(angle.quadrant << (width - 1), r.dtype()));
  return flip_sign(select(is_odd, odd, even), angle.quadrant << (width - 2));
}

/// Taylor's series, for |x| ≤ tan(π / 8), with the terms that the dtype can show.
Expr small_arc_tangent(Expr x) {
  std::vector<double> coefficients(x.dtype() == DType::F64 ? 19 : 8);
  for (int i = 0; i < std::ssize(coefficients); ++i) {
    coefficients[i] = (i % 2 == 0 ? -1.0 : 1.0) / ((2 * i) + 3);
  }
  return fma(x * (x * x), polynomial(x * x, coefficients), x);
}

}  // namespace

Expr atan2(Expr y, Expr x) {
  using std::numbers::pi;
  const Expr is_steep = abs(y) > abs(x);
  const Expr rise = select(is_steep, abs(x), abs(y));
  const Expr run = select(is_steep, abs(y), abs(x));
  const Expr slope = select(equal(rise, run), select(equal(run, 0), run, 1), rise / run);
  const Expr is_turned = slope > std::numbers::sqrt2 - 1;
  const Expr rest = small_arc_tangent(select(is_turned, (slope - 1) / (slope + 1), slope));
  const Expr in_octant = select(is_turned, rest + (pi / 4), rest);
  const Expr in_quadrant = select(is_steep, (pi / 2) - in_octant, in_octant);
  return flip_sign(select(has_sign(x), pi - in_quadrant, in_quadrant), bits_of(y));
}

Expr sin(Expr x) { return flip_sign(sine(reduce(abs(x))), bits_of(x)); }

Expr cos(Expr x) {
  const Angle angle = reduce(abs(x));
  return sine({angle.quadrant + 1, angle.rest});
}

}  // namespace adjoin::kernel
