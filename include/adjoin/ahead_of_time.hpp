// Compiling a graph for a C program that has no compiler in it: see docs/ahead-of-time.md.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "adjoin/array.hpp"
#include "adjoin/compile_options.hpp"
#include "adjoin/export.hpp"
#include "adjoin/graph.hpp"

namespace adjoin {

struct AheadOfTimeOptions {
  /// Starts the names of the files and of the header's identifiers: a letter, and then letters,
  /// digits and underscores.
  std::string name = "model";
  /// A triple for Linux on x86-64 or AArch64. Empty means this machine's.
  std::string target = {};
  /// "avx2", "avx512" or "avx512-vnni"; or "neon" or "neon-dotprod". Empty means the target's
  /// first.
  std::string cpu = {};
  /// One for each output, or none.
  std::vector<std::string> output_names = {};
  /// Its `dynamic_axes` have no effect.
  CompileOptions compile = {};
};

struct AheadOfTimeResult {
  /// The paths of the model's own files.
  std::string object;
  std::string header;
  std::string weights;
  /// The paths of the runtime, which is the same for every model and target.
  std::string runtime_header;
  std::string runtime_source;

  std::string target;
  std::string cpu;
  std::int64_t object_bytes = 0;
  std::int64_t weights_bytes = 0;
  /// What a run needs for intermediate values.
  std::int64_t workspace_bytes = 0;
};

/// Writes the files to `folder`, which is made if need be. `params` has every parameter of the
/// graph. Nothing is written until all is compiled, and each file is replaced whole or not at all.
/// Throws UnsupportedError for another target, or naming the steps that need this library.
ADJOIN_API AheadOfTimeResult compile_ahead_of_time(const Graph& graph, const NamedArrays& params,
                                                   const std::string& folder,
                                                   const AheadOfTimeOptions& options = {});

}  // namespace adjoin
