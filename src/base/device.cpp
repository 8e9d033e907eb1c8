#include "adjoin/device.hpp"

#include <algorithm>
#include <array>
#include <charconv>

#include "base/fail.hpp"

namespace adjoin {
namespace {

/// In the order of DeviceKind. "auto" is apart, since it takes no index.
constexpr std::array<std::string_view, 4> kKindNames = {"cpu", "cuda", "vulkan", "webgpu"};

bool parse_index(std::string_view digits, int& index) {
  const char* const first = std::to_address(digits.begin());
  const char* const last = std::to_address(digits.end());
  const auto [end, error] = std::from_chars(first, last, index);
  return error == std::errc() && end == last && digits.front() != '-';
}

}  // namespace

Device Device::parse(std::string_view text) {
  if (text == "auto") return automatic();
  const std::size_t colon = text.find(':');
  const auto* const name = std::ranges::find(kKindNames, text.substr(0, colon));
  int index = 0;
  if (name == kKindNames.end() ||
      (colon != std::string_view::npos && !parse_index(text.substr(colon + 1), index))) {
    fail<DeviceError>(
        "expected a device (auto, or cpu, cuda, vulkan or webgpu with an optional :index), "
        "got \"{}\"",
        text);
  }
  return {static_cast<DeviceKind>(name - kKindNames.begin()), index};
}

std::string to_string(Device device) {
  if (device == Device::automatic()) return "auto";
  const auto kind = static_cast<std::size_t>(device.kind);
  if (kind >= kKindNames.size()) fail<DeviceError>("expected a device, got kind {}", kind);
  if (device == Device::cpu()) return "cpu";
  return fmt::format("{}:{}", kKindNames[kind], device.index);
}

}  // namespace adjoin
