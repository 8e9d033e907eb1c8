#include "backends/cuda/block_product.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <string_view>

namespace adjoin::cuda {
namespace {

using kernel::BlockProduct;

constexpr int64_t kHalfBytes = 2;
constexpr int64_t kBarrierBytes = 8;

// From cuda.h.
constexpr int kUnsigned16 = 1;
constexpr int kSwizzle128 = 3;
constexpr int kPromoteTo128 = 2;

/// Factors move in boxes of 64 lines of 64 halves, swizzled over each line's 128 bytes. A stage is
/// the left boxes and then the right ones for 64 of the depth, and has a barrier that counts their
/// bytes. One thread refills a stage once every team has finished with it. Sums pass between the
/// teams and the kernel's own threads at two named barriers, unless these are the same threads.
constexpr std::string_view kSource = R"(struct __align__(64) tensor_map { u64 words[16]; };
struct corner { i32 matrix, row, column; };
extern __shared__ __align__(1024) u8 block_memory[];
constexpr u32 BOX = 8192, STAGE = (ROWS + COLUMNS) / 64 * BOX;
constexpr i32 TEAMS_MEET = 1, SUMS_FULL = 2, SUMS_FREE = 3;
constexpr i32 FIRST_MULTIPLIER = THREADS - MULTIPLIERS;

#define WAIT_AT(barrier, threads) asm volatile("bar.sync %0, %1;" :: "n"(barrier), "n"(threads) : "memory")
#define PASS(barrier, threads) asm volatile("bar.arrive %0, %1;" :: "n"(barrier), "n"(threads) : "memory")

static __device__ __forceinline__ f32* block_sums() { return (f32*)(block_memory + SUMS_OFFSET); }

static __device__ __forceinline__ u32 stage_at(i32 stage) {
  return (u32)__cvta_generic_to_shared(block_memory) + stage * STAGE;
}

static __device__ __forceinline__ u32 barrier_at(i32 stage) {
  return stage_at(0) + BARRIERS_OFFSET + stage * 8;
}

static __device__ __forceinline__ void prepare_blocks(const tensor_map& left, const tensor_map& right) {
  if (threadIdx.x == 0) {
    asm volatile("prefetch.tensormap [%0]; prefetch.tensormap [%1];" :: "l"(&left), "l"(&right));
    for (i32 stage = 0; stage < STAGES; ++stage) {
      asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" :: "r"(barrier_at(stage)) : "memory");
    }
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  }
  __syncthreads();
}

static __device__ __forceinline__ void fetch_box(u32 box, u32 barrier, const tensor_map& map,
                                                 bool is_along_depth, i32 depth, i32 across, i32 matrix) {
  asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
               " [%0], [%1, {%2, %3, %4}], [%5];"
               :: "r"(box), "l"(&map), "r"(is_along_depth ? depth : across),
                  "r"(is_along_depth ? across : depth), "r"(matrix), "r"(barrier) : "memory");
}

static __device__ __forceinline__ void fetch_stage(i32 stage, const tensor_map& left,
                                                   const tensor_map& right, corner at, i32 depth) {
  const u32 barrier = barrier_at(stage);
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" :: "r"(barrier), "r"(STAGE) : "memory");
#pragma unroll
  for (i32 i = 0; i < ROWS / 64; ++i) {
    fetch_box(stage_at(stage) + i * BOX, barrier, left, LEFT_ALONG_DEPTH, depth, at.row + i * 64,
              LEFT_MOVES ? at.matrix : 0);
  }
#pragma unroll
  for (i32 i = 0; i < COLUMNS / 64; ++i) {
    fetch_box(stage_at(stage) + (ROWS / 64 + i) * BOX, barrier, right, RIGHT_ALONG_DEPTH, depth,
              at.column + i * 64, RIGHT_MOVES ? at.matrix : 0);
  }
}

static __device__ __forceinline__ bool is_elected() {
  u32 is_this;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(is_this));
  return is_this;
}

static __device__ __forceinline__ void await_stage(i32 stage, u32 parity) {
  u32 is_full;
  do {
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                 : "=r"(is_full) : "r"(barrier_at(stage)), "r"(parity) : "memory");
  } while (!is_full);
}

