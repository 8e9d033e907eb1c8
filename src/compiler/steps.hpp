// A program between fusion and planning: ordered steps over buffers that have no address yet.
#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "compiler/fusion.hpp"
#include "exec/plan.hpp"
#include "ir/graph.hpp"

namespace adjoin::compiler {

struct Storage {
  enum class Kind : std::uint8_t { Input, Param, Constant, Output, Temporary };

  Kind kind = Kind::Temporary;
  /// Which one of its kind, unless it is temporary.
  std::size_t position = 0;
  TensorType type;
  /// See `kernel::Buffer::fixed_span`.
  int64_t fixed_span = 0;
};

struct Step {
  /// A node is a loop or a `cond`, whose buffers are its operands and then its results.
  std::variant<Fusion, exec::HostCall, const ir::Node*> work;
  /// The storage of each of the work's buffers. None occurs twice in a fusion.
  std::vector<int> storages;
  std::string description;
};

/// The region of a step that is a fusion, with its buffers as numbers of storages again.
Region region_over_storages(const Step& step);

struct StepList {
  std::vector<Storage> storages;
  /// On the host.
  std::vector<Array> constants;
  std::vector<Step> steps;

  int add(Storage storage) {
    storages.push_back(std::move(storage));
    return static_cast<int>(storages.size()) - 1;
  }

  /// Appends a step. The buffers in `fusion` are numbers of storages, and become the step's own.
  void append(Fusion fusion, std::string description);
};

}  // namespace adjoin::compiler
