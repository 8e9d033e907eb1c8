#include "compiler/reads.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/fail.hpp"
#include "ops/primitives.hpp"
#include "ops/windows.hpp"

namespace adjoin::compiler {
namespace {

Position viewed_position(const ir::Node& node, const Shape& operand, const Position& position) {
  if (node.op == &ops::kReshape) {
    return kernel::unflatten(kernel::flatten(position, node.results.front().shape), operand);
  }
  if (node.op == &ops::kWindows) {
    const auto [axis, length, stride, dilation] = ops::Windows::of(node.attributes);
    Position source = position;
    source[axis] = (position[axis] * dilation) + (position[axis + 1] * stride);
    source.erase(source.begin() + axis + 1);
    return source;
  }
  Position source(operand.size());
  for (std::size_t axis = 0; axis < operand.size(); ++axis) {
    if (node.op == &ops::kBroadcast) {
      if (operand[axis] != 1) source[axis] = position[axis];
    } else if (node.op == &ops::kTranspose) {
      source[node.attributes.integers("permutation")[axis]] = position[axis];
    } else {
      ensure(node.op == &ops::kSlice, "fusion knows every view");
      source[axis] = (position[axis] * node.attributes.integers("steps")[axis]) +
                     node.attributes.integers("starts")[axis];
    }
  }
  return source;
}

Read padded_read(const Graph& graph, const ir::Node& node, const Position& position) {
  Read read{node.operands.front(), {}};
  const Shape& shape = ir::type_of(graph, read.operand).shape;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const int64_t step = node.attributes.integers("interior")[axis] + 1;
    const int64_t span = ((shape[axis] - 1) * step) + 1;
    const Index offset = position[axis] - node.attributes.integers("low")[axis];
    read.guards.push_back({offset, span});
    read.guards.push_back({offset % step, 1});
    read.position.push_back(offset.confined(span) / step);
  }
  return read;
}

/// Leaves out guards that always hold, and reads that are never chosen.
std::vector<Read> reachable(std::vector<Read> choices) {
  std::vector<Read> reads;
  for (Read& read : choices) {
    const bool never = std::any_of(read.guards.begin(), read.guards.end(), [](const Guard& guard) {
      return guard.index.range().high < 0 || guard.index.range().low >= guard.extent;
    });
    if (never) continue;
    std::erase_if(read.guards, [](const Guard& guard) {
      return guard.index.range().low >= 0 && guard.index.range().high < guard.extent;
    });
    if (reads.emplace_back(std::move(read)).guards.empty()) break;
  }
  reads.back().guards.clear();
  return reads;
}

}  // namespace

std::vector<Read> reads_of(const Graph& graph, const ir::Node& node, const Position& position) {
  const ir::Ref first = node.operands.front();
  std::vector<Read> reads;
  reads.reserve(node.operands.size());
  if (node.op->family == ir::Family::View) {
    reads.push_back({first, viewed_position(node, ir::type_of(graph, first).shape, position)});
    return reads;
  }
  if (node.op == &ops::kPad) {
    return reachable({padded_read(graph, node, position), {node.operands[1], {}}});
  }
  for (const ir::Ref operand : node.operands) reads.push_back({operand, position});
  if (node.op->family == ir::Family::Elementwise) return reads;

  ensure(node.op == &ops::kConcat, "fusion knows every primitive");
  const int64_t axis = node.attributes.integer("axis");
  Index offset = position[axis];
  for (Read& read : reads) {
    const int64_t extent = ir::type_of(graph, read.operand).shape[axis];
    read.guards = {{offset, extent}};
    read.position[axis] = offset.confined(extent);
    offset = offset - extent;
  }
  return reachable(std::move(reads));
}

Read reduced_read(const Graph& graph, const ir::Node& node, const Position& position,
                  const Index& column) {
  Read read{node.operands.front(), position};
  const Axes& axes = node.attributes.integers("axes");
  Shape extents;
  for (const int64_t axis : axes) extents.push_back(ir::type_of(graph, read.operand).shape[axis]);
  const Position inner = kernel::unflatten(column, extents);
  for (std::size_t i = 0; i < axes.size(); ++i) {
    read.position.insert(read.position.begin() + axes[i], inner[i]);
  }
  return read;
}

int64_t reduced_count(const Graph& graph, const ir::Node& node) {
  return element_count(ir::type_of(graph, node.operands.front()).shape) /
         element_count(node.results.front().shape);
}

const ir::OpDef* combiner_of(const ir::OpDef& op) {
  if (&op == &ops::kReduceSum) return &ops::kAdd;
  if (&op == &ops::kReduceMax) return &ops::kMaximum;
  return &op == &ops::kReduceMin ? &ops::kMinimum : nullptr;
}

std::uint64_t constant_bits(const ir::Node& constant, int64_t offset) {
  const Array& array = constant.attributes.array("value");
  const int64_t width = size_bytes(array.dtype());
  std::uint64_t bits = 0;
  std::memcpy(&bits, static_cast<const std::byte*>(array.data()) + (offset * width), width);
  return array.dtype() == DType::Bool && bits != 0 ? 1 : bits;
}

IndexedPosition::IndexedPosition(const Graph& graph, const ir::Node& node, Position position)
    : position_(std::move(position)),
      axis_(node.attributes.integer("axis")),
      index_rank_(std::ssize(ir::type_of(graph, node.operands[1]).shape)),
      extent_(ir::type_of(graph, node.operands[0]).shape[axis_]) {}

Position IndexedPosition::in_indices() const {
  return {position_.begin() + axis_, position_.begin() + axis_ + index_rank_};
}

Position IndexedPosition::in_table(int id) const {
  Position position(position_.begin(), position_.begin() + axis_);
  position.push_back(Index::variable(id, {0, extent_ - 1}));
  position.insert(position.end(), position_.begin() + axis_ + index_rank_, position_.end());
  return position;
}

std::optional<StridedView> as_strided(const Index& index, const TensorType& type) {
  StridedView view{0, type, index.constant(), std::vector<int64_t>(type.shape.size())};
  for (const auto& [atom, coefficient] : index.summands()) {
    if (atom->kind != kernel::Atom::Kind::Variable || atom->number >= view.strides.size()) {
      return std::nullopt;
    }
    view.strides[atom->number] = coefficient;
  }
  return view;
}

}  // namespace adjoin::compiler
