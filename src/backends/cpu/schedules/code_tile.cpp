#include "backends/cpu/schedules/code_tile.hpp"

#include <algorithm>
#include <limits>

#include "backends/cpu/schedules/staged_rows.hpp"
#include "compiler/block_panels.hpp"
#include "ops/quantized_product.hpp"

namespace adjoin::cpu {
namespace {

using compiler::BlockDecoder;
using kernel::Opcode;
using ops::kSpan;

/// How far ahead of their use a panel's words are fetched.
constexpr int64_t kBytesAhead = 1024;
/// How many registers of sums it takes to keep the multipliers busy.
constexpr int kFewestSums = 4;

class CodeProduct {
 public:
  CodeProduct(Builder& builder, const compiler::Fusion& fusion, const Target& target,
              const CodeTile& tile)
      : builder_(builder),
        fusion_(fusion),
        format_(format_of(fusion.attributes.dtype("format"))),
        rounds_(fusion.attributes.integer("rounds") != 0),
        has_byte_dot_(target.has_byte_dot),
        chains_(std::max(1, kFewestSums * target.lanes(DType::F32) / (tile.height * tile.lanes))),
        tile_(tile) {}

  std::vector<Expr> multiply() const {
    const std::vector<Expr> zeros(tile_.height, builder_.constant({DType::F32, tile_.lanes}, 0));
    const std::vector<kernel::Variable> totals(zeros.begin(), zeros.end());
    const int64_t blocks_ahead =
        divide_up(kBytesAhead, format_.bytes() * fusion_.operands[1].type.shape.back());
    builder_.loop(0, fusion_.operands[1].type.shape[1], [&](const Index& block) {
      const BlockDecoder decoder(builder_, fusion_, tile_.panel, block,
                                 tile_.first_lane + builder_.lanes(tile_.lanes));
      builder_.loop(0, format_.elements() / kSpan, [&](const Index& span) {
        prefetch_span(builder_, fusion_, tile_.panel, block + blocks_ahead, span);
        for (int start = 0; start < kSpan; start += format_.group) {
          const Index within = (span * kSpan) + start;
          add_group({decoder, within, (block * format_.elements()) + within}, totals);
        }
      });
    });
    std::vector<Expr> results;
    results.reserve(totals.size());
    for (const kernel::Variable& row : totals) {
      results.push_back(rounds_ ? row.get() : row.get() * (1 / kMagnification));
    }
    return results;
  }

 private:
  /// The elements that share a scale.
  struct Group {
    const BlockDecoder& decoder;
    /// The first one's place in its block, and in its row.
    Index within;
    Index depth;
  };

  Expr element(int row, const Index& place) const {
    const compiler::StridedView& view = fusion_.operands.end()[-2];
    return builder_.load(view.buffer, view.at({tile_.first_row + row, place}));
  }

  Expr fact(int row, const Group& group, GroupFact fact) const {
    const compiler::StridedView& view = fusion_.operands.back();
    return builder_.load(
        view.buffer, view.at({tile_.first_row + row, fact_at(group.depth / format_.group, fact)}));
  }

  void add_group(const Group& group, const std::vector<kernel::Variable>& totals) const {
    const std::vector<Expr> sums = rounds_ ? integer_sums(group) : float_sums(group);
    const Index number = group.within / format_.group;
    for (int row = 0; row < tile_.height; ++row) {
      Expr total = fma(group.decoder.scale(number), sums[row], totals[row].get());
      if (format_.has_minimum) {
        total = fma(group.decoder.addend(number), fact(row, group, GroupFact::Total), total);
      }
      totals[row].set(total);
    }
  }

  // These two give, for each row, the sum of the codes less their zero, times the row's elements.

