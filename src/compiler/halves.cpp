#include "compiler/halves.hpp"

#include "base/dtype_info.hpp"
#include "compiler/passes/inspect.hpp"
#include "ops/primitives.hpp"

namespace adjoin::compiler {
namespace {

std::vector<TensorType> infer_check(const ir::OpDef& /*op*/, std::span<const TensorType> operands,
                                    const ir::Attributes& /*attributes*/) {
  return {operands.front()};
}

// Without a rule to evaluate them, they keep a constant from being folded to infinity.
constexpr ir::OpDef kCheckF16{
    .name = "check_f16_range", .family = ir::Family::Elementwise, .infer = infer_check};
constexpr ir::OpDef kCheckBF16{
    .name = "check_bf16_range", .family = ir::Family::Elementwise, .infer = infer_check};

}  // namespace

bool is_widening(const Graph& graph, const ir::Node& node) {
  return node.op == &ops::kConvert && node.results[0].dtype == DType::F32 &&
         is_half(ir::type_of(graph, node.operands[0]).dtype);
}

bool is_narrowing(const Graph& graph, const ir::Node& node) {
  return node.op == &ops::kConvert && is_half(node.results[0].dtype) &&
         ir::type_of(graph, node.operands[0]).dtype == DType::F32;
}

Value as_stored(const Value& value) {
  const Viewed viewed(value);
  if (!is_widening(value.graph(), ir::node_of(viewed.base()))) return {};
  return viewed.of(ir::operand_of(viewed.base(), 0));
}

const ir::OpDef& range_check(DType half) { return half == DType::F16 ? kCheckF16 : kCheckBF16; }

bool is_range_check(const ir::OpDef* op) { return op == &kCheckF16 || op == &kCheckBF16; }

}  // namespace adjoin::compiler
