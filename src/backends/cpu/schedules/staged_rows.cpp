#include "backends/cpu/schedules/staged_rows.hpp"

#include "backends/cpu/schedules/square.hpp"
#include "base/block_formats.hpp"
#include "ops/quantized_product.hpp"

namespace adjoin::cpu {
namespace {

using ops::kLargestCode;
using ops::kSpan;

constexpr int64_t kSpansPerTask = 256;

std::vector<TensorType> infer_staged(const ir::OpDef& /*op*/, std::span<const TensorType> operands,
                                     const ir::Attributes& attributes) {
  const int64_t rows = operands[0].shape[0];
  const int64_t depth = operands[0].shape[1];
  const TensorType facts{{rows, depth / format_of(attributes.dtype("format")).group * kGroupFacts}};
  if (attributes.integer("rounds") == 0) return {operands[0], facts};
  return {{{rows, depth / 4}, DType::U32}, facts};
}

Expr sum_of_lanes(Expr x) {
  return reduce_lanes(x, [](Expr a, Expr b) { return a + b; });
}

/// The first bit of each lane's byte, if four neighbours share a word.
Expr byte_shifts(Builder& builder, int lanes) {
  return convert(builder.value(builder.lanes(lanes) % 4 * 8), DType::I32);
}

/// Each lane gets the word whose bytes are its own and its three neighbours' codes.
Expr in_words(Expr codes) {
  Expr word = (codes & 0xFF) << byte_shifts(codes.builder(), codes.lanes());
  for (const int mask : {1, 2}) word = word | exchanged(word, mask);
  return bitcast(word, DType::U32);
}

/// One span of one row.
class Span {
 public:
  Span(Builder& builder, const compiler::Fusion& fusion, Index row, const Index& span)
      : builder_(builder),
        fusion_(fusion),
        format_(format_of(fusion.attributes.dtype("format"))),
        row_(std::move(row)),
        first_(span * kSpan) {}

  void stage_floats() const {
    const int count = format_.group;
    // The exponent of kMagnification, less that of each code's place. A signed code is moved to
    // the top of its word.
    constexpr int kExponent = 127 + 24;
    const Expr factors = bitcast((kExponent - byte_shifts(builder_, count)) << 23, DType::F32);
    for (int start = 0; start < kSpan; start += count) {
      const Expr x = load(start, count);
      store_elements(first_ + start + builder_.lanes(count),
                     format_.codes.is_signed ? x : x * factors);
      const Expr total = sum_of_lanes(x) * kMagnification;
      store_fact(start, GroupFact::Start, total * -format_.codes.zero);
      store_fact(start, GroupFact::Total, total);
    }
  }

  void stage_integers() const {
    const int count = format_.group;
    const Expr step = this->step();
    for (int start = 0; start < kSpan; start += count) {
      const Expr steps = round(load(start, count) / select(equal(step, 0), 1, step));
      const Expr codes = convert(min(max(steps, -kLargestCode), kLargestCode), DType::I32);
      const Expr words = in_words(codes);
      for (int i = 0; i < count; i += 4)
        store_elements((first_ + start + i) / 4, extract(words, i));
      const Expr total = sum_of_lanes(codes);
      store_fact(start, GroupFact::Start, bitcast(total * -format_.codes.zero, DType::F32));
      store_fact(start, GroupFact::Total, convert(total, DType::F32) * step);
      store_fact(start, GroupFact::Step, step);
    }
  }

 private:
  Expr load(int start, int count) const {
    const compiler::StridedView& rows = fusion_.operands[0];
    return builder_.load(rows.buffer, rows.at({row_, first_ + start + builder_.lanes(count)}));
  }

  /// NaN if an element is, since the codes cannot say so.
  Expr step() const {
    // As integers, magnitudes are in order and NaN is the greatest.
    const Expr magnitudes = bitcast(abs(load(0, kSpan)), DType::I32);
    const Expr peak =
        bitcast(reduce_lanes(magnitudes, [](Expr a, Expr b) { return max(a, b); }), DType::F32);
    if (fusion_.operands.size() == 1) return peak / kLargestCode;
    const compiler::StridedView& given = fusion_.operands[1];
    return select(equal(peak, peak), builder_.load(given.buffer, given.offset), peak);
  }

  void store_elements(const Index& place, Expr value) const {
    builder_.store(fusion_.results[0].buffer, fusion_.results[0].at({row_, place}), value);
  }

  void store_fact(int start, GroupFact fact, Expr value) const {
    const Position position = {row_, fact_at((first_ + start) / format_.group, fact)};
    builder_.store(fusion_.results[1].buffer, fusion_.results[1].at(position), value);
  }

  Builder& builder_;
  const compiler::Fusion& fusion_;
  const BlockFormat& format_;
  Index row_;
  Index first_;
};

}  // namespace

const ir::OpDef kStageRows{.name = "stage_rows", .infer = infer_staged};

void schedule_staged_rows(Builder& builder, const compiler::Fusion& fusion) {
  const Shape& shape = fusion.operands[0].type.shape;
  const int64_t spans = shape[1] / kSpan;
  const kernel::Buffer& source = fusion.buffers[fusion.operands[0].buffer];
  const bool is_dynamic =
      source.fixed_span > 0 && source.elements < kernel::kMostDynamicElements && shape[0] > 1;
  const Extent rows = is_dynamic ? Extent::dynamic(builder, shape[0]) : shape[0];
  parallel_loop(builder, rows, divide_up(kSpansPerTask, spans), [&](const Index& row) {
    builder.loop(0, spans, [&](const Index& number) {
      const Span span(builder, fusion, row, number);
      if (fusion.attributes.integer("rounds") != 0) {
        span.stage_integers();
      } else {
        span.stage_floats();
      }
    });
  });
}

}  // namespace adjoin::cpu
