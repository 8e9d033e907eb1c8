// Between a custom operation's handle and the definition that nodes point to.
#pragma once

#include <optional>

#include "adjoin/extension.hpp"
#include "exec/plan.hpp"
#include "ir/op.hpp"

namespace adjoin {

struct CustomOpAccess {
  static const ir::OpDef& definition_of(const CustomOp& op);
  /// Nothing unless `op` is the definition of a custom operation.
  static std::optional<CustomOp> handle_of(const ir::OpDef& op);

  /// An operation of the library's whose nodes mean something only in this process, and so cannot
  /// be saved. Its steps have that `on_failed_run`.
  static CustomOp make_process_bound(OpDefinition definition, exec::FailureListener on_failed_run);
  static bool is_process_bound(const CustomOp& op);
};

}  // namespace adjoin
