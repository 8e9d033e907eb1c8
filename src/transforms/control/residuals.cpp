#include "transforms/control/residuals.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "ir/rewrite.hpp"
#include "ops/primitives.hpp"
#include "transforms/control/nodes.hpp"

namespace adjoin::transforms {
namespace {

using Values = std::vector<Value>;
using Key = std::pair<ir::NodeId, std::uint32_t>;

Key key_of(const Value& value) { return {ir::ref_of(value).node, ir::ref_of(value).result}; }

/// Whether `value` is a view that has at least as many elements as its operand.
bool is_whole_view(const Value& value) {
  return ir::is(value, ops::kBroadcast) || ir::is(value, ops::kReshape) ||
         ir::is(value, ops::kTranspose);
}

Value behind_views(Value value) {
  while (is_whole_view(value)) value = ir::operand_of(value, 0);
  return value;
}

bool is_number(const Value& value) { return ir::is(value, ir::kConstant) && value.size() == 1; }

/// Divides the residuals of `known` into those that are kept and those that are found again.
class Selection {
 public:
  Selection(const Graph& known, const Values& residuals, const Values& at_hand)
      : is_repeated_(ir::node_count(known)) {
    for (const Value& value : join(at_hand, residuals)) free_.insert(key_of(behind_views(value)));
    for (Values pending(residuals.rbegin(), residuals.rend()); !pending.empty();) {
      const Value value = pending.back();
      pending.pop_back();
      const ir::NodeId id = ir::ref_of(value).node;
      if (is_repeated_[id]) continue;
      if (is_whole_view(value) || is_number(value) || follows_cheaply(value)) {
        is_repeated_[id] = true;
        for (std::size_t i = 0; i < ir::node_of(value).operands.size(); ++i) {
          pending.push_back(ir::operand_of(value, i));
        }
      } else if (numbers_.try_emplace(key_of(value), kept_.size()).second) {
        kept_.push_back(value);
      }
    }
  }

  const Values& kept() const { return kept_; }

  /// The outputs of `known` in `target`, given what stands for `kept()` there. Only those that are
  /// residuals are sure not to be null.
  Values restored(const Graph& target, const Graph& known, const Values& given) const {
    const auto given_for = [&](const Key& key) {
      const auto found = numbers_.find(key);
      return found == numbers_.end() ? Value() : given[found->second];
    };
    Values leaves;
    for (const Value& input : known.inputs()) leaves.push_back(given_for(key_of(input)));
    return ir::replay(target, known, leaves,
                      [&](const Graph&, ir::NodeId id, const ir::Call&) -> ir::Replacement {
                        if (is_repeated_[id]) return std::nullopt;
                        Values results(ir::node_at(known, id).results.size());
                        for (std::uint32_t i = 0; i < results.size(); ++i) {
                          results[i] = given_for({id, i});
                        }
                        return results;
                      });
  }

 private:
  bool follows_cheaply(const Value& value) const {
    const ir::Node& node = ir::node_of(value);
    if (node.op->family != ir::Family::Elementwise || node.op->is_costly || may_misbehave(node)) {
      return false;
    }
    for (std::size_t i = 0; i < node.operands.size(); ++i) {
      const Value operand = behind_views(ir::operand_of(value, i));
      if (!is_number(operand) && !free_.contains(key_of(operand))) return false;
    }
    return true;
  }

  /// What the linear part can have without any more being kept.
  std::set<Key> free_;
  Flags is_repeated_;
  Values kept_;
  std::map<Key, std::size_t> numbers_;
};

}  // namespace

SplitBody split_sparingly(const Graph& body, const Flags& is_linear, const Flags& at_least,
                          const Flags& at_hand) {
  SplitBody parts = split_body(body, is_linear, at_least);
  const Values outputs = parts.known.outputs();
  const auto known_count = std::count(parts.is_linear.begin(), parts.is_linear.end(), false);
  const Selection selection(parts.known, {outputs.begin() + known_count, outputs.end()},
                            pick(parts.known.inputs(), pick(at_hand, is_linear, false)));
  const Values& kept = selection.kept();

  const auto define = [&](Graph& linear, const Values& inputs) {
    Values arguments = selection.restored(linear, parts.known, inputs);
    arguments.erase(arguments.begin(), arguments.begin() + known_count);
    arguments.insert(arguments.end(), inputs.begin() + std::ssize(kept), inputs.end());
    return linear.call(parts.linear, arguments);
  };
  parts.linear = make_body(body.name(), join(kept, pick(body.inputs(), is_linear)), define);
  parts.known.set_outputs(join(Values(outputs.begin(), outputs.begin() + known_count), kept));
  return parts;
}

}  // namespace adjoin::transforms
