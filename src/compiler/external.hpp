// Operations that the user's code runs. Each is a step of its own, whose buffers are its operands
// and then its results.
#pragma once

#include <vector>

#include "exec/plan.hpp"
#include "ir/graph.hpp"

namespace adjoin::compiler {

struct ExternalOp : ir::OpDef {
  bool (*runs_on)(const ir::OpDef& op, DeviceKind device) = nullptr;
  /// `buffers` has the types of the node's operands, and then of its results.
  exec::HostCall (*host_call)(const ir::Node& node,
                              const std::vector<TensorType>& buffers) = nullptr;
  /// The same operation run on the host, for the devices that it does not run on. May be null.
  const ExternalOp* on_host = nullptr;
};

/// For an operation that `is_external`.
inline const ExternalOp& as_external(const ir::OpDef& op) {
  return static_cast<const ExternalOp&>(op);
}

}  // namespace adjoin::compiler
