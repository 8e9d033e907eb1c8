#include "compiler/passes/lower.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <string_view>
#include <utility>

#include "base/dtype_info.hpp"
#include "compiler/block_panels.hpp"
#include "compiler/cones.hpp"
#include "compiler/external.hpp"
#include "compiler/reads.hpp"
#include "compiler/routing/products.hpp"
#include "ops/complex.hpp"
#include "ops/primitives.hpp"
#include "transforms/control/nodes.hpp"

namespace adjoin::compiler {
namespace {

using ir::NodeId;
using Kind = Term::Kind;

/// The storage of each value that is in memory, made when it is first asked for.
class Homes {
 public:
  Homes(const Graph& graph, const Grouping& grouping, const FixedSpans& spans, StepList& list)
      : graph_(graph),
        spans_(spans),
        list_(list),
        owners_(grouping.placements.size()),
        storages_(grouping.placements.size()) {
    for (NodeId id = 0; id < owners_.size(); ++id) {
      if (grouping.placements[id].kind != Placement::Kind::Alias) continue;
      for (const ir::Ref operand : ir::node_at(graph, id).operands) {
        owners_[id].push_back(owner_of(operand));
      }
    }
  }

  int storage_of(ir::Ref value) {
    const ir::Ref owner = owner_of(value);
    const ir::Node& node = ir::node_at(graph_, owner.node);
    std::vector<int>& storages = storages_[owner.node];
    while (storages.size() <= owner.result) {
      const auto result = static_cast<std::uint32_t>(storages.size());
      Storage storage = storage_for(node, node.results[result]);
      storage.fixed_span = spans_.of({owner.node, result});
      storages.push_back(list_.add(std::move(storage)));
    }
    return storages[owner.result];
  }

 private:
  ir::Ref owner_of(ir::Ref value) const {
    return owners_[value.node].empty() ? value : owners_[value.node][value.result];
  }

  Storage storage_for(const ir::Node& node, const TensorType& type) {
    if (!is_given(node)) return {Storage::Kind::Temporary, 0, type};
    if (node.op == &ir::kConstant) {
      list_.constants.push_back(node.attributes.array("value"));
      return {Storage::Kind::Constant, list_.constants.size() - 1, type};
    }
    return {node.op == &ir::kInput ? Storage::Kind::Input : Storage::Kind::Param,
            static_cast<std::size_t>(node.attributes.integer("position")), type};
  }

  const Graph& graph_;
  const FixedSpans& spans_;
  StepList& list_;
  /// For an alias, the value that owns each result's storage.
  std::vector<std::vector<ir::Ref>> owners_;
  std::vector<std::vector<int>> storages_;
};

/// The end of the description of a step that writes `count` values: the first, and its label.
std::string outcome_of(const ir::Node& root, std::size_t count) {
  std::string text = " -> " + to_string(root.results.front());
  if (count > 1) text += fmt::format(" and {} more", count - 1);
  if (root.tags.source) text += fmt::format(" ({:?})", *root.tags.source);
  return text;
}

/// For the description of a step: how it takes the halves or blocks that it reads, if there are
/// any.
std::string halves_in(const Fusion& fusion) {
  const auto holds_halves = [](const StridedView& view) { return is_half(view.type.dtype); };
  if (fusion.anchor == &kRoutedDot) return "";  // That depends on its route.
  if (reads_panels(fusion.anchor)) {
    return fmt::format("; takes {}, {}", fusion.attributes.integer("rounds") != 0 ? "i8" : "f32",
                       to_string(fusion.attributes.dtype("format")));
  }
  std::string text;
  if (std::ranges::any_of(fusion.operands, holds_halves)) {
    for (const StridedView& view : fusion.operands) {
      text.append(text.empty() ? "; takes " : ", ").append(to_string(view.type.dtype));
    }
    return text + " and sums in f32";
  }
  for (const Term& term : fusion.region.terms) {
    if (term.kind != Kind::Load || !is_half(term.dtype)) continue;
    return fmt::format("; reads {} and computes in f32", to_string(term.dtype));
  }
  return text;
}

/// Builds one group's fusion, whose buffers are numbers of storages.
class GroupLowering {
 public:
  GroupLowering(const Graph& graph, const Grouping& grouping, int number, Homes& homes)
      : graph_(graph),
        grouping_(grouping),
        group_(grouping.groups[number]),
        number_(number),
        homes_(homes) {}

