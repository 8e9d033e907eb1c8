#include "compiler/known_plans.hpp"

#include <algorithm>
#include <mutex>
#include <unordered_map>

#include "base/fork.hpp"
#include "base/swept_map.hpp"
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

  std::mutex& mutex = fork_safe_mutex<Registry>();
  /// The latest plan for each hash.
  SweptMap<std::size_t, std::weak_ptr<const KnownPlan>> plans;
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

std::vector<std::size_t> share_graphs(std::span<Stage> stages) {
  std::unordered_multimap<std::size_t, std::size_t> distinct;
  std::vector<std::size_t> firsts;
  for (Stage& stage : stages) {
    Graph& graph = stage.graph;
    const std::size_t hash = hash_of(graph, nullptr);
    const auto [begin, end] = distinct.equal_range(hash);
    const auto found = std::find_if(begin, end, [&](const auto& entry) {
      return are_alike(stages[entry.second].graph, graph);
    });
    firsts.push_back((found == end ? distinct.emplace(hash, firsts.size()) : found)->second);
    graph = stages[firsts.back()].graph;
  }
  return firsts;
}

std::shared_ptr<const KnownPlan> find_plan(const Graph& graph, const exec::Runtime& runtime) {
  const std::size_t hash = hash_of(graph, &runtime);
  Registry& registry = Registry::instance();
  std::unique_lock lock(registry.mutex);
  const auto* const found = registry.plans.find(hash);
  if (found == nullptr) return nullptr;
  const std::shared_ptr<const KnownPlan> known = found->lock();
  lock.unlock();
  return known && known->runtime == &runtime && are_alike(known->graph, graph) ? known : nullptr;
}

void remember(const std::shared_ptr<const KnownPlan>& known) {
  const std::size_t hash = hash_of(known->graph, known->runtime);
  Registry& registry = Registry::instance();
  const std::scoped_lock lock(registry.mutex);
  registry.plans.set(hash, known);
}

}  // namespace adjoin::compiler
