#include "ir/attributes.hpp"

#include <algorithm>
#include <bit>

#include "base/array_bytes.hpp"
#include "base/dtype_info.hpp"
#include "base/elements.hpp"
#include "base/fail.hpp"
#include "ir/hash.hpp"
#include "ir/state.hpp"

namespace adjoin::ir {
namespace {

using std::int64_t;

/// Larger arrays compare by address, so that interning never reads a model's weights.
constexpr int64_t kLargestComparedBytes = 1024;
constexpr int64_t kMostPrintedElements = 8;

template <class T>
const T& find(const std::vector<Attributes::Entry>& entries, std::string_view name) {
  for (const auto& [key, attribute] : entries) {
    if (key == name && std::holds_alternative<T>(attribute)) return std::get<T>(attribute);
  }
  fail<InternalError>("internal error, expected an attribute \"{}\" of the type asked for", name);
}

bool is_small(const Array& array) { return array.size_bytes() <= kLargestComparedBytes; }

template <class T>
bool same(const T& a, const T& b) {
  return a == b;
}
bool same(double a, double b) { return std::bit_cast<int64_t>(a) == std::bit_cast<int64_t>(b); }
bool same(const Graph& a, const Graph& b) { return a.is(b); }
bool same(const Array& a, const Array& b) {
  return a.type() == b.type() && (is_small(a) ? bytes_of(a) == bytes_of(b) : a.data() == b.data());
}

std::size_t hash_of(int64_t integer) { return static_cast<std::size_t>(integer); }
std::size_t hash_of(double real) { return hash_of(std::bit_cast<int64_t>(real)); }
std::size_t hash_of(DType dtype) { return static_cast<std::size_t>(dtype); }
std::size_t hash_of(const void* address) { return std::hash<const void*>()(address); }
std::size_t hash_of(const Graph& graph) { return hash_of(&Access::state(graph)); }
std::size_t hash_of(const std::string& text) { return std::hash<std::string>()(text); }
std::size_t hash_of(const HostFunction& function) { return hash_of(function.get()); }
std::size_t hash_of(const std::vector<int64_t>& integers) {
  std::size_t hash = integers.size();
  for (const int64_t integer : integers) hash = mix_hash(hash, hash_of(integer));
  return hash;
}
std::size_t hash_of(const Array& array) {
  return mix_hash(hash_of(array.shape()), is_small(array)
                                              ? std::hash<std::string_view>()(bytes_of(array))
                                              : hash_of(array.data()));
}

std::string text_of(int64_t integer) { return std::to_string(integer); }
std::string text_of(double real) { return fmt::format("{}", real); }
std::string text_of(DType dtype) { return std::string(adjoin::to_string(dtype)); }
std::string text_of(const Graph& graph) { return "graph " + quote(graph.name()); }
std::string text_of(const std::string& text) { return quote(text); }
std::string text_of(const HostFunction& /*function*/) { return "<host function>"; }
std::string text_of(const std::vector<int64_t>& integers) { return adjoin::to_string(integers); }
std::string text_of(const Array& array) {
  if (array.size() > kMostPrintedElements) return "{...}";
  std::string text;
  dispatch(part_dtype(array.dtype()), [&]<class T>(T) {
    using Printed = std::conditional_t<Half<T>, float, T>;
    const auto* part = static_cast<const T*>(array.data());
    for (int64_t i = 0; i < array.size(); ++i) {
      text += fmt::format("{}{}", text.empty() ? "" : ", ", static_cast<Printed>(*part++));
      if constexpr (std::is_floating_point_v<T>) {
        if (is_complex(array.dtype())) text += fmt::format("{:+}j", *part++);
      }
    }
  });
  return "{" + text + "}";
}

}  // namespace

// The order of entries matters to neither equality nor the hash.
struct Attributes::Contents {
  explicit Contents(std::vector<Entry> given) : entries(std::move(given)) {
    for (const auto& [name, attribute] : entries) {
      hash += mix_hash(std::hash<std::string_view>()(name),
                       std::visit([](const auto& value) { return hash_of(value); }, attribute));
    }
  }

  std::vector<Entry> entries;
  std::size_t hash = 0;
};

Attributes::Attributes(std::initializer_list<Entry> entries)
    : contents_(std::make_shared<const Contents>(entries)) {}

const std::vector<Attributes::Entry>& Attributes::entries() const {
  static const std::vector<Entry> none;
  return contents_ ? contents_->entries : none;
}

int64_t Attributes::integer(std::string_view name) const { return find<int64_t>(entries(), name); }

double Attributes::real(std::string_view name) const { return find<double>(entries(), name); }

const std::vector<int64_t>& Attributes::integers(std::string_view name) const {
  return find<std::vector<int64_t>>(entries(), name);
}

DType Attributes::dtype(std::string_view name) const { return find<DType>(entries(), name); }

const Array& Attributes::array(std::string_view name) const { return find<Array>(entries(), name); }

const Graph& Attributes::graph(std::string_view name) const { return find<Graph>(entries(), name); }

const HostFunction& Attributes::function(std::string_view name) const {
  return find<HostFunction>(entries(), name);
}

Attributes Attributes::with(std::string_view name, Attribute value) const {
  std::vector<Entry> changed = entries();
  std::erase_if(changed, [&](const Entry& entry) { return entry.first == name; });
  changed.emplace_back(name, std::move(value));
  Attributes result;
  result.contents_ = std::make_shared<const Contents>(std::move(changed));
  return result;
}

bool Attributes::operator==(const Attributes& other) const {
  if (contents_ == other.contents_) return true;
  const auto is_in_other = [&](const Entry& entry) {
    return std::ranges::any_of(other.entries(), [&](const Entry& candidate) {
      const auto matches = [&]<class T>(const T& value) {
        const T* other_value = std::get_if<T>(&candidate.second);
        return other_value != nullptr && same(value, *other_value);
      };
      return entry.first == candidate.first && std::visit(matches, entry.second);
    });
  };
  return entries().size() == other.entries().size() && std::ranges::all_of(entries(), is_in_other);
}

std::size_t Attributes::hash() const { return contents_ ? contents_->hash : 0; }

std::string to_string(const Attributes& attributes) {
  std::string text;
  for (const auto& [name, attribute] : attributes.entries()) {
    text += fmt::format("{}{}={}", text.empty() ? "" : ", ", name,
                        std::visit([](const auto& value) { return text_of(value); }, attribute));
  }
  return text;
}

}  // namespace adjoin::ir
