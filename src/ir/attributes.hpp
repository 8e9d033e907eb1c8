#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "adjoin/array.hpp"
#include "adjoin/graph.hpp"

namespace adjoin::ir {

using HostFunction = std::shared_ptr<const std::function<void(std::span<const Array>)>>;

/// Doubles compare by their bits, small arrays by their bytes, and the rest by identity.
using Attribute = std::variant<std::int64_t, double, std::vector<std::int64_t>, DType, Array, Graph,
                               HostFunction, std::string>;

/// The static arguments of a node, by name. Names are string literals.
/// Asking for one that is absent, or of another type, is an InternalError.
class Attributes {
 public:
  using Entry = std::pair<std::string_view, Attribute>;

  Attributes() = default;
  Attributes(std::initializer_list<Entry> entries);

  std::int64_t integer(std::string_view name) const;
  double real(std::string_view name) const;
  const std::vector<std::int64_t>& integers(std::string_view name) const;
  DType dtype(std::string_view name) const;
  const Array& array(std::string_view name) const;
  const Graph& graph(std::string_view name) const;
  const HostFunction& function(std::string_view name) const;

  /// A copy in which `name` has `value`, whether or not it had one before.
  Attributes with(std::string_view name, Attribute value) const;

  const std::vector<Entry>& entries() const;
  bool operator==(const Attributes& other) const;
  std::size_t hash() const;

 private:
  struct Contents;

  /// Null if there are none. Copies share them, since every pass copies nearly every node.
  std::shared_ptr<const Contents> contents_;
};

/// "axis=1, shape=[2, 3]". Doubles are printed so that they read back exactly.
std::string to_string(const Attributes& attributes);

}  // namespace adjoin::ir
