#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "adjoin/array.hpp"
#include "adjoin/compile_options.hpp"
#include "adjoin/export.hpp"
#include "adjoin/graph.hpp"

namespace adjoin {

struct QuantizeOptions;

/// One axis of a model's input or output: a fixed extent, a symbolic name, or neither.
struct Dimension {
  std::optional<std::int64_t> extent;
  std::string name;
};

/// An input or an output, as the model's file declares it.
struct ModelPort {
  std::string name;
  DType dtype = DType::F32;
  /// Absent if the file does not give the rank.
  std::optional<std::vector<Dimension>> dimensions;
};

/// "f32[batch, ?, 384]", or "f32[...]" if the rank is unknown.
ADJOIN_API std::string to_string(const ModelPort& port);

using NamedShapes = std::map<std::string, Shape, std::less<>>;

/// Gives the elements of the input or the parameter with this name, on any device.
using InputReader = std::function<Array(const std::string& name)>;

/// A loaded model, not yet fixed to input shapes. Copies share it; it never changes.
class ADJOIN_API Model {
 public:
  const std::string& name() const;
  const std::vector<ModelPort>& inputs() const;
  const std::vector<ModelPort>& outputs() const;
  /// The weights, ready for `Program::set_params`: the floating-point initialisers, other than
  /// those of rank 0 and those that a shape is computed from.
  const NamedArrays& params() const;
  /// The axes of the inputs that the file declares without an extent, for `CompileOptions`.
  DynamicAxes dynamic_axes() const;
  /// The version of ONNX's default operator set that the file uses.
  std::int64_t opset() const;
  /// How often the file uses each operator.
  std::map<std::string, std::int64_t> operator_counts() const;

  /// The model for these input shapes, with its inputs, outputs and parameters in the order of
  /// `inputs()`, `outputs()` and `params()`. An input whose shape the file fixes may be left out.
  ///
  /// If the elements of an input or a parameter determine a shape, `read` is asked for them, once,
  /// and the graph is right only for those. Without `read`, such a model is an UnsupportedError.
  Graph graph(const NamedShapes& shapes = {}, const InputReader& read = {}) const;

  /// A model whose `params()` are packed as a `Quantizer` packs them, and which keeps no floats of
  /// those. If it cannot run with 1 for each free dimension, give an `example` of its inputs.
  Model quantized(const QuantizeOptions& options, const NamedArrays& example = {}) const;

 private:
  friend ADJOIN_API Model load_onnx(const std::string& path);
  friend ADJOIN_API Model load_onnx(std::span<const std::byte> bytes);
  struct State;

  explicit Model(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
};

/// Throws FileError, FormatError, or an UnsupportedError that lists every unsupported operator.
ADJOIN_API Model load_onnx(const std::string& path);
/// The model keeps no reference to `bytes`, and cannot have external data.
ADJOIN_API Model load_onnx(std::span<const std::byte> bytes);

}  // namespace adjoin
