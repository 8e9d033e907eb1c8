// Loops and branches. Each function is traced into a body that is never unrolled, and may use any
// value around it. Every transform applies to them, in any order.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "adjoin/export.hpp"
#include "adjoin/functions.hpp"
#include "adjoin/graph.hpp"
#include "adjoin/ops.hpp"

namespace adjoin {

struct ScanResult {
  std::vector<Value> carry;
  std::vector<Value> ys = {};
};

struct ScanOptions {
  /// The number of steps. Needed only if there are no `xs`.
  std::optional<std::int64_t> length = std::nullopt;
  /// Runs from the last slice to the first. Each of the `ys` stays at the position of its slice.
  bool reverse = false;
  /// Has reverse mode keep only the carry of every so many steps, and compute the steps between
  /// again. The square root of the length needs the least memory.
  std::optional<std::int64_t> checkpoint_every = std::nullopt;
};

struct LoopOptions {
  /// Ends the loop after this many steps at the latest. Reverse mode needs such a bound, and takes
  /// memory in proportion to it.
  std::optional<std::int64_t> max_steps = std::nullopt;
};

using ScanStep =
    std::function<ScanResult(const std::vector<Value>& carry, const std::vector<Value>& x)>;
using IndexedStep =
    std::function<std::vector<Value>(const Value& index, const std::vector<Value>& carry)>;

/// Calls `step` for each slice of `xs` along their first axis. Gives the last carry, and each
/// step's `ys` stacked. A carry keeps its shape and dtype, except that a weak one takes the dtype
/// that the step gives it. `init` and `xs` must not both be empty.
ADJOIN_API ScanResult scan(const ScanStep& step, const std::vector<Value>& init,
                           const std::vector<Value>& xs = {}, const ScanOptions& options = {});

/// Replaces the carry by `step(carry)` for as long as `condition(carry)`, a scalar bool, holds.
ADJOIN_API std::vector<Value> while_loop(
    const std::function<Value(const std::vector<Value>&)>& condition, const Function& step,
    const std::vector<Value>& init, const LoopOptions& options = {});

/// Replaces the carry by `step(i, carry)` for each i in [lower, upper). This form is a `scan`.
ADJOIN_API std::vector<Value> fori_loop(std::int64_t lower, std::int64_t upper,
                                        const IndexedStep& step, const std::vector<Value>& init);
/// For integer bounds of which at least one is a value. This form is a `while_loop`.
ADJOIN_API std::vector<Value> fori_loop(const Operand& lower, const Operand& upper,
                                        const IndexedStep& step, const std::vector<Value>& init,
                                        const LoopOptions& options = {});

/// `if_true(operands)` if the scalar `predicate` is not 0, and otherwise `if_false(operands)`.
/// Only that one runs. Both must give the same shapes and dtypes, weak values aside.
ADJOIN_API std::vector<Value> cond(const Value& predicate, const Function& if_true,
                                   const Function& if_false,
                                   const std::vector<Value>& operands = {});

}  // namespace adjoin