  Fusion fusion() {
    if (group_.kind == Group::Kind::Scatter) scatter();
    for (auto write = group_.writes.rbegin(); write != group_.writes.rend(); ++write) {
      const ir::Ref target{write->target, 0};
      region_.stores.push_back({homes_.storage_of(target), offset_in(target, write->to),
                                term_for(write->source, write->from)});
    }
    if (!group_.anchor) return {{}, with_merged_axes(with_row_last())};

    const ir::Node& anchor = ir::node_at(graph_, *group_.anchor);
    Fusion fusion{{}, {}, anchor.op, anchor.attributes};
    if (anchor.results.size() == 1) {
      fusion.region = reindexed(region_, anchor.results.front().shape, group_.from_anchor);
    } else {
      fusion.results = results_of(*group_.anchor);
    }
    for (const AnchorOperand& operand : group_.anchor_operands) {
      fusion.operands.emplace_back(operand.view).buffer = homes_.storage_of(operand.base);
    }
    return fusion;
  }

  /// The operations that were fused, the result, and the user's label.
  std::string description() const {
    std::vector<std::string_view> names;
    for (const auto& [id, terms] : terms_) {
      const ir::Node& node = ir::node_at(graph_, id);
      if (!computes(id) || (node.op->family == ir::Family::View && id != group_.root)) continue;
      const ir::OpDef& op = node.tags.composite != nullptr ? *node.tags.composite : *node.op;
      if (std::find(names.begin(), names.end(), op.name) == names.end()) names.push_back(op.name);
    }
    const ir::Node& root = ir::node_at(graph_, group_.root);
    if (!computes(group_.root)) names.push_back(root.op->name);
    std::string text;
    for (const std::string_view name : names) text.append(text.empty() ? "" : ", ").append(name);
    return text + outcome_of(root, std::max(group_.writes.size(), root.results.size()));
  }

 private:
  Index offset_in(ir::Ref value, const Position& position) const {
    return kernel::flatten(position, ir::type_of(graph_, value).shape);
  }

  std::vector<StridedView> results_of(NodeId id) {
    std::vector<StridedView> views;
    for (const TensorType& type : ir::node_at(graph_, id).results) {
      const ir::Ref result{id, static_cast<std::uint32_t>(views.size())};
      const Index offset = offset_in(result, kernel::variables_over(type.shape));
      views.emplace_back(as_strided(offset, type).value()).buffer = homes_.storage_of(result);
    }
    return views;
  }

  bool computes(NodeId id) const {
    const Placement placement = grouping_.placements[id];
    if (placement.kind == Placement::Kind::Memory) return placement.group == number_;
    return !ops::is_alias(*ir::node_at(graph_, id).op);
  }

  int add(Term term) {
    if (term.kind != Kind::Apply && term.kind != Kind::Reduce) {
      term.index.for_each_variable([&](int id, kernel::Range) {
        if (id >= kFirstTermVariable) term.operands.push_back(id - kFirstTermVariable);
      });
    }
    region_.terms.push_back(std::move(term));
    return static_cast<int>(region_.terms.size()) - 1;
  }

  int apply(const ir::OpDef& op, DType dtype, std::vector<int> operands) {
    return add({Kind::Apply, dtype, &op, std::move(operands)});
  }

  int term_for(ir::Ref value, const Position& position) {
    // Results of a barrier, and those of any node that has several, are loads and need no sharing.
    const ir::Node& node = ir::node_at(graph_, value.node);
    if (ops::is_alias(*node.op) || node.results.size() > 1) return load(value, position);
    for (const auto& [known, term] : terms_[value.node]) {
      if (known == position) return term;
    }
    const int term = computes(value.node) ? compute(value.node, position) : load(value, position);
    terms_[value.node].emplace_back(position, term);
    return term;
  }