// The low word of the descriptor of a box. Boxes are BOX apart, and groups of eight lines 1024 bytes.
static __device__ __forceinline__ u32 describe(i32 box, bool is_along_depth) {
  return ((stage_at(0) & 0x3FFFF) + box * BOX) >> 4 | (is_along_depth ? 1 : BOX >> 4) << 16;
}

// That of its `part`th 16 of the depth, in a stage.
static __device__ __forceinline__ u64 move_on(u32 low, bool is_along_depth, i32 stage, i32 part) {
  u64 descriptor;
  asm("mov.b64 %0, {%1, 0x40000040};" : "=l"(descriptor)
      : "r"(low + stage * (STAGE >> 4) + part * (is_along_depth ? 2 : 128)));
  return descriptor;
}

// By way of a shuffle, so that the compiler keeps all that follows from it in uniform registers.
static __device__ __forceinline__ i32 multiplying_warp() {
  return __shfl_sync(0xffffffffu, threadIdx.x / 32, 0) - FIRST_MULTIPLIER / 32;
}

// Every task of this workgroup.
template <class CornerOf>
static __device__ __forceinline__ void multiply_blocks(const tensor_map& left, const tensor_map& right,
                                                       u32 warp, CornerOf corner_of) {
  const i32 down = warp / 4 % (ROWS / 64), across = warp / 4 / (ROWS / 64) * TEAM_COLUMNS;
  const u32 left_box = describe(down, LEFT_ALONG_DEPTH);
  const u32 right_box = describe((ROWS + across) / 64, RIGHT_ALONG_DEPTH);
  const i32 turns = TASKS == WORKGROUPS ? 1 : (TASKS - 1 - blockIdx.x) / WORKGROUPS + 1;
  i32 fetched_turn = 0, fetched_step = 0;
  const auto refill = [&](i32 stage) {
    if (fetched_turn == turns) return;
    if (warp == 0 && is_elected()) {
      fetch_stage(stage, left, right, corner_of(blockIdx.x + fetched_turn * WORKGROUPS), fetched_step * 64);
    }
    __syncwarp();
    if (++fetched_step == STEPS) fetched_step = 0, ++fetched_turn;
  };
  for (i32 stage = 0; stage < STAGES; ++stage) refill(stage);

  i32 stage = 0, last_stage = 0;
  u32 parity = 0;
  f32 sums[TEAM_COLUMNS / 2] = {};
#pragma unroll 1
  for (i32 turn = 0; turn < turns; ++turn) {
#pragma unroll 1
    for (i32 step = 0; step < STEPS; ++step) {
      await_stage(stage, parity);
      asm volatile("wgmma.fence.sync.aligned;" : SUMS :: "memory");
#pragma unroll
      for (i32 part = 0; part < 4; ++part) {
        asm volatile(MULTIPLY : SUMS
                     : "l"(move_on(left_box, LEFT_ALONG_DEPTH, stage, part)),
                       "l"(move_on(right_box, RIGHT_ALONG_DEPTH, stage, part)), "r"(part > 0 ? 1 : step));
      }
      asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
      if (step > 0 && fetched_turn < turns) {
        asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");
        WAIT_AT(TEAMS_MEET, MULTIPLIERS);
        refill(last_stage);
      }
      last_stage = stage;
      if (++stage == STAGES) stage = 0, parity ^= 1;
    }
    asm volatile("wgmma.wait_group.sync.aligned 0;" : SUMS :: "memory");
    WAIT_AT(TEAMS_MEET, MULTIPLIERS);
    refill(last_stage);

    if (turn > 0) WAIT_AT(SUMS_FREE, THREADS);
    const i32 lane = threadIdx.x % 32, row = down * 64 + warp % 4 * 16 + lane / 4;
    f32* const first = block_sums() + row * PITCH + across + lane % 4 * 2;
#pragma unroll
    for (i32 i = 0; i < TEAM_COLUMNS / 4; ++i) {
      *(float2*)(first + i % 2 * 8 * PITCH + i / 2 * 8) = make_float2(sums[2 * i], sums[2 * i + 1]);
    }
    if (FIRST_MULTIPLIER > 0) PASS(SUMS_FULL, THREADS);
  }
}

)";

int64_t sums_offset(const BlockProduct& product) {
  return product.resident_workgroups > 0 ? product.stages * product.stage_bytes() : 0;
}

