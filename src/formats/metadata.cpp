#include "adjoin/metadata.hpp"

#include <utility>

#include "base/elements.hpp"
#include "base/fail.hpp"
#include "base/integers.hpp"

namespace adjoin {
namespace {

/// Null unless `key` holds a `Content`.
template <class Content>
const Content* content_at(const Metadata& metadata, std::string_view key) {
  const auto found = metadata.values().find(key);
  return found == metadata.values().end() ? nullptr : std::get_if<Content>(&found->second.content);
}

/// Empty unless `key` holds one number that is a `T`. Integers count as doubles too.
template <class T>
std::optional<T> scalar_at(const Metadata& metadata, std::string_view key) {
  const auto* array = content_at<Array>(metadata, key);
  std::optional<T> scalar;
  if (array == nullptr || !array->shape().empty() || is_complex(array->dtype())) return scalar;
  dispatch(array->dtype(), [&]<class Stored>(Stored) {
    const auto stored = array->item<Stored>();
    if constexpr (std::is_same_v<T, bool> != std::is_same_v<Stored, bool>) {
      return;
    } else if constexpr (!std::is_same_v<T, int64_t>) {
      scalar = convert_element<T>(stored);
    } else if constexpr (std::is_integral_v<Stored>) {
      if (std::in_range<T>(stored)) scalar = convert_element<T>(stored);
    }
  });
  return scalar;
}

[[noreturn]] void refuse(const Metadata& metadata, const std::string& origin, std::string_view key,
                         std::string_view expected) {
  if (!metadata.contains(key)) fail<FormatError>("{} lacks {:?}, {}", origin, key, expected);
  fail<FormatError>("{} has another kind of value under {:?} than {}", origin, key, expected);
}

}  // namespace

Metadata::Metadata(Values values, std::string origin)
    : values_(std::move(values)), origin_(std::move(origin)) {}

int64_t Metadata::integer(std::string_view key, std::optional<int64_t> fallback) const {
  if (const auto value = contains(key) ? scalar_at<int64_t>(*this, key) : fallback) return *value;
  refuse(*this, origin_, key, "an integer below 2^63");
}

double Metadata::number(std::string_view key, std::optional<double> fallback) const {
  if (const auto value = contains(key) ? scalar_at<double>(*this, key) : fallback) return *value;
  refuse(*this, origin_, key, "a number");
}

bool Metadata::boolean(std::string_view key, std::optional<bool> fallback) const {
  if (const auto value = contains(key) ? scalar_at<bool>(*this, key) : fallback) return *value;
  refuse(*this, origin_, key, "a bool");
}

std::string Metadata::text(std::string_view key, std::optional<std::string_view> fallback) const {
  if (const auto* value = content_at<std::string>(*this, key)) return *value;
  if (fallback && !contains(key)) return std::string(*fallback);
  refuse(*this, origin_, key, "a string");
}

const Array& Metadata::numbers(std::string_view key) const {
  const auto* list = content_at<Array>(*this, key);
  if (list != nullptr && list->shape().size() == 1) return *list;
  refuse(*this, origin_, key, "a list of numbers");
}

const std::vector<std::string>& Metadata::texts(std::string_view key) const {
  if (const auto* list = content_at<std::vector<std::string>>(*this, key)) return *list;
  refuse(*this, origin_, key, "a list of strings");
}

}  // namespace adjoin
