// What a file of weights says about them, such as a model's sizes and its vocabulary.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "adjoin/array.hpp"
#include "adjoin/export.hpp"

namespace adjoin {

struct MetadataValue {
  /// A number or a bool is an array of no axes in the file's dtype, and a list of them has one
  /// axis. The last alternative is a list of lists. Text is as stored, and may not be UTF-8.
  std::variant<Array, std::string, std::vector<std::string>, std::vector<MetadataValue>> content;
};

/// Values by key. Each getter throws a FormatError that names the file and the key if the value is
/// of another kind, or is absent and has no fallback.
class ADJOIN_API Metadata {
 public:
  using Values = std::map<std::string, MetadataValue, std::less<>>;

  Metadata() = default;
  /// Errors name `origin` as the holder of the values.
  Metadata(Values values, std::string origin);

  const Values& values() const { return values_; }
  bool contains(std::string_view key) const { return values_.contains(key); }

  /// An integer of any width.
  std::int64_t integer(std::string_view key, std::optional<std::int64_t> fallback = {}) const;
  /// A float or an integer.
  double number(std::string_view key, std::optional<double> fallback = {}) const;
  bool boolean(std::string_view key, std::optional<bool> fallback = {}) const;
  std::string text(std::string_view key, std::optional<std::string_view> fallback = {}) const;
  /// A list of numbers or bools.
  const Array& numbers(std::string_view key) const;
  const std::vector<std::string>& texts(std::string_view key) const;

 private:
  Values values_;
  std::string origin_ = "the metadata";
};

}  // namespace adjoin