  int load(ir::Ref value, const Position& position) {
    const ir::Node& node = ir::node_at(graph_, value.node);
    const DType dtype = node.results[value.result].dtype;
    if (node.op == &ir::kConstant && node.attributes.array("value").size() == 1) {
      const auto bits = static_cast<int64_t>(constant_bits(node, 0));
      return add({.kind = Kind::Constant, .dtype = dtype, .number = bits});
    }
    return add({.kind = Kind::Load,
                .dtype = dtype,
                .index = offset_in(value, position),
                .number = homes_.storage_of(value)});
  }

  int compute(NodeId id, const Position& position) {
    const ir::Node& node = ir::node_at(graph_, id);
    const DType dtype = node.results.front().dtype;
    if (id == group_.anchor) return add({Kind::Anchor, dtype});
    if (node.op == &ops::kIota) {
      return add({.kind = Kind::Coordinate, .dtype = dtype, .index = position.front()});
    }
    if (node.op == &ops::kGather) return gather(node, position);
    if (node.op->family == ir::Family::Reduction) {
      const Read read = reduced_read(graph_, node, position, group_.column());
      return add(
          {Kind::Reduce, dtype, combiner_of(*node.op), {term_for(read.operand, read.position)}});
    }

    const std::vector<Read> reads = reads_of(graph_, node, position);
    std::vector<int> operands;
    operands.reserve(reads.size());
    for (const Read& read : reads) operands.push_back(term_for(read.operand, read.position));
    if (node.op->family == ir::Family::Elementwise) return apply(*node.op, dtype, operands);
    int otherwise = operands.back();
    for (std::size_t choice = reads.size() - 1; choice-- > 0;) {
      int chosen = operands[choice];
      for (const Guard& guard : reads[choice].guards) {
        const int holds = add({Kind::Inside, DType::Bool, nullptr, {}, guard.index, guard.extent});
        chosen = apply(ops::kSelect, dtype, {holds, chosen, otherwise});
      }
      otherwise = chosen;
    }
    return otherwise;
  }

  /// The index that a gather or a scatter uses at `position`, clamped to its axis.
  int index_at(const ir::Node& node, const IndexedPosition& position) {
    const int index = term_for(node.operands[1], position.in_indices());
    const int first = add({.kind = Kind::Constant, .dtype = DType::I64});
    const int last =
        add({.kind = Kind::Constant, .dtype = DType::I64, .number = position.extent() - 1});
    return apply(ops::kMinimum, DType::I64,
                 {apply(ops::kMaximum, DType::I64, {index, first}), last});
  }

  /// `term`, made to depend on `index`: a bad index is an error even where its value is not needed.
  int after_check(int index, int term) {
    const int condition = apply(ops::kConvert, DType::Bool, {index});
    return apply(ops::kSelect, region_.terms[term].dtype, {condition, term, term});
  }

  int gather(const ir::Node& node, const Position& result_position) {
    const IndexedPosition position(graph_, node, result_position);
    const int index = index_at(node, position);
    const int term = term_for(node.operands[0], position.in_table(kFirstTermVariable + index));
    const std::vector<int>& operands = region_.terms[term].operands;
    const bool uses_index = std::find(operands.begin(), operands.end(), index) != operands.end();
    return uses_index ? term : after_check(index, term);
  }

  void scatter() {
    const ir::Ref target{group_.root, 0};
    const ir::Node& node = ir::node_at(graph_, group_.root);
    const Position everywhere = kernel::variables_over(group_.extents);
    const IndexedPosition position(graph_, node, everywhere);
    const int index = index_at(node, position);
    const int update = term_for(node.operands[2], everywhere);
    region_.stores.push_back({homes_.storage_of(target),
                              offset_in(target, position.in_table(kFirstTermVariable + index)),
                              position.extent() == 1 ? after_check(index, update) : update,
                              node.op == &ops::kScatterAdd});
  }

