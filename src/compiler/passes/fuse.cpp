#include "compiler/passes/fuse.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "compiler/cones.hpp"
#include "compiler/halves.hpp"
#include "compiler/reads.hpp"
#include "compiler/sequences.hpp"
#include "ops/complex.hpp"
#include "ops/primitives.hpp"
#include "ops/windows.hpp"
#include "transforms/control/nodes.hpp"

namespace adjoin::compiler {
namespace {

using ir::Family;
using ir::NodeId;

/// Bounds on one kernel, which keep code generation quick and recursion over its terms shallow.
constexpr int kMostTerms = 400;
constexpr int64_t kMostIndexAtoms = 32;
/// A cheap node is computed at up to this many positions of one kernel, as a stencil needs.
constexpr std::size_t kMostPositions = 4;
/// How often each element of a cheap or a costly node may be computed, on average.
constexpr double kMostCheapRepeats = 8;
constexpr double kMostCostlyRepeats = 1.5;
/// In a kernel of at most this many positions, repeated work costs less than another step would.
constexpr int64_t kSmallGroup = 512;
/// A fused concat reads every operand at every position, so a wider one is written piece by piece.
constexpr std::size_t kMostFusedPieces = 4;
/// So is one whose seams would fall within vectors of this many elements.
constexpr int64_t kWidestVector = 16;
/// How far behind a node to look for work that it shares with a kernel.
constexpr std::size_t kMostSiblingSteps = 48;

/// A group's use of a node's value.
struct Demand {
  int group = 0;
  Position position;
  /// Whether every element of the value is used.
  bool covers = true;
  /// Whether the value is used along a row: it passed through a broadcast or into a reduction.
  bool is_spread = false;
  /// Whether the position depends on indices that were read from memory.
  bool is_random = false;
};

struct Uses {
  std::vector<Demand> demands;
  bool needs_memory = false;
  /// The first group to run, among those that read the value's memory other than by a demand.
  int first_reader = -1;
};

/// Whether a kernel should stop here: each further view may double the size of the position.
bool is_tangled(const Position& position) {
  int64_t atoms = 0;
  for (const Index& index : position) atoms += index.size();
  return atoms > kMostIndexAtoms;
}

class Fuser {
 public:
  Fuser(const Graph& graph, const Backend& backend, bool merges)
      : graph_(graph),
        backend_(backend),
        merges_(merges),
        live_(ir::live_nodes(graph)),
        cones_(cones_of(graph, live_)),
        uses_(live_.size()),
        placements_(live_.size()) {}

  Grouping run() && {
    for (const Value& output : graph_.outputs()) require_memory(ir::ref_of(output), -1);
    for (NodeId id = ir::node_count(graph_); id-- > 0;) {
      if (live_[id]) place(id);
      uses_[id] = {};
    }
    return {std::move(groups_), std::move(placements_)};
  }

 private:
  const ir::Node& node_at(NodeId id) const { return ir::node_at(graph_, id); }
  const Shape& shape_of(ir::Ref ref) const { return ir::type_of(graph_, ref).shape; }
  bool is_anchor(NodeId id) const {
    const Family family = node_at(id).op->family;
    return family == Family::Opaque || family == Family::Composite;
  }

  void place(NodeId id) {
    const ir::Node& node = node_at(id);
    Uses& uses = uses_[id];
    if (is_given(node)) {
      placements_[id].kind = Placement::Kind::Memory;
    } else if (node.op == &ops::kCallback || node.op->is_external ||
               transforms::is_control_flow(*node.op)) {
      placements_[id].kind = Placement::Kind::Memory;
      const int group = open(Group::Kind::Callback, id, {});
      for (const ir::Ref operand : node.operands) require_memory(operand, group);
    } else if (uses.needs_memory || !uses.demands.empty()) {
      drop_repeated(uses.demands);
      uses.needs_memory = uses.needs_memory || !merges_;
      place_used(id, node, uses);
    }
  }

  void place_used(NodeId id, const ir::Node& node, const Uses& uses) {
    if (ops::is_alias(*node.op) || (node.op == &ops::kReshape && uses.needs_memory)) {
      alias(id, node, uses);
    } else if (node.results.size() > 1) {
      open_for_results(id);
    } else if (ops::is_scatter(node.op)) {
      scatter(id, node);
    } else if (node.op == &ops::kConcat && is_better_in_pieces(node)) {
      assemble(id, node);
    } else if (!uses.needs_memory && admit_everywhere(id, uses.demands)) {
      for (const Demand& demand : uses.demands) compute(id, demand);
    } else {
      std::optional<Demand> host = merges_ ? join_user(id, uses) : std::nullopt;
      if (!host && merges_) host = join_sibling(id, uses);
      if (!host) host = open_for(id, node);
      placements_[id] = {Placement::Kind::Memory, host->group};
      groups_[host->group].writes.push_back({id, host->position, {id, 0}, host->position});
      compute(id, *host);
    }
  }

