// The definition of an operation: all that the verifier, transforms and compiler know of it.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "adjoin/graph.hpp"
#include "ir/attributes.hpp"

namespace adjoin::ir {

struct OpDef;

enum class Family : std::uint8_t {
  Source,       ///< No operands.
  Elementwise,  ///< Operands and result have one shape.
  View,         ///< Each result element is one element of the only operand, chosen statically.
  Assembly,     ///< Each result element is one element of some operand: pad, concat, gather.
  Reduction,
  Opaque,     ///< A primitive of its own kind: dot, scatter_add, barrier, callback.
  Composite,  ///< Defined by its decomposition.
};

/// Which rule of a precision policy governs a node. A decomposition inherits its composite's.
enum class PrecisionClass : std::uint8_t { General, Product, Reduction, Normalization };

/// An operation applied to operands, as its rules see it.
struct Call {
  const OpDef& op;
  std::span<const Value> operands;
  const Attributes& attributes;
};

/// Values, each of which either has a batch axis before its own axes, or is shared by the batch.
struct Batched {
  std::vector<Value> values;
  std::vector<bool> is_batched;
};

/// Rules are written in ordinary operations. A null Value among tangents or cotangents, in or out,
/// is a symbolic zero. A missing rule is null.
struct OpDef {
  std::string_view name;
  Family family = Family::Opaque;

  /// The result types. Throws ShapeError or DTypeError, naming the operation.
  std::vector<TensorType> (*infer)(const OpDef& op, std::span<const TensorType> operands,
                                   const Attributes& attributes) = nullptr;

  /// Fills `results` by the plainest scalar code: for constant folding, and as the tests' oracle.
  /// Every primitive that computes has one.
  void (*evaluate)(const OpDef& op, std::span<const Array> operands, const Attributes& attributes,
                   std::span<Array> results) = nullptr;

  /// The results' tangents, linear in `tangents`, of which at least one is not zero.
  /// A composite without this rule is differentiated through its decomposition.
  std::vector<Value> (*jvp)(const Call& call, std::span<const Value> results,
                            std::span<const Value> tangents) = nullptr;

  /// For an operation that is linear in the operands that are null in `call`: their cotangents.
  /// `types` has every operand's type.
  std::vector<Value> (*transpose)(const Call& call, std::span<const TensorType> types,
                                  std::span<const Value> cotangents) = nullptr;

  /// A composite's results in terms of other operations.
  std::vector<Value> (*decompose)(const Call& call) = nullptr;

  PrecisionClass precision_class = PrecisionClass::General;

  /// Whether a kernel spends many instructions on an element, so that fusion avoids repeating it.
  bool is_costly = false;

  /// Nodes with an effect keep their order, and are never merged or dropped.
  bool has_effect = false;

  /// Whether the user's code runs it: see compiler/external.hpp.
  bool is_external = false;

  /// Whether two nodes with equal operands and attributes are one node.
  bool is_interned = true;

  /// For an operation of which some results may not depend on the linear operands, such as a loop:
  /// the same results from several nodes, so that none with a linear operand gives a known result.
  /// No operand is null. Transposition applies this rule first.
  std::vector<Value> (*split)(const Call& call, const std::vector<bool>& is_linear) = nullptr;

  /// The results for a batch of `size` calls. The operands that `is_batched` marks, at least one,
  /// have the batch as a further first axis; the attributes are still those of a single call.
  /// Elementwise primitives need no rule, and a composite without one is batched through its
  /// decomposition. ops/batching.hpp has helpers.
  Batched (*batch)(const Call& call, const std::vector<bool>& is_batched,
                   std::int64_t size) = nullptr;

  /// In place of `jvp`, for an operation that computes both at once, such as a loop: its results,
  /// then their tangents.
  std::vector<Value> (*joint_jvp)(const Call& call, std::span<const Value> tangents) = nullptr;

  /// For an external operation: whether it may run ahead of a loop or a branch that might not have
  /// run it, because it fails only on operands that no program has a use for.
  bool may_run_early = false;

  /// Whether an operand may have a quantised dtype. A node that holds a graph may pass one on to
  /// it in any case.
  bool takes_quantized = false;
};

}  // namespace adjoin::ir
