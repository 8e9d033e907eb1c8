#include "backends/cpu/schedules/code_tile.hpp"

#include <limits>

#include "ops/quantized_product.hpp"

namespace adjoin::cpu {
namespace {

using compiler::BlockDecoder;
using kernel::Opcode;
using ops::kLargestCode;
using ops::kSpan;

/// A code is converted to f32 where it lies in its word, which saves a shift, and each element is
/// multiplied by the power of two that brings all products to this multiple of themselves. That
/// changes no digit, but a large product may overflow.
constexpr double kMagnification = 0x1p24;

/// How far ahead of their use a panel's words are fetched.
constexpr int64_t kBytesAhead = 2048;

Expr sum_of_lanes(Expr x) {
  return reduce_lanes(x, [](Expr a, Expr b) { return a + b; });
}

/// 8 times the place of each lane's byte in its word.
Expr byte_shifts(Builder& builder, int lanes) {
  return convert(builder.value(builder.lanes(lanes) % 4 * 8), DType::I32);
}

/// Each lane gets the word whose bytes are its own and its three neighbours' codes.
Expr in_words(Expr codes) {
  Builder& builder = codes.builder();
  Expr word = (codes & 0xFF) << byte_shifts(builder, codes.lanes());
  for (const int mask : {1, 2}) {
    word = word | builder.emit({Opcode::Exchange, word.type(), {word.id(), -1, -1}, mask});
  }
  return bitcast(word, DType::U32);
}

}  // namespace

CodeTile::CodeTile(Builder& builder, const compiler::Fusion& fusion, int64_t rows,
                   const Target& target)
    : builder_(builder),
      fusion_(fusion),
      format_(format_of(fusion.attributes.dtype("format"))),
      rounds_(fusion.attributes.integer("rounds") != 0),
      has_byte_dot_(target.has_byte_dot),
      lanes_(static_cast<int>(fusion.operands[1].type.shape.back())),
      depth_(fusion.operands[0].type.shape.back()),
      groups_(kSpan / format_.group) {
  const auto scratch = [&](DType dtype, int64_t per_span) {
    return builder.allocate(kernel::Buffer::Space::Private, dtype,
                            rows * depth_ / kSpan * per_span);
  };
  elements_ = rounds_ ? scratch(DType::U32, kSpan / 4) : scratch(DType::F32, kSpan);
  steps_ = scratch(DType::F32, 1);
  starts_ = scratch(rounds_ ? DType::I32 : DType::F32, groups_);
  totals_ = scratch(DType::F32, groups_);
}

Index CodeTile::element_at(const Place& place, const Index& element) const {
  return (((place.slot * (depth_ / kSpan)) + place.span) * (rounds_ ? kSpan / 4 : kSpan)) + element;
}

Index CodeTile::group_at(const Place& place, int group) const {
  return (((place.slot * (depth_ / kSpan)) + place.span) * groups_) + group;
}

void CodeTile::stage(const Index& slot, const Index& row) const {
  builder_.loop(0, depth_ / kSpan, [&](const Index& span) {
    const Index first = fusion_.operands[0].at({row, span * kSpan});
    if (rounds_) {
      stage_integers({slot, span}, first);
    } else {
      stage_floats({slot, span}, first);
    }
  });
}

void CodeTile::stage_floats(const Place& place, const Index& first) const {
  const int count = format_.group;
  // The exponent of kMagnification, less that of each code's place. Signed codes are moved to the
  // top of their word.
  constexpr int kExponent = 127 + 24;
  const Expr factors = bitcast((kExponent - byte_shifts(builder_, count)) << 23, DType::F32);
  for (int group = 0; group < groups_; ++group) {
    const Index within = builder_.lanes(count) + (int64_t{group} * count);
    const Expr x = builder_.load(fusion_.operands[0].buffer, first + within);
    builder_.store(elements_, element_at(place, within), format_.codes.is_signed ? x : x * factors);
    const Expr total = sum_of_lanes(x) * kMagnification;
    if (format_.has_minimum) builder_.store(totals_, group_at(place, group), total);
    if (format_.codes.zero != 0) {
      builder_.store(starts_, group_at(place, group), total * -format_.codes.zero);
    }
  }
}

void CodeTile::stage_integers(const Place& place, const Index& first) const {
  const int left = fusion_.operands[0].buffer;
  // As integers, magnitudes are in order and NaN is the greatest.
  const Expr magnitudes =
      bitcast(abs(builder_.load(left, first + builder_.lanes(kSpan))), DType::I32);
  const Expr peak =
      bitcast(reduce_lanes(magnitudes, [](Expr a, Expr b) { return max(a, b); }), DType::F32);
  Expr step = peak / kLargestCode;
  if (fusion_.operands.size() > 3) {
    const compiler::StridedView& given = fusion_.operands[3];
    step = select(equal(peak, peak), builder_.load(given.buffer, given.offset), peak);
  }
  builder_.store(steps_, group_at(place, 0) / groups_, step);

  const int count = format_.group;
  for (int group = 0; group < groups_; ++group) {
    const Expr x = builder_.load(left, first + builder_.lanes(count) + (int64_t{group} * count));
    const Expr steps = round(x / select(equal(step, 0), 1, step));
    const Expr codes = convert(min(max(steps, -kLargestCode), kLargestCode), DType::I32);
    const Expr words = in_words(codes);
    for (int quad = 0; quad < count / 4; ++quad) {
      builder_.store(elements_, element_at(place, (group * count / 4) + quad),
                     extract(words, 4 * quad));
    }
    const Expr total = sum_of_lanes(codes);
    if (format_.has_minimum) {
      builder_.store(totals_, group_at(place, group), convert(total, DType::F32) * step);
    }
    if (format_.codes.zero != 0) {
      builder_.store(starts_, group_at(place, group), total * -format_.codes.zero);
    }
  }
}

std::vector<Expr> CodeTile::multiply(const Index& slot, int height, const Index& panel) const {
  const std::vector<Expr> zeros(height, builder_.constant({DType::F32, lanes_}, 0));
  const std::vector<kernel::Variable> tile(zeros.begin(), zeros.end());
  const int parts = format_.elements() / kSpan;
  builder_.loop(0, depth_ / format_.elements(), [&](const Index& block) {
    const BlockDecoder decoder(builder_, fusion_, panel, block, builder_.lanes(lanes_));
    builder_.loop(0, parts, [&](const Index& part) {
      prefetch(panel, block, part);
      std::vector<Place> places;
      for (int row = 0; row < height; ++row) places.push_back({slot + row, (block * parts) + part});
      for (int group = 0; group < groups_; ++group) {
        const Index in_block = (part * groups_) + group;
        const Index quad = in_block * (format_.group / 4);
        const std::vector<Expr> sums = rounds_ ? integer_sums(decoder, quad, places, group)
                                               : float_sums(decoder, quad, places, group);
        for (int row = 0; row < height; ++row) {
          Expr total = fma(decoder.scale(in_block), sums[row], tile[row].get());
          if (format_.has_minimum) {
            const Expr elements = builder_.load(totals_, group_at(places[row], group));
            total = fma(decoder.addend(in_block), elements, total);
          }
          tile[row].set(total);
        }
      }
    });
  });
  std::vector<Expr> results;
  results.reserve(tile.size());
  for (const kernel::Variable& row : tile) {
    results.push_back(rounds_ ? row.get() : row.get() * (1 / kMagnification));
  }
  return results;
}

std::vector<Expr> CodeTile::float_sums(const BlockDecoder& decoder, const Index& quad,
                                       const std::vector<Place>& places, int group) const {
  // A single row has too few sums to keep the multipliers busy, unless each is cut in two.
  const std::size_t chains = places.size() == 1 ? 2 : 1;
  std::vector<Expr> sums(places.size() * chains);
  for (std::size_t row = 0; row < places.size() && format_.codes.zero != 0; ++row) {
    sums[row * chains] = builder_.load(starts_, group_at(places[row], group));
  }
  for (int i = 0; i < format_.group; ++i) {
    const int shift = 8 * (i % 4);
    const Expr word = decoder.codes(quad + (i / 4));
    const Expr bits = format_.codes.is_signed ? (word << (24 - shift)) & (int64_t{0xFF} << 24)
                                              : word & (int64_t{0xFF} << shift);
    const Expr code = convert(bitcast(bits, DType::I32), DType::F32);
    for (std::size_t row = 0; row < places.size(); ++row) {
      const Expr x = builder_.load(elements_, element_at(places[row], (group * format_.group) + i));
      Expr& sum = sums[(row * chains) + (i % chains)];
      sum = sum ? fma(code, x, sum) : code * x;
    }
  }
  if (chains == 2) return {sums[0] + sums[1]};
  return sums;
}

std::vector<Expr> CodeTile::integer_sums(const BlockDecoder& decoder, const Index& quad,
                                         const std::vector<Place>& places, int group) const {
  const int quads = format_.group / 4;
  const bool is_signed = format_.codes.is_signed;
  // How many quads an i16 can sum two products of.
  const int largest_pair = 2 * kLargestCode * (is_signed ? 128 : (1 << format_.codes.bits()) - 1);
  const int narrow_quads = std::numeric_limits<std::int16_t>::max() / largest_pair;
  const Expr narrow_zero = builder_.constant({DType::I16, 2 * lanes_}, 0);

  std::vector<Expr> sums(places.size(), builder_.constant({DType::I32, lanes_}, 0));
  std::vector<Expr> narrow(places.size(), narrow_zero);
  for (int i = 0; i < quads; ++i) {
    const Expr codes = decoder.codes(quad + i);
    for (std::size_t row = 0; row < places.size(); ++row) {
      const Expr x =
          splat(builder_.load(elements_, element_at(places[row], (group * quads) + i)), lanes_);
      Expr& sum = has_byte_dot_ ? sums[row] : narrow[row];
      sum = builder_.emit(
          {Opcode::ByteDot, sum.type(), {codes.id(), x.id(), sum.id()}, is_signed ? 1 : 0});
      if (has_byte_dot_ || ((i + 1) % narrow_quads != 0 && i + 1 < quads)) continue;
      sums[row] =
          builder_.emit({Opcode::AddPairs, sums[row].type(), {sum.id(), sums[row].id(), -1}});
      sum = narrow_zero;
    }
  }
  for (std::size_t row = 0; row < places.size(); ++row) {
    if (format_.codes.zero != 0) {
      sums[row] = sums[row] + builder_.load(starts_, group_at(places[row], group));
    }
    sums[row] =
        convert(sums[row], DType::F32) * builder_.load(steps_, group_at(places[row], 0) / groups_);
  }
  return sums;
}

/// Each span fetches its share of what lies ahead, in this panel or the next.
void CodeTile::prefetch(const Index& panel, const Index& block, const Index& part) const {
  const int parts = format_.elements() / kSpan;
  const auto fetch = [&](const compiler::StridedView& view) {
    const int64_t line = kCacheLineBytes / size_bytes(view.type.dtype);
    const int64_t per_block = view.type.shape[2] * lanes_;
    const int64_t share = divide_up(per_block, parts);
    const int64_t ahead = divide_up(kBytesAhead, int64_t{format_.bytes()} * lanes_) * per_block;
    for (int64_t offset = 0; offset < share; offset += line) {
      builder_.prefetch(view.buffer,
                        view.at({panel, block, 0, 0}) + (part * share) + ahead + offset);
    }
  };
  fetch(fusion_.operands[1]);
  fetch(fusion_.operands[2]);
}

}  // namespace adjoin::cpu
