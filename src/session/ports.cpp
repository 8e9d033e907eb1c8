#include "session/ports.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/fail.hpp"
#include "base/mismatch.hpp"

namespace adjoin::session {
namespace {

/// The fewest insertions, deletions and replacements that turn one name into the other.
std::size_t edit_distance(std::string_view a, std::string_view b) {
  // The work is quadratic, and the end of a very long name tells enough.
  constexpr std::size_t kLongest = 128;
  a.remove_prefix(a.size() - std::min(a.size(), kLongest));
  b.remove_prefix(b.size() - std::min(b.size(), kLongest));
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j < row.size(); ++j) {
      const std::size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({replaced, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

const std::string& nearest_name(std::string_view name, const std::vector<Port>& ports) {
  std::vector<std::size_t> distances;
  distances.reserve(ports.size());
  for (const Port& port : ports) distances.push_back(edit_distance(name, port.name));
  return ports[std::min_element(distances.begin(), distances.end()) - distances.begin()].name;
}

}  // namespace

Ports::Ports(std::string_view noun, std::span<const Value> values)
    : noun_(noun), sorted_(values.size()) {
  for (const Value& value : values) list_.push_back({std::string(value.name()), value.type()});
  std::iota(sorted_.begin(), sorted_.end(), 0);
  std::sort(sorted_.begin(), sorted_.end(),
            [&](std::size_t a, std::size_t b) { return list_[a].name < list_[b].name; });
}

const std::size_t* Ports::find(std::string_view name) const {
  const auto found = std::partition_point(sorted_.begin(), sorted_.end(),
                                          [&](std::size_t i) { return list_[i].name < name; });
  return found != sorted_.end() && list_[*found].name == name ? &*found : nullptr;
}

std::size_t Ports::position(std::string_view operation, std::string_view name,
                            const Ports& others) const {
  if (const std::size_t* const found = find(name)) return *found;
  std::string hint;
  if (others.find(name) != nullptr) {
    hint = fmt::format("that is one of the program's {}s", others.noun_);
  } else if (list_.empty()) {
    hint = fmt::format("the program has no {}s", noun_);
  } else {
    hint = fmt::format("did you mean \"{}\"?", nearest_name(name, list_));
  }
  fail<BindingError>("{}: there is no {} named \"{}\"; {}", operation, noun_, name, hint);
}

void Ports::check(std::string_view operation, std::size_t position, const Array& array) const {
  const Port& port = list_[position];
  if (array.is_donated()) {
    fail<ArgumentError>("{}: the array for {} \"{}\" was donated, and has no elements", operation,
                        noun_, port.name);
  }
  if (array.type() == port.type) return;
  fail_type(operation, fmt::format("{} \"{}\"", noun_, port.name), port.type, array.type());
}

void Ports::fail_missing(std::string_view operation, std::span<const std::size_t> positions) const {
  constexpr std::size_t kMostListed = 8;
  std::string names;
  for (const std::size_t position : positions.first(std::min(positions.size(), kMostListed))) {
    const Port& port = list_[position];
    names +=
        fmt::format("{}\"{}\" ({})", names.empty() ? "" : ", ", port.name, to_string(port.type));
  }
  if (positions.size() > kMostListed) {
    names += fmt::format(" and {} more", positions.size() - kMostListed);
  }
  fail<BindingError>("{}: missing {}{} {}", operation, noun_, positions.size() == 1 ? "" : "s",
                     names);
}

void fail_type(std::string_view operation, std::string_view subject, const TensorType& expected,
               const TensorType& actual) {
  fail_mismatch(expected, actual,
                fmt::format("{}: expected {} for {}, got {}", operation, to_string(expected),
                            subject, to_string(actual)));
}

}  // namespace adjoin::session
