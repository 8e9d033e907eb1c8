// The unit of work that the compiler gives a back end: one step of a plan.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "compiler/region.hpp"
#include "ir/attributes.hpp"
#include "kernel/kernel.hpp"

namespace adjoin::compiler {

/// A tensor read in place from one of a fusion's buffers. Strides and offset count elements, and
/// a stride may be negative or 0; it is 0 along an axis of extent 1.
struct StridedView {
  int buffer = 0;
  TensorType type;
  int64_t offset = 0;
  std::vector<int64_t> strides;

  Index at(const Position& position) const;
};

/// A region, and perhaps an anchor: a product or a composite that the back end claimed. The region
/// is then the anchor's epilogue. Its axes are those of the anchor's result, it has no row, and its
/// Anchor term is that result. If the back end fuses no epilogue into the anchor, the region is one
/// dense store of that term. No operand or result of an anchor is empty.
///
/// An anchor with several results has no epilogue and an empty region. Its kernel fills `results`.
struct Fusion {
  /// The step's arguments, each an Input or an Output.
  std::vector<kernel::Buffer> buffers;
  Region region;

  const ir::OpDef* anchor = nullptr;
  ir::Attributes attributes = {};
  std::vector<StridedView> operands = {};
  /// Dense, and each a whole buffer.
  std::vector<StridedView> results = {};

  // Only Backend::merge_steps sets the rest, so no other pass meets them. It may also give a
  // product's epilogue a row.

  /// Work that every task does before the anchor. It fills the Shared buffers that follow the
  /// arguments, which operands may then view. One task does its stores to arguments.
  std::optional<Region> prologue = std::nullopt;
  /// Without an anchor: further regions, which depend neither on `region` nor on each other.
  std::vector<Region> companions = {};
  /// The buffers that no earlier step of the plan writes, and so may be read while those run.
  std::vector<int> settled = {};
};

/// Fusions with equal text compute the same, so one executable serves them all.
std::string to_string(const Fusion& fusion);

}  // namespace adjoin::compiler
