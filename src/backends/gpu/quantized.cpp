#include "backends/gpu/quantized.hpp"

#include <bit>

namespace adjoin::gpu {

using kernel::Expr;
using kernel::Index;

WeightQuad::WeightQuad(kernel::Builder& builder, const compiler::Fusion& fusion, const Index& quad,
                       const Index& vector, int lanes)
    : format_(format_of(fusion.attributes.dtype("format"))),
      decoder_(builder, fusion, vector / (kPanelColumns / lanes), quad / (format_.elements() / 4),
               (vector % (kPanelColumns / lanes) * lanes) + builder.lanes(lanes)),
      group_(quad % (format_.elements() / 4) / (format_.group / 4)),
      codes_(decoder_.codes(quad % (format_.elements() / 4))) {
  if (format_.codes.is_signed) codes_ = codes_ ^ int64_t { 0x80808080 };
}

Expr WeightQuad::weight(int i) const {
  return format_.has_minimum ? fma(scale(), number(i), decoder_.addend(group_))
                             : scale() * number(i);
}

/// A GPU converts integers slowly. So the code becomes the last digits of a float in which those
/// count ones, and a subtraction takes its leading digit off.
Expr WeightQuad::number(int i) const {
  constexpr float kLeading = 0x1p23;
  const Expr code = (codes_ >> (8 * i)) & 0xFF;
  const Expr digits = bitcast(code | int64_t{std::bit_cast<std::uint32_t>(kLeading)}, DType::F32);
  return digits - (double{kLeading} + (format_.codes.is_signed ? 128 : format_.codes.zero));
}

}  // namespace adjoin::gpu
