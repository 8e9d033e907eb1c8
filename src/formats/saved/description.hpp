// The part of a file that describes a program: all but the elements of its tensors.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "adjoin/saved_program.hpp"
#include "formats/saved/encoding.hpp"

namespace adjoin::formats::saved {

/// Each tensor starts at a multiple of this in the file.
inline constexpr std::int64_t kAlignment = 64;
/// How many graphs may hold one another. Passes recurse through them.
inline constexpr int kDeepestNesting = 32;

struct Description {
  std::string encoded;
  /// On the host, in the order of the file.
  std::vector<Array> tensors;
  /// The user's operations that it names.
  std::vector<CustomOp> custom_ops;
};

/// Leaves out dead nodes. Throws UnsupportedError for an operation that no file can hold.
Description describe(const SavedProgram& program);

/// Gives the file's next tensor, which has this type.
using TensorReader = std::function<Array(const TensorType& type)>;

/// Trusts nothing in the description. Throws FormatError, or UnsupportedError for a name that a
/// later release may know or an operation that `custom_ops` lacks.
SavedProgram rebuild(Decoder& description, const TensorReader& next_tensor,
                     const std::vector<CustomOp>& custom_ops);

/// Throws BindingError, ShapeError or DTypeError unless the parameters, options and output names
/// are those of the graph.
void require_consistent(const SavedProgram& program);

}  // namespace adjoin::formats::saved
