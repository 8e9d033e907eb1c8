#include "compiler/fusion.hpp"

#include <fmt/core.h>

namespace adjoin::compiler {

Index StridedView::at(const Position& position) const {
  Index index = offset;
  for (std::size_t axis = 0; axis < strides.size(); ++axis) {
    index = index + (position[axis] * strides[axis]);
  }
  return index;
}

std::string to_string(const Fusion& fusion) {
  std::string text;
  for (const kernel::Buffer& buffer : fusion.buffers) {
    text += fmt::format("{} {}[{}]\n", buffer.space == kernel::Buffer::Space::Input ? "in" : "out",
                        adjoin::to_string(buffer.dtype), buffer.elements);
  }
  if (fusion.anchor != nullptr) {
    text += fmt::format("{} {}\n", fusion.anchor->name, to_string(fusion.attributes));
  }
  for (const auto* views : {&fusion.operands, &fusion.results}) {
    for (const StridedView& view : *views) {
      text += fmt::format("{} at b{} + {} by {}\n", adjoin::to_string(view.type), view.buffer,
                          view.offset, adjoin::to_string(view.strides));
    }
  }
  if (fusion.prologue) text += "first " + to_string(*fusion.prologue);
  for (const Region& companion : fusion.companions) text += "beside " + to_string(companion);
  for (const int buffer : fusion.settled) text += fmt::format("b{} is settled\n", buffer);
  return text + to_string(fusion.region);
}

}  // namespace adjoin::compiler
