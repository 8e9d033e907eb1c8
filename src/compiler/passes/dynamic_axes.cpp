#include "compiler/passes/dynamic_axes.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/fail.hpp"
#include "nn/composites.hpp"
#include "ops/complex.hpp"
#include "ops/operands.hpp"
#include "ops/primitives.hpp"
#include "ops/windows.hpp"

namespace adjoin::compiler {
namespace {

using ir::Family;
using ir::Ref;

/// Axes that always have one extent form a set. A set is dynamic if it has a dynamic input's axis,
/// or is made of a dynamic one by a reshape, a slice or the like; but not if it has a parameter's.
class AxisSets {
 public:
  AxisSets(const Graph& graph, const std::vector<std::size_t>& first_results)
      : graph_(graph), first_results_(first_results) {
    for (ir::NodeId id = 0; id < ir::node_count(graph); ++id) {
      for (const TensorType& type : ir::node_at(graph, id).results) {
        first_axes_.push_back(extents_.size());
        extents_.insert(extents_.end(), type.shape.begin(), type.shape.end());
      }
    }
    parents_.resize(extents_.size());
    std::iota(parents_.begin(), parents_.end(), 0);
    for (ir::NodeId id = 0; id < ir::node_count(graph); ++id) relate(id);
  }

  void spread_from(const InputAxes& inputs) {
    states_.assign(extents_.size(), State::Unknown);
    for (const Value& param : graph_.params()) {
      for (int64_t axis = 0; axis < param.rank(); ++axis) {
        states_[leader(axis_of(ir::ref_of(param), axis))] = State::Fixed;
      }
    }
    const std::vector<Value> values = graph_.inputs();
    for (std::size_t position = 0; position < inputs.size(); ++position) {
      for (const int64_t axis : inputs[position]) {
        mark(axis_of(ir::ref_of(values[position]), axis));
        given_extents_.push_back(values[position].extent(axis));
      }
    }
    for (Link& link : links_) link.from = leader(link.from);
    std::ranges::sort(links_, {},
                      [](const Link& link) { return std::pair(link.from, link.begin); });
    // Following a link adds to the list.
    for (std::size_t next = 0; next < marked_.size();) {
      const Axis from = marked_[next++];
      for (const Link& link : std::ranges::equal_range(links_, from, {}, &Link::from)) follow(link);
    }
  }

  bool is_dynamic(Ref value, int64_t axis) { return is_marked(axis_of(value, axis)); }

 private:
  /// Numbers every axis of every value.
  using Axis = std::size_t;
  enum class State : std::uint8_t { Unknown, Fixed, Dynamic };

  /// If `from` is dynamic, so is one of the axes in [begin, end).
  struct Link {
    Axis from = 0;
    Axis begin = 0;
    Axis end = 0;
  };

  Axis axis_of(Ref value, int64_t axis) const {
    return first_axes_[first_results_[value.node] + value.result] + axis;
  }
  int64_t rank_of(Ref value) const { return std::ssize(ir::type_of(graph_, value).shape); }

  Axis leader(Axis axis) {
    while (parents_[axis] != axis) axis = parents_[axis] = parents_[parents_[axis]];
    return axis;
  }

  bool is_marked(Axis axis) { return states_[leader(axis)] == State::Dynamic; }

  void mark(Axis axis) {
    const Axis set = leader(axis);
    if (states_[set] != State::Unknown || extents_[set] <= 1) return;
    states_[set] = State::Dynamic;
    marked_.push_back(set);
  }

  /// The axes that have an input's dynamic extent; failing those, the outermost.
  void follow(const Link& link) {
    bool is_settled = false;
    for (Axis axis = link.begin; axis < link.end; ++axis) {
      if (std::ranges::count(given_extents_, extents_[axis]) > 0) mark(axis);
      is_settled = is_settled || is_marked(axis);
    }
    if (!is_settled) mark(link.begin);
  }

