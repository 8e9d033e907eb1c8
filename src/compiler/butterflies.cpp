#include "compiler/butterflies.hpp"

#include <algorithm>
#include <bit>

#include "compiler/region_emitter.hpp"
#include "signal/butterflies.hpp"

namespace adjoin::compiler {
namespace {

using kernel::Builder;
using kernel::Expr;

constexpr int64_t kCacheLineBytes = 64;

/// Lane i takes lane `i ^ mask`.
Expr exchanged(Expr x, int mask) {
  return x.builder().emit({kernel::Opcode::Exchange, x.type(), {x.id(), -1, -1}, mask});
}

/// Arithmetic on vectors of complex numbers, whose real and imaginary parts alternate.
class Interleaved {
 public:
  using Source = std::function<Expr(int64_t)>;
  using Sink = std::function<void(int64_t, Expr)>;

  Interleaved(Builder& builder, kernel::Type type, int64_t sign)
      : builder_(&builder), type_(type), sign_(sign) {}

  /// The discrete Fourier transform of `count` vectors. Each is asked for just before it is used,
  /// and each result is handed on when it is known, so that few are live at once.
  void transform(int64_t count, const Source& source, const Sink& sink) const {
    int64_t factor = count % 4 == 0 ? 4 : 2;
    while (count % factor != 0) ++factor;
    if (factor < count) return in_two_steps(factor, count / factor, source, sink);
    std::vector<Expr> x;
    for (int64_t i = 0; i < count; ++i) x.push_back(source(i));
    if (count == 2) {
      sink(0, x[0] + x[1]);
      sink(1, x[0] - x[1]);
    } else if (count == 4) {
      of_four(x, sink);
    } else {
      of_odd(x, sink);
    }
  }

  /// Each number of `x` times one whose parts fill both of its lanes in `real` and in `imag`.
  Expr times(Expr x, Expr real, Expr imag) const {
    return kernel::fma(exchanged(x, 1), imag * alternating(1), x * real);
  }

  Expr times(Expr x, Expr factors) const {
    const Expr swapped = exchanged(factors, 1);
    return times(x, select(has_bit(1), swapped, factors), select(has_bit(1), factors, swapped));
  }

  /// Transposes a square of complex numbers, by swapping ever larger blocks across the diagonal.
  void transpose(std::span<Expr> rows) const {
    for (int block = 1; block < std::ssize(rows); block *= 2) {
      for (int row = 0; row < std::ssize(rows); ++row) {
        if ((row & block) != 0) continue;
        const Expr upper = rows[row];
        const Expr lower = rows[row + block];
        rows[row] = select(has_bit(2 * block), exchanged(lower, 2 * block), upper);
        rows[row + block] = select(has_bit(2 * block), lower, exchanged(upper, 2 * block));
      }
    }
  }

 private:
  Expr has_bit(int bit) const {
    return not_equal(builder_->value(builder_->lanes(type_.lanes)) & bit, 0);
  }

  /// -number, number, ...: with the parts of x swapped, it gives `i * number * x`.
  Expr alternating(double number) const {
    return select(has_bit(1), builder_->constant(type_, number), -number);
  }

  /// Hands on `even ± i * sign * odd` as results k and count - k.
  void mirror(Expr even, Expr odd, int64_t k, int64_t count, const Sink& sink) const {
    const auto sign = static_cast<double>(sign_);
    sink(k, kernel::fma(exchanged(odd, 1), alternating(sign), even));
    sink(count - k, kernel::fma(exchanged(odd, 1), alternating(-sign), even));
  }

  void of_four(const std::vector<Expr>& x, const Sink& sink) const {
    sink(0, (x[0] + x[2]) + (x[1] + x[3]));
    sink(2, (x[0] + x[2]) - (x[1] + x[3]));
    mirror(x[0] - x[2], x[1] - x[3], 1, 4, sink);
  }

  /// Elements j and count - j have the same cosines and opposite sines.
  void of_odd(const std::vector<Expr>& x, const Sink& sink) const {
    const int64_t count = std::ssize(x);
    Expr total = x[0];
    for (int64_t j = 1; j <= count / 2; ++j) total = total + (x[j] + x[count - j]);
    sink(0, total);
    for (int64_t k = 1; k <= count / 2; ++k) {
      Expr even = x[0];
      Expr odd;
      for (int64_t j = 1; j <= count / 2; ++j) {
        const signal::Root root = signal::unit_root(j * k, count);
        const Expr difference = x[j] - x[count - j];
        even = kernel::fma(x[j] + x[count - j], root.real, even);
        odd = odd ? kernel::fma(difference, root.imag, odd) : difference * root.imag;
      }
      mirror(even, odd, k, count, sink);
    }
  }

  Expr times(Expr x, signal::Root root) const {
    if (root.imag == 0) return root.real > 0 ? x : -x;
    if (root.real == 0) return exchanged(x, 1) * alternating(root.imag);
    return kernel::fma(exchanged(x, 1), alternating(root.imag), x * root.real);
  }

  /// Cooley and Tukey's step: transforms of `first` elements, twiddles, and ones of `second`.
  void in_two_steps(int64_t first, int64_t second, const Source& source, const Sink& sink) const {
    std::vector<Expr> middle(first * second);
    for (int64_t j = 0; j < second; ++j) {
      transform(
          first, [&](int64_t i) { return source((i * second) + j); },
          [&](int64_t k, Expr value) {
            middle[(k * second) + j] =
                times(value, signal::unit_root(sign_ * j * k, first * second));
          });
    }
    for (int64_t k = 0; k < first; ++k) {
      transform(
          second, [&](int64_t j) { return middle[(k * second) + j]; },
          [&](int64_t l, Expr value) { sink(k + (first * l), value); });
    }
  }

