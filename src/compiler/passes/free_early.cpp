#include "compiler/passes/free_early.hpp"

#include <algorithm>
#include <functional>
#include <numeric>
#include <queue>
#include <unordered_map>
#include <utility>
#include <vector>

namespace adjoin::compiler {
namespace {

/// An early step's results may wait through the peak, which is worth it while they are small.
constexpr double kMostGrowth = 1.01;

/// Numbers of steps.
using Order = std::vector<int>;

/// Whether the step may write its buffer number `i`.
bool writes(const Step& step, std::size_t i) {
  const auto* const fusion = std::get_if<Fusion>(&step.work);
  return fusion == nullptr || fusion->buffers[i].space == kernel::Buffer::Space::Output;
}

int64_t arena_bytes(const Storage& storage) {
  return storage.kind == Storage::Kind::Temporary ? size_bytes(storage.type) : 0;
}

/// Ready steps run in the order of this: the bytes of temporaries that the step leaves, if it
/// should run early. Work on a few numbers should, since the steps that matter may wait for it.
int64_t rank_of(const StepList& list, const Step& step) {
  int64_t read = 0;
  int64_t written = 0;
  for (std::size_t i = 0; i < step.storages.size(); ++i) {
    int64_t& bytes = writes(step, i) ? written : read;
    bytes = saturated_sum(bytes, arena_bytes(list.storages[step.storages[i]]));
  }
  const bool is_eager = std::holds_alternative<Fusion>(step.work) &&
                        written <= std::max(read / 2, exec::kArenaAlignment);
  return is_eager ? written : INT64_MAX;
}

/// For each storage, the one whose memory it is: a donated input is its output.
std::vector<int> memories_of(const StepList& list, std::span<const exec::Donation> donations) {
  std::unordered_map<std::size_t, int> outputs;
  std::unordered_map<std::size_t, std::size_t> heirs;
  for (const auto [input, output] : donations) heirs[input] = output;
  std::vector<int> memories(list.storages.size());
  std::iota(memories.begin(), memories.end(), 0);
  for (const int number : memories) {
    const Storage& storage = list.storages[number];
    if (storage.kind == Storage::Kind::Output) outputs[storage.position] = number;
  }
  for (int& number : memories) {
    const Storage& storage = list.storages[number];
    if (storage.kind == Storage::Kind::Input && heirs.contains(storage.position)) {
      number = outputs.at(heirs.at(storage.position));
    }
  }
  return memories;
}

/// For each step, the later ones that must wait for it.
std::vector<Order> followers_of(const StepList& list, const std::vector<int>& memories) {
  struct Accesses {
    int writer = -1;
    /// Since that write.
    Order readers;
  };
  std::vector<Order> followers(list.steps.size());
  const auto access = [&](Accesses& earlier, int step, bool is_write) {
    const auto follow = [&](int other) {
      if (other >= 0 && other != step) followers[other].push_back(step);
    };
    follow(earlier.writer);
    if (is_write) {
      std::ranges::for_each(earlier.readers, follow);
      earlier = {step, {}};
    } else {
      earlier.readers.push_back(step);
    }
  };
  std::vector<Accesses> accesses(memories.size());
  // Every kernel reads this, and every other step writes it.
  Accesses world;
  for (int number = 0; number < list.steps.size(); ++number) {
    const Step& step = list.steps[number];
    access(world, number, !std::holds_alternative<Fusion>(step.work));
    for (std::size_t i = 0; i < step.storages.size(); ++i) {
      access(accesses[memories[step.storages[i]]], number, writes(step, i));
    }
  }
  return followers;
}

/// Of the steps that wait for none, takes the first of the lowest rank.
Order eager_order(const StepList& list, const std::vector<Order>& followers) {
  std::vector<int> awaited(followers.size());
  for (const Order& steps : followers) {
    for (const int step : steps) ++awaited[step];
  }
  using Rank = std::pair<int64_t, int>;
  std::priority_queue<Rank, std::vector<Rank>, std::greater<>> ready;
  const auto offer = [&](int step) {
    if (awaited[step] == 0) ready.emplace(rank_of(list, list.steps[step]), step);
  };
  for (int step = 0; step < awaited.size(); ++step) offer(step);
  Order order;
  while (!ready.empty()) {
    order.push_back(ready.top().second);
    ready.pop();
    for (const int step : followers[order.back()]) {
      --awaited[step];
      offer(step);
    }
  }
  return order;
}

/// The most bytes of temporaries that are live at once. As a double, it cannot overflow.
double peak_of(const StepList& list, const Order& order) {
  std::vector<int> uses(list.storages.size());
  for (const Step& step : list.steps) {
    for (const int storage : step.storages) ++uses[storage];
  }
  std::vector<int> used(uses.size());
  const auto bytes_of = [&](int storage) {
    return static_cast<double>(arena_bytes(list.storages[storage]));
  };
  double live = 0;
  double peak = 0;
  for (const int step : order) {
    double freed = 0;
    for (const int storage : list.steps[step].storages) {
      if (used[storage]++ == 0) live += bytes_of(storage);
      if (used[storage] == uses[storage]) freed += bytes_of(storage);
    }
    peak = std::max(peak, live);
    live -= freed;
  }
  return peak;
}

}  // namespace

void free_early(StepList& list, std::span<const exec::Donation> donations) {
  Order given(list.steps.size());
  std::iota(given.begin(), given.end(), 0);
  const Order order = eager_order(list, followers_of(list, memories_of(list, donations)));
  if (order == given || peak_of(list, order) > kMostGrowth * peak_of(list, given)) return;
  std::vector<Step> steps = std::exchange(list.steps, {});
  for (const int step : order) list.steps.push_back(std::move(steps[step]));
}

}  // namespace adjoin::compiler
