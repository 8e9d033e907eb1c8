#include "quantization/weights.hpp"

#include <algorithm>
#include <numeric>

#include "base/array_bytes.hpp"
#include "base/dtype_info.hpp"
#include "base/strided.hpp"
#include "ops/operands.hpp"
#include "ops/primitives.hpp"

namespace adjoin::quantization {
namespace {

bool is_narrow_float(DType dtype) { return dtype == DType::F32 || is_half(dtype); }

/// Unlike a compiler::Viewed, it passes conversions, and its layout can be compared, undone, and
/// applied to an array.
struct WeightView {
  Value weight;
  Layout layout;
};

std::optional<WeightView> as_view_of_weight(Value value, bool with_constants) {
  std::vector<Value> views;
  for (; is_narrow_float(value.dtype()); value = ir::operand_of(value, 0)) {
    if (ir::is(value, ops::kReshape) || ir::is(value, ops::kTranspose)) {
      views.push_back(value);
    } else if (!ir::is(value, ops::kConvert)) {
      break;
    }
  }
  const bool is_weight =
      ir::is(value, ir::kParam) || (with_constants && ir::is(value, ir::kConstant));
  if (!is_weight || !is_narrow_float(value.dtype()) || value.rank() < 2) return std::nullopt;
  Layout layout(value.shape());
  for (auto view = views.rbegin(); view != views.rend(); ++view) {
    if (ir::is(*view, ops::kReshape)) {
      layout.reshape_to(view->shape());
    } else {
      layout.permute(ir::node_of(*view).attributes.integers("permutation"));
    }
  }
  return WeightView{value, std::move(layout)};
}

/// The layout leads to the factor's rows if it is on the left, and otherwise to its columns.
std::optional<WeightView> as_factor(const Value& factor, bool is_left, bool with_constants) {
  const Shape matrix = {factor.extent(-2), factor.extent(-1)};
  const Value stored = ir::is(factor, ops::kBroadcast) ? ir::operand_of(factor, 0) : factor;
  const bool is_one_matrix = stored.extent(-2) == matrix[0] && stored.extent(-1) == matrix[1] &&
                             stored.size() == element_count(matrix);
  std::optional<WeightView> viewed =
      as_view_of_weight(is_one_matrix ? stored : factor, with_constants);
  if (!viewed) return viewed;
  if (is_one_matrix) viewed->layout.reshape_to(matrix);
  if (!is_left) {
    Axes swap(viewed->layout.shape().size());
    std::iota(swap.begin(), swap.end(), 0);
    std::iter_swap(swap.rbegin(), swap.rbegin() + 1);
    viewed->layout.permute(swap);
  }
  return viewed;
}

std::string name_of(const Value& weight) {
  if (ir::is(weight, ir::kParam)) return std::string(weight.name());
  return fmt::format("constant_{:016x}",
                     fingerprint_of(ir::node_of(weight).attributes.array("value")));
}

}  // namespace

void Layout::reshape_to(const Shape& shape) {
  if (!steps_.empty() && steps_.back().permutation.empty()) steps_.pop_back();
  if (shape != this->shape()) steps_.push_back({shape, {}});
}

void Layout::permute(Axes permutation) {
  if (!steps_.empty() && !steps_.back().permutation.empty()) {
    permutation = ops::permuted(steps_.back().permutation, permutation);
    steps_.pop_back();
  }
  if (std::ranges::is_sorted(permutation)) return;
  steps_.push_back({ops::permuted(shape(), permutation), permutation});
}

Array Layout::apply(Array array) const {
  for (const auto& [shape, permutation] : steps_) {
    const TensorType type{shape, array.dtype()};
    if (permutation.empty()) {
      array = Array::borrow(type, array.data(), array.device(), std::make_shared<Array>(array));
    } else {
      array = Array::copy_strided(type, array.data(),
                                  ops::permuted(dense_byte_strides(array.type()), permutation));
    }
  }
  return array;
}

Value Layout::undo(Value value) const {
  for (std::size_t count = steps_.size(); count > 0; --count) {
    const Axes& permutation = steps_[count - 1].permutation;
    value = permutation.empty() ? reshape(value, shape_after(count - 1))
                                : permute_dims(value, ops::inverse_permutation(permutation));
  }
  return value;
}

std::vector<WeightUse> weight_uses(const Graph& graph, bool with_constants) {
  std::vector<WeightUse> uses;
  const std::vector<bool> is_live = ir::live_nodes(graph);
  for (ir::NodeId id = 0; id < is_live.size(); ++id) {
    const ir::Node& node = ir::node_at(graph, id);
    if (!is_live[id] || node.tags.is_pinned) continue;
    const auto operand = [&](std::size_t at) { return ir::value_at(graph, node.operands[at]); };
    const auto add = [&](std::size_t at, const WeightView& viewed) {
      uses.push_back(
          {id, at, node.op == &ops::kDot, viewed.weight, name_of(viewed.weight), viewed.layout});
    };
    if (node.op == &ops::kDot) {
      const std::optional<WeightView> left = as_factor(operand(0), true, with_constants);
      const std::optional<WeightView> right = as_factor(operand(1), false, with_constants);
      // A product of two weights is computed once, when they are set.
      if (left && !right) add(0, *left);
      if (right && !left) add(1, *right);
    } else if (node.op == &ops::kGather && node.attributes.integer("axis") == 0 &&
               operand(0).rank() == 2) {
      if (const auto table = as_view_of_weight(operand(0), with_constants)) add(0, *table);
    }
  }
  return uses;
}

std::size_t fingerprint_of(const Array& array) {
  const std::hash<std::string_view> hash;
  return hash(bytes_of(array)) ^ hash(to_string(array.type()));
}

}  // namespace adjoin::quantization
