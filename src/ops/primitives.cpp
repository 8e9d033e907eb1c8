#include "ops/primitives.hpp"

#include "ops/families.hpp"

namespace adjoin::ops {

std::span<const ir::OpDef* const> primitives() {
  static const OpList all = [] {
    OpList list;
    for (const OpList& family :
         {creation_primitives(), arithmetic_primitives(), real_function_primitives(),
          complex_primitives(), logic_primitives(), bit_primitives(), view_primitives(),
          window_primitives(), assembly_primitives(), indexing_primitives(), reduction_primitives(),
          product_primitives(), cumulative_primitives(), sorting_primitives(),
          control_primitives()}) {
      list.insert(list.end(), family.begin(), family.end());
    }
    return list;
  }();
  return all;
}

}  // namespace adjoin::ops