  Builder* builder_;
  kernel::Type type_;
  int64_t sign_;
};

/// The butterflies of signal/butterflies.hpp, whose names these are.
class Pass {
 public:
  explicit Pass(const Fusion& fusion)
      : radix(fusion.operands[0].type.shape[1]),
        groups(fusion.region.extents[1]),
        width(fusion.region.extents[2] / radix / 2),
        fusion_(&fusion) {}

  /// `count` neighbours in one group, which share their twiddles.
  void along_width(Builder& builder, const Index& batch, const Index& group, const Index& first,
                   int count) const {
    const Index columns = (first * 2) + builder.lanes(2 * count);
    const Interleaved numbers = arithmetic(builder, count);
    numbers.transform(radix, reader(builder, batch, (group * (2 * width)) + columns, count),
                      [&](int64_t k, Expr value) {
                        if (k > 0 && groups > 1) {
                          value = numbers.times(value, load(builder, 1, {k - 1, group * 2}),
                                                load(builder, 1, {k - 1, (group * 2) + 1}));
                        }
                        finish(builder, {batch, group, columns + (k * 2 * width)}, value);
                      });
  }

  /// `count` neighbouring groups of width 1. A group's results are neighbours in memory, so they
  /// are turned in registers before they are stored.
  void across_groups(Builder& builder, const Index& batch, const Index& first, int count) const {
    const Index lanes = builder.lanes(2 * count);
    const Index columns = (first * 2) + lanes;
    const Interleaved numbers = arithmetic(builder, count);
    std::vector<Expr> results(radix);
    numbers.transform(radix, reader(builder, batch, columns, count),
                      [&](int64_t k, Expr value) { results[k] = value; });
    for (int64_t k = 0; k < radix; ++k) {
      if (k > 0 && groups > 1) {
        results[k] =
            numbers.times(results[k], splat(load(builder, 1, {k - 1, columns}), 2 * count));
      }
      if (k >= radix / count * count) {
        finish(builder, {batch, first + (lanes / 2), (lanes % 2) + (2 * k)}, results[k]);
      } else if (const int64_t corner = k + 1 - count; corner % count == 0) {
        numbers.transpose(std::span(results).subspan(corner, count));
        for (int row = 0; row < count; ++row) {
          finish(builder, {batch, first + row, lanes + (2 * corner)}, results[corner + row]);
        }
      }
    }
  }

  DType dtype() const { return fusion_->operands[0].type.dtype; }

  int64_t radix;
  int64_t groups;
  int64_t width;

 private:
  Interleaved arithmetic(Builder& builder, int count) const {
    return {builder, {dtype(), 2 * count}, fusion_->attributes.integer("sign")};
  }

  Expr load(Builder& builder, std::size_t operand, const Position& position) const {
    const StridedView& view = fusion_->operands[operand];
    return builder.load(view.buffer, view.at(position));
  }

  Interleaved::Source reader(Builder& builder, const Index& batch, const Index& columns,
                             int count) const {
    return [=, this, &builder](int64_t r) {
      return splat(load(builder, 0, {batch, r, columns}), 2 * count);
    };
  }

  void finish(Builder& builder, const Position& position, Expr value) const {
    emit_epilogue(builder, fusion_->region, position, value);
  }

  const Fusion* fusion_;
};

}  // namespace

std::vector<Expr> butterfly(std::span<const Expr> numbers, std::span<const Expr> twiddles,
                            int64_t sign) {
  const Interleaved arithmetic(numbers.front().builder(), numbers.front().type(), sign);
  std::vector<Expr> results(numbers.size());
  arithmetic.transform(
      std::ssize(numbers), [&](int64_t r) { return numbers[r]; },
      [&](int64_t k, Expr value) {
        results[k] = k == 0 || twiddles.empty() ? value : arithmetic.times(value, twiddles[k - 1]);
      });
  return results;
}

Walks butterflies(const Fusion& fusion, int lanes) {
  const Pass pass(fusion);
  // The rows of a butterfly are often a power of two apart, and so evict each other from the cache.
  // A walk that takes whole lines never needs them again.
  const auto line = static_cast<int>(kCacheLineBytes / size_bytes(pass.dtype()));
  if (lanes > 1 && 2 * pass.width % line == 0) lanes = line;
  const bool is_across = pass.width == 1;
  const int64_t run = is_across ? pass.groups : pass.width;
  const auto count = static_cast<int>(
      std::bit_floor(static_cast<std::uint64_t>(std::clamp<int64_t>(lanes / 2, 1, run))));
  const int64_t vectors = run / count;
  const Shape walks = {fusion.region.extents[0], is_across ? 1 : pass.groups, vectors};

  const auto emit = [=](Builder& builder, const Index& walk) {
    const Position at = kernel::unflatten(walk, walks);
    const auto emit_from = [&](const Index& first, int numbers) {
      is_across ? pass.across_groups(builder, at[0], first, numbers)
                : pass.along_width(builder, at[0], at[1], first, numbers);
    };
    emit_from(at[2] * count, count);
    if (run % count == 0) return;
    builder.when(builder.inside(at[2], 1), [&] {
      builder.loop(vectors * count, run, [&](const Index& first) { emit_from(first, 1); });
    });
  };
  return {element_count(walks), pass.radix * 2 * count, emit};
}

}  // namespace adjoin::compiler
