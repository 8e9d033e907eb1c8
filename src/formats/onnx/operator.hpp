// The table of ONNX operators. Each family's file holds its rows; a row covers the opsets from its
// `since` until the next row of the same name.
#pragma once

#include <cstdint>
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

/// A node with its inputs, as an operator's definition sees it. Accessors throw FormatError for an
/// attribute that is of the wrong kind, or is absent and has no fallback.
class Call {
 public:
  Call(const FileNode& node, Graph graph, std::span<const Value> inputs)
      : node_(node), graph_(std::move(graph)), inputs_(inputs) {}

  Graph graph() const { return graph_; }
  int64_t output_count() const { return std::ssize(node_.outputs); }

  /// Null if the input is optional and left out.
  Value input(std::size_t position) const;
  /// The inputs from `first` on, which must all be present and have one dtype.
  std::span<const Value> inputs_alike(std::size_t first = 0) const;

  bool has(std::string_view name) const { return find(name) != nullptr; }
  int64_t integer(std::string_view name, std::optional<int64_t> fallback = std::nullopt) const;
  bool flag(std::string_view name, bool fallback) const;
  float real(std::string_view name, std::optional<float> fallback = std::nullopt) const;
  std::string text(std::string_view name, std::string_view fallback) const;
  Array tensor(std::string_view name) const;
  std::vector<float> reals(std::string_view name) const;

  /// A list of integers, which older opsets give as the attribute `name` and newer ones as the
  /// input at `position`. The signature has already refused the form that the opset lacks.
  std::optional<std::vector<int64_t>> optional_list(std::string_view name,
                                                    std::size_t position) const;
  std::vector<int64_t> list(std::string_view name, std::size_t position) const;

 private:
  const Attribute* find(std::string_view name) const;
  template <class T>
  const T& get(std::string_view name, std::string_view kind) const;

  const FileNode& node_;
  Graph graph_;
  std::span<const Value> inputs_;
};

/// A value for each of a node's outputs, or more.
struct Results {
  Results(Value value) : values{std::move(value)} {}
  Results(std::vector<Value> all) : values(std::move(all)) {}

  std::vector<Value> values;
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

/// Null if we have no such operator in that opset.
const Operator* find_operator(std::string_view name, int64_t opset);

/// "MatMul node '/layer/MatMul'"
std::string describe(const FileNode& node);

// Shared by the families.

/// Counts `axis` from the front. Throws ShapeError outside [-rank, rank).
int64_t resolve_axis(int64_t axis, int64_t rank);
/// Also throws for an axis that comes twice.
Axes resolve_axes(Axes axes, int64_t rank);
/// `x` with its axes from `axis` on merged into one.
Value flatten_from(const Value& x, int64_t axis);
/// `x` in f32 if it has a 16-bit float type, for arithmetic of several steps.
Value widen_half(const Value& x);
/// ONNX's division, which rounds the quotient of integers toward zero.
Value truncating_divide(const Value& a, const Value& b);

}  // namespace adjoin::onnx