  /// The region over the group's other axes, and then its row as one axis.
  Region with_row_last() {
    const std::vector<int> row = group_.row.value_or(std::vector<int>());
    Shape extents;
    Shape row_extents;
    Position position(group_.extents.size());
    for (int axis = 0; axis < position.size(); ++axis) {
      const int64_t extent = group_.extents[axis];
      if (std::find(row.begin(), row.end(), axis) != row.end()) {
        row_extents.push_back(extent);
      } else {
        position[axis] = Index::variable(static_cast<int>(extents.size()), {0, extent - 1});
        extents.push_back(extent);
      }
    }
    if (group_.row) {
      region_.has_row = true;
      extents.push_back(group_.row_length());
      const Position inner = kernel::unflatten(kernel::variables_over(extents).back(), row_extents);
      for (std::size_t i = 0; i < row.size(); ++i) position[row[i]] = inner[i];
    }
    return reindexed(region_, std::move(extents), position);
  }

  const Graph& graph_;
  const Grouping& grouping_;
  const Group& group_;
  int number_;
  Homes& homes_;
  Region region_;
  std::map<NodeId, std::vector<std::pair<Position, int>>> terms_;
};

/// A step that runs the user's code, or control flow, on the node's operands and results.
Step callback_step(const Graph& graph, NodeId id, Homes& homes) {
  const ir::Node& node = ir::node_at(graph, id);
  std::vector<ir::Ref> buffers = node.operands;
  for (std::uint32_t result = 0; result < node.results.size(); ++result) {
    buffers.push_back({id, result});
  }
  std::vector<TensorType> types;
  std::vector<int> storages;
  for (const ir::Ref buffer : buffers) {
    types.push_back(ir::type_of(graph, buffer));
    storages.push_back(homes.storage_of(buffer));
  }
  if (transforms::is_control_flow(*node.op)) {
    const std::string outcome = node.results.empty() ? "" : outcome_of(node, node.results.size());
    return {&node, std::move(storages), transforms::describe(node) + outcome};
  }
  if (!node.op->is_external) {
    return {exec::HostCall{node.attributes.function("function"), std::move(types)},
            std::move(storages), "callback"};
  }
  return {as_external(*node.op).host_call(node, types), std::move(storages),
          std::string(node.op->name) + outcome_of(node, node.results.size())};
}

void write_outputs(const Graph& graph, Homes& homes, StepList& list) {
  const std::vector<Value> outputs = graph.outputs();
  for (std::size_t position = 0; position < outputs.size(); ++position) {
    const TensorType& type = outputs[position].type();
    const TensorType stored = ops::stored_type(type);
    const int64_t size = element_count(stored.shape);
    if (size == 0) continue;
    const int source = homes.storage_of(ir::ref_of(outputs[position]));
    const Storage output{Storage::Kind::Output, position, type, list.storages[source].fixed_span};
    if (list.storages[source].kind == Storage::Kind::Temporary) {
      list.storages[source] = output;
      continue;
    }
    const Index index = Index::variable(0, {0, size - 1});
    const Region copy{{size},
                      false,
                      {{Kind::Load, stored.dtype, nullptr, {}, index, source}},
                      {{list.add(output), index, 0}}};
    list.append({{}, with_merged_axes(copy)}, "copy -> " + to_string(type));
  }
}

}  // namespace

StepList lower(const Graph& graph, const Grouping& grouping, const FixedSpans& spans) {
  StepList list;
  Homes homes(graph, grouping, spans, list);
  for (int number = static_cast<int>(grouping.groups.size()) - 1; number >= 0; --number) {
    const Group& group = grouping.groups[number];
    if (group.kind == Group::Kind::Callback) {
      list.steps.push_back(callback_step(graph, group.root, homes));
    } else {
      GroupLowering lowering(graph, grouping, number, homes);
      Fusion fusion = lowering.fusion();
      std::string description = lowering.description() + halves_in(fusion);
      if (group.anchor && ir::node_at(graph, *group.anchor).tags.is_pinned) {
        description += "; pinned to f32";
      }
      list.append(std::move(fusion), std::move(description));
    }
  }
  write_outputs(graph, homes, list);
  return list;
}

}  // namespace adjoin::compiler
