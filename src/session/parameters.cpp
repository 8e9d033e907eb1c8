#include "session/parameters.hpp"

#include <algorithm>
#include <numeric>

#include "base/fail.hpp"
#include "session/devices.hpp"

namespace adjoin::session {

void check_fault(std::string_view operation, const exec::IndexFault& fault) {
  if (fault.occurred == 0) return;
  fail<IndexError>("{}: index {} is out of range for an axis of extent {}", operation, fault.index,
                   fault.extent);
}

Parameters::Parameters(const compiler::Compilation& compilation, std::size_t count,
                       exec::Runtime& runtime)
    : compilation_(compilation),
      runtime_(runtime),
      readers_(count),
      is_kept_(compilation.held_count) {
  auto first = std::make_shared<Snapshot>();
  first->held.resize(compilation.held_count);
  first->missing.resize(count);
  std::iota(first->missing.begin(), first->missing.end(), 0);
  for (const compiler::HeldIndex source : compilation.sources) is_kept_[source] = true;
  for (std::size_t i = 0; i < compilation.preparations.size(); ++i) {
    const compiler::Preparation& preparation = compilation.preparations[i];
    if (preparation.sources.empty()) prepare("compile", preparation, *first);
    for (const compiler::HeldIndex source : preparation.sources) {
      readers_[source].push_back(i);
      if (preparation.sources.size() > 1) is_kept_[source] = true;
    }
  }
  snapshot_ = std::move(first);
}

std::shared_ptr<const Parameters::Snapshot> Parameters::snapshot() const {
  const std::scoped_lock lock(snapshot_mutex_);
  return snapshot_;
}

void Parameters::set(std::string_view operation, std::span<const Change> changes) {
  const std::scoped_lock change_lock(change_mutex_);
  Snapshot next = *snapshot();
  std::vector<bool> is_changed(readers_.size());
  std::vector<bool> is_stale(compilation_.preparations.size());
  for (const auto& [position, value] : changes) {
    is_changed[position] = true;
    if (!is_kept_[position] && readers_[position].empty()) continue;
    const bool needs_copy =
        value.device() != runtime_.device() || (value.is_borrowed() && is_kept_[position]);
    next.held[position] = needs_copy ? copy_to(runtime_, value) : value;
    for (const std::size_t reader : readers_[position]) is_stale[reader] = true;
  }
  std::erase_if(next.missing, [&](std::size_t position) { return is_changed[position]; });

  const auto is_held = [&](compiler::HeldIndex index) { return next.held[index].has_value(); };
  for (std::size_t i = 0; i < is_stale.size(); ++i) {
    const compiler::Preparation& preparation = compilation_.preparations[i];
    if (is_stale[i] &&
        std::all_of(preparation.sources.begin(), preparation.sources.end(), is_held)) {
      prepare(operation, preparation, next);
    }
  }
  for (const Change& change : changes) {
    if (!is_kept_[change.position]) next.held[change.position].reset();
  }

  // The old snapshot is freed after the lock is.
  auto published = std::make_shared<const Snapshot>(std::move(next));
  const std::scoped_lock snapshot_lock(snapshot_mutex_);
  snapshot_.swap(published);
}

void Parameters::prepare(std::string_view operation, const compiler::Preparation& preparation,
                         Snapshot& snapshot) const {
  const exec::Plan& plan = preparation.plan;
  std::vector<void*> table;
  table.reserve(plan.table_size());
  for (const compiler::HeldIndex source : preparation.sources) {
    table.push_back(snapshot.held[source]->data());
  }
  for (const Array& constant : plan.constants) table.push_back(constant.data());
  for (std::size_t i = 0; i < plan.outputs.size(); ++i) {
    std::optional<Array>& result = snapshot.held[preparation.first_result + i];
    result = allocate_array(runtime_, plan.outputs[i]);
    table.push_back(result->data());
  }
  check_fault(operation, runtime_.make_context(plan)->run(table));
}

}  // namespace adjoin::session