  // Recording uses

  void require_memory(ir::Ref value, int reader) {
    uses_[value.node].needs_memory = true;
    uses_[value.node].first_reader = std::max(uses_[value.node].first_reader, reader);
  }

  void add_demand(ir::Ref value, Demand demand) {
    ++term_counts_[demand.group];
    uses_[value.node].demands.push_back(std::move(demand));
  }

  /// Leaves the demands in the order of their groups, so that the last is of the first to run.
  static void drop_repeated(std::vector<Demand>& demands) {
    std::sort(demands.begin(), demands.end(),
              [](const Demand& a, const Demand& b) { return a.group < b.group; });
    std::vector<Demand> distinct;
    for (Demand& demand : demands) {
      const auto same = std::find_if(distinct.rbegin(), distinct.rend(), [&](const Demand& other) {
        return other.group != demand.group || other.position == demand.position;
      });
      if (same == distinct.rend() || same->group != demand.group) {
        distinct.push_back(std::move(demand));
      } else {
        same->covers = same->covers || demand.covers;
        same->is_spread = same->is_spread || demand.is_spread;
        same->is_random = same->is_random || demand.is_random;
      }
    }
    demands = std::move(distinct);
  }

  bool slides_along_padding(const ir::Node& node) const {
    return node.op == &ops::kWindows && node_at(node.operands[0].node).op == &ops::kPad &&
           ops::Windows::of(node.attributes).axis + 1 == shape_of(node.operands[0]).size();
  }

  /// Has the demand's group compute the node, and so demand the node's operands.
  void compute(NodeId id, const Demand& demand) {
    const ir::Node& node = node_at(id);
    const auto pass_on = [&](ir::Ref operand, Position position, bool covers, bool is_random) {
      const bool spreads = element_count(shape_of(operand)) < element_count(shape_of({id, 0}));
      add_demand(operand, {demand.group, std::move(position), demand.covers && covers,
                           demand.is_spread || spreads, demand.is_random || is_random});
    };
    if (node.operands.empty()) return;
    if (is_anchor(id)) {
      for (const ir::Ref operand : node.operands) read_in_place(demand.group, node, operand);
    } else if (node.op->family == Family::Reduction) {
      Read read = reduced_read(graph_, node, demand.position, groups_[demand.group].column());
      add_demand(read.operand, {demand.group, std::move(read.position), true, true});
    } else if (node.op == &ops::kGather) {
      const IndexedPosition position(graph_, node, demand.position);
      pass_on(node.operands[0], position.in_table(next_variable_++), false, true);
      pass_on(node.operands[1], position.in_indices(), true, false);
    } else {
      // Nearly every vector along such windows would meet the padding's edge at one of its places.
      if (slides_along_padding(node)) require_memory(node.operands[0], demand.group);
      const bool is_partial =
          node.op->family == Family::Assembly || node.op == &ops::kWindows ||
          (node.op == &ops::kSlice && shape_of(node.operands[0]) != shape_of({id, 0}));
      for (Read& read : reads_of(graph_, node, demand.position)) {
        pass_on(read.operand, std::move(read.position), !is_partial, false);
      }
    }
  }

  /// Looks through as many views of an anchor's next operand as the back end can follow, and
  /// through the widening of a half.
  void read_in_place(int group, const ir::Node& anchor, ir::Ref operand) {
    std::vector<AnchorOperand>& operands = groups_[group].anchor_operands;
    const TensorType& type = ir::type_of(graph_, operand);
    AnchorOperand found;
    for (Read read{operand, kernel::variables_over(type.shape)};;) {
      const Index offset = kernel::flatten(read.position, shape_of(read.operand));
      const std::optional<StridedView> view =
          as_strided(offset, {type.shape, ir::type_of(graph_, read.operand).dtype});
      if (view && (read.operand == operand ||
                   backend_.reads_in_place(*anchor.op, operands.size(), *view))) {
        found = {read.operand, *view};
      }
      const ir::Node& node = node_at(read.operand.node);
      const bool goes_on =
          node.op->family == Family::View || (is_widening(graph_, node) && !is_walked(anchor.op));
      if (!merges_ || !goes_on || offset.size() > kMostIndexAtoms) break;
      read = reads_of(graph_, node, read.position).front();
    }
    require_memory(found.base, group);
    operands.push_back(std::move(found));
  }

