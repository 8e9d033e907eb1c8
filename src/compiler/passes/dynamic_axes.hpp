// Finds which axes of a graph's values follow the dynamic axes of its inputs. The answer steers
// only what is hoisted and which numbers stay out of kernels' code, so a wrong one changes no
// result.
#pragma once

#include <cstdint>
#include <vector>

#include "adjoin/compile_options.hpp"
#include "adjoin/ops.hpp"
#include "ir/graph.hpp"

namespace adjoin::compiler {

/// For each input of a graph its dynamic axes, or empty if none has any.
using InputAxes = std::vector<Axes>;

/// Leaves out axes of extent 0 or 1, which are size classes of their own. Throws BindingError for a
/// name that is not an input's, and ShapeError for an axis that the input lacks.
InputAxes dynamic_input_axes(const Graph& graph, const DynamicAxes& named);

/// See `kernel::Buffer::fixed_span`.
class FixedSpans {
 public:
  /// Has no dynamic axes.
  FixedSpans() = default;
  FixedSpans(const Graph& graph, const InputAxes& inputs);

  int64_t of(ir::Ref value) const {
    return spans_.empty() ? 0 : spans_[first_results_[value.node] + value.result];
  }

 private:
  std::vector<std::size_t> first_results_;
  std::vector<int64_t> spans_;
};

}  // namespace adjoin::compiler
