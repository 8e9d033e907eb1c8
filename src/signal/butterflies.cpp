#include "signal/butterflies.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "ops/complex.hpp"
#include "ops/operands.hpp"
#include "ops/wide.hpp"

namespace adjoin::signal {
namespace {

/// A butterfly of a prime radix takes the square of that many operations.
constexpr int64_t kLargestRadix = 31;
/// Larger butterflies would save passes, but spill more registers than that is worth.
constexpr int64_t kUsualRadix = 16;
/// The complex numbers in a common vector. A first radix that it divides keeps all vectors whole.
constexpr int64_t kVector = 4;

std::vector<TensorType> infer_butterflies(const ir::OpDef& /*op*/,
                                          std::span<const TensorType> operands,
                                          const ir::Attributes& /*attributes*/) {
  const Shape& x = operands[0].shape;
  const int64_t groups = operands.size() > 1 ? operands[1].shape[1] / 2 : 1;
  return {{{x[0], groups, x[1] * x[2] / groups}, operands[0].dtype}};
}

void evaluate_butterflies(const ir::OpDef& /*op*/, std::span<const Array> operands,
                          const ir::Attributes& attributes, std::span<Array> results) {
  const int64_t radix = operands[0].shape()[1];
  const int64_t groups = results[0].shape()[1];
  const int64_t width = results[0].shape()[2] / radix / 2;
  const int64_t sign = attributes.integer("sign");
  const std::vector<double> x = ops::widen<double>(operands[0]);
  const std::vector<double> twiddles = ops::widen<double>(operands.back());
  const auto times = [](Root z, const std::vector<double>& numbers, int64_t position) {
    const double real = numbers[2 * position];
    const double imag = numbers[(2 * position) + 1];
    return Root{(z.real * real) - (z.imag * imag), (z.real * imag) + (z.imag * real)};
  };
  std::vector<double> y;
  for (int64_t position = 0; position < results[0].size() / 2; ++position) {
    const int64_t k = position / width % radix;
    const int64_t group = position / width / radix % groups;
    const int64_t batch = position / width / radix / groups;
    Root total;
    for (int64_t r = 0; r < radix; ++r) {
      const int64_t row = (((batch * radix) + r) * groups) + group;
      const Root term =
          times(unit_root(sign * r * k, radix), x, (row * width) + (position % width));
      total = {total.real + term.real, total.imag + term.imag};
    }
    if (k > 0 && groups > 1) total = times(total, twiddles, ((k - 1) * groups) + group);
    y.insert(y.end(), {total.real, total.imag});
  }
  ops::narrow(y, results[0]);
}

/// The radix of the next pass, when `length` is left to transform and the passes so far have
/// made runs of `width` numbers. Only a prime exceeds `limit`.
int64_t next_radix(int64_t length, int64_t width, int64_t limit) {
  if (width == 1) {
    // Vectors run across the groups, so there should be enough of those too.
    const int64_t most = std::min(limit, length / kVector) / kVector * kVector;
    for (int64_t radix = most; radix > 0; radix -= kVector) {
      if (length % radix == 0) return radix;
    }
  }
  for (int64_t radix = limit; radix > 1; --radix) {
    if (length % radix == 0) return radix;
  }
  int64_t prime = limit;
  while (length % prime != 0) ++prime;
  return prime;
}

std::vector<int64_t> radices_up_to(int64_t limit, int64_t length, int64_t width) {
  std::vector<int64_t> radices;
  while (length > 1) {
    radices.push_back(next_radix(length, width, limit));
    length /= radices.back();
    width *= radices.back();
  }
  return radices;
}

/// Small butterflies stay in registers, so they are preferred unless they take more passes.
std::vector<int64_t> radices_of(int64_t length, int64_t width) {
  std::vector<int64_t> small = radices_up_to(kUsualRadix / 2, length, width);
  std::vector<int64_t> large = radices_up_to(kUsualRadix, length, width);
  return large.size() < small.size() ? large : small;
}

Array twiddles_of(int64_t radix, int64_t groups, int64_t sign, DType dtype) {
  std::vector<double> parts;
  parts.reserve((radix - 1) * groups * 2);
  for (int64_t k = 1; k < radix; ++k) {
    for (int64_t group = 0; group < groups; ++group) {
      const Root root = unit_root(sign * k * group, radix * groups);
      parts.push_back(root.real);
      parts.push_back(root.imag);
    }
  }
  Array table = Array::empty({radix - 1, groups * 2}, dtype);
  ops::narrow(parts, table);
  return table;
}

}  // namespace

constexpr ir::OpDef kButterflies{
    .name = "butterflies", .infer = infer_butterflies, .evaluate = evaluate_butterflies};

Root unit_root(int64_t k, int64_t n) {
  // The nearest right angle is taken off in integers, so the angle that is rounded is small.
  const int64_t quarters = 4 * (((k % n) + n) % n);
  const int64_t right_angles = (quarters + (n / 2)) / n;
  const double rest = static_cast<double>(quarters - (right_angles * n)) / static_cast<double>(n);
  Root root{std::cos(rest * std::numbers::pi / 2), std::sin(rest * std::numbers::pi / 2)};
  for (int64_t turn = 0; turn < right_angles; ++turn) root = {-root.imag, root.real};
  return root;
}

bool is_smooth(int64_t length) {
  for (int64_t factor = 2; factor <= kLargestRadix; ++factor) {
    while (length % factor == 0) length /= factor;
  }
  return length == 1;
}

Value by_butterflies(const Value& z, int64_t axis, int64_t sign, double scale) {
  const Shape& shape = z.shape();
  const int64_t batch = element_count({shape.begin(), shape.begin() + axis});
  int64_t width = element_count({shape.begin() + axis + 1, shape.end()});
  Value x = ops::as_pairs(z);
  int64_t length = shape[axis];
  for (const int64_t radix : radices_of(length, width)) {
    length /= radix;
    std::vector<Value> operands = {reshape(x, {batch, radix, length * width * 2})};
    if (length > 1) {
      operands.push_back(z.graph().constant(twiddles_of(radix, length, sign, x.dtype())));
    }
    x = ir::apply(kButterflies, operands, {{"sign", sign}});
    width *= radix;
  }
  return ops::from_pairs(reshape(scale == 1 ? x : x * scale, ops::stored_type(z.type()).shape));
}

}  // namespace adjoin::signal