  // Nodes that need no choice

  int open(Group::Kind kind, NodeId root, Shape extents) {
    groups_.push_back({kind, root, std::move(extents)});
    term_counts_.push_back(0);
    return static_cast<int>(groups_.size()) - 1;
  }

  Demand open_for(NodeId id, const ir::Node& node) {
    const Shape& shape = shape_of({id, 0});
    const bool is_closed = is_anchor(id) && !backend_.fuses_epilogue(*node.op);
    Demand demand{open(is_closed ? Group::Kind::Closed : Group::Kind::Open, id, shape),
                  kernel::variables_over(shape)};
    Group& group = groups_.back();
    if (is_anchor(id)) {
      group.anchor = id;
      group.from_anchor = demand.position;
    } else if (node.op->family == Family::Reduction) {
      add_row_axis(group, reduced_count(graph_, node));
    }
    return demand;
  }

  /// An anchor with several results writes them all, and nothing else.
  void open_for_results(NodeId id) {
    placements_[id].kind = Placement::Kind::Memory;
    const int group = open(Group::Kind::Closed, id, {});
    groups_[group].anchor = id;
    compute(id, {group, {}});
  }

  static void add_row_axis(Group& group, int64_t length) {
    group.row = {static_cast<int>(group.extents.size())};
    group.extents.push_back(length);
  }

  void alias(NodeId id, const ir::Node& node, const Uses& uses) {
    placements_[id].kind = Placement::Kind::Alias;
    // No group that exists by now may reach across a barrier.
    const bool is_barrier = ops::is_alias(*node.op);
    const int reader = is_barrier ? static_cast<int>(groups_.size()) - 1 : uses.first_reader;
    for (const ir::Ref operand : node.operands) require_memory(operand, reader);
    if (is_barrier) return;
    for (const Demand& demand : uses.demands) compute(id, demand);
  }

  /// Has a new group, or the latest, write `source` into `target`, shifted by `offset` along
  /// `axis`.
  void write_piece(NodeId target, ir::Ref source, int64_t axis, int64_t offset,
                   bool joins_latest = false) {
    const int group = joins_latest ? static_cast<int>(groups_.size()) - 1
                                   : open(Group::Kind::Closed, target, shape_of(source));
    const Position from = kernel::variables_over(shape_of(source));
    Position to = from;
    to[axis] = to[axis] + offset;
    groups_[group].writes.push_back({target, std::move(to), source, from});
    add_demand(source, {group, from});
    placements_[target].kind = Placement::Kind::Memory;
  }

  /// Whether the operands' elements alternate, as complex numbers' parts do. One kernel then
  /// writes them all, since they share every cache line, and often much work.
  static bool is_interleaving(const ir::Node& concat) {
    const Shape& shape = concat.results.front().shape;
    return concat.attributes.integer("axis") + 1 == shape.size() &&
           shape.back() == concat.operands.size() && concat.operands.size() <= kMostFusedPieces;
  }

  bool is_better_in_pieces(const ir::Node& concat) const {
    const Shape& shape = concat.results.front().shape;
    const int64_t axis = concat.attributes.integer("axis");
    const auto splits_vectors = [&](ir::Ref piece) {
      return shape_of(piece)[axis] % kWidestVector != 0;
    };
    return concat.operands.size() > kMostFusedPieces ||
           (axis + 1 == shape.size() && element_count(shape) > kSmallGroup &&
            std::any_of(concat.operands.begin(), concat.operands.end(), splits_vectors));
  }

  void assemble(NodeId id, const ir::Node& node) {
    const int64_t axis = node.attributes.integer("axis");
    int64_t offset = 0;
    for (const ir::Ref operand : node.operands) {
      write_piece(id, operand, axis, offset, offset > 0 && is_interleaving(node));
      offset += shape_of(operand)[axis];
    }
  }

  void scatter(NodeId id, const ir::Node& node) {
    const Shape& updates = shape_of(node.operands[2]);
    const int group = open(Group::Kind::Scatter, id, updates);
    if (node.op == &ops::kScatterAdd) {
      std::vector<int> row(shape_of(node.operands[1]).size());
      std::iota(row.begin(), row.end(), static_cast<int>(node.attributes.integer("axis")));
      groups_[group].row = std::move(row);
    }
    const Position position = kernel::variables_over(updates);
    add_demand(node.operands[1], {group, IndexedPosition(graph_, node, position).in_indices()});
    add_demand(node.operands[2], {group, position});
    write_piece(id, node.operands[0], 0, 0);
  }

