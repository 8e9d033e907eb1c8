#include "compiler/fusion.hpp"

#include "base/append.hpp"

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
    append(text, buffer.space == kernel::Buffer::Space::Input ? "in " : "out ",
           adjoin::to_string(buffer.dtype), "[", buffer.elements, "]\n");
  }
  if (fusion.anchor != nullptr) {
    append(text, fusion.anchor->name, " ", to_string(fusion.attributes), "\n");
  }
  for (const auto* views : {&fusion.operands, &fusion.results}) {
    for (const StridedView& view : *views) {
      append(text, adjoin::to_string(view.type), " at b", view.buffer, " + ", view.offset, " by ",
             adjoin::to_string(view.strides), "\n");
    }
  }
  if (fusion.prologue) text += "first " + to_string(*fusion.prologue);
  for (const Region& companion : fusion.companions) text += "beside " + to_string(companion);
  for (const int buffer : fusion.settled) append(text, "b", buffer, " is settled\n");
  return text + to_string(fusion.region);
}

}  // namespace adjoin::compiler
