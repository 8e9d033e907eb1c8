#include "compiler/known_plans.hpp"

#include <algorithm>
#include <mutex>
#include <unordered_map>

#include "exec/fork_safe_mutex.hpp"
#include "ir/graph.hpp"
#include "ir/hash.hpp"

namespace adjoin::compiler {
namespace {

struct Registry {
  /// Never destroyed, because another thread may be compiling when the process exits.
  static Registry& instance() {
    static Registry& registry = *new Registry;
    return registry;
  }

  std::mutex& mutex = exec::fork_safe_mutex<Registry>();
  /// The latest plan for each hash.
  std::unordered_map<std::size_t, std::weak_ptr<const KnownPlan>> plans;
  /// Dead entries go whenever the map has doubled.
  std::size_t sweep_size = 0;
};

std::string_view label_of(const ir::Node& node) {
  return node.tags.source ? *node.tags.source : std::string_view();
}

std::size_t hash_of(const Graph& graph, const exec::Runtime* runtime) {
  std::size_t hash = std::hash<const void*>()(runtime);
  for (ir::NodeId id = 0; id < ir::node_count(graph); ++id) {
    const ir::Node& node = ir::node_at(graph, id);
    hash = ir::mix_hash(hash, std::hash<const void*>()(node.op) + node.attributes.hash());
    hash = ir::mix_hash(hash, std::hash<std::string_view>()(label_of(node)));
  }
  return hash;
}

bool are_alike(const ir::Node& a, const ir::Node& b) {
  return a.op == b.op && a.operands == b.operands && a.attributes == b.attributes &&
         label_of(a) == label_of(b) && a.tags.composite == b.tags.composite &&
         a.tags.precision_class == b.tags.precision_class && a.tags.is_pinned == b.tags.is_pinned;
}

bool are_alike(const Graph& a, const Graph& b) {
  if (ir::node_count(a) != ir::node_count(b)) return false;
  for (ir::NodeId id = 0; id < ir::node_count(a); ++id) {
    if (!are_alike(ir::node_at(a, id), ir::node_at(b, id))) return false;
  }
  return std::ranges::equal(a.outputs(), b.outputs(), {}, ir::ref_of, ir::ref_of);
}

}  // namespace

std::shared_ptr<const KnownPlan> find_plan(const Graph& graph, const exec::Runtime& runtime) {
  const std::size_t hash = hash_of(graph, &runtime);
  Registry& registry = Registry::instance();
  std::unique_lock lock(registry.mutex);
  const auto found = registry.plans.find(hash);
  if (found == registry.plans.end()) return nullptr;
  const std::shared_ptr<const KnownPlan> known = found->second.lock();
  lock.unlock();
  return known && known->runtime == &runtime && are_alike(known->graph, graph) ? known : nullptr;
}

void remember(const std::shared_ptr<const KnownPlan>& known) {
  const std::size_t hash = hash_of(known->graph, known->runtime);
  Registry& registry = Registry::instance();
  const std::scoped_lock lock(registry.mutex);
  registry.plans[hash] = known;
  if (registry.plans.size() < registry.sweep_size) return;
  std::erase_if(registry.plans, [](const auto& entry) { return entry.second.expired(); });
  registry.sweep_size = 2 * (registry.plans.size() + 1);
}

}  // namespace adjoin::compiler
