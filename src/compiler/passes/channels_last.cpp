#include "compiler/passes/channels_last.hpp"

#include <algorithm>
#include <map>
#include <optional>
#include <tuple>
#include <unordered_map>
#include <utility>

#include "compiler/passes/inspect.hpp"
#include "ir/rewrite.hpp"
#include "ir/search.hpp"
#include "ops/batching.hpp"
#include "ops/operands.hpp"
#include "ops/primitives.hpp"
#include "ops/windows.hpp"

namespace adjoin::compiler {
namespace {

using ir::Family;
using ir::NodeId;

/// Fewer channels would not fill a vector.
constexpr int64_t kFewestChannels = 8;

/// A value as it is kept: with its axis `channels` moved to the end.
struct Kept {
  Value value;
  int64_t channels = 0;
};

/// A list with an entry for each axis of a value, for the value as it is kept.
Shape moved_last(Shape entries, int64_t channels) {
  std::rotate(entries.begin() + channels, entries.begin() + channels + 1, entries.end());
  return entries;
}

/// Where `axis` of a value of `rank` axes is, in the value as it is kept.
int64_t kept_axis(int64_t axis, int64_t channels, int64_t rank) {
  if (axis == channels) return rank - 1;
  return axis > channels ? axis - 1 : axis;
}

/// Where the node puts its operand's last axis, if it is a transpose that moves only that one, as
/// a convolution's does. A swap of the last two axes may as well be on its way into a convolution,
/// so it counts only after a product, in a graph that has windows.
std::optional<int64_t> channels_placed_by(const Graph& graph, const ir::Node& node,
                                          bool has_windows) {
  if (node.op != &ops::kTranspose) return std::nullopt;
  const Axes& permutation = node.attributes.integers("permutation");
  const int64_t last = std::ssize(permutation) - 1;
  const int64_t channels = std::ranges::find(permutation, last) - permutation.begin();
  if (channels == 0 || channels == last || node.results[0].shape[channels] < kFewestChannels ||
      !std::ranges::is_sorted(moved_last(permutation, channels))) {
    return std::nullopt;
  }
  if (channels + 1 < last) return channels;
  Value source = without_reshapes(ir::value_at(graph, node.operands[0]));
  // At half precision, a product may be narrowed and widened again.
  for (int i = 0; i < 2 && ir::is(source, ops::kConvert); ++i) source = ir::operand_of(source, 0);
  return has_windows && ir::is(source, ops::kDot) ? std::optional(channels) : std::nullopt;
}

/// `x` with an axis moved. If that moves any element, it is a step of its own, which works by
/// tiles: fused, it would have its neighbours load each element apart.
Value turned(const Value& x, int64_t from, int64_t to) {
  const auto [low, high] = std::minmax(from, to);
  const int64_t passed = element_count({x.shape().begin() + low, x.shape().begin() + high + 1});
  if (x.extent(from) == 1 || x.extent(from) == passed) return ops::with_axis_moved(x, from, to);
  return barrier({ops::with_axis_moved(barrier({x}).front(), from, to)}).front();
}

std::optional<Kept> transposed(const Kept& x, const Axes& permutation) {
  const int64_t channels = std::ranges::find(permutation, x.channels) - permutation.begin();
  Axes order = moved_last(permutation, channels);
  for (int64_t& axis : order) axis = kept_axis(axis, x.channels, std::ssize(order));
  return Kept{permute_dims(x.value, order), channels};
}

/// Nothing if the channels are split, or merged with another axis.
std::optional<Kept> reshaped(const Kept& x, const Shape& shape) {
  const Shape& old = x.value.shape();
  const int64_t before = element_count({old.begin(), old.begin() + x.channels});
  int64_t passed = 1;
  for (int64_t axis = 0; axis < std::ssize(shape); passed *= shape[axis++]) {
    if (passed == before && shape[axis] == old.back()) {
      return Kept{reshape(x.value, moved_last(shape, axis)), axis};
    }
  }
  return std::nullopt;
}

class Keeper {
 public:
  /// The node's result, if its operands are kept with their channels last and it can be too.
  std::optional<Kept> follow(const ir::Call& call) {
    const auto first = std::ranges::find_if(
        call.operands, [&](const Value& operand) { return find(operand) != nullptr; });
    if (first == call.operands.end()) return std::nullopt;
    const Kept& x = *find(*first);
    if (call.op.family == Family::Elementwise) return on_all(call, x.channels, call.attributes);
    if (&call.op == &ops::kConcat) {
      const int64_t axis = kept_axis(call.attributes.integer("axis"), x.channels, first->rank());
      return on_all(call, x.channels, call.attributes.with("axis", axis));
    }
    return first == call.operands.begin() ? on_first(call, x) : std::nullopt;
  }

