#include "session/parameters.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "base/array_access.hpp"
#include "base/compiler_memory.hpp"
#include "base/elements.hpp"
#include "base/fail.hpp"
#include "compiler/routing/steps.hpp"
#include "compiler/unpacking.hpp"
#include "exec/opaque.hpp"
#include "session/devices.hpp"

namespace adjoin::session {
namespace {

/// The note that goes with a judged weight.
struct Judgement {
  compiler::RoutingRules rules;
  compiler::Verdict verdict;
};

const Judgement* judgement_of(const exec::SharedArrays& results) {
  return static_cast<const Judgement*>(results.note.get());
}

/// What is held in place of an array that no route reads.
Array absent(const exec::Runtime& runtime) {
  return Array::adopt({{0}}, nullptr, runtime.device());
}

Array widened(const Array& halves, exec::Runtime& runtime) {
  const Array narrow = device_put(halves, Device::cpu());
  Array wide = Array::empty(halves.shape());
  const auto widen = [&](auto elements) {
    std::ranges::transform(elements, wide.mutable_span<float>().begin(),
                           [](auto half) { return convert_element<float>(half); });
  };
  if (halves.dtype() == DType::F16) {
    widen(narrow.span<Float16>());
  } else {
    widen(narrow.span<BFloat16>());
  }
  return copy_to(runtime, wide);
}

/// `array`, or a copy on the host if its owner may change it.
Array lasting(const Array& array) {
  if (!array.is_borrowed()) return array;
  Array copy = Array::empty(array.shape(), array.dtype());
  copy_into(copy, array);
  return copy;
}

}  // namespace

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
    std::string own;
    if (source < params.size()) {
      own = fmt::format("\"{}\"", params[source].name);
    } else {
      const auto after = std::ranges::upper_bound(compilation.preparations, source, {},
                                                  &compiler::Preparation::first_result);
      own = names_of_sources(compilation, after[-1], params);
    }
    if (!own.empty()) names.append(names.empty() ? "" : ", ").append(own);
  }
  return names;
}

Parameters::Parameters(const compiler::Compilation& compilation, std::span<const Port> params,
                       exec::Runtime& runtime)
    : compilation_(compilation),
      params_(params),
      runtime_(runtime),
      readers_(compilation.held_count),
      is_kept_(kept_arrays(compilation)),
      can_unpack_(params.size()) {
  auto first = std::make_shared<Snapshot>();
  first->held.resize(compilation.held_count);
  first->is_reused.resize(compilation.held_count);
  first->missing.resize(params.size());
  std::iota(first->missing.begin(), first->missing.end(), 0);
  first->verdicts.resize(compilation.weights.count, {false, "its weight is not set"});
  const auto is_held = [&](compiler::HeldIndex index) { return first->held[index].has_value(); };
  for (std::size_t i = compilation.preparations.size(); i-- > 0;) {
    const compiler::Preparation& preparation = compilation.preparations[i];
    if (std::ranges::all_of(preparation.sources, is_held)) prepare("compile", preparation, *first);
    for (const compiler::HeldIndex source : preparation.sources) readers_[source].push_back(i);
  }
  take_routes(*first);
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
    // To set a weight again is how a caller says that it has changed, however it was written to.
    if (!std::ranges::binary_search(next.missing, position)) ArrayAccess::restamp(value);
    if (!is_kept_[position] && readers_[position].empty()) continue;
    // One that is not kept goes to the device only if a preparation has to run.
    const auto copy = [&, &given = value] { return copy_to(runtime_, given); };
    if (!is_kept_[position] || (value.device() == runtime_.device() && !value.is_borrowed())) {
      next.held[position] = value;
    } else {
      next.held[position] = exec::shared_copy(value, runtime_.device(), copy);
    }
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
  if (std::ranges::count(is_stale, true) > 0) note_compiler_use();
  for (const auto& [position, value] : changes) {
    if (is_kept_[position]) continue;
    next.held[position].reset();
    // A wide route reads digits that unpacking from the half would lose.
    const auto is_wide = [&](std::size_t reader) {
      const auto& judged = compilation_.weights.judged;
      const auto found = judged.find(compilation_.preparations[reader].first_result);
      return found != judged.end() && next.verdicts[found->second.number].is_wide;
    };
    if (std::ranges::any_of(readers_[position], is_wide) || !can_unpack(position)) {
      next.originals.insert_or_assign(position, lasting(value));
    } else {
      next.originals.erase(position);
    }
  }
  if (!std::ranges::equal(next.verdicts, snapshot()->verdicts, {}, &compiler::Verdict::is_wide,
                          &compiler::Verdict::is_wide)) {
    take_routes(next);
  }

  // The old snapshot is freed after the lock is.
  auto published = std::make_shared<const Snapshot>(std::move(next));
  const std::scoped_lock snapshot_lock(snapshot_mutex_);
  snapshot_.swap(published);
}

NamedArrays Parameters::values() const {
  const std::shared_ptr<const Snapshot> now = snapshot();
  NamedArrays values;
  for (std::size_t position = 0; position < params_.size(); ++position) {
    if (std::ranges::binary_search(now->missing, position)) continue;
    const auto original = now->originals.find(position);
    Array& value = values[params_[position].name];
    if (original != now->originals.end()) {
      value = original->second;
    } else {
      value = is_kept_[position] ? now->held[position].value() : unpacked(position, *now);
    }
  }
  return values;
}

bool Parameters::can_unpack(std::size_t position) {
  std::optional<bool>& known = can_unpack_[position];
  if (!known) known = compiler::unpacking_of(compilation_, readers_[position]).has_value();
  return *known;
}

