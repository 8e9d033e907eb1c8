#include "backends/gpu/product.hpp"

#include "backends/gpu/product_blocks.hpp"
#include "base/dtype_info.hpp"

namespace adjoin::gpu {
namespace {

constexpr int64_t kFewestElements = 64;

}  // namespace

bool is_blocked_product(const TensorType& left, const TensorType& right) {
  const int64_t rows = left.shape[left.shape.size() - 2];
  return is_float(left.dtype) && left.shape.back() > 1 &&
         rows * right.shape.back() >= kFewestElements;
}

ProductRoute exact_route(const compiler::Fusion& fusion, const Target& target) {
  const DType dtype = fusion.operands[0].type.dtype;
  if (dtype != fusion.operands[1].type.dtype || !target.tile(dtype).exists()) {
    return ProductRoute::Wide;
  }
  return dtype == DType::F16 ? ProductRoute::F16Tiles : ProductRoute::BF16Tiles;
}

void emit_product(kernel::Builder& builder, const compiler::Fusion& fusion, ProductRoute route,
                  const Target& target) {
  if (route == ProductRoute::Wide) {
    emit_wide_product(builder, fusion, target);
  } else {
    emit_tile_product(builder, fusion, route == ProductRoute::F16Tiles ? DType::F16 : DType::BF16,
                      target);
  }
}

}  // namespace adjoin::gpu
