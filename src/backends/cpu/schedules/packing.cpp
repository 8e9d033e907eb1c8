#include <map>
#include <numeric>
#include <optional>
#include <tuple>
#include <utility>

#include "adjoin/ops.hpp"
#include "backends/cpu/schedules/product.hpp"
#include "backends/cpu/schedules/slabs.hpp"
#include "backends/cpu/schedules/tile.hpp"
#include "backends/cpu/schedules/winograd.hpp"
#include "compiler/halves.hpp"
#include "compiler/passes/inspect.hpp"
#include "ir/rewrite.hpp"
#include "ops/primitives.hpp"
#include "ops/windows.hpp"

namespace adjoin::cpu {
namespace {

/// A product turns a transposed left operand again for each block of columns. With more columns, a
/// step that turns it once costs less.
constexpr int64_t kMostColumnsTurned = 512;

std::vector<TensorType> infer_packed_dot(const ir::OpDef& /*op*/,
                                         std::span<const TensorType> operands,
                                         const ir::Attributes& attributes) {
  TensorType result = operands.front();
  result.shape.back() = attributes.integer("columns");
  return {result};
}

std::vector<TensorType> infer_windowed_dot(const ir::OpDef& /*op*/,
                                           std::span<const TensorType> operands,
                                           const ir::Attributes& attributes) {
  const Shape& left = operands[0].shape;
  const auto first_row_axis = left.begin() + std::ssize(operands[1].shape) - 3;
  Shape shape(left.begin(), first_row_axis);
  shape.push_back(element_count({first_row_axis, left.end() - attributes.integer("depth_axes")}));
  shape.push_back(attributes.integer("columns"));
  return {{shape, operands[0].dtype}};
}

bool is_windows(const Value& value) {
  return ir::is(compiler::Viewed(value, &ops::kWindows).base(), ops::kWindows);
}

bool is_transposed(const Value& matrix) {
  return ir::is(matrix, ops::kTranspose) &&
         ir::node_of(matrix).attributes.integers("permutation").back() == matrix.rank() - 2;
}

/// Whether `matrix` is patches as columns, as in the gradient of a convolution's filters.
bool is_transposed_patches(const Value& matrix) {
  const Value stored = compiler::as_stored(matrix);
  const Value flat = stored ? stored : matrix;
  return is_transposed(flat) && is_windows(flat);
}

/// Keeps the work that gives `matrix` apart from the step that turns it, where it would be slow.
Value in_memory(const Value& matrix) {
  const Value stored = compiler::as_stored(matrix);
  return astype(barrier({stored ? stored : matrix}).front(), matrix.dtype());
}

/// Whether `matrix` is the transpose of much elementwise work that others use too. Left to fusion,
/// the step that turns it might also store it unturned, an element at a time.
bool turns_shared_work(const Graph& graph, ir::Ref matrix, const std::vector<int>& uses) {
  const ir::Node& node = ir::node_at(graph, matrix.node);
  if (node.op != &ops::kTranspose || size_bytes(node.results[0]) < kFewestStreamBytes) return false;
  const ir::NodeId source = node.operands[0].node;
  return ir::node_at(graph, source).op->family == ir::Family::Elementwise && uses[source] > 1 &&
         node.attributes.integers("permutation").back() + 1 != node.results[0].shape.size();
}

struct Patches {
  Value value;
  int64_t depth_axes = 0;
};

/// If the left operand `matrix` is windows that a reshape made into rows and depths: the same
/// elements with the windows' own axes.
std::optional<Patches> as_patches(const Value& matrix) {
  const Value stored = compiler::as_stored(matrix);
  const Value flat = stored ? stored : matrix;
  const Value nested = compiler::without_reshapes(flat);
  if (nested.is(flat) || !is_windows(nested) || (stored && matrix.extent(-1) > kDeepestWidened)) {
    return std::nullopt;
  }
  Shape extents = nested.shape();
  std::erase(extents, 1);
  auto first = extents.end();
  const auto take_axes = [&](int64_t elements) {
    while (elements > 1 && elements % first[-1] == 0) elements /= *--first;
    return elements == 1;
  };
  if (!take_axes(matrix.extent(-1))) return std::nullopt;
  const int64_t depth_axes = extents.end() - first;
  if (!take_axes(matrix.extent(-2))) return std::nullopt;
  Shape shape(matrix.shape().begin(), matrix.shape().end() - 2);
  shape.insert(shape.end(), first, extents.end());
  return Patches{astype(reshape(nested, shape), matrix.dtype()), depth_axes};
}

bool is_stored_as_bf16(const Value& operand) {
  const Value stored = compiler::as_stored(operand);
  return stored && stored.dtype() == DType::BF16;
}

/// `run` is how many of the left operand's depths follow each other in memory.
int64_t group_for(const Value& left, const Value& right, int64_t run, const Target& target) {
  // With no more rows than this, reading the right operand takes longer than multiplying it.
  constexpr int64_t kFewRows = 8;
  const bool is_faster = target.has_fast_pair_fma || left.extent(-2) <= kFewRows;
  const bool has_pairs = target.has_pair_fma && is_faster && run % 2 == 0 &&
                         is_stored_as_bf16(left) && is_stored_as_bf16(right);
  return has_pairs ? 2 : 1;
}

/// Halves are packed as halves.
Value packed(const Value& operand, int64_t group, const Target& target) {
  const Value stored = compiler::as_stored(operand);
  Value matrix = stored ? stored : operand;
  const int64_t rows = matrix.extent(-2) / group;
  const int64_t columns = matrix.extent(-1);
  const int64_t lanes = tile_lanes(columns, operand.dtype(), target);
  const int64_t panels = divide_up(columns, lanes);
  if (columns % lanes != 0) {
    std::vector<std::pair<int64_t, int64_t>> widths(matrix.rank());
    widths.back().second = (panels * lanes) - columns;
    matrix = pad(matrix, widths);
  }
  const auto shaped = [&](const Value& x, std::initializer_list<int64_t> last) {
    Shape shape(operand.shape().begin(), operand.shape().end() - 2);
    shape.insert(shape.end(), last);
    return reshape(x, shape);
  };
  const int64_t first = operand.rank() - 2;
  Axes order(first);
  std::iota(order.begin(), order.end(), 0);
  order.insert(order.end(), {first + 2, first, first + 3, first + 1});
  matrix = permute_dims(shaped(matrix, {rows, group, panels, lanes}), order);
  return astype(shaped(barrier({matrix}).front(), {panels, rows, lanes * group}), operand.dtype());
}

/// A weight is packed only once. Halves and patches have no schedule but the one for panels.
bool is_worth_packing(const Value& left, const Value& right) {
  return compiler::is_weight(right) || compiler::as_stored(left) || compiler::as_stored(right) ||
         is_windows(left) || is_windows(right);
}

class Packer {
 public:
  explicit Packer(const Target& target) : target_(target) {}

