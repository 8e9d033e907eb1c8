// The table of ONNX operators. Each family's file holds its rows; a row covers the opsets from its
// `since` until the next row of the same name.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "adjoin/graph.hpp"
#include "base/integers.hpp"
#include "formats/onnx/file.hpp"

namespace adjoin::onnx {

/// Before this, operators broadcast by other rules.
inline constexpr int64_t kOldestOpset = 7;
/// The last that the table has been checked against. A later one may change any operator.
inline constexpr int64_t kNewestOpset = 29;

class Scope;
struct Results;

/// A node with its inputs, as an operator's definition sees it. Accessors throw FormatError for an
/// attribute that is of the wrong kind, or is absent and has no fallback.
class Call {
 public:
  Call(const FileNode& node, const Scope& scope, std::span<const Value> inputs)
      : node_(node), scope_(scope), inputs_(inputs) {}

  Graph graph() const;
  std::string_view type() const { return node_.type; }
  int64_t opset() const { return node_.opset; }
  /// Whether the node names this output.
  bool wants(std::size_t output) const {
    return output < node_.outputs.size() && !node_.outputs[output].empty();
  }
  int64_t output_count() const { return std::ssize(node_.outputs); }

  /// Null if the input is optional and left out.
  Value input(std::size_t position) const;
  /// `x`, if the first input is `types[0](types[1](... x))`; otherwise null.
  Value input_before(std::initializer_list<std::string_view> types) const;
  /// Null unless the input is present and holds the elements of a narrow type.
  const NarrowType* narrow_type(std::size_t position) const;
  /// The inputs from `first` on, which must all be present.
  std::vector<Value> inputs_from(std::size_t first) const;
  /// The inputs from `first` on, which must all be present and have one dtype.
  std::span<const Value> inputs_alike(std::size_t first = 0) const;

  bool has(std::string_view name) const { return find(name) != nullptr; }
  int64_t integer(std::string_view name, std::optional<int64_t> fallback = std::nullopt) const;
  bool flag(std::string_view name, bool fallback) const;
  float real(std::string_view name, std::optional<float> fallback = std::nullopt) const;
  std::string text(std::string_view name, std::string_view fallback) const;
  /// A string that must be one of `options`, and is by default the first.
  std::string choice(std::string_view name, std::initializer_list<std::string_view> options) const;
  std::vector<std::string> texts(std::string_view name) const;
  std::vector<int64_t> integers(std::string_view name, std::vector<int64_t> fallback) const;
  const Body& body(std::string_view name) const;
  Tensor tensor(std::string_view name) const;
  std::vector<float> reals(std::string_view name) const;

  /// A list of integers, which older opsets give as the attribute `name` and newer ones as the
  /// input at `position`. The signature has already refused the form that the opset lacks.
  std::optional<std::vector<int64_t>> optional_list(std::string_view name,
                                                    std::size_t position) const;
  /// The same, for a list that must be given and has one or two entries for an axis.
  std::vector<int64_t> list(std::string_view name, std::size_t position) const;

  /// The elements of `value`, for what must be known to build the graph. Throws NotKnown.
  template <Element T>
  std::vector<T> known(const Value& value) const {
    return evaluate(value, dtype_of<T>()).template to_vector<T>();
  }
  /// The same, for a value that must have one element.
  template <Element T>
  T known_scalar(const Value& value) const {
    return evaluate(value, dtype_of<T>()).template item<T>();
  }

  /// What the newest operator `type` gives for `inputs`, with this node's attributes.
  std::vector<Value> as(std::string_view type, const std::vector<Value>& inputs) const;
  /// Adds the nodes of a subgraph to `graph`, and returns its outputs.
  std::vector<Value> run(const Body& body, const Graph& graph,
                         std::span<const Value> arguments) const;

 private:
  Array evaluate(const Value& value, DType dtype) const;
  const Attribute* find(std::string_view name) const;
  template <class T>
  const T& get(std::string_view name, std::string_view kind) const;

  const FileNode& node_;
  const Scope& scope_;
  std::span<const Value> inputs_;
};

/// A value for each of a node's outputs, or more.
struct Results {
  Results(Value value, const NarrowType* type = nullptr) : values{std::move(value)}, narrow(type) {}
  Results(std::vector<Value> all) : values(std::move(all)) {}

  std::vector<Value> values;
  /// Set if the values only hold the elements of this type.
  const NarrowType* narrow = nullptr;
};

inline constexpr int64_t kAnyNumber = std::numeric_limits<int64_t>::max();

struct Signature {
  int64_t least_inputs = 1;
  int64_t most_inputs = 1;
  /// The names of those that a node may have, with spaces between.
  std::string_view attributes = {};
  int64_t most_outputs = 1;
};

struct Operator {
  std::string_view name;
  int64_t since = 1;
  Results (*build)(const Call& call) = nullptr;
  Signature signature = {};
};

std::span<const Operator> elementwise_operators();
std::span<const Operator> creation_operators();
std::span<const Operator> layout_operators();
std::span<const Operator> reduction_operators();
std::span<const Operator> network_operators();
std::span<const Operator> control_operators();
std::span<const Operator> convolution_operators();
std::span<const Operator> indexing_operators();
std::span<const Operator> attention_operators();
std::span<const Operator> recurrent_operators();
std::span<const Operator> resize_operators();
std::span<const Operator> quantization_operators();
std::span<const Operator> signal_operators();
std::span<const Operator> packing_operators();
std::span<const Operator> contributed_operators();
std::span<const Operator> transformer_operators();

/// Null if we have no such operator in that opset.
const Operator* find_operator(std::string_view name, int64_t opset);

/// Whether `word` is among `words`, which have spaces between.
bool lists_word(std::string_view words, std::string_view word);

/// "MatMul node '/layer/MatMul'"
std::string describe(const FileNode& node);

}  // namespace adjoin::onnx
