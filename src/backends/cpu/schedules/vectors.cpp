#include "backends/cpu/schedules/vectors.hpp"

#include <algorithm>
#include <vector>

#include "compiler/reads.hpp"

namespace adjoin::cpu {
namespace {

using compiler::Guard;
using compiler::Term;

/// A few microseconds of work, against a fraction of one to hand a task over.
constexpr int64_t kInstructionsPerTask = 1 << 14;
/// The most registers that a value of the region's widest dtype should take.
constexpr int kMostRegistersPerValue = 2;

/// A region for vectors that meet no edge. Its axis gives a vector's first position, and a further
/// variable, after the region's own, gives the lane.
class Interior {
 public:
  Interior(const Region& region, int axis, int lanes)
      : region_(region),
        axis_(axis),
        lane_id_(static_cast<int>(region.extents.size())),
        lane_(Index::variable(lane_id_, {0, lanes - 1})) {
    for (Term& term : region_.terms) {
      term.index = smoothed(term.index);
      if (term.kind == Term::Kind::Inside && assume_inside(term.index, term.number)) {
        term = {.kind = Term::Kind::Constant, .dtype = DType::Bool, .number = 1};
      }
    }
    for (compiler::Store& store : region_.stores) store.index = smoothed(store.index);
  }

  const Region& region() const { return region_; }
  /// What must hold of a vector's first position.
  const std::vector<Guard>& assumptions() const { return assumptions_; }

 private:
  /// The change in `index` for each lane, if it is even and the index is known before the vector's
  /// work starts; else 0. A vector of rows is tested once, for its whole walk along them.
  int64_t step_of(const Index& index) const {
    const int row = region_.row_axis();
    if (region_.has_row && axis_ != row && index.depends_on(row)) return 0;
    bool reads_memory = false;
    index.for_each_variable(
        [&](int id, kernel::Range) { reads_memory |= id >= compiler::kFirstTermVariable; });
    return reads_memory ? 0 : index.stride(lane_id_).value_or(0);
  }

  /// Assumes that all lanes are in [0, extent), given the first lane and the step between them.
  void assume(const Index& first, int64_t step, int64_t extent) {
    const int64_t reach = step * lane_.range().high;
    const Guard guard{first + std::min<int64_t>(reach, 0), extent - std::abs(reach)};
    if (std::find(assumptions_.begin(), assumptions_.end(), guard) == assumptions_.end()) {
      assumptions_.push_back(guard);
    }
  }

  /// Assumes that `index` is in [0, extent), if it mostly is.
  bool assume_inside(const Index& index, int64_t extent) {
    const int64_t step = step_of(index);
    const Index first = index - (lane_ * step);
    const auto [low, high] = first.range();
    const int64_t inside = std::min(high + 1, extent) - std::max<int64_t>(low, 0);
    if (step == 0 || 2 * inside <= high - low + 1) return false;
    assume(first, step, extent);
    return true;
  }

  Index smoothed(const kernel::Atom& atom) {
    using Kind = kernel::Atom::Kind;
    const int64_t number = atom.number;
    if (atom.kind == Kind::Variable) {
      return Index::variable(static_cast<int>(number), atom.range) + (number == axis_ ? lane_ : 0);
    }
    const Index operand = smoothed(atom.operand);
    if (atom.kind == Kind::Confined) {
      return assume_inside(operand, number) ? operand : operand.confined(number);
    }
    const int64_t step = step_of(operand);
    if (step == 0 || std::abs(step) * lane_.range().high >= number) {
      return atom.kind == Kind::Quotient ? operand / number : operand % number;
    }
    const Index first = operand - (lane_ * step);
    assume(first % number, step, number);
    return atom.kind == Kind::Quotient ? first / number : (first % number) + (lane_ * step);
  }

  Index smoothed(const Index& index) {
    Index sum = index.constant();
    for (const auto& [atom, coefficient] : index.summands())
      sum = sum + (smoothed(*atom) * coefficient);
    return sum;
  }