Array Parameters::unpacked(std::size_t position, const Snapshot& snapshot) const {
  const auto [graph, sources] = compiler::unpacking_of(compilation_, readers_[position]).value();
  std::vector<Array> packed;
  packed.reserve(sources.size());
  for (const compiler::HeldIndex source : sources) packed.push_back(snapshot.held[source].value());
  const auto elements = std::make_shared<Array>(Session().compile(graph).run_positional(packed)[0]);
  return Array::adopt(params_[position].type, {elements, elements->data()});
}

void Parameters::prepare(std::string_view operation, const compiler::Preparation& preparation,
                         Snapshot& snapshot) const {
  const compiler::RoutedWeights& weights = compilation_.weights;
  const auto joined = weights.joined.find(preparation.first_result);
  if (joined != weights.joined.end() && !compiler::is_any_wide(joined->second, snapshot.verdicts)) {
    snapshot.held[preparation.first_result] = absent(runtime_);
    return;
  }
  const std::optional<exec::Plan> routed =
      compiler::with_routes(preparation.plan, snapshot.verdicts);
  const std::optional<std::string> key = key_of(preparation, routed.has_value(), snapshot);
  std::optional<exec::SharedArrays> results = key ? exec::find_shared(*key) : std::nullopt;
  const bool is_reused =
      results && (!results->note || judgement_of(*results)->rules == weights.rules);
  if (!is_reused) {
    results = compute(operation, preparation, routed ? *routed : preparation.plan, snapshot);
    judge(preparation, *results);
    if (key) exec::share(*key, *results);
  }

  for (std::size_t i = 0; i < results->arrays.size(); ++i) {
    snapshot.held[preparation.first_result + i] = results->arrays[i];
    snapshot.is_reused[preparation.first_result + i] = is_reused;
  }
  if (const Judgement* const judgement = judgement_of(*results)) {
    const std::string names = names_of_sources(compilation_, preparation, params_);
    snapshot.verdicts[weights.judged.at(preparation.first_result).number] = {
        judgement->verdict.is_wide,
        fmt::format("{} {}", names.empty() ? "a constant" : names, judgement->verdict.reason)};
  }
}

std::optional<std::string> Parameters::key_of(const compiler::Preparation& preparation,
                                              bool is_routed, const Snapshot& snapshot) const {
  if (preparation.recipe.empty()) return std::nullopt;
  std::string key = to_string(runtime_.device());
  for (const compiler::HeldIndex source : preparation.sources) {
    const std::optional<std::string> identity = exec::identity_of(*snapshot.held[source]);
    if (!identity) return std::nullopt;
    key += *identity;
  }
  if (is_routed) {
    for (const compiler::Verdict& verdict : snapshot.verdicts) key += verdict.is_wide ? 'w' : 'c';
  }
  const auto& judged = compilation_.weights.judged;
  const auto found = judged.find(preparation.first_result);
  return key +
         fmt::format(" to {} judged in {}\n", preparation.plan.outputs.size(),
                     found == judged.end() ? 0 : found->second.slices) +
         preparation.recipe;
}

exec::SharedArrays Parameters::compute(std::string_view operation,
                                       const compiler::Preparation& preparation,
                                       const exec::Plan& plan, const Snapshot& snapshot) const {
  const bool joins = compilation_.weights.joined.contains(preparation.first_result);
  std::vector<Array> sources;
  for (const compiler::HeldIndex source : preparation.sources) {
    const Array& array = *snapshot.held[source];
    if (joins && array.data() == nullptr) {
      sources.push_back(widened(*snapshot.held[source - 1], runtime_));
    } else {
      sources.push_back(array.device() == runtime_.device() ? array : copy_to(runtime_, array));
    }
  }
  exec::SharedArrays results;
  for (const TensorType& type : plan.outputs) {
    ArrayAccess::trim(results.arrays.emplace_back(allocate_array(runtime_, type)));
  }
  std::vector<void*> table;
  table.reserve(plan.table_size());
  for (const Array& source : sources) table.push_back(source.data());
  for (const Array& constant : plan.constants) table.push_back(constant.data());
  for (const Array& result : results.arrays) table.push_back(result.data());
  const exec::OpaqueScope scope;
  check_fault(operation, runtime_.make_context(plan)->run(table), [&](float /*number*/) {
    const std::string names = names_of_sources(compilation_, preparation, params_);
    return names.empty() ? "a constant" : "parameter " + names;
  });
  for (const Array& result : results.arrays) exec::OpaqueScope::bequeath(result, runtime_);
  for (const compiler::HeldIndex source : preparation.sources) {
    ArrayAccess::set_aside(*snapshot.held[source]);
  }
  return results;
}

void Parameters::judge(const compiler::Preparation& preparation,
                       exec::SharedArrays& results) const {
  const compiler::RoutedWeights& weights = compilation_.weights;
  const auto found = weights.judged.find(preparation.first_result);
  if (found == weights.judged.end()) return;
  Array& original = results.arrays[1];
  const compiler::Verdict verdict =
      weights.rules.on_weight(device_put(original, Device::cpu()),
                              preparation.plan.outputs.front().dtype, found->second.slices);
  if (!verdict.is_wide) original = absent(runtime_);
  results.note = std::make_shared<const Judgement>(Judgement{weights.rules, verdict});
}

void Parameters::take_routes(Snapshot& snapshot) const {
  if (auto routed = compiler::with_routes(compilation_.plan, snapshot.verdicts)) {
    snapshot.plan = std::make_shared<const exec::Plan>(*std::move(routed));
  } else {
    snapshot.plan = {std::shared_ptr<void>(), &compilation_.plan};
  }
}

}  // namespace adjoin::session
