#include "backends/vulkan/tile_check.hpp"

#include <array>

#include "backends/gpu/schedule.hpp"
#include "backends/gpu/word_pairs.hpp"
#include "backends/vulkan/pipeline.hpp"
#include "base/elements.hpp"
#include "ops/primitives.hpp"

namespace adjoin::vulkan {
namespace {

// No two are equal, and each leaves a partial tile.
constexpr int64_t kRows = 20;
constexpr int64_t kDepth = 44;
constexpr int64_t kColumns = 36;
constexpr int64_t kOffset = 8;

/// Integers without a pattern. Either half holds them, and only f32 holds the sums of products.
int64_t number_at(int64_t position) {
  const std::uint64_t mixed = static_cast<std::uint64_t>(position + 1) * 0x9E3779B97F4A7C15U;
  return static_cast<int64_t>((mixed * mixed) >> 56) - 128;
}

Array numbers(int64_t count, DType half) {
  Array array = Array::empty({count}, half);
  for (int64_t i = 0; i < count; ++i) {
    if (half == DType::F16) {
      array.mutable_span<Float16>()[i] = convert_element<Float16>(number_at(i));
    } else {
      array.mutable_span<BFloat16>()[i] = convert_element<BFloat16>(number_at(i));
    }
  }
  return array;
}

}  // namespace

bool passes_tile_check(Runtime& runtime, DType half) {
  using Space = kernel::Buffer::Space;
  constexpr int64_t kRight = kOffset + (kRows * kDepth);
  const Shape shape = {kRows, kColumns};
  const std::array arrays = {numbers(kRight + (kDepth * kColumns), half), Array::full(shape, 0)};
  const kernel::Index place = kernel::flatten(kernel::variables_over(shape), shape);
  compiler::Fusion product{
      {{Space::Input, half, arrays[0].size()}, {Space::Output, DType::F32, arrays[1].size()}},
      {shape, false, {{compiler::Term::Kind::Anchor}}, {{1, place, 0}}},
      &ops::kDot,
      {},
      {{0, {{kRows, kDepth}, half}, kOffset, {kDepth, 1}},
       {0, {{kDepth, kColumns}, half}, kRight, {kColumns, 1}}}};
  const Abilities& abilities = runtime.abilities();
  if (!abilities.sound_tiles) product.operands[1].strides = {1, kDepth};

  kernel::Kernel kernel = gpu::schedule(product, abilities.target);
  kernel = gpu::with_exact_floats(kernel, runtime.exactness());
  if (!abilities.i64) kernel = gpu::with_word_pairs(kernel);
  try {
    run_alone(runtime, kernel, arrays);
  } catch (const DeviceError&) {
    // The driver refused the kernel. If it lost the device, the next use of that says so.
    return false;
  }

  const std::span<const float> results = arrays[1].span<float>();
  for (int64_t i = 0; i < kRows * kColumns; ++i) {
    int64_t sum = 0;
    for (int64_t k = 0; k < kDepth; ++k) {
      sum += number_at(kOffset + (i / kColumns * kDepth) + k) *
             number_at(kRight + (k * kColumns) + (i % kColumns));
    }
    if (results[i] != static_cast<float>(sum)) return false;
  }
  return true;
}

}  // namespace adjoin::vulkan