  Value product(const Value& left, const Value& right, bool is_pinned) {
    const std::optional<Patches> patches = as_patches(left);
    const int64_t group =
        group_for(left, right, (patches ? patches->value : left).extent(-1), target_);
    const ir::Attributes attributes = {{"columns", right.extent(-1)}, {"group", group}};
    if (!patches) return ir::apply(kPackedDot, {left, panels_of(right, group)}, attributes);

    const auto pack = [&](const Value& matrix) { return panels_of(matrix, 1); };
    const bool is_plain = is_pinned || compiler::as_stored(left) || compiler::as_stored(right);
    if (const Value result = is_plain ? Value() : by_winograd(patches->value, right, pack))
      return result;
    return ir::apply(kWindowedDot, {patches->value, panels_of(right, group)},
                     attributes.with("depth_axes", patches->depth_axes));
  }

 private:
  /// Barriers are never merged, so an operand of several products is looked up instead.
  Value panels_of(const Value& right, int64_t group) {
    Value& known = panels_[{ir::ref_of(right).node, ir::ref_of(right).result, group}];
    if (!known) known = packed(right, group, target_);
    return known;
  }

  const Target& target_;
  std::map<std::tuple<ir::NodeId, std::uint32_t, int64_t>, Value> panels_;
};

}  // namespace

const ir::OpDef kPackedDot{.name = "packed_dot",
                           .infer = infer_packed_dot,
                           .precision_class = ir::PrecisionClass::Product};

const ir::OpDef kWindowedDot{.name = "windowed_dot",
                             .infer = infer_windowed_dot,
                             .precision_class = ir::PrecisionClass::Product};

Graph pack_products(const Graph& graph, const Target& target) {
  Packer packer(target);
  const std::vector<int> uses = compiler::use_counts(graph);
  const auto pack = [&](const Graph&, ir::NodeId id, const ir::Call& call) -> ir::Replacement {
    if (&call.op != &ops::kDot) return std::nullopt;
    const ir::Node& node = ir::node_at(graph, id);
    Value left = call.operands[0];
    const Value& right = call.operands[1];
    if (is_transposed_patches(left)) {
      // Patches are packed by whole vectors, but would be turned by elements.
      return {{matrix_transpose(packer.product(matrix_transpose(in_memory(right)),
                                               matrix_transpose(left), node.tags.is_pinned))}};
    }
    const bool packs = is_worth_packing(left, right);
    const bool turns = packs || (is_transposed(left) && right.extent(-1) > kMostColumnsTurned);
    if (turns && turns_shared_work(graph, node.operands[0], uses)) {
      left = compiler::Viewed(left).of(in_memory(ir::operand_of(left, 0)));
    }
    if (packs) return {{packer.product(left, right, node.tags.is_pinned)}};
    if (turns) left = in_memory(left);
    return {{by_slabs(left, right, is_transposed(left))}};
  };
  return ir::rewrite(graph, pack);
}

}  // namespace adjoin::cpu