int64_t barriers_offset(const BlockProduct& product) {
  return std::max(product.stages * product.stage_bytes(),
                  sums_offset(product) + product.sums_bytes());
}

/// The instruction names each register of sums, so its text depends on how many there are.
std::string multiplication_macros(const BlockProduct& product, DType dtype, int64_t columns) {
  const int64_t count = columns / 2;
  std::string registers = "%0";
  std::string operands = R"("+f"(sums[0]))";
  for (int64_t i = 1; i < count; ++i) {
    registers += fmt::format(", %{}", i);
    operands += fmt::format(R"(, "+f"(sums[{}]))", i);
  }
  return fmt::format(
      "#define SUMS {0}\n"
      "#define MULTIPLY \"{{ .reg .pred adds; setp.ne.u32 adds, %{8}, 0; "
      "wgmma.mma_async.sync.aligned.m64n{1}k16.f32.{2}.{2} {{{3}}}, %{4}, %{5}, adds, 1, 1, {6:d}, "
      "{7:d}; }}\"\n",
      operands, columns, to_string(dtype), registers, count, count + 1, product.left.is_transposed,
      !product.right.is_transposed, count + 2);
}

}  // namespace

Footprint footprint_of(const kernel::Kernel& kernel) {
  if (!kernel.block_product) return {kernel.tasks, kernel.threads};
  const BlockProduct& product = *kernel.block_product;
  const int64_t shared_bytes = barriers_offset(product) + (product.stages * kBarrierBytes);
  if (product.resident_workgroups == 0) return {kernel.tasks, kernel.threads, shared_bytes};
  return {product.resident_workgroups, kernel.threads + product.multiplying_threads(),
          shared_bytes};
}

std::string block_product_source(const kernel::Kernel& kernel) {
  const BlockProduct& product = *kernel.block_product;
  const int64_t team_columns = product.columns / product.teams_across();
  std::string text;
  const auto define = [&](std::string_view name, int64_t value) {
    text += fmt::format("constexpr i32 {} = {};\n", name, value);
  };
  define("TASKS", kernel.tasks);
  define("WORKGROUPS", footprint_of(kernel).workgroups);
  define("THREADS", footprint_of(kernel).threads);
  define("MULTIPLIERS", product.multiplying_threads());
  define("ROWS", product.rows);
  define("COLUMNS", product.columns);
  define("TEAM_COLUMNS", team_columns);
  define("PITCH", product.pitch);
  define("STEPS", divide_up(product.depth(), BlockProduct::kUnit));
  define("STAGES", product.stages);
  define("SUMS_OFFSET", sums_offset(product));
  define("BARRIERS_OFFSET", barriers_offset(product));
  text += fmt::format(
      "constexpr bool LEFT_ALONG_DEPTH = {}, LEFT_MOVES = {};\n"
      "constexpr bool RIGHT_ALONG_DEPTH = {}, RIGHT_MOVES = {};\n",
      !product.left.is_transposed, product.left.batch_stride != 0, product.right.is_transposed,
      product.right.batch_stride != 0);
  text += multiplication_macros(product, kernel.buffers[product.left.buffer].dtype, team_columns);
  text += kSource;
  return text;
}

TensorMap map_of(const kernel::Matrices& matrices, std::span<void* const> buffers) {
  const bool moves = matrices.batch_stride != 0;
  const std::array<int64_t, 3> extents = {matrices.line_length, matrices.lines,
                                          moves ? matrices.batch : 1};
  const std::array<int64_t, 2> strides = {
      matrices.pitch * kHalfBytes, (moves ? matrices.batch_stride : matrices.pitch) * kHalfBytes};
  constexpr std::array<std::uint32_t, 3> kBox = {BlockProduct::kUnit, BlockProduct::kUnit, 1};
  constexpr std::array<std::uint32_t, 3> kSteps = {1, 1, 1};
  void* const first =
      static_cast<std::byte*>(buffers[matrices.buffer]) + (matrices.offset * kHalfBytes);
  TensorMap map;
  check(driver().encode_tensor_map(&map, kUnsigned16, extents.size(), first, extents.data(),
                                   strides.data(), kBox.data(), kSteps.data(), 0, kSwizzle128,
                                   kPromoteTo128, 0),
        "describe a matrix");
  return map;
}

}  // namespace adjoin::cuda
