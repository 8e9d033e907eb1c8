#include "session/parameters.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "base/fail.hpp"
#include "exec/opaque.hpp"
#include "session/devices.hpp"

namespace adjoin::session {

void check_fault(std::string_view operation, const exec::IndexFault& fault,
                 const std::function<std::string(float number)>& holder) {
  if (fault.occurred == 0) return;
  if (fault.extent >= 0) {
    fail<IndexError>("{}: index {} is out of range for an axis of extent {}", operation,
                     fault.index, fault.extent);
  }
  const auto number = std::bit_cast<float>(static_cast<std::uint32_t>(fault.index));
  const bool is_f16 = fault.extent == exec::IndexFault::kBeyondF16;
  fail<FloatingPointError>(
      "{}: the number {} in {} is beyond the range of {}; compile at {}, or pin the operations "
      "that use it to f32",
      operation, number, holder(number), is_f16 ? "f16" : "bf16", is_f16 ? "bf16" : "f32");
}

std::vector<bool> kept_arrays(const compiler::Compilation& compilation) {
  std::vector<bool> is_kept(compilation.held_count);
  for (const compiler::HeldIndex source : compilation.sources) is_kept[source] = true;
  for (const compiler::Preparation& preparation : compilation.preparations) {
    if (preparation.sources.size() < 2) continue;
    for (const compiler::HeldIndex source : preparation.sources) is_kept[source] = true;
  }
  return is_kept;
}

std::string names_of_sources(const compiler::Compilation& compilation,
                             const compiler::Preparation& preparation,
                             std::span<const Port> params) {
  std::string names;
  for (const compiler::HeldIndex source : preparation.sources) {
    if (!names.empty()) names += ", ";
    if (source < params.size()) {
      names += fmt::format("\"{}\"", params[source].name);
    } else {
      const auto after = std::ranges::upper_bound(compilation.preparations, source, {},
                                                  &compiler::Preparation::first_result);
      names += names_of_sources(compilation, after[-1], params);
    }
  }
  return names;
}

Parameters::Parameters(const compiler::Compilation& compilation, std::span<const Port> params,
                       exec::Runtime& runtime)
    : compilation_(compilation),
      params_(params),
      runtime_(runtime),
      readers_(compilation.held_count),
      is_kept_(kept_arrays(compilation)) {
  auto first = std::make_shared<Snapshot>();
  first->held.resize(compilation.held_count);
  first->missing.resize(params.size());
  std::iota(first->missing.begin(), first->missing.end(), 0);
  for (std::size_t i = 0; i < compilation.preparations.size(); ++i) {
    const compiler::Preparation& preparation = compilation.preparations[i];
    if (preparation.sources.empty()) prepare("compile", preparation, *first);
    for (const compiler::HeldIndex source : preparation.sources) readers_[source].push_back(i);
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
  std::vector<bool> is_changed(params_.size());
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
  for (std::size_t i = is_stale.size(); i-- > 0;) {
    const compiler::Preparation& preparation = compilation_.preparations[i];
    if (is_stale[i] &&
        std::all_of(preparation.sources.begin(), preparation.sources.end(), is_held)) {
      prepare(operation, preparation, next);
      for (std::size_t result = 0; result < preparation.plan.outputs.size(); ++result) {
        for (const std::size_t reader : readers_[preparation.first_result + result]) {
          is_stale[reader] = true;
        }
      }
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
  const exec::OpaqueScope scope;
  check_fault(operation, runtime_.make_context(plan)->run(table), [&](float /*number*/) {
    const std::string names = names_of_sources(compilation_, preparation, params_);
    return names.empty() ? "a constant" : "parameter " + names;
  });
  for (std::size_t i = 0; i < plan.outputs.size(); ++i) {
    exec::OpaqueScope::bequeath(*snapshot.held[preparation.first_result + i], runtime_);
  }
}

}  // namespace adjoin::session
