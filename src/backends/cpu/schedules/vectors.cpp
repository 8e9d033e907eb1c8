#include "backends/cpu/schedules/vectors.hpp"

#include <algorithm>

namespace adjoin::cpu {
namespace {

using compiler::Guard;
using compiler::Term;

/// A few microseconds of work, against a fraction of one to hand a task over.
constexpr int64_t kInstructionsPerTask = 1 << 14;
/// The most registers that a value of the region's widest dtype should take.
constexpr int kMostRegistersPerValue = 2;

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

void parallel_loop(Builder& builder, int64_t count, int64_t per_task,
                   const std::function<void(const Index&)>& body) {
  const int64_t tasks = divide_up(count, std::max<int64_t>(per_task, 1));
  const int64_t even_share = divide_up(count, tasks);
  const Index first = builder.tasks(divide_up(count, even_share)) * even_share;
  builder.loop(first, builder.min(first + even_share, count), body);
}

void when_equal(Builder& builder, const Index& index, int64_t value,
                const std::function<void()>& body) {
  builder.when(builder.inside(index - value, 1), body);
}

Vectors::Vectors(const Region& region, int axis) : region_(region), axis_(axis), interior_(region) {
  for (Term& term : interior_.terms) {
    term.index = unconfined(term.index);
    if (term.kind == Term::Kind::Inside && assume({term.index, term.number})) {
      term = {.kind = Term::Kind::Constant, .dtype = DType::Bool, .number = 1};
    }
  }
}

/// Takes `guard` to hold if it mostly does, and the ends of a vector decide it for all lanes.
bool Vectors::assume(const Guard& guard) {
  const kernel::Range range = guard.index.range();
  bool reads_memory = false;
  guard.index.for_each_variable(
      [&](int id, kernel::Range) { reads_memory |= id >= compiler::kFirstTermVariable; });
  const int64_t holding = std::min(range.high + 1, guard.extent) - std::max<int64_t>(range.low, 0);
  if (reads_memory || guard.index.stride(axis_).value_or(0) == 0 ||
      2 * holding <= range.high - range.low + 1) {
    return false;
  }
  assumptions_.push_back(guard);
  return true;
}

Index Vectors::unconfined(const Index& index) {
  using Kind = kernel::Atom::Kind;
  const auto rebuilt = [&](const kernel::Atom& atom) {
    if (atom.kind == Kind::Variable)
      return Index::variable(static_cast<int>(atom.number), atom.range);
    const Index operand = unconfined(atom.operand);
    if (atom.kind == Kind::Quotient) return operand / atom.number;
    if (atom.kind == Kind::Remainder) return operand % atom.number;
    return assume({operand, atom.number}) ? operand : operand.confined(atom.number);
  };
  Index sum = index.constant();
  for (const auto& [atom, coefficient] : index.summands())
    sum = sum + (rebuilt(*atom) * coefficient);
  return sum;
}

void Vectors::emit(Builder& builder, const Position& first, int lanes, const Body& body) const {
  Position position = first;
  position[axis_] = first[axis_] + builder.lanes(lanes);
  if (assumptions_.empty() || lanes == 1) {
    body(region_, position);
    return;
  }
  Expr is_interior = builder.constant({DType::Bool}, 1);
  for (const Guard& guard : assumptions_) {
    const Index start = guard.index.substitute([&](int id, kernel::Range) { return first[id]; });
    const int64_t reach = guard.index.stride(axis_).value_or(0) * (lanes - 1);
    is_interior = is_interior & builder.inside(start + std::min<int64_t>(reach, 0),
                                               guard.extent - std::abs(reach));
  }
  builder.when(is_interior, [&] { body(interior_, position); });
  builder.when(logical_not(is_interior), [&] { body(region_, position); });
}

}  // namespace adjoin::cpu