  std::vector<Expr> float_sums(const Group& group) const {
    std::vector<std::vector<Expr>> sums(chains_, std::vector<Expr>(tile_.height));
    for (int row = 0; row < tile_.height && format_.codes.zero != 0; ++row) {
      sums[0][row] = fact(row, group, GroupFact::Start);
    }
    for (int i = 0; i < format_.group; ++i) {
      const int shift = 8 * (i % 4);
      const Expr word = group.decoder.codes((group.within + i) / 4);
      const Expr bits = format_.codes.is_signed ? (word << (24 - shift)) & (int64_t{0xFF} << 24)
                                                : word & (int64_t{0xFF} << shift);
      const Expr code = convert(bitcast(bits, DType::I32), DType::F32);
      for (int row = 0; row < tile_.height; ++row) {
        const Expr x = element(row, group.depth + i);
        Expr& sum = sums[i % chains_][row];
        sum = sum ? fma(code, x, sum) : code * x;
      }
    }
    for (int chain = 1; chain < chains_; ++chain) {
      for (int row = 0; row < tile_.height; ++row) sums[0][row] = sums[0][row] + sums[chain][row];
    }
    return sums[0];
  }

  std::vector<Expr> integer_sums(const Group& group) const {
    const int quads = format_.group / 4;
    const bool is_signed = format_.codes.is_signed;
    const int largest_code = is_signed ? 128 : (1 << format_.codes.bits()) - 1;
    // How many pairs of products an i16 can sum.
    const int pairs =
        std::numeric_limits<std::int16_t>::max() / (2 * ops::kLargestCode * largest_code);
    const Expr narrow_zeros = builder_.constant({DType::I16, 2 * tile_.lanes}, 0);

    std::vector<Expr> sums(tile_.height, builder_.constant({DType::I32, tile_.lanes}, 0));
    std::vector<Expr> narrow(tile_.height, narrow_zeros);
    for (int quad = 0; quad < quads; ++quad) {
      const Expr codes = group.decoder.codes((group.within / 4) + quad);
      const bool widens = !has_byte_dot_ && ((quad + 1) % pairs == 0 || quad + 1 == quads);
      for (int row = 0; row < tile_.height; ++row) {
        const Expr x = splat(element(row, (group.depth / 4) + quad), tile_.lanes);
        Expr& sum = has_byte_dot_ ? sums[row] : narrow[row];
        sum = builder_.emit(
            {Opcode::ByteDot, sum.type(), {codes.id(), x.id(), sum.id()}, is_signed ? 1 : 0});
        if (!widens) continue;
        sums[row] =
            builder_.emit({Opcode::AddPairs, sums[row].type(), {sum.id(), sums[row].id(), -1}});
        sum = narrow_zeros;
      }
    }
    for (int row = 0; row < tile_.height; ++row) {
      if (format_.codes.zero != 0) {
        sums[row] = sums[row] + bitcast(fact(row, group, GroupFact::Start), DType::I32);
      }
      sums[row] = convert(sums[row], DType::F32) * fact(row, group, GroupFact::Step);
    }
    return sums;
  }

  Builder& builder_;
  const compiler::Fusion& fusion_;
  const BlockFormat& format_;
  bool rounds_;
  bool has_byte_dot_;
  /// Each f32 sum of a group is made in this many parts.
  int chains_;
  const CodeTile& tile_;
};

}  // namespace

void prefetch_span(Builder& builder, const compiler::Fusion& fusion, const Index& panel,
                   const Index& block, const Index& span) {
  const int64_t spans = block_size(fusion.attributes.dtype("format")) / kSpan;
  for (const compiler::StridedView* view : {&fusion.operands[1], &fusion.operands[2]}) {
    const Shape& shape = view->type.shape;
    const int64_t line = kCacheLineBytes / size_bytes(view->type.dtype);
    const int64_t share = divide_up(shape[2] * shape[3], spans);
    const Index first = kernel::flatten(Position{panel, block, 0, 0}, shape) + (span * share);
    for (int64_t offset = 0; offset < share; offset += line) {
      builder.prefetch(view->buffer, first + offset);
    }
  }
}

std::vector<Expr> multiply_code_tile(Builder& builder, const compiler::Fusion& fusion,
                                     const Target& target, const CodeTile& tile) {
  return CodeProduct(builder, fusion, target, tile).multiply();
}

}  // namespace adjoin::cpu
