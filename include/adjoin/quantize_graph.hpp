// Quantising the weights and activations of a trained graph: see docs/quantization.md.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "adjoin/array.hpp"
#include "adjoin/export.hpp"
#include "adjoin/graph.hpp"
#include "adjoin/session.hpp"

namespace adjoin {

struct ActivationRange {
  float low = 0;
  float high = 0;
};

/// For each weight, by name: the range of the activations that it multiplies.
using ActivationRanges = std::map<std::string, ActivationRange, std::less<>>;

struct QuantizeOptions {
  /// For the weights of matrix products.
  DType weights = DType::Q8_0;
  /// For tables whose rows are looked up. The same as `weights` if absent.
  std::optional<DType> embeddings = std::nullopt;
  /// The names of parameters that stay as they are.
  std::vector<std::string> exclude = {};
  /// Whether constants count as weights, as parameters do.
  bool constants = false;
  /// The products of these weights round their activations to int8, with a step that covers the
  /// range.
  ActivationRanges activations = {};
  /// Whether other products do so too, with steps that each run finds: see `round_to_int8`.
  bool dynamic_activations = false;
};

struct QuantizedGraph {
  Graph graph;
  /// For `Program::set_params`. The names are the float graph's, but the types are not.
  NamedArrays params;
};

/// Packs weights into blocks, and has graphs read them so. Copies are handles to one quantiser.
class ADJOIN_API Quantizer {
 public:
  explicit Quantizer(QuantizeOptions options = {});

  /// `params` has the values of the graph's parameters. A weight that an earlier call packed is
  /// shared, and not packed again. One thread at a time may call this.
  QuantizedGraph quantize(const Graph& graph, const NamedArrays& params = {});

  /// Another graph over the weights that are packed so far, such as the same model for other input
  /// shapes. It needs no float values.
  Graph rewrite(const Graph& graph) const;

 private:
  struct State;

  std::shared_ptr<State> state_;
};

/// Finds the ranges of activations by running a float graph on samples of its inputs. Copies are
/// handles to one calibrator, which one thread at a time may use.
class ADJOIN_API Calibrator {
 public:
  explicit Calibrator(Session session = Session());

  /// Call it for each of a model's graphs, if the samples differ in shape.
  void observe(const Graph& graph, const NamedArrays& params, std::span<const NamedArrays> samples);

  /// At 100, the least and the greatest finite activations. Below, the ranges that leave out
  /// (100 - percentile) / 2 per cent of them at each end, to within 1% of each bound.
  ActivationRanges ranges(double percentile = 100) const;

 private:
  struct State;

  std::shared_ptr<State> state_;
};

}  // namespace adjoin
