// Whether a loop or a `cond` suits one kernel of scalar code.
#pragma once

#include <cstdint>

#include "ir/graph.hpp"

namespace adjoin::cpu {

/// Whether each element of the result is an element of one of the operands, by its position alone.
bool is_assembled(const ir::OpDef& op);

/// What the bodies of a node hold, at any depth.
class Survey {
 public:
  explicit Survey(const ir::Node& node) { visit_bodies(node); }

  bool is_small() const;

  std::int64_t instructions() const { return scalar_; }

  /// A speculative run must record no fault, since it may go on from a wrong value.
  bool is_worth_speculating() const { return has_guarded_product_ && is_long_ && !has_check_; }

 private:
  void count(const TensorType& type, std::int64_t cost = 1);
  void visit_bodies(const ir::Node& node);
  void visit(const Graph& body);
  void visit(const Graph& body, const ir::Node& node);

  /// Rough counts of the instructions for one pass through every body.
  std::int64_t scalar_ = 0;
  std::int64_t vector_ = 0;
  bool is_supported_ = true;
  bool is_long_ = false;
  bool has_guarded_product_ = false;
  bool has_check_ = false;
};

}  // namespace adjoin::cpu