  /// Joins those of `count` pairs of axes that have equal extents.
  void join(Ref a, int64_t first_of_a, Ref b, int64_t first_of_b, int64_t count = 1) {
    for (int64_t i = 0; i < count; ++i) {
      const Axis one = axis_of(a, first_of_a + i);
      const Axis other = axis_of(b, first_of_b + i);
      if (extents_[one] == extents_[other]) parents_[leader(one)] = leader(other);
    }
  }

  void join_leading(Ref a, Ref b, int64_t but_last = 0) {
    if (rank_of(a) == rank_of(b)) join(a, 0, b, 0, rank_of(a) - but_last);
  }

  void relate(ir::NodeId id) {
    const ir::Node& node = ir::node_at(graph_, id);
    if (node.operands.empty() || node.results.empty()) return;
    const Ref result{id};
    const Ref first = node.operands.front();
    if (node.op == &ops::kReshape) {
      relate_reshape(first, result);
    } else if (node.op == &ops::kTranspose) {
      int64_t axis = 0;
      for (const int64_t source : node.attributes.integers("permutation")) {
        join(result, axis++, first, source);
      }
    } else if (node.op == &ops::kWindows) {
      const int64_t axis = ops::Windows::of(node.attributes).axis;
      join(result, 0, first, 0, axis);
      join(result, axis + 2, first, axis + 1, rank_of(first) - axis - 1);
      links_.push_back(
          {axis_of(first, axis), axis_of(result, axis + 1), axis_of(result, axis + 2)});
    } else if (node.op == &ops::kGather) {
      relate_indexed(node, result);
    } else if (node.op == &ops::kScatterAdd) {
      join_leading(result, first);
      relate_indexed(node, node.operands[2]);
    } else if (node.op == &ops::kSlice || node.op == &ops::kPad || node.op == &ops::kConcat) {
      for (const Ref operand : node.operands) relate_resized(operand, result);
    } else if (node.op->family == Family::Reduction) {
      const Axes& reduced = node.attributes.integers("axes");
      for (int64_t axis = 0, kept = 0; axis < rank_of(first); ++axis) {
        if (!std::ranges::binary_search(reduced, axis)) join(result, kept++, first, axis);
      }
    } else if (node.op->family == Family::Elementwise || node.op == &ops::kBroadcast) {
      for (const Ref operand : node.operands) join_leading(result, operand);
    } else if (node.op == &ops::kBarrier) {
      for (std::uint32_t i = 0; i < node.results.size(); ++i)
        join_leading({id, i}, node.operands[i]);
    } else if (node.op == &nn::kAttention) {
      relate_attention(node, result);
    } else if (node.op->precision_class == ir::PrecisionClass::Product) {
      join_leading(result, first, 1);
      // The patches of a convolution have several axes of rows.
      const int64_t rows = rank_of(result) - 2;
      for (int64_t axis = rows; rank_of(first) > rows + 2 && axis < rank_of(first); ++axis) {
        links_.push_back({axis_of(first, axis), axis_of(result, rows), axis_of(result, rows + 1)});
      }
      if (node.op == &ops::kDot) join_leading(result, node.operands[1], 2);
    } else {
      for (std::uint32_t i = 0; i < node.results.size(); ++i) join_leading({id, i}, first);
    }
  }

  /// Cuts both shapes into the shortest runs of axes that have equally many elements.
  void relate_reshape(Ref operand, Ref result) {
    if (element_count(ir::type_of(graph_, result).shape) == 0) return;
    const Axis end = axis_of(operand, rank_of(operand));
    for (Axis a = axis_of(operand, 0), b = axis_of(result, 0); a < end; ++a) {
      if (extents_[a] == 1) continue;
      while (extents_[b] == 1) ++b;
      const Axis first_a = a;
      const Axis first_b = b;
      for (int64_t left = extents_[a], right = extents_[b]; left != right;) {
        (left < right ? left : right) *= left < right ? extents_[++a] : extents_[++b];
      }
      if (first_a == a && first_b == b) {
        parents_[leader(a)] = leader(b);
      } else {
        for (Axis from = first_a; from <= a; ++from) links_.push_back({from, first_b, b + 1});
        for (Axis from = first_b; from <= b; ++from) links_.push_back({from, first_a, a + 1});
      }
      ++b;
    }
  }

