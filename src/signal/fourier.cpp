#include "signal/fourier.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <functional>

#include "base/dtype_info.hpp"
#include "base/integers.hpp"
#include "ops/batching.hpp"
#include "ops/complex.hpp"
#include "ops/operands.hpp"
#include "ops/sequences.hpp"
#include "ops/tangents.hpp"
#include "ops/wide.hpp"
#include "signal/butterflies.hpp"

namespace adjoin::signal {
namespace {

using Values = std::span<const Value>;
using Types = std::span<const TensorType>;

/// A constant in the precision of `like` that lies along `axis` and broadcasts to it.
Value vector_along(const Value& like, int64_t axis, const std::vector<double>& numbers) {
  const Shape shape = ops::replace_axes(Shape(like.rank() - axis, 1), 0, 1, {std::ssize(numbers)});
  Array array = Array::empty(shape, part_dtype(like.dtype()));
  ops::narrow(numbers, array);
  return like.graph().constant(array);
}

/// The same for `count` complex numbers. `number` is called in order.
Value vector_along(const Value& like, int64_t axis, int64_t count,
                   const std::function<Root(int64_t)>& number) {
  std::vector<double> reals(count);
  std::vector<double> imaginaries(count);
  for (int64_t k = 0; k < count; ++k) {
    const Root root = number(k);
    reals[k] = root.real;
    imaginaries[k] = root.imag;
  }
  return make_complex(vector_along(like, axis, reals), vector_along(like, axis, imaginaries));
}

// Complex to complex

/// The least of the lengths from `least` on that take few passes, all with whole vectors.
int64_t fast_length(int64_t least) {
  int64_t best = 2 * least;
  for (const int64_t odd : {1, 3, 5, 7, 9, 15}) {
    const auto power = std::bit_ceil(static_cast<std::uint64_t>(divide_up(least, odd)));
    best = std::min(best, odd * static_cast<int64_t>(power));
  }
  return best;
}

/// Bluestein's method. As 2 j k = j² + k² - (k - j)², a transform is a convolution with a chirp,
/// which may be padded to any length. The chirp's own transform is constant, and so is hoisted.
Value by_convolution(const Value& z, int64_t axis, int64_t sign, double scale) {
  const int64_t length = z.extent(axis);
  const int64_t padded = fast_length((2 * length) - 1);
  int64_t square = 0;
  const Value chirp = vector_along(z, axis, length, [&](int64_t k) {
    if (k > 0) square = (square + (2 * k) - 1) % (2 * length);
    return unit_root(sign * square, 2 * length);
  });
  const Value mirrored = flip(ops::slice_along(chirp, 0, {.start = 1}), {0});
  const Value filter =
      conj(concat({ops::pad_along(chirp, 0, 0, padded - (2 * length) + 1, 0), mirrored}));
  const Value response = fourier(filter, 0, -1, scale / static_cast<double>(padded));

  const Value spectrum =
      fourier(ops::pad_along(z * chirp, axis, 0, padded - length, 0), axis, -1, 1);
  return ops::slice_along(fourier(spectrum * response, axis, 1, 1), axis, {.stop = length}) * chirp;
}

std::vector<TensorType> infer_fourier(const ir::OpDef& op, Types operands,
                                      const ir::Attributes& attributes) {
  ops::require_axis(op, operands[0], attributes.integer("axis"));
  ensure(is_complex(operands[0].dtype), "a Fourier transform has a complex operand");
  return {operands[0]};
}

std::vector<Value> decompose_fourier(const ir::Call& call) {
  const Value& z = call.operands[0];
  if (z.size() == 0) return {z};
  const int64_t axis = call.attributes.integer("axis");
  const auto method = is_smooth(z.extent(axis)) ? by_butterflies : by_convolution;
  return {method(z, axis, call.attributes.integer("sign"), call.attributes.real("scale"))};
}

/// The matrix is symmetric.
std::vector<Value> fourier_transpose(const ir::Call& call, Types /*types*/, Values cotangents) {
  return ir::apply_all(call.op, cotangents, call.attributes);
}

// Real to complex, and back. A real signal of even length is read as half as many complex numbers.
// Their transform Z holds those of the even and the odd samples, which the symmetry of a real
// signal's spectrum tells apart.

/// (Z + M) + sign * i * exp(sign * 2πi * k / length) * (Z - M) at the first `count` frequencies k,
/// where M is the mirror image of Z, conjugated. Z has length / 2 + 1 frequencies.
Value recombined(const Value& z, int64_t count, int64_t sign) {
  const int64_t axis = z.rank() - 1;
  const int64_t length = 2 * (z.extent(axis) - 1);
  const Value direct = ops::slice_along(z, axis, {.stop = count});
  const Value mirrored = conj(ops::slice_along(flip(z, {axis}), axis, {.stop = count}));
  const Value twiddles = vector_along(
      z, axis, count, [&](int64_t k) { return unit_root(sign * ((4 * k) + length), 4 * length); });
  return direct + mirrored + twiddles * (direct - mirrored);
}

/// For each frequency of a half spectrum, how often it occurs in the whole.
Value multiplicities(const Value& like, int64_t length) {
  std::vector<double> counts((length / 2) + 1, 2);
  counts.front() = 1;
  if (length % 2 == 0) counts.back() = 1;
  return vector_along(like, like.rank() - 1, counts);
}

std::vector<TensorType> infer_half_spectrum(const ir::OpDef& /*op*/, Types operands,
                                            const ir::Attributes& /*attributes*/) {
  TensorType result{operands[0].shape, promote(operands[0].dtype, DType::C64)};
  result.shape.back() = (result.shape.back() / 2) + 1;
  return {result};
}

std::vector<Value> decompose_half_spectrum(const ir::Call& call) {
  const Value& x = call.operands[0];
  const int64_t axis = x.rank() - 1;
  const int64_t half = x.extent(axis) / 2;
  const double scale = call.attributes.real("scale");
  if (x.extent(axis) % 2 != 0) {
    return {
        ops::slice_along(fourier(make_complex(x, 0), axis, -1, scale), axis, {.stop = half + 1})};
  }
  const Value packed =
      ops::from_pairs(reshape(x, ops::replace_axes(x.shape(), axis, 1, {half, 2})));
  const Value z = fourier(packed, axis, -1, scale / 2);
  return {recombined(concat({z, ops::slice_along(z, axis, {.stop = 1})}, axis), half + 1, -1)};
}

std::vector<Value> half_spectrum_transpose(const ir::Call& call, Types types, Values cotangents) {
  const int64_t length = types[0].shape.back();
  return {real_signal(conj(cotangents[0]) / multiplicities(cotangents[0], length), length,
                      call.attributes.real("scale"))};
}

std::vector<TensorType> infer_real_signal(const ir::OpDef& /*op*/, Types operands,
                                          const ir::Attributes& attributes) {
  TensorType result{operands[0].shape, part_dtype(operands[0].dtype)};
  const int64_t length = attributes.integer("length");
  ensure(result.shape.back() == (length / 2) + 1, "a half spectrum suits its signal's length");
  result.shape.back() = length;
  return {result};
}

std::vector<Value> decompose_real_signal(const ir::Call& call) {
  const Value& given = call.operands[0];
  const int64_t axis = given.rank() - 1;
  const int64_t length = call.attributes.integer("length");
  const int64_t half = length / 2;
  const double scale = call.attributes.real("scale");
  const int64_t real_at_end = 1 - (length % 2);
  const Value inner = ops::slice_along(imag(given), axis, {1, half + 1 - real_at_end});
  const Value z = make_complex(real(given), ops::pad_along(inner, axis, 1, real_at_end, 0));
  if (length % 2 != 0) {
    const Value whole = ops::pad_along(z * multiplicities(z, length), axis, 0, half, 0);
    return {real(fourier(whole, axis, 1, scale))};
  }
  const Value packed = fourier(recombined(z, half, 1), axis, 1, scale);
  return {reshape(ops::as_pairs(packed), ops::replace_axes(z.shape(), axis, 1, {length}))};
}

std::vector<Value> real_signal_transpose(const ir::Call& call, Types /*types*/, Values cotangents) {
  const Value spectrum = half_spectrum(cotangents[0], call.attributes.real("scale"));
  return {conj(spectrum) * multiplicities(spectrum, call.attributes.integer("length"))};
}

constexpr ir::OpDef kFourier{.name = "fft",
                             .family = ir::Family::Composite,
                             .infer = infer_fourier,
                             .jvp = ops::linear_jvp,
                             .transpose = fourier_transpose,
                             .decompose = decompose_fourier,
                             .batch = ops::batch_along_axis};

constexpr ir::OpDef kHalfSpectrum{.name = "rfft",
                                  .family = ir::Family::Composite,
                                  .infer = infer_half_spectrum,
                                  .jvp = ops::linear_jvp,
                                  .transpose = half_spectrum_transpose,
                                  .decompose = decompose_half_spectrum,
                                  .batch = ops::batch_leading_axes};

constexpr ir::OpDef kRealSignal{.name = "irfft",
                                .family = ir::Family::Composite,
                                .infer = infer_real_signal,
                                .jvp = ops::linear_jvp,
                                .transpose = real_signal_transpose,
                                .decompose = decompose_real_signal,
                                .batch = ops::batch_leading_axes};

}  // namespace

std::span<const ir::OpDef* const> composites() {
  static constexpr auto kAll = std::to_array({&kFourier, &kHalfSpectrum, &kRealSignal});
  return kAll;
}

Value fourier(const Value& z, int64_t axis, int64_t sign, double scale) {
  return ir::apply(kFourier, {z}, {{"axis", axis}, {"sign", sign}, {"scale", scale}});
}

Value half_spectrum(const Value& x, double scale) {
  return ir::apply(kHalfSpectrum, {x}, {{"scale", scale}});
}

Value real_signal(const Value& z, int64_t length, double scale) {
  return ir::apply(kRealSignal, {z}, {{"length", length}, {"scale", scale}});
}

}  // namespace adjoin::signal
