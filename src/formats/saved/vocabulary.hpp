// The names that saved programs use, and what each stands for. Files depend on every one: add to
// them, and never rename, remove or redefine one.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "adjoin/compile_options.hpp"
#include "base/fail.hpp"
#include "formats/saved/contracts.hpp"
#include "ir/op.hpp"

namespace adjoin::formats::saved {

/// What an attribute or an option holds.
enum class Kind : std::uint8_t { Integer, Real, Integers, Text, DType, Tensor, Graph, Texts };

template <class Enum, std::size_t count>
using Names = std::array<std::pair<Enum, std::string_view>, count>;

template <class Enum, std::size_t count>
std::string_view name_of(const Names<Enum, count>& names, Enum value) {
  for (const auto& [each, name] : names) {
    if (each == value) return name;
  }
  fail<ArgumentError>("save: expected one of {} named values, got {}", count,
                      static_cast<int>(value));
}

template <class Enum, std::size_t count>
std::optional<Enum> named(const Names<Enum, count>& names, std::string_view name) {
  for (const auto& [value, each] : names) {
    if (each == name) return value;
  }
  return std::nullopt;
}

inline constexpr Names<Kind, 8> kKindNames = {{{Kind::Integer, "integer"},
                                               {Kind::Real, "real"},
                                               {Kind::Integers, "integers"},
                                               {Kind::Text, "text"},
                                               {Kind::DType, "dtype"},
                                               {Kind::Tensor, "tensor"},
                                               {Kind::Graph, "graph"},
                                               {Kind::Texts, "texts"}}};

inline constexpr Names<ir::PrecisionClass, 4> kPrecisionClassNames = {
    {{ir::PrecisionClass::General, "general"},
     {ir::PrecisionClass::Product, "product"},
     {ir::PrecisionClass::Reduction, "reduction"},
     {ir::PrecisionClass::Normalization, "normalization"}}};

inline constexpr Names<MatmulRouting, 4> kRoutingNames = {
    {{MatmulRouting::Measured, "measured"},
     {MatmulRouting::Oscillation, "oscillation"},
     {MatmulRouting::Wide, "wide"},
     {MatmulRouting::Cooperative, "cooperative"}}};

/// Starts the name of a user's operation, so that no later built-in one can clash with it.
inline constexpr std::string_view kCustomPrefix = "custom:";

/// Starts the name of the option that has an input's dynamic axes.
inline constexpr std::string_view kDynamicAxesPrefix = "dynamic_axes.";

struct AttributeRule {
  /// Lasts as long as the process, as the name of a node's attribute must.
  std::string_view name;
  Kind kind = Kind::Integer;
  bool is_optional = false;
};

/// A built-in operation that a file can hold.
struct Operation {
  static constexpr std::size_t kAny = SIZE_MAX;

  std::string_view name;
  std::size_t fewest_operands = 0;
  std::size_t most_operands = 0;
  std::vector<AttributeRule> attributes = {};
  /// Null if the shape rule refuses all that the operation cannot take.
  Contract contract = nullptr;

  const ir::OpDef* op = nullptr;
  /// The form for bodies that have an effect, if there is one.
  const ir::OpDef* effectful = nullptr;
};

/// In the order of their names.
std::span<const Operation> operations();

/// Both give null for an operation that no file can hold.
const Operation* find_operation(std::string_view name);
const Operation* find_operation(const ir::OpDef& op);

/// "pad(2) low:integers high:integers interior:integers"
std::string signature_of(const Operation& operation);

}  // namespace adjoin::formats::saved
