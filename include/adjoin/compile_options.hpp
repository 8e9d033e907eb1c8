#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "adjoin/dtype.hpp"

namespace adjoin {

/// Exceptions to a program's precision. A class of operation that is left empty follows it.
/// Arithmetic other than a product's multiplications is f32 under every policy.
struct PrecisionPolicy {
  /// The operands of matrix products, and so of convolutions and `einsum`.
  std::optional<Precision> products = std::nullopt;
  /// The queries, keys and values of attention. Its bias and its scores stay f32.
  std::optional<Precision> attention = std::nullopt;
  /// Tables of weights whose rows are looked up.
  std::optional<Precision> embeddings = std::nullopt;
  /// The results of half-precision products that wait in memory for a later step.
  std::optional<Precision> intermediates = std::nullopt;
  /// Nodes with one of these labels stay f32: see `Graph::set_source`. Each must label some node.
  std::vector<std::string> pinned = {};
};

/// How Vulkan chooses between cooperative matrices and the wide f32 kernel, for each product that
/// may have half-precision operands.
enum class MatmulRouting : std::uint8_t {
  Measured,  ///< Wide if the weight is beyond the half's range, or loses too much accuracy in it.
  Oscillation,  ///< Wide if the weight's `oscillation_score` is high, or the result has many
                ///< columns.
  Wide,
  Cooperative,
};

/// For some inputs, by name, some of their axes. A negative one counts from the end.
using DynamicAxes = std::map<std::string, std::vector<std::int64_t>, std::less<>>;

struct CompileOptions {
  /// False keeps the graph as written, one kernel to an operation: slow, but useful when hunting
  /// a wrong result.
  bool optimize = true;

  /// The names of inputs whose memory outputs of the same type may take. An array that gives up its
  /// memory is donated, and using it is an error. One that is borrowed or adopted, or that another
  /// Array shares, is copied instead and left as it is.
  std::vector<std::string> donate = {};

  /// Has a run throw FloatingPointError at the first operation that produces NaN or infinity.
  bool check_finite = false;

  /// Each takes the place of the session's, for this program.
  std::optional<Precision> precision = std::nullopt;
  std::optional<PrecisionPolicy> policy = std::nullopt;

  /// Only Vulkan heeds these four. An environment variable overrides each: its name in capitals
  /// after `ADJOIN_`.
  MatmulRouting matmul_routing = MatmulRouting::Measured;
  /// Under `Oscillation`, the lowest score that goes wide.
  double oscillation_threshold = 0.35;
  /// Under `Oscillation`, whether a result with more than 768 columns may be cooperative.
  bool allow_large_n = false;
  /// False makes every product cooperative, even under `MatmulRouting::Wide`.
  bool auto_widen = true;

  /// Axes whose extents will differ between graphs that are otherwise alike. The program still
  /// takes the shapes of its own graph alone, but its CPU kernels serve the others' programs too.
  DynamicAxes dynamic_axes = {};
};

}  // namespace adjoin
