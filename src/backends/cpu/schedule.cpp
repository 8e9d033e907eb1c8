#include "backends/cpu/schedule.hpp"

#include "backends/cpu/schedules/attention.hpp"
#include "backends/cpu/schedules/product.hpp"
#include "backends/cpu/schedules/quantized_product.hpp"
#include "backends/cpu/schedules/regions.hpp"
#include "backends/cpu/schedules/selective_scan.hpp"
#include "backends/cpu/schedules/sparse.hpp"
#include "backends/cpu/schedules/staged_rows.hpp"
#include "backends/cpu/schedules/vectors.hpp"
#include "backends/cpu/schedules/winograd.hpp"
#include "base/dtype_info.hpp"
#include "compiler/block_panels.hpp"
#include "compiler/halves.hpp"
#include "compiler/passes/inspect.hpp"
#include "compiler/sequences.hpp"
#include "compiler/sparse_rows.hpp"
#include "compiler/substitution.hpp"
#include "nn/composites.hpp"
#include "ops/primitives.hpp"
#include "ops/quantized_product.hpp"

namespace adjoin::cpu {
namespace {

/// A matrix product with fewer multiplications is better fused with its neighbours.
constexpr int64_t kFewestProducts = 512;

/// Enough to repay a merge's first search, and to be worth a task.
constexpr int64_t kWalkedPerTask = 4096;

/// Whether `matrix` is a large weight. Packing it costs a run nothing, makes a single row's walk
/// one stream, and gives it the form that programs with more rows share.
bool is_worth_packing_early(const Value& matrix) {
  constexpr int64_t kFewestElements = 1 << 16;
  return matrix.size() >= kFewestElements && compiler::is_weight(matrix);
}

/// Any other anchor's kernel has all its extents in its code.
bool takes_dynamic_extents(const ir::OpDef* anchor) {
  return anchor == nullptr || anchor == &ops::kDot || anchor == &kPackedDot ||
         anchor == &kWindowedDot || compiler::reads_panels(anchor) || anchor == &nn::kAttention;
}

void schedule_walks(Builder& builder, const compiler::Fusion& fusion, const Target& target) {
  const compiler::Walks walks = compiler::walks_of(
      fusion, {.lanes = target.lanes(fusion.operands[0].type.dtype), .records = kWalkedPerTask});
  parallel_loop(builder, walks.count, divide_up(kWalkedPerTask, walks.length),
                [&](const Index& walk) { walks.emit(builder, walk); });
}

}  // namespace

bool claims(const ir::Call& call) {
  if (&call.op == &nn::kAttention || &call.op == &nn::kAttentionGradient) return true;
  if (compiler::is_selective_scan(call.op)) return true;
  if (ops::is_quantized_product(&call.op) || &call.op == &ops::kQuantizedDotBack) return true;
  if (&call.op != &ops::kDot || !is_float(call.operands[0].dtype())) return false;
  // Packing pays only for an operand that is used more than once, so not beside a vector.
  const int64_t rows = call.operands[0].extent(-2);
  const int64_t depth = call.operands[0].extent(-1);
  const int64_t columns = call.operands[1].extent(-1);
  if (rows == 1) return depth > 1 && columns > 1 && is_worth_packing_early(call.operands[1]);
  return depth > 1 && columns > 1 && rows * depth >= divide_up(kFewestProducts, columns);
}

Graph lay_out(const Graph& graph, const Target& target) {
  const auto cuts = [&](const nn::ScanExtents& extents, DType dtype) {
    return scan_cuts(extents, dtype, target);
  };
  const Graph with_panels = lay_out_quantized_products(graph, target);
  return pack_products(compiler::with_scan_anchors(with_panels, cuts), target);
}

bool reads_in_place(const ir::OpDef& anchor, std::size_t operand,
                    const compiler::StridedView& view) {
  if (compiler::is_sparse(&anchor)) return is_sparse_operand(view);
  if ((compiler::reads_panels(&anchor) || &anchor == &kStageRows) && operand == 0) {
    return view.type.dtype == DType::F32 && view.strides.back() == 1;
  }
  if (&anchor == &ops::kDot) {
    return !is_half(view.type.dtype) && (view.strides.back() == 1 || view.strides.end()[-2] == 1);
  }
  if (&anchor == &kWinogradDot) return operand == 2 || view.strides.back() == 1;
  if (&anchor != &kPackedDot && &anchor != &kWindowedDot) return true;
  if (operand == 0 && is_half(view.type.dtype) && view.type.shape.back() > kDeepestWidened) {
    return false;
  }
  return view.strides.back() == 1 &&
         (operand == 0 || view.strides.end()[-2] == view.type.shape.back());
}

compiler::ReductionLimits reduction_limits() {
  return {.row = kLongestRow, .row_piece = 8192, .column = kLongestColumn};
}

kernel::Kernel schedule(const compiler::Fusion& given, const Target& target) {
  const std::optional<compiler::Fusion> dynamic =
      takes_dynamic_extents(given.anchor) ? compiler::with_dynamic_axes(given) : std::nullopt;
  const compiler::Fusion& fusion = dynamic ? *dynamic : given;
  Builder builder(fusion.buffers);
  if (fusion.anchor == &ops::kDot) {
    schedule_staged_product(builder, fusion, target);
  } else if (fusion.anchor == &kPackedDot || fusion.anchor == &kWindowedDot) {
    schedule_product(builder, fusion, target);
  } else if (fusion.anchor == &kStageRows) {
    schedule_staged_rows(builder, fusion);
  } else if (compiler::reads_panels(fusion.anchor)) {
    schedule_quantized_product(builder, fusion, target);
  } else if (fusion.anchor == &kWinogradDot) {
    schedule_winograd(builder, fusion, target);
  } else if (fusion.anchor == &nn::kAttention) {
    schedule_attention(builder, fusion, target);
  } else if (fusion.anchor == &nn::kAttentionGradient) {
    schedule_attention_gradient(builder, fusion, target);
  } else if (compiler::is_scan_anchor(fusion.anchor)) {
    schedule_selective_scan(builder, fusion, target);
  } else if (fusion.anchor == &compiler::kSubstitution) {
    compiler::emit_substitution(builder, fusion, 1);
  } else if (compiler::is_walked(fusion.anchor)) {
    schedule_walks(builder, fusion, target);
  } else if (compiler::is_sparse(fusion.anchor)) {
    schedule_sparse(builder, fusion, target);
  } else if (fusion.region.has_row) {
    schedule_rows(builder, fusion.region, target);
  } else if (const std::optional<int> axis = transposed_axis(builder, fusion.region)) {
    schedule_transposition(builder, fusion.region, *axis);
  } else {
    schedule_map(builder, fusion.region, target);
  }
  return builder.finish();
}

}  // namespace adjoin::cpu
