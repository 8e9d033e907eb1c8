#include "backends/gpu/schedule.hpp"

#include "adjoin/ops.hpp"
#include "backends/gpu/attention.hpp"
#include "backends/gpu/attention_thin.hpp"
#include "backends/gpu/fourier.hpp"
#include "backends/gpu/product_large.hpp"
#include "backends/gpu/product_thin.hpp"
#include "backends/gpu/quantized.hpp"
#include "backends/gpu/regions.hpp"
#include "backends/gpu/selective_scan.hpp"
#include "backends/gpu/sparse.hpp"
#include "backends/gpu/threads.hpp"
#include "base/fail.hpp"
#include "compiler/sequences.hpp"
#include "compiler/sparse_rows.hpp"
#include "compiler/substitution.hpp"
#include "ir/rewrite.hpp"
#include "nn/composites.hpp"
#include "ops/primitives.hpp"
#include "ops/quantized_product.hpp"

namespace adjoin::gpu {
namespace {

/// Leaves room below 2^31 for the idle threads of a last workgroup or tile.
constexpr int64_t kNarrowLimit = int64_t{1} << 30;

bool is_narrow(kernel::Range range) {
  return range.low > -kNarrowLimit && range.high < kNarrowLimit;
}

/// Whether the index, and every dividend within it, is narrow.
bool is_narrow(const kernel::Index& index) {
  return is_narrow(index.range()) &&
         std::all_of(index.summands().begin(), index.summands().end(), [](const auto& summand) {
           return is_narrow(summand.atom->range) && is_narrow(summand.atom->operand);
         });
}

/// GPUs emulate 64-bit integers, so offsets are 32-bit where they can be.
DType index_type(const compiler::Fusion& fusion) {
  bool narrow = true;
  const auto check = [&](const compiler::Region& region) {
    narrow &= element_count(region.extents) < kNarrowLimit;
    region.for_each_index([&](const kernel::Index& index) { narrow &= is_narrow(index); });
  };
  check(fusion.region);
  if (fusion.prologue) check(*fusion.prologue);
  std::ranges::for_each(fusion.companions, check);
  for (const kernel::Buffer& buffer : fusion.buffers) narrow &= buffer.elements < kNarrowLimit;
  for (const compiler::StridedView& operand : fusion.operands) {
    for (const int64_t extent : operand.type.shape) narrow &= extent < kNarrowLimit;
  }
  return narrow ? DType::I32 : DType::I64;
}

void emit_region(kernel::Builder& builder, const compiler::Region& region, const Target& target) {
  if (!reduces(region) && !region.accumulates()) {
    emit_elements(builder, region, target);
  } else if (!reduces(region) && region.stores.size() == 1) {
    emit_scatter(builder, region, target);
  } else {
    emit_rows(builder, region, target);
  }
}

/// A thread takes one walk. Short merges keep many threads busy.
void emit_walks(kernel::Builder& builder, const compiler::Fusion& fusion) {
  const compiler::Walks walks = compiler::walks_of(fusion, {.records = 8});
  const Share share(builder, thread_among(builder, walks.count), walks.count);
  builder.when(share.is_real, [&] { walks.emit(builder, share.item); });
}

std::vector<TensorType> infer_gradient_part(const ir::OpDef& /*op*/,
                                            std::span<const TensorType> operands,
                                            const ir::Attributes& attributes) {
  const int64_t part = attributes.integer("part");
  const bool is_statistics = static_cast<GradientPart>(part) == GradientPart::Statistics;
  TensorType result = operands[is_statistics ? 0 : part - 1];
  result.shape[1] = operands[0].shape[1];
  if (is_statistics) result.shape[3] = kStatistics;
  return {result};
}

constexpr ir::OpDef kGradientPart{.name = "attention_gradient_part",
                                  .infer = infer_gradient_part,
                                  .precision_class = ir::PrecisionClass::Product};

Value gradient_in_parts(const ir::Call& call) {
  std::vector<Value> operands(call.operands.begin(), call.operands.end());
  const auto apply = [&](GradientPart part) {
    const ir::Attributes& given = call.attributes;
    return ir::apply(kGradientPart, operands,
                     {{"scale", given.real("scale")},
                      {"before", given.integer("before")},
                      {"after", given.integer("after")},
                      {"has_bias", given.integer("has_bias")},
                      {"has_mask", given.integer("has_mask")},
                      {"has_offset", given.integer("has_offset")},
                      {"part", static_cast<int64_t>(part)}});
  };
  operands.push_back(apply(GradientPart::Statistics));
  std::vector<Value> shares;
  for (const GradientPart part :
       {GradientPart::Queries, GradientPart::Keys, GradientPart::Values}) {
    shares.push_back(reshape(apply(part), {operands[0].extent(0), operands[0].extent(1), -1}));
  }
  return concat(shares, 2);
}

/// The parts do nearly twice the products of the decomposition, and so are kept for scores that
/// would take much more memory than the operands do.
bool has_many_scores(const Value& q, const Value& v) {
  return q.extent(2) * v.extent(2) > 2 * (q.extent(2) + v.extent(2)) * (q.extent(3) + v.extent(3));
}

}  // namespace

bool claims(const ir::Call& call, const Target& target) {
  if (&call.op == &ops::kDot) {
    return is_blocked_product(call.operands[0].type(), call.operands[1].type());
  }
  if (&call.op == &ops::kQuantizedDot) return true;
  if (compiler::is_selective_scan(call.op)) return scan_fits(call, target);
  if (&call.op == &nn::kAttentionGradient) {
    return has_many_scores(call.operands[0], call.operands[2]) &&
           attention_gradient_fits(call.operands[0].type(), call.operands[2].type(), target);
  }
  return &call.op == &nn::kAttention &&
         attention_fits(call.operands[0].type(), call.operands[2].type(), target);
}

Graph lay_out(const Graph& graph, const Target& target) {
  const Graph packed =
      compiler::pack_quantized_products(graph, [](const ir::Call&) { return kPanelColumns; });
  const Graph scanned =
      compiler::with_scan_anchors(packed, [&](const nn::ScanExtents& extents, DType dtype) {
        return scan_cuts(extents, dtype, target);
      });
  return ir::rewrite(
      scanned, [&](const Graph&, ir::NodeId, const ir::Call& call) -> ir::Replacement {
        if (&call.op == &nn::kAttentionGradient) return {{gradient_in_parts(call)}};
        const Value joined = &call.op == &nn::kAttention ? attention_in_pieces(call, target)
                                                         : with_earlier_passes(call, target);
        return joined ? ir::Replacement({joined}) : std::nullopt;
      });
}

compiler::ReductionLimits reduction_limits() {
  return {.row = 32768, .row_piece = 4096, .column = kLongestLoneRow};
}

kernel::Kernel schedule(const compiler::Fusion& fusion, const Target& target) {
  kernel::Builder builder(fusion.buffers, index_type(fusion));
  if (as_block_product(fusion, target)) return finish_block_product(builder, fusion, target);
  if (compiler::is_walked(fusion.anchor)) {
    emit_walks(builder, fusion);
  } else if (fusion.anchor == &kJoinedPasses) {
    emit_joined_passes(builder, fusion, target);
  } else if (as_thin_product(fusion, target)) {
    emit_thin_product(builder, fusion, target);
  } else if (fusion.anchor == &ops::kDot || fusion.anchor == &compiler::kPanelDot) {
    emit_product(builder, fusion, exact_route(fusion, target), target);
  } else if (compiler::is_sparse(fusion.anchor)) {
    emit_sparse(builder, fusion, target);
  } else if (compiler::is_scan_anchor(fusion.anchor)) {
    emit_selective_scan(builder, fusion, target);
  } else if (fusion.anchor == &compiler::kSubstitution) {
    compiler::emit_substitution(builder, fusion, target.workgroup_threads);
  } else if (fusion.anchor == &kGradientPart) {
    emit_gradient_part(builder, fusion, target);
  } else if (is_thin_attention(fusion)) {
    emit_thin_attention(builder, fusion, target);
  } else if (fusion.anchor != nullptr) {
    ensure(fusion.anchor == &nn::kAttention, "a GPU schedule's anchor is one that it claimed");
    if (!emit_attention_in_registers(builder, fusion, target) &&
        !emit_attention_in_tiles(builder, fusion, target)) {
      emit_attention(builder, fusion, target);
    }
  } else if (!fusion.companions.empty()) {
    emit_companions(builder, fusion, target);
  } else {
    emit_region(builder, compiler::with_merged_axes(fusion.region), target);
  }
  return builder.finish();
}

kernel::Kernel schedule_product(const compiler::Fusion& fusion, ProductRoute route,
                                const Target& target) {
  kernel::Builder builder(fusion.buffers, index_type(fusion));
  emit_product(builder, fusion, route, target);
  return builder.finish();
}

}  // namespace adjoin::gpu
