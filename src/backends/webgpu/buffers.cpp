#include "backends/webgpu/buffers.hpp"

#include <algorithm>
#include <bit>

#include "base/fail.hpp"

namespace adjoin::webgpu {
namespace {

using kernel::Instruction;
using kernel::Opcode;
using Space = kernel::Buffer::Space;

constexpr int kWordBytes = 4;
constexpr int kVectorBytes = 16;

std::string unit_type(int bytes) {
  return bytes == kWordBytes ? "u32" : fmt::format("vec{}<u32>", bytes / kWordBytes);
}

/// The offset in units of `unit_bytes`, rounded down, and `further` on: an i32.
std::string scaled(const Offset& offset, int element_bytes, int unit_bytes, int64_t further) {
  std::string index = offset.index;
  if (element_bytes >= unit_bytes) {
    const int factor = element_bytes / unit_bytes;
    if (factor > 1) index = fmt::format("{} * {}", index, factor);
    further += offset.constant * factor;
  } else {
    const int elements = unit_bytes / element_bytes;
    const int64_t whole = divide_down(offset.constant, elements);
    if (const int64_t rest = offset.constant - (whole * elements); rest != 0) {
      index = fmt::format("({} + {})", index, rest);
    }
    index = fmt::format("({} >> {}u)", index, std::countr_zero(static_cast<unsigned>(elements)));
    further += whole;
  }
  return further == 0 ? index : fmt::format("({} + {})", index, static_cast<std::int32_t>(further));
}

/// Where a narrow element starts in its word.
std::string first_bit(const Offset& offset, int element_bytes) {
  return fmt::format("((u32({}) & 3u) * 8u)", scaled(offset, element_bytes, 1, 0));
}

}  // namespace

std::string Body::bind(std::string_view expression, std::string_view keyword) {
  std::string name = fmt::format("v{}", names_++);
  add(fmt::format("{} {} = {};", keyword, name, expression));
  return name;
}

Buffers::Buffers(const kernel::Kernel& kernel, const Abilities& abilities, Body& body)
    : kernel_(kernel), body_(body) {
  choose_views();
  choose_bindings(abilities.bindings);
}

/// A write to part of a vector may write all of it, so the narrowest store sets the unit.
void Buffers::choose_views() {
  for (const kernel::Buffer& buffer : kernel_.buffers) {
    const auto bytes = static_cast<int>(size_bytes(buffer.dtype));
    views_.push_back({fmt::format("buffer{}", views_.size()),
                      buffer.is_argument() ? bytes : std::max(bytes, kWordBytes)});
  }
  std::vector<int> narrowest_stores(views_.size(), kVectorBytes);
  for (const Instruction& access : kernel_.instructions) {
    bindings_.reports_faults |= access.opcode == Opcode::Fault;
    if (access.opcode != Opcode::Load && access.opcode != Opcode::Store) continue;
    View& view = views_[access.buffer];
    const int bytes = width(access) * view.element_bytes;
    int& narrowest = narrowest_stores[access.buffer];
    if (access.opcode == Opcode::Store) {
      narrowest = std::min(narrowest, bytes);
    } else {
      rereads_results_ |= kernel_.buffers[access.buffer].space == Space::Output;
    }
    view.is_atomic = narrowest < kWordBytes;
    view.unit_bytes = std::max(std::min(std::max(view.unit_bytes, bytes), narrowest), kWordBytes);
  }
}

void Buffers::choose_bindings(int64_t limit) {
  std::vector<Bindings::Argument>& bound = bindings_.bound;
  for (int i = 0; i < std::ssize(views_); ++i) {
    const kernel::Buffer& buffer = kernel_.buffers[i];
    if (!buffer.is_argument() || views_[i].unit_bytes == 0) continue;
    const int64_t bytes = std::max<int64_t>(buffer.elements * views_[i].element_bytes, 1);
    bound.push_back({i, round_up(bytes, kVectorBytes), buffer.space == Space::Output});
  }
  if (bindings_.reports_faults) --limit;
  if (std::ssize(bound) <= limit) return;

  // The smallest cost least to copy.
  std::ranges::sort(bound, {},
                    [](const auto& each) { return std::pair(-each.bytes, each.position); });
  bindings_.spilled.assign(bound.begin() + limit - 1, bound.end());
  bound.resize(limit - 1);
  for (const Bindings::Argument& argument : bindings_.spilled) {
    View& view = views_[argument.position];
    view = {"spill", view.element_bytes, kWordBytes, true, bindings_.spill_bytes / kWordBytes};
    bindings_.spill_bytes += argument.bytes;
  }
}

int64_t Buffers::units_of(int buffer) const {
  const View& view = views_[buffer];
  return divide_up(std::max<int64_t>(kernel_.buffers[buffer].elements, 1) * view.element_bytes,
                   view.unit_bytes);
}

std::string Buffers::declarations() const {
  std::string text;
  int binding = 0;
  const auto declare = [&](std::string_view name, std::string_view unit) {
    text += fmt::format("@group(0) @binding({}) var<storage, read_write> {}: array<{}>;\n",
                        binding++, name, unit);
  };
  for (const Bindings::Argument& argument : bindings_.bound) {
    const View& view = views_[argument.position];
    declare(view.name, view.is_atomic ? "atomic<u32>" : unit_type(view.unit_bytes));
  }
  if (!bindings_.spilled.empty()) declare("spill", "atomic<u32>");
  if (bindings_.reports_faults) declare("fault", "atomic<u32>");
  for (int i = 0; i < std::ssize(views_); ++i) {
    if (kernel_.buffers[i].is_argument() || views_[i].unit_bytes == 0) continue;
    text += fmt::format("var<{}> {}: array<{}, {}>;\n",
                        kernel_.buffers[i].space == Space::Shared ? "workgroup" : "private",
                        views_[i].name, unit_type(views_[i].unit_bytes), units_of(i));
  }
  return text;
}

int64_t Buffers::shared_bytes() const {
  int64_t bytes = 0;
  for (int i = 0; i < std::ssize(views_); ++i) {
    if (kernel_.buffers[i].space != Space::Shared || views_[i].unit_bytes == 0) continue;
    bytes += round_up(units_of(i) * views_[i].unit_bytes, kVectorBytes);
  }
  return bytes;
}

int Buffers::width(const Instruction& access) const {
  if (access.immediate != 1 || kernel_.instructions[access.operands[0]].type.lanes > 1) return 1;
  const int element_bytes = views_[access.buffer].element_bytes;
  int width = std::min(access.alignment, kVectorBytes / element_bytes);
  while (access.type.lanes % width != 0) width /= 2;
  return width;
}

std::string Buffers::unit_at(const View& view, const Offset& offset, int further) const {
  return fmt::format(
      "{}[{}]", view.name,
      scaled(offset, view.element_bytes, view.unit_bytes, view.first_unit + further));
}

std::vector<std::string> Buffers::load_words(const View& view, const Offset& offset, int count) {
  const int unit_words = view.unit_bytes / kWordBytes;
  std::vector<std::string> words;
  std::string unit;
  for (int i = 0; i < count; ++i) {
    if (count < unit_words) {
      words.push_back(body_.bind(fmt::format("{}[{} & {}]", unit_at(view, offset, 0),
                                             scaled(offset, view.element_bytes, kWordBytes, i),
                                             unit_words - 1)));
      continue;
    }
    if (i % unit_words == 0) {
      const std::string place = unit_at(view, offset, i / unit_words);
      unit = body_.bind(view.is_atomic ? fmt::format("atomicLoad(&{})", place) : place);
    }
    words.push_back(unit_words == 1 ? unit : fmt::format("{}.{}", unit, "xyzw"[i % unit_words]));
  }
  return words;
}

std::vector<std::string> Buffers::load(int buffer, const Offset& offset, int width) {
  const View& view = views_[buffer];
  const int bytes = width * view.element_bytes;
  std::vector<std::string> words = load_words(view, offset, std::max(bytes / kWordBytes, 1));
  if (view.element_bytes >= kWordBytes) return words;

  if (bytes < kWordBytes) {
    words[0] = body_.bind(fmt::format("{} >> {}", words[0], first_bit(offset, view.element_bytes)));
  }
  const int bits = 8 * view.element_bytes;
  std::vector<std::string> lanes;
  for (int bit = 0; bit < width * bits; bit += bits) {
    lanes.push_back(fmt::format("(({} >> {}u) & {}u)", words[bit / 32], bit % 32, (1 << bits) - 1));
  }
  return lanes;
}

void Buffers::store(int buffer, const Offset& offset, std::span<const std::string> bits) {
  const View& view = views_[buffer];
  const int part_bits = 8 * std::min(view.element_bytes, kWordBytes);
  std::vector<std::string> words;
  int bit = 0;
  for (const std::string& part : bits) {
    if (bit % 32 == 0) words.emplace_back();
    words.back() += part_bits == 32
                        ? part
                        : fmt::format("{}(({} & {}u) << {}u)", bit % 32 == 0 ? "" : " | ", part,
                                      (1 << part_bits) - 1, bit % 32);
    bit += part_bits;
  }

  if (bit < 32) {
    // No other thread changes these bits meanwhile.
    const std::string place = unit_at(view, offset, 0);
    const std::string shift = body_.bind(first_bit(offset, view.element_bytes));
    body_.add(fmt::format("atomicXor(&{0}, (atomicLoad(&{0}) & ({1}u << {2})) ^ (({3}) << {2}));",
                          place, (1 << bit) - 1, shift, words[0]));
    return;
  }
  const int unit_words = view.unit_bytes / kWordBytes;
  for (int i = 0; i < std::ssize(words); i += unit_words) {
    std::string unit = words[i];
    for (int next = 1; next < unit_words; ++next) unit += ", " + words[i + next];
    const std::string place = unit_at(view, offset, i / unit_words);
    body_.add(view.is_atomic
                  ? fmt::format("atomicStore(&{}, {});", place, unit)
                  : fmt::format("{} = {}({});", place, unit_type(view.unit_bytes), unit));
  }
}

}  // namespace adjoin::webgpu
