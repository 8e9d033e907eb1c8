#include "backends/cuda/transition.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "adjoin/error.hpp"
#include "backends/cuda/nvrtc.hpp"
#include "base/integers.hpp"

namespace adjoin::cuda {
namespace {

constexpr std::string_view kSource = R"(typedef long long i64;
typedef unsigned long long u64;

extern "C" __device__ __cudart_builtin__ void cudaGraphSetConditional(u64 condition, unsigned value);

enum Kind : unsigned char { kWhole, kNextSlice, kLastSlice };
struct Move { char* target; const char* source; i64 bytes; Kind kind; };
struct Batch { Move moves[16]; int count; };
struct Decision {
  u64 condition;
  const i64* fault;
  const unsigned char* predicate;
  i64* counter;
  i64 length;
  bool expected, is_reversed, is_first;
};

static __device__ i64 next_step(const Decision& decision) {
  return decision.is_first ? 0 : *decision.counter + 1;
}

template <class Word>
static __device__ void copy(const Move& move, i64 thread, i64 threads) {
  for (i64 i = thread; i < move.bytes / (i64)sizeof(Word); i += threads) {
    ((Word*)move.target)[i] = ((const Word*)move.source)[i];
  }
}

static __device__ void perform(Move move, const Decision& decision, i64 next, i64 thread,
                               i64 threads) {
  if (move.kind != kWhole) {
    const i64 step = move.kind == kNextSlice ? next : next - 1;
    if (step >= decision.length) return;
    const i64 offset = (decision.is_reversed ? decision.length - 1 - step : step) * move.bytes;
    if (move.kind == kNextSlice) move.source += offset;
    if (move.kind == kLastSlice) move.target += offset;
  }
  const u64 bits = (u64)move.target | (u64)move.source | (u64)move.bytes;
  if (bits % 16 == 0) {
    copy<uint4>(move, thread, threads);
  } else if (bits % 4 == 0) {
    copy<unsigned>(move, thread, threads);
  } else {
    copy<char>(move, thread, threads);
  }
}

// A row of blocks for each move.
extern "C" __global__ void adjoin_move(const Batch batch, const Decision decision) {
  perform(batch.moves[blockIdx.y], decision, next_step(decision),
          (i64)blockIdx.x * blockDim.x + threadIdx.x, (i64)gridDim.x * blockDim.x);
}

// One block, with a warp for each move.
extern "C" __global__ void adjoin_decide(const Batch batch, const Decision decision) {
  const i64 next = next_step(decision);
  const int warp = threadIdx.x / 32;
  if (warp < batch.count) perform(batch.moves[warp], decision, next, threadIdx.x % 32, 32);
  __syncthreads();
  if (threadIdx.x != 0) return;
  if (decision.counter) *decision.counter = next;
  const bool holds = !decision.predicate || (*decision.predicate != 0) == decision.expected;
  cudaGraphSetConditional(decision.condition,
                          holds & (next < decision.length) & (*decision.fault == 0));
}
)";

struct Batch {
  std::array<Move, 16> moves = {};
  int count = 0;
};

constexpr unsigned kWarpThreads = 32;
/// One warp copies this much sooner than another kernel could start.
constexpr std::int64_t kMostBytesOfWarp = 2048;
constexpr unsigned kBlockThreads = 256;
constexpr std::int64_t kBytesOfBlock = std::int64_t{kBlockThreads} * 32;
constexpr std::int64_t kMostBlocks = 4096;

void launch_kernel(FunctionHandle function, std::array<unsigned, 2> grid, unsigned threads,
                   StreamHandle stream, Batch batch, Decision decision) {
  std::array<void*, 2> arguments = {&batch, &decision};
  const LaunchConfiguration configuration{
      .grid = {grid[0], grid[1], 1}, .block = {threads, 1, 1}, .stream = stream};
  check(driver().launch(&configuration, function, arguments.data(), nullptr), "launch a kernel");
}

}  // namespace

const Transitions* Transitions::of(const Runtime& runtime) {
  if (!driver().has_conditional_nodes) return nullptr;
  static std::mutex mutex;
  // Never destroyed, like the runtimes.
  static auto& loaded = *new std::map<const Runtime*, std::unique_ptr<Transitions>>();
  const std::scoped_lock lock(mutex);
  if (!loaded.contains(&runtime)) {
    try {
      loaded[&runtime] = std::make_unique<Transitions>(runtime);
    } catch (const DeviceError&) {
      loaded[&runtime] = nullptr;
    }
  }
  return loaded[&runtime].get();
}

std::string_view Transitions::source() { return kSource; }

Transitions::Transitions(const Runtime& runtime) {
  const SourceCompiler compiler(runtime.properties().architecture, driver().major_version,
                                DiskCache::from_environment());
  const std::string cubin = compiler.compile(std::vector{std::string(kSource)}).front();
  const CurrentContext current(runtime.context());
  ModuleHandle module = nullptr;
  check(driver().load_module(&module, cubin.data()), "load a kernel");
  module_ = {module, {runtime.context(), driver().unload_module}};
  check(driver().module_function(&move_, module, "adjoin_move"), "load a kernel");
  check(driver().module_function(&decide_, module, "adjoin_decide"), "load a kernel");
}

void Transitions::launch(StreamHandle stream, std::span<const Move> moves,
                         const Decision* decision) const {
  Batch small;
  Batch large;
  std::int64_t most_bytes = 0;
  const auto flush = [&] {
    if (large.count == 0) return;
    const std::int64_t blocks = std::min(divide_up(most_bytes, kBytesOfBlock), kMostBlocks);
    launch_kernel(move_, {static_cast<unsigned>(blocks), static_cast<unsigned>(large.count)},
                  kBlockThreads, stream, large, decision != nullptr ? *decision : Decision{});
    large.count = 0;
    most_bytes = 0;
  };
  for (const Move& move : moves) {
    if (move.bytes == 0) continue;
    if (decision != nullptr && move.bytes <= kMostBytesOfWarp && small.count < small.moves.size()) {
      small.moves[small.count++] = move;
      continue;
    }
    large.moves[large.count++] = move;
    most_bytes = std::max(most_bytes, move.bytes);
    if (large.count == large.moves.size()) flush();
  }
  flush();
  if (decision == nullptr) return;
  launch_kernel(decide_, {1, 1}, kWarpThreads * std::max(small.count, 1), stream, small, *decision);
}

}  // namespace adjoin::cuda
