// Chooses the values that a half-precision program rounds and stores as halves. The choice reads
// the graph alone, so fusion changes no result. See compiler/halves.hpp for what it writes.
#pragma once

#include <string>
#include <vector>

#include "adjoin/compile_options.hpp"
#include "adjoin/graph.hpp"

namespace adjoin::compiler {

/// A precision and a policy together: the dtype that each class of operation stores f32 values as.
struct Precisions {
  explicit Precisions(const CompileOptions& options);

  bool is_all_f32() const;

  DType products;
  DType attention;
  DType embeddings;
  DType intermediates;
};

/// "f16", or "products f16, attention f32, ..." if they differ.
std::string to_string(const Precisions& precisions);

/// Throws ArgumentError unless each of `labels` is that of a node of `graph`, or of a body in it.
void require_labels(const Graph& graph, const std::vector<std::string>& labels);
/// Pins the nodes that have one of `labels`.
Graph pin_labelled(const Graph& graph, const std::vector<std::string>& labels);

/// For a graph that is expanded, but still has every `dot`. Each operand that is rounded gets a
/// range check, until `keep_checks_of_weights` has seen where it comes from. The parameters of a
/// body are merely values that do not change while it repeats.
Graph round_to_precision(const Graph& graph, const Precisions& precisions, bool is_body);

}  // namespace adjoin::compiler