  // Choosing. The functions that admit a node also give its group the row or anchor that it needs.

  /// Whether the demand, over the axes that it depends on, visits each element exactly once.
  bool is_one_to_one(NodeId id, const Demand& demand) const {
    const Group& group = groups_[demand.group];
    return demand.covers && group.size() / group.size_of(group.unused_axes(demand.position)) ==
                                element_count(shape_of({id, 0}));
  }

  /// Whether the group's row can be the `length` positions that share each demanded element.
  bool admit_row(NodeId id, const Demand& demand, int64_t length, bool may_add_axis) {
    Group& group = groups_[demand.group];
    if (group.kind != Group::Kind::Open || group.anchor || !is_one_to_one(id, demand)) return false;
    std::vector<int> axes = group.unused_axes(demand.position);
    if (group.row) return axes == *group.row && group.row_length() == length;
    if (axes.empty() && may_add_axis) {
      add_row_axis(group, length);
    } else if (group.size_of(axes) == length) {
      group.row = std::move(axes);
    }
    return group.row.has_value();
  }

  bool admit_reduction(NodeId id, const Demand& demand) {
    // A long row is cut into pieces, after which its result is not there for use along the row.
    const ir::Node& node = node_at(id);
    const Shape& shape = shape_of(node.operands.front());
    const bool is_last = element_count({shape.begin() + node.attributes.integers("axes").back() + 1,
                                        shape.end()}) == 1;
    const ReductionLimits limits = backend_.reduction_limits();
    const int64_t length = reduced_count(graph_, node);
    if (demand.is_spread && length > (is_last ? limits.row : limits.column)) return false;
    // Tied to the work on scalars that follows it, which may run late, a long sum could not share
    // its pass with others. `merge_scalar_steps` moves that work to it instead.
    if (length > limits.row && groups_[demand.group].size() == 1) return false;
    return admit_row(id, demand, length, true);
  }

  bool admit_anchor(NodeId id, const Demand& demand) {
    Group& group = groups_[demand.group];
    const Shape& shape = shape_of({id, 0});
    if (group.kind != Group::Kind::Open || group.anchor || group.row || !demand.covers ||
        group.size() != element_count(shape) || !backend_.fuses_epilogue(*node_at(id).op)) {
      return false;
    }
    // The group must walk the result's axes in some order, with the last one still innermost.
    const std::optional<StridedView> view =
        as_strided(kernel::flatten(demand.position, shape), {group.extents});
    if (!view || view->offset != 0) return false;
    const Index offset = kernel::flatten(kernel::variables_over(shape), shape);
    Position position(group.extents.size());
    int64_t innermost_stride = 1;
    for (std::size_t axis = 0; axis < position.size(); ++axis) {
      if (group.extents[axis] == 1) continue;
      innermost_stride = view->strides[axis];
      position[axis] = (offset / innermost_stride) % group.extents[axis];
    }
    if (innermost_stride != 1) return false;
    group.anchor = id;
    group.from_anchor = std::move(position);
    return true;
  }

  bool would_admit_anchor(NodeId id, const Demand& demand) {
    Group& group = groups_[demand.group];
    if (!admit_anchor(id, demand)) return false;
    group.anchor.reset();
    return true;
  }

  /// The anchor whose result the node narrows, if the two can share a kernel. They then do, so that
  /// it is the half that reaches memory.
  std::optional<NodeId> anchor_narrowed_by(NodeId id) const {
    const ir::Node& node = node_at(id);
    if (!is_narrowing(graph_, node)) return std::nullopt;
    const NodeId source = node.operands.front().node;
    if (!is_product(node_at(source)) || !backend_.fuses_epilogue(*node_at(source).op)) {
      return std::nullopt;
    }
    return source;
  }

  /// How often the demand's group would compute each element that it uses.
  double repeats(NodeId id, const Demand& demand) {
    if (const int64_t length = cones_[id].row_length;
        length > 0 && length <= backend_.reduction_limits().row) {
      admit_row(id, demand, length, false);
    }
    const Group& group = groups_[demand.group];
    const std::vector<int> unused = group.unused_axes(demand.position);
    const bool is_once_per_row = group.row && std::includes(unused.begin(), unused.end(),
                                                            group.row->begin(), group.row->end());
    const int64_t computed = group.size() / (is_once_per_row ? group.row_length() : 1);
    const int64_t distinct =
        std::min(group.size() / group.size_of(unused), element_count(shape_of({id, 0})));
    return static_cast<double>(computed) / static_cast<double>(distinct);
  }