  /// Returns the value that `kept` stands for, for users that cannot
  /// follow. A view may be far larger than its operand, so it is the operand that is turned.
  Value add(const Kept& kept, const ir::Call* view) {
    const int64_t last = kept.value.rank() - 1;
    if (kept.channels == last) return kept.value;
    const Value plain = view != nullptr ? ir::apply(view->op, {view->operands[0]}, view->attributes)
                                        : turned(kept.value, last, kept.channels);
    if (kept.value.extent(last) >= kFewestChannels) kept_.emplace(ir::ref_of(plain).node, kept);
    return plain;
  }

 private:
  const Kept* find(const Value& value) const {
    const auto found = kept_.find(ir::ref_of(value).node);
    return found == kept_.end() ? nullptr : &found->second;
  }

  Value with_channels_last(const Value& value, int64_t channels) {
    if (const Kept* kept = find(value); kept != nullptr && kept->channels == channels) {
      return kept->value;
    }
    const Value source = ir::is(value, ops::kBroadcast) ? ir::operand_of(value, 0) : value;
    Value& known = turned_[{ir::ref_of(source).node, ir::ref_of(source).result, channels}];
    if (!known) known = turned(source, channels, source.rank() - 1);
    return broadcast_to(known, moved_last(value.shape(), channels));
  }

  Kept on_all(const ir::Call& call, int64_t channels, const ir::Attributes& attributes) {
    std::vector<Value> operands;
    for (const Value& operand : call.operands) {
      operands.push_back(with_channels_last(operand, channels));
    }
    return {ir::apply(call.op, operands, attributes), channels};
  }

  /// For a node whose first operand is `x`, and whose others need no change.
  static std::optional<Kept> on_first(const ir::Call& call, const Kept& x) {
    const ir::OpDef* const op = &call.op;
    const int64_t rank = x.value.rank();
    if (op == &ops::kTranspose) return transposed(x, call.attributes.integers("permutation"));
    if (op == &ops::kReshape) return reshaped(x, call.attributes.integers("shape"));

    ir::Attributes attributes = call.attributes;
    int64_t channels = x.channels;
    if (op == &ops::kBroadcast || op == &ops::kSlice || op == &ops::kPad) {
      for (const auto& [name, entries] : call.attributes.entries()) {
        attributes = attributes.with(name, moved_last(std::get<Shape>(entries), x.channels));
      }
    } else if (op == &ops::kWindows || op == &ops::kGather) {
      const int64_t axis = attributes.integer("axis");
      if (axis == x.channels) return std::nullopt;
      if (axis < x.channels) channels += op == &ops::kWindows ? 1 : call.operands[1].rank() - 1;
      attributes = attributes.with("axis", kept_axis(axis, x.channels, rank));
    } else if (op->family == Family::Reduction) {
      Axes axes = attributes.integers("axes");
      if (std::ranges::count(axes, x.channels) > 0) {
        if (axes.size() > 1) return std::nullopt;
        return Kept{ir::apply(*op, {x.value}, {{"axes", Axes{rank - 1}}}), rank - 2};
      }
      if (axes.front() < x.channels) channels -= std::ssize(axes);
      for (int64_t& axis : axes) axis = kept_axis(axis, x.channels, rank);
      attributes = attributes.with("axes", axes);
    } else {
      return std::nullopt;
    }
    std::vector<Value> operands(call.operands.begin(), call.operands.end());
    operands[0] = x.value;
    return Kept{ir::apply(*op, operands, attributes), channels};
  }

  /// By the node of the new graph that gives each its plain layout.
  std::unordered_map<NodeId, Kept> kept_;
  /// Barriers are never merged, so what was turned once is looked up.
  std::map<std::tuple<NodeId, std::uint32_t, int64_t>, Value> turned_;
};

}  // namespace

Graph keep_channels_last(const Graph& graph) {
  const bool has_windows =
      ir::has_node(graph, [](const ir::Node& node) { return node.op == &ops::kWindows; });
  const auto channels_of = [&](const ir::Node& node) {
    return channels_placed_by(graph, node, has_windows);
  };
  if (!ir::has_node(graph, channels_of)) return graph;

  Keeper keeper;
  return ir::rewrite(graph, [&](const Graph&, NodeId id, const ir::Call& call) -> ir::Replacement {
    if (const std::optional<Kept> kept = keeper.follow(call)) {
      return {{keeper.add(*kept, call.op.family == Family::View ? &call : nullptr)}};
    }
    const std::optional<int64_t> channels = channels_of(ir::node_at(graph, id));
    if (!channels) return std::nullopt;
    return {{keeper.add({call.operands[0], *channels}, nullptr)}};
  });
}

}  // namespace adjoin::compiler
