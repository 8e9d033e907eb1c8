#include "compiler/selective_scan.hpp"

#include <array>
#include <map>
#include <numbers>

#include "adjoin/ops.hpp"
#include "compiler/elementwise.hpp"
#include "ir/rewrite.hpp"
#include "ops/primitives.hpp"

namespace adjoin::compiler {
namespace {

using At = nn::ScanOperand;
using kernel::Expr;
using Values = std::vector<Value>;
using Types = std::span<const TensorType>;

std::vector<TensorType> infer_forward(const ir::OpDef& /*op*/, Types operands,
                                      const ir::Attributes& attributes) {
  std::vector<TensorType> results;
  if (attributes.integer("has_y") != 0) results.push_back(operands[At::kX]);
  results.push_back(operands[At::kState]);
  if (const Shape& shape = attributes.integers("checkpoints"); !shape.empty()) {
    results.push_back({shape, operands[At::kState].dtype});
  }
  return results;
}

std::vector<TensorType> infer_backward(const ir::OpDef& /*op*/, Types operands,
                                       const ir::Attributes& attributes) {
  TensorType slices = operands[At::kB];
  slices.shape.insert(slices.shape.begin() + 1, attributes.integer("slices"));
  const TensorType& state = operands[At::kA];
  return {operands[At::kX], operands[At::kDelta], state, slices, slices, state};
}

/// Equal for a scan and for its gradient.
std::vector<std::uint64_t> primals_of(const ir::Node& node) {
  std::vector<std::uint64_t> key;
  for (const ir::Ref operand : std::span(node.operands).first(At::count(node.attributes))) {
    key.insert(key.end(), {operand.node, operand.result});
  }
  return key;
}

Values backward(const ir::Call& gradient, const Value& checkpoints, int64_t slices) {
  Values operands(gradient.operands.begin(), gradient.operands.end());
  operands[At::kState] = checkpoints;
  Values results =
      ir::apply_all(kScanBackward, operands, gradient.attributes.with("slices", slices));
  for (const std::size_t i : {At::kB, At::kC}) {
    results[i] = slices == 1 ? squeeze(results[i], {1}) : sum(results[i], {.axes = Axes{1}});
  }
  return results;
}

}  // namespace

constinit const ir::OpDef kScanForward = {.name = "selective_scan_forward",
                                          .infer = infer_forward,
                                          .precision_class = ir::PrecisionClass::Reduction};
constinit const ir::OpDef kScanBackward = {.name = "selective_scan_backward",
                                           .infer = infer_backward,
                                           .precision_class = ir::PrecisionClass::Reduction};

bool is_selective_scan(const ir::OpDef& op) {
  return &op == &nn::kSelectiveScan || &op == &nn::kSelectiveScanGradient;
}

Graph with_scan_anchors(const Graph& graph,
                        const std::function<ScanCuts(const nn::ScanExtents&, DType)>& cuts_for) {
  struct Wanted {
    bool y = false;
    bool checkpoints = false;
  };
  std::map<std::vector<std::uint64_t>, Wanted> wanted;
  const std::vector<bool> is_live = ir::live_nodes(graph);
  for (ir::NodeId id = 0; id < is_live.size(); ++id) {
    const ir::Node& node = ir::node_at(graph, id);
    if (!is_live[id] || !is_selective_scan(*node.op)) continue;
    Wanted& both = wanted[primals_of(node)];
    (node.op == &nn::kSelectiveScan ? both.y : both.checkpoints) = true;
  }
  if (wanted.empty()) return graph;

  const auto replace = [&](const Graph&, ir::NodeId id, const ir::Call& call) -> ir::Replacement {
    if (!is_selective_scan(call.op)) return std::nullopt;
    const Wanted both = wanted.at(primals_of(ir::node_at(graph, id)));
    const Value& x = call.operands[At::kX];
    const ScanCuts cuts = cuts_for({x.shape(), call.operands[At::kB].shape()}, x.dtype());
    // Interning makes the scan's and the gradient's forward pass one node.
    const Values forward =
        ir::apply_all(kScanForward, call.operands.first(At::count(call.attributes)),
                      {{"has_resets", call.attributes.integer("has_resets")},
                       {"has_y", int64_t{both.y ? 1 : 0}},
                       {"checkpoints", both.checkpoints ? cuts.checkpoints : Shape()}});
    if (&call.op == &nn::kSelectiveScan) return Values{forward[0], forward[1]};
    return backward(call, forward.back(), cuts.slices);
  };
  return ir::rewrite(graph, replace);
}

ScanKernel::ScanKernel(kernel::Builder& builder, const Fusion& fusion)
    : builder_(builder),
      fusion_(fusion),
      extents_(fusion.operands[At::kX].type.shape, fusion.operands[At::kB].type.shape),
      dtype_(fusion.results.back().type.dtype),
      has_resets_(fusion.attributes.integer("has_resets") != 0) {}

Expr ScanKernel::fetch(std::size_t operand, const Position& position) const {
  const StridedView& view = fusion_.operands[operand];
  return builder_.load(view.buffer, view.at(position));
}

Expr ScanKernel::read(std::size_t operand, const Position& position) const {
  return widened(fetch(operand, position));
}

void ScanKernel::write(std::size_t result, const Position& position, Expr value) const {
  const StridedView& view = fusion_.results[result];
  builder_.store(view.buffer, view.at(position), value);
}

Expr ScanKernel::widened(Expr x) const {
  return x.dtype() == dtype_ ? x : emit_elementwise(ops::kConvert, std::array{x}, dtype_);
}

Expr ScanKernel::rate_of(Expr delta) { return delta * std::numbers::log2e; }

Expr ScanKernel::from_rates(Expr sum) { return sum * std::numbers::ln2; }

Expr ScanKernel::times(Expr a, Expr b) const {
  return is_careful_ ? emit_elementwise(ops::kMultiplyOrZero, std::array{a, b}, dtype_) : a * b;
}

Expr ScanKernel::times_plus(Expr a, Expr b, Expr addend) const {
  return is_careful_ ? times(a, b) + addend : fma(a, b, addend);
}

}  // namespace adjoin::compiler
