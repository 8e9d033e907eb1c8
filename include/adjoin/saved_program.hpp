// Programs as files that hold a graph and its weights, and no machine code: see
// docs/saved-programs.md.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "adjoin/array.hpp"
#include "adjoin/compile_options.hpp"
#include "adjoin/export.hpp"
#include "adjoin/extension.hpp"
#include "adjoin/graph.hpp"
#include "adjoin/onnx.hpp"
#include "adjoin/session.hpp"

namespace adjoin {

/// What a file holds: all that a program is made from, other than a session.
struct SavedProgram {
  Graph graph;
  /// Values for any of the graph's parameters. Whoever loads the file sets the others.
  NamedArrays params = {};
  /// A precision or a policy that is left empty is that of the session that loads the file.
  CompileOptions options = {};
  /// One for each output, or none.
  std::vector<std::string> output_names = {};
};

/// `model.graph(shapes, read)`, with the model's weights, dynamic axes and output names. The inputs
/// and parameters that `read` is asked for become constants, since no other elements would be
/// right.
ADJOIN_API SavedProgram program_for(const Model& model, const NamedShapes& shapes = {},
                                    const InputReader& read = {});

/// Saves without compiling. A failure leaves the old file. Throws UnsupportedError, naming the
/// operation, if the graph calls a host function.
ADJOIN_API void save_program(const std::string& path, const SavedProgram& program);

/// Checks a file and reads it, without compiling. The weights map the file, so replace it rather
/// than write to it while they live. `custom_ops` has the user's operations that the graph uses.
/// Throws FileError, FormatError, or UnsupportedError for an unknown version or operation.
ADJOIN_API SavedProgram read_program(const std::string& path,
                                     const std::vector<CustomOp>& custom_ops = {});
/// The result keeps no reference to `bytes`.
ADJOIN_API SavedProgram read_program(std::span<const std::byte> bytes,
                                     const std::vector<CustomOp>& custom_ops = {});

/// Compiles for the session's device and threads, and sets the parameters that have values.
ADJOIN_API Program load_program(const SavedProgram& program, const Session& session = Session());
ADJOIN_API Program load_program(const std::string& path, const Session& session = Session(),
                                const std::vector<CustomOp>& custom_ops = {});
ADJOIN_API Program load_program(std::span<const std::byte> bytes,
                                const Session& session = Session(),
                                const std::vector<CustomOp>& custom_ops = {});

/// Whether a file starts as a saved program does. Throws FileError if it cannot be read.
ADJOIN_API bool is_saved_program(const std::string& path);
ADJOIN_API bool is_saved_program(std::span<const std::byte> bytes);

}  // namespace adjoin