  void relate_resized(Ref operand, Ref result) {
    if (rank_of(operand) != rank_of(result)) return;
    join_leading(result, operand);
    for (int64_t axis = 0; axis < rank_of(result); ++axis) {
      const Axis from = axis_of(operand, axis);
      const Axis to = axis_of(result, axis);
      if (extents_[from] != extents_[to]) links_.push_back({from, to, to + 1});
    }
  }

  /// `picked` is a gather's result, or a scatter's updates.
  void relate_indexed(const ir::Node& node, Ref picked) {
    const Ref table = node.operands[0];
    const Ref indices = node.operands[1];
    const int64_t axis = node.attributes.integer("axis");
    join(picked, 0, table, 0, axis);
    join(picked, axis, indices, 0, rank_of(indices));
    join(picked, axis + rank_of(indices), table, axis + 1, rank_of(table) - axis - 1);
  }

  void relate_attention(const ir::Node& node, Ref result) {
    const Ref keys = node.operands[1];
    join_leading(result, node.operands[0], 1);
    join_leading(result, keys, 2);
    join_leading(keys, node.operands[2], 1);
    for (const Ref scores : std::span(node.operands).subspan(3)) {
      join_leading(result, scores, 1);
      join(scores, 3, keys, 2);
    }
  }

  const Graph& graph_;
  const std::vector<std::size_t>& first_results_;
  std::vector<Axis> first_axes_;
  std::vector<int64_t> extents_;
  std::vector<Axis> parents_;
  std::vector<Link> links_;
  /// By the leader of a set.
  std::vector<State> states_;
  std::vector<Axis> marked_;
  std::vector<int64_t> given_extents_;
};

}  // namespace

InputAxes dynamic_input_axes(const Graph& graph, const DynamicAxes& named) {
  if (named.empty()) return {};
  const std::vector<Value> inputs = graph.inputs();
  InputAxes result;
  for (const auto& [name, axes] : named) {
    const auto input = std::ranges::find(inputs, name, &Value::name);
    if (input == inputs.end()) {
      fail<BindingError>("compile: expected an input in dynamic_axes, got {:?}", name);
    }
    for (const int64_t axis : axes) {
      if (axis < -input->rank() || axis >= input->rank()) {
        fail<ShapeError>("compile: expected an axis of input {:?}, {}, in dynamic_axes, got {}",
                         name, to_string(input->type()), axis);
      }
      if (input->extent(axis) <= 1) continue;
      result.resize(inputs.size());
      result[input - inputs.begin()].push_back(axis < 0 ? axis + input->rank() : axis);
    }
  }
  return result;
}

FixedSpans::FixedSpans(const Graph& graph, const InputAxes& inputs) {
  if (inputs.empty()) return;
  std::size_t count = 0;
  for (ir::NodeId id = 0; id < ir::node_count(graph); ++id) {
    first_results_.push_back(count);
    count += ir::node_at(graph, id).results.size();
  }
  AxisSets sets(graph, first_results_);
  sets.spread_from(inputs);
  for (ir::NodeId id = 0; id < ir::node_count(graph); ++id) {
    std::uint32_t result = 0;
    for (const TensorType& type : ir::node_at(graph, id).results) {
      int64_t span = is_complex(type.dtype) ? 2 : 1;
      int64_t axis = std::ssize(type.shape) - 1;
      while (axis >= 0 && !sets.is_dynamic({id, result}, axis)) span *= type.shape[axis--];
      spans_.push_back(axis < 0 ? 0 : span);
      ++result;
    }
  }
}

}  // namespace adjoin::compiler