  Region region_;
  int axis_;
  int lane_id_;
  Index lane_;
  std::vector<Guard> assumptions_;
};

}  // namespace

int register_lanes(const Region& region, int axis, const Target& target) {
  const std::vector<bool> varying = region.varying_along(axis);
  int most = 1;
  int fewest = target.vector_bytes;
  const auto include = [&](DType dtype) {
    most = std::max(most, target.lanes(dtype));
    fewest = std::min(fewest, target.lanes(dtype));
  };
  for (std::size_t term = 0; term < varying.size(); ++term) {
    if (varying[term] && region.terms[term].dtype != DType::Bool) include(region.terms[term].dtype);
  }
  if (most == 1) include(DType::F32);
  return std::min(most, fewest * kMostRegistersPerValue);
}

int64_t positions_per_task(const Region& region, int lanes) {
  return divide_up(kInstructionsPerTask, region.cost()) * lanes;
}

void parallel_loop(Builder& builder, const Extent& count, const Extent& per_task,
                   const std::function<void(const Index&)>& body) {
  const Extent tasks = divide_up(count, greater_of(per_task, 1));
  const Extent even_share = divide_up(count, tasks);
  const Index first = kernel::tasks(builder, divide_up(count, even_share)) * even_share;
  builder.loop(first, builder.min(first + even_share.index(), count.index()), body);
}

void for_each_vector(Builder& builder, int64_t count, int lanes,
                     const std::function<void(const Index&)>& body) {
  builder.loop(0, count / lanes,
               [&](const Index& vector) { body((vector * lanes) + builder.lanes(lanes)); });
  if (const int rest = static_cast<int>(count % lanes); rest > 0) {
    body(builder.lanes(rest) + (count - rest));
  }
}

void for_the_rest(Builder& builder, const Extent& count, int lanes,
                  const std::function<void(const Index& first, int lanes)>& body) {
  const Extent rest = count % lanes;
  if (count.is_dynamic()) {
    builder.loop((count - rest).index(), count.index(), [&](const Index& at) { body(at, 1); });
  } else if (rest.value() > 0) {
    body(count.value() - rest.value(), static_cast<int>(rest.value()));
  }
}

void when_equal(Builder& builder, const Index& index, const Extent& value,
                const std::function<void()>& body) {
  builder.when(builder.inside(index - value.index(), 1), body);
}

Expr emit_interior(Builder& builder, const Region& region, int axis, const Position& first,
                   int lanes, const VectorBody& body) {
  const Interior interior(region, axis, lanes);
  const auto at_first = [&](int id, kernel::Range) { return first[id]; };
  Expr is_interior = builder.constant({DType::Bool}, 1);
  for (const auto& [index, extent] : interior.assumptions()) {
    is_interior = is_interior & DynamicIndices(builder, region).inside(index, extent, at_first);
  }
  Position with_lane = first;
  with_lane.push_back(builder.lanes(lanes));
  builder.when(is_interior, [&] { body(interior.region(), with_lane); });
  return is_interior;
}

void prefetch_streams(Builder& builder, const Region& region, const Position& loads,
                      const Position& stores, int lanes) {
  const DynamicIndices dynamic(builder, region);
  std::vector<int> fetched;
  const auto fetch = [&](int buffer, DType dtype, const Index& index, const Position& position) {
    const int64_t bytes = (index.range().high - index.range().low) * size_bytes(dtype);
    if (index.stride(region.row_axis()) != 1 ||
        (bytes < kFewestStreamBytes && !dynamic.grows(index, buffer)) ||
        std::find(fetched.begin(), fetched.end(), buffer) != fetched.end()) {
      return;
    }
    fetched.push_back(buffer);
    const Index start = dynamic.resolve(index, buffer, [&](int id, kernel::Range) {
      return id <= region.row_axis() ? position[id] : 0;
    });
    for (int64_t lane = 0; lane < lanes; lane += kCacheLineBytes / size_bytes(dtype)) {
      builder.prefetch(buffer, start + lane);
    }
  };
  for (const Term& term : region.terms) {
    if (term.kind != Term::Kind::Load || !term.operands.empty()) continue;
    fetch(static_cast<int>(term.number), term.dtype, term.index, loads);
  }
  for (const compiler::Store& store : region.stores) {
    fetch(store.buffer, region.terms[store.term].dtype, store.index, stores);
  }
}

Position spread(Builder& builder, Position first, int axis, int lanes) {
  first[axis] = first[axis] + builder.lanes(lanes);
  return first;
}

void emit_vector(Builder& builder, const Region& region, int axis, const Position& first, int lanes,
                 const VectorBody& body) {
  builder.when(logical_not(emit_interior(builder, region, axis, first, lanes, body)),
               [&] { body(region, spread(builder, first, axis, lanes)); });
}

}  // namespace adjoin::cpu
