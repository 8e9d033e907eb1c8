// Finding a graph's weights, and the rows along which each is read.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ir/graph.hpp"

namespace adjoin::quantization {

/// Reshapes and transposes, one after another. Neighbours of one kind are merged.
class Layout {
 public:
  explicit Layout(Shape source) : source_(std::move(source)) {}

  void reshape_to(const Shape& shape);
  void permute(Axes permutation);

  const Shape& shape() const { return shape_after(steps_.size()); }

  /// `array` is on the host, and has the source's shape.
  Array apply(Array array) const;
  /// The source, from a value of the final shape.
  Value undo(Value value) const;

  bool operator==(const Layout&) const = default;

 private:
  struct Step {
    Shape shape;
    /// Empty for a reshape.
    Axes permutation;

    bool operator==(const Step&) const = default;
  };

  const Shape& shape_after(std::size_t steps) const {
    return steps == 0 ? source_ : steps_[steps - 1].shape;
  }

  Shape source_;
  std::vector<Step> steps_;
};

/// A product or a look-up that reads a parameter or a constant through views and conversions.
struct WeightUse {
  ir::NodeId user = 0;
  /// Which of the user's operands the weight is.
  std::size_t operand = 0;
  bool is_product = false;
  Value weight;
  /// A constant's name is made from its elements.
  std::string name;
  /// To the shape whose last axis the product sums over, or is a row of the table.
  Layout rows;
};

/// In the graph's order. Leaves out f64 weights, and users that are pinned to f32.
std::vector<WeightUse> weight_uses(const Graph& graph, bool with_constants);

/// A hash of a host array's type and elements.
std::size_t fingerprint_of(const Array& array);

}  // namespace adjoin::quantization
