#include "base/block_formats.hpp"

#include <algorithm>
#include <array>

#include "base/fail.hpp"

namespace adjoin {
namespace {

/// Numbers of `width` bits that fill the bytes from `byte` on, the low bits first.
constexpr BitField dense(int byte, int width, int run) {
  return {.first = 8 * byte, .width = width, .run = run, .step = width, .steps = 8 / width};
}

// Q4_K and Q5_K keep eight multipliers and eight minimums, of six bits each, in bytes 4 to 15.
constexpr PackedIntegers kSixBitMultipliers{
    .low = {.first = 32, .width = 4, .run = 4, .step = 64, .steps = 2},
    .high = {.first = 36, .width = 2, .run = 4, .step = 2, .steps = 2}};
constexpr PackedIntegers kSixBitMinimums{
    .low = {.first = 64, .width = 4, .run = 4, .step = 36, .steps = 2},
    .high = {.first = 68, .width = 2, .run = 4, .step = 2, .steps = 2}};

constexpr auto kFormats = std::to_array<BlockFormat>({
    {.dtype = DType::Q8_0, .codes = {.low = dense(2, 8, 32), .is_signed = true}},
    {.dtype = DType::Q4_0, .codes = {.low = dense(2, 4, 16), .zero = 8}},
    {.dtype = DType::Q4_1, .has_minimum = true, .codes = {.low = dense(4, 4, 16)}},
    {.dtype = DType::Q5_0, .codes = {.low = dense(6, 4, 16), .high = dense(2, 1, 1), .zero = 16}},
    {.dtype = DType::Q5_1,
     .has_minimum = true,
     .codes = {.low = dense(8, 4, 16), .high = dense(4, 1, 1)}},
    {.dtype = DType::Q2_K,
     .scale_byte = 80,
     .has_minimum = true,
     .group = 16,
     .codes = {.low = dense(16, 2, 32)},
     .multipliers = {.low = {.first = 0, .width = 4, .run = 16}},
     .minimums = {.low = {.first = 4, .width = 4, .run = 16}}},
    {.dtype = DType::Q3_K,
     .scale_byte = 108,
     .group = 16,
     .codes = {.low = dense(32, 2, 32), .high = dense(0, 1, 32), .zero = 4},
     .multipliers = {.low = dense(96, 4, 8), .high = dense(104, 2, 4), .zero = 32}},
    {.dtype = DType::Q4_K,
     .has_minimum = true,
     .codes = {.low = dense(16, 4, 32)},
     .multipliers = kSixBitMultipliers,
     .minimums = kSixBitMinimums},
    {.dtype = DType::Q5_K,
     .has_minimum = true,
     .codes = {.low = dense(48, 4, 32), .high = dense(16, 1, 32)},
     .multipliers = kSixBitMultipliers,
     .minimums = kSixBitMinimums},
    {.dtype = DType::Q6_K,
     .scale_byte = 208,
     .group = 16,
     .codes = {.low = dense(0, 4, 64), .high = dense(128, 2, 32), .zero = 32},
     .multipliers = {.low = dense(192, 8, 16), .is_signed = true}},
});

}  // namespace

const BlockFormat& format_of(DType dtype) {
  const auto* const format = std::ranges::find(kFormats, dtype, &BlockFormat::dtype);
  ensure(format != kFormats.end(), "a block format is a quantised dtype's");
  return *format;
}

}  // namespace adjoin
