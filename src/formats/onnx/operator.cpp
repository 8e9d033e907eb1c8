#include "formats/onnx/operator.hpp"

#include <algorithm>
#include <utility>

#include "adjoin/ops.hpp"
#include "base/dtype_info.hpp"
#include "base/fail.hpp"
#include "formats/onnx/fold.hpp"

namespace adjoin::onnx {

Value Call::input(std::size_t position) const {
  return position < inputs_.size() ? inputs_[position] : Value();
}

std::span<const Value> Call::inputs_alike(std::size_t first) const {
  const std::span<const Value> values = inputs_.subspan(first);
  for (const Value& value : values) {
    if (!value) throw FormatError("expected no input to be left out");
    if (value.dtype() == values.front().dtype()) continue;
    fail<DTypeError>("expected inputs of one dtype, got {} and {}",
                     to_string(values.front().type()), to_string(value.type()));
  }
  return values;
}

const Attribute* Call::find(std::string_view name) const {
  const auto found = std::ranges::find(node_.attributes, name, &Attribute::name);
  return found == node_.attributes.end() ? nullptr : &*found;
}

template <class T>
const T& Call::get(std::string_view name, std::string_view kind) const {
  const Attribute* const attribute = find(name);
  const T* const value = attribute == nullptr ? nullptr : std::get_if<T>(&attribute->value);
  if (value == nullptr) fail<FormatError>("expected an attribute '{}' that holds {}", name, kind);
  return *value;
}

int64_t Call::integer(std::string_view name, std::optional<int64_t> fallback) const {
  return fallback && !has(name) ? *fallback : get<int64_t>(name, "an integer");
}

bool Call::flag(std::string_view name, bool fallback) const {
  return has(name) ? integer(name) != 0 : fallback;
}

float Call::real(std::string_view name, std::optional<float> fallback) const {
  return fallback && !has(name) ? *fallback : get<float>(name, "a float");
}

std::string Call::text(std::string_view name, std::string_view fallback) const {
  return has(name) ? get<std::string>(name, "a string") : std::string(fallback);
}

Array Call::tensor(std::string_view name) const { return get<Array>(name, "a tensor"); }

std::vector<float> Call::reals(std::string_view name) const {
  return get<std::vector<float>>(name, "floats");
}

std::optional<std::vector<int64_t>> Call::optional_list(std::string_view name,
                                                        std::size_t position) const {
  if (has(name)) return get<std::vector<int64_t>>(name, "integers");
  const Value value = input(position);
  if (!value) return std::nullopt;
  if (!is_integer(value.dtype())) {
    fail<DTypeError>("expected integers for '{}', got {}", name, to_string(value.type()));
  }
  if (value.rank() > 1) {
    fail<ShapeError>("expected a vector for '{}', got {}", name, to_string(value.type()));
  }
  return evaluate_now(astype(value, DType::I64)).to_vector<int64_t>();
}

std::vector<int64_t> Call::list(std::string_view name, std::size_t position) const {
  std::optional<std::vector<int64_t>> integers = optional_list(name, position);
  if (!integers) fail<FormatError>("expected '{}' to be given", name);
  return std::move(*integers);
}

const Operator* find_operator(std::string_view name, int64_t opset) {
  const Operator* newest = nullptr;
  for (const auto family : {elementwise_operators, creation_operators, layout_operators,
                            reduction_operators, network_operators}) {
    for (const Operator& row : family()) {
      if (row.name != name || row.since > opset) continue;
      if (newest == nullptr || row.since > newest->since) newest = &row;
    }
  }
  return newest;
}

std::string describe(const FileNode& node) {
  if (node.name.empty()) return fmt::format("the {} node at byte {}", node.type, node.offset);
  return fmt::format("{} node '{}'", node.type, node.name);
}

int64_t resolve_axis(int64_t axis, int64_t rank) {
  if (axis < -rank || axis >= rank) {
    fail<ShapeError>("expected an axis in [{}, {}), got {}", -rank, rank, axis);
  }
  return axis < 0 ? axis + rank : axis;
}

Axes resolve_axes(Axes axes, int64_t rank) {
  std::vector<bool> seen(rank);
  for (int64_t& axis : axes) {
    axis = resolve_axis(axis, rank);
    if (seen[axis]) fail<ShapeError>("expected distinct axes, got {} twice", axis);
    seen[axis] = true;
  }
  return axes;
}

Value flatten_from(const Value& x, int64_t axis) {
  Shape shape(x.shape().begin(), x.shape().begin() + axis);
  shape.push_back(element_count({x.shape().begin() + axis, x.shape().end()}));
  return reshape(x, std::move(shape));
}

Value widen_half(const Value& x) { return is_half(x.dtype()) ? astype(x, DType::F32) : x; }

Value truncating_divide(const Value& a, const Value& b) {
  if (is_float(a.dtype())) return a / b;
  Value rounded_down = floor_divide(a, b);
  if (!is_signed_integer(a.dtype())) return rounded_down;
  const Value is_negative_fraction = logical_and(not_equal(a % b, 0), not_equal(a < 0, b < 0));
  return where(is_negative_fraction, rounded_down + 1, rounded_down);
}

}  // namespace adjoin::onnx
