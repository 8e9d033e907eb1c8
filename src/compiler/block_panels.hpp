// How a product's kernel reads a quantised matrix, on any device.
//
// A back end claims `ops::kQuantizedDot`, calls `pack_quantized_products` in `lay_out`, and
// schedules `kPanelDot` with a BlockDecoder. Packing only moves whole words, and so keeps the size.
// It leaves every access aligned, and has neighbouring lanes or threads, which stand for
// neighbouring columns of the result, read neighbouring words.
#pragma once

#include <functional>

#include "base/block_formats.hpp"
#include "compiler/fusion.hpp"
#include "kernel/builder.hpp"

namespace adjoin::compiler {

/// (f32 [m, k], u32 [panels, blocks, words, lanes], f16 [panels, blocks, halves, lanes], then the
/// step if there is one) gives f32 [m, columns]. Column `panel * lanes + lane` has a row of blocks,
/// each as its words and its halves: see BlockFormat. The last panel is padded with zeros.
/// Attributes: `format`, `columns`, and `rounds`, which is 1 if it was an `int8_dot`.
extern const ir::OpDef kPanelDot;

/// The same for a `quantized_dot_back`, for a back end that claims it: the panels' lanes are then
/// along the depth, and each block along the columns.
extern const ir::OpDef kPanelDotBack;

inline bool reads_panels(const ir::OpDef* op) { return op == &kPanelDot || op == &kPanelDotBack; }

/// Whether a node is a product that `pack_quantized_products` replaces.
bool has_quantized_products(const Graph& graph);

/// Replaces each `quantized_dot` and `int8_dot` by a `kPanelDot` with `lanes_for` it, and each
/// `quantized_dot_back` by a `kPanelDotBack`. Rows that are looked up in such a matrix, as tied
/// embeddings are, come from its panels too, so that it is held once.
Graph pack_quantized_products(const Graph& graph,
                              const std::function<int64_t(const ir::Call&)>& lanes_for);

/// Decodes one block of one column, or of a vector of columns if `lane` is a vector. An index may
/// be unknown, but constants give shorter code. Asking twice emits nothing new.
class BlockDecoder {
 public:
  /// The anchor of `fusion` is one of the two above.
  BlockDecoder(kernel::Builder& builder, const Fusion& fusion, Index panel, Index block,
               Index lane);

  /// The f32 that `dequantize` gives for element `i`.
  kernel::Expr weight(const Index& i) const;

  // The parts of a weight, which is `scale * (code - format.codes.zero) + addend`.

  /// A u32 whose bytes are the codes of elements `4 * quad` and on, the first one lowest. They are
  /// below `2^format.codes.bits()`, and in two's complement if `format.codes.is_signed`.
  kernel::Expr codes(const Index& quad) const;
  /// The f32 for elements `group * format.group` and on.
  kernel::Expr scale(const Index& group) const;
  /// Likewise. Only for a format that has a minimum.
  kernel::Expr addend(const Index& group) const;

 private:
  kernel::Expr half(int number) const;
  /// The bits from `position` on, moved to bit `target` and masked.
  kernel::Expr bits_at(const Index& position, int target, std::uint32_t mask) const;
  kernel::Expr four_fields(const BitField& field, const Index& quad, int target) const;
  kernel::Expr number(const PackedIntegers& packed, const Index& i) const;

  kernel::Builder& builder_;
  const BlockFormat& format_;
  const StridedView& words_;
  const StridedView& halves_;
  Index panel_;
  Index block_;
  Index lane_;
};

}  // namespace adjoin::compiler
