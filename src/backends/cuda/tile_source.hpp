// The CUDA source of kernel IR's matrix tiles. It is inline PTX, so NVRTC needs no headers.
#pragma once

#include <string_view>

namespace adjoin::cuda {

/// Tiles of 16 x 16 x 16, for compute capability 8.0 and later. A tile is four quarters of 8 x 8,
/// down and then across, and a thread holds two neighbours from each.
inline constexpr std::string_view kTilePrelude = R"(struct factor_tile { u32 x[4]; };
struct sum_tile { f32 x[8]; };

#define LOAD_TILE(name, transposition)                                                     \
  static __device__ __forceinline__ factor_tile name(const u16* corner, i32 pitch,         \
                                                     bool by_columns) {                    \
    const i32 lane = threadIdx.x % 32, down = lane / 8 % 2 * 8, across = lane / 16 * 8;    \
    const u16* line = corner + (by_columns ? (across + lane % 8) * pitch + down            \
                                           : (down + lane % 8) * pitch + across);          \
    factor_tile tile;                                                                      \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" transposition                             \
                 ".shared.b16 {%0, %1, %2, %3}, [%4];"                                     \
                 : "=r"(tile.x[0]), "=r"(tile.x[1]), "=r"(tile.x[2]), "=r"(tile.x[3])      \
                 : "r"((u32)__cvta_generic_to_shared(line)) : "memory");                   \
    return tile;                                                                           \
  }
LOAD_TILE(load_along_depth, "")
LOAD_TILE(load_across_depth, ".trans")

#define MULTIPLY_TILES(type)                                                               \
  static __device__ __forceinline__ sum_tile multiply_##type(factor_tile a, factor_tile b, \
                                                             sum_tile c) {                 \
    _Pragma("unroll") for (i32 i = 0; i < 2; ++i) {                                        \
      asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." #type "." #type ".f32 "        \
                   "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"       \
                   : "+f"(c.x[4 * i]), "+f"(c.x[4 * i + 1]), "+f"(c.x[4 * i + 2]),         \
                     "+f"(c.x[4 * i + 3])                                                  \
                   : "r"(a.x[0]), "r"(a.x[1]), "r"(a.x[2]), "r"(a.x[3]), "r"(b.x[2 * i]),  \
                     "r"(b.x[2 * i + 1]));                                                 \
    }                                                                                      \
    return c;                                                                              \
  }
MULTIPLY_TILES(f16)
MULTIPLY_TILES(bf16)

static __device__ __forceinline__ sum_tile with_quarter(sum_tile tile, i32 quarter, f32 a, f32 b) {
  tile.x[2 * quarter] = a;
  tile.x[2 * quarter + 1] = b;
  return tile;
}

static __device__ __forceinline__ factor_tile with_quarter(factor_tile tile, i32 quarter, u16 a, u16 b) {
  asm("mov.b32 %0, {%1, %2};" : "=r"(tile.x[quarter]) : "h"(a), "h"(b));
  return tile;
}

static __device__ __forceinline__ void store_tile(f32* corner, i32 pitch, sum_tile tile) {
  f32* first = corner + threadIdx.x % 32 / 4 * pitch + threadIdx.x % 4 * 2;
#pragma unroll
  for (i32 i = 0; i < 4; ++i) {
    *(float2*)(first + i % 2 * 8 * pitch + i / 2 * 8) = make_float2(tile.x[2 * i], tile.x[2 * i + 1]);
  }
}

)";

}  // namespace adjoin::cuda