  /// Whether one group can compute the node for `demands`, which are all its own.
  bool admit(NodeId id, std::span<const Demand> demands) {
    const Demand& first = demands.front();
    const ir::OpDef& op = *node_at(id).op;
    if (term_counts_[first.group] > kMostTerms || demands.size() > kMostPositions ||
        std::any_of(demands.begin(), demands.end(),
                    [](const Demand& demand) { return demand.is_random; })) {
      return false;
    }
    if (is_anchor(id)) return demands.size() == 1 && admit_anchor(id, first);
    if (const std::optional<NodeId> anchor = anchor_narrowed_by(id)) {
      return demands.size() == 1 && would_admit_anchor(*anchor, first);
    }
    if (op.family == Family::Reduction) return demands.size() == 1 && admit_reduction(id, first);
    double total = 0;
    for (const Demand& demand : demands) total += repeats(id, demand);
    return groups_[first.group].size() <= kSmallGroup ||
           total <= (op.is_costly ? kMostCostlyRepeats : kMostCheapRepeats);
  }

  bool admit_everywhere(NodeId id, const std::vector<Demand>& demands) {
    for (const Demand& demand : demands) {
      if (is_tangled(demand.position) || term_counts_[demand.group] > 2 * kMostTerms) return false;
    }
    const ir::Node& node = node_at(id);
    if (node.op->family == Family::View || is_widening(graph_, node) || cones_[id].is_shallow) {
      return true;
    }
    return demands.front().group == demands.back().group && admit(id, demands);
  }

  /// Whether the demand's group can write the node out, each element once, as it computes it.
  bool admit_write(NodeId id, const Demand& demand) {
    const Group& group = groups_[demand.group];
    if (group.kind != Group::Kind::Open || is_tangled(demand.position) ||
        !is_one_to_one(id, demand))
      return false;
    const auto is_written_once = [&] {
      const std::vector<int> unused = group.unused_axes(demand.position);
      return unused.empty() || unused == group.row;
    };
    // Admitting can set the row, which is what makes a write once per row possible.
    const bool may_set_row = cones_[id].row_length > 0;
    return (may_set_row || is_written_once()) && admit(id, {&demand, 1}) && is_written_once();
  }

  /// Tries the first group to run among those that demand the node.
  std::optional<Demand> join_user(NodeId id, const Uses& uses) {
    if (uses.demands.empty()) return std::nullopt;
    const Demand& first = uses.demands.back();
    const bool is_alone = uses.demands.size() == 1 || uses.demands.end()[-2].group != first.group;
    if (is_alone && first.group > uses.first_reader && admit_write(id, first)) return first;
    return std::nullopt;
  }

  /// Tries the groups that run before all users of the node, and that need some of the same work.
  std::optional<Demand> join_sibling(NodeId id, const Uses& uses) {
    const ir::Node& node = node_at(id);
    const bool reduces = node.op->family == Family::Reduction;
    if (!reduces && node.op->family != Family::Elementwise) return std::nullopt;
    const int first_user =
        std::max(uses.first_reader, uses.demands.empty() ? -1 : uses.demands.back().group);

    std::vector<ir::Ref> behind = node.operands;
    for (std::size_t next = 0; next < std::min(behind.size(), kMostSiblingSteps); ++next) {
      const NodeId shared = behind[next].node;
      const std::vector<Demand>& demands = uses_[shared].demands;
      if (!demands.empty() && demands.back().group > first_user &&
          node_at(shared).results.size() == 1 && is_one_to_one(shared, demands.back()) &&
          (cones_[shared].tensors > 0 || !cones_[shared].is_shallow)) {
        Demand demand{demands.back().group, demands.back().position};
        if (reduces) {
          const Axes& axes = node.attributes.integers("axes");
          for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
            demand.position.erase(demand.position.begin() + *axis);
          }
        }
        if (admit_write(id, demand)) return demand;
      }
      if (node_at(shared).op->family != Family::Elementwise) continue;
      behind.insert(behind.end(), node_at(shared).operands.begin(), node_at(shared).operands.end());
    }
    return std::nullopt;
  }

  const Graph& graph_;
  const Backend& backend_;
  bool merges_;
  std::vector<bool> live_;
  std::vector<Cone> cones_;
  std::vector<Uses> uses_;
  std::vector<Placement> placements_;
  std::vector<Group> groups_;
  std::vector<int> term_counts_;
  int next_variable_ = kFirstTermVariable;
};

}  // namespace

Grouping fuse(const Graph& graph, const Backend& backend, bool merges) {
  return Fuser(graph, backend, merges).run();
}

}  // namespace adjoin::compiler
