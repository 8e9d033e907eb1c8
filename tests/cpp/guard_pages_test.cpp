// Under ADJOIN_GUARD_PAGES, a kernel that steps one element outside any of its buffers is stopped.
#include <csignal>

#include "backends/cpu/jit.hpp"
#include "backends/cpu/runtime.hpp"
#include "kernel/builder.hpp"
#include "support/devices.hpp"
#include "support/processes.hpp"

namespace adjoin::test {
namespace {

using kernel::Buffer;
using Space = exec::Slot::Space;

constexpr int64_t kLength = 5;
const TensorType kRow = {{kLength}};

/// The buffers of `planted`, in order.
constexpr auto kBuffers =
    std::to_array<std::string_view>({"input", "parameter", "constant", "output", "temporary",
                                     "next temporary", "scratch", "next scratch"});

/// Copies an element of each buffer to the output: number `position` of `chosen`, else the first.
kernel::Kernel planted(int chosen, int64_t position) {
  const Buffer read{Buffer::Space::Input, DType::F32, kLength};
  const Buffer written{Buffer::Space::Output, DType::F32, kLength};
  kernel::Builder builder({read, read, read, written, written, written});
  builder.allocate(Buffer::Space::Private, DType::F32, kLength);
  builder.allocate(Buffer::Space::Private, DType::F32, kLength);
  const int output = 3;
  for (int buffer = 0; buffer < kBuffers.size(); ++buffer) {
    const int64_t offset = buffer == chosen ? position : 0;
    if (buffer < output) {
      builder.store(output, 1 + buffer, builder.load(buffer, offset));
    } else {
      builder.store(buffer, offset, builder.constant({DType::F32}, 7));
    }
  }
  builder.store(output, kLength - 1, builder.constant({DType::F32}, 9));
  return builder.finish();
}

/// The run's buffers lie inside a larger one, so only a guard page can stop an overrun.
bool run_planted(int chosen, int64_t position) {
  const kernel::Kernel kernel = planted(chosen, position);
  exec::Plan plan{{kRow}, {kRow}, {Array::full({kLength}, 3)}, {kRow}};
  constexpr int64_t kBytes = kLength * sizeof(float);
  plan.steps.push_back(
      {cpu::compile_kernels({&kernel, 1}, cpu::host_target(), DiskCache(""), 1).front(),
       {{Space::Table, 0},
        {Space::Table, 1},
        {Space::Table, 2},
        {Space::Table, 3},
        {Space::Arena, 0, kBytes},
        {Space::Arena, exec::kArenaAlignment, kBytes}}});
  plan.arena_bytes = 2 * exec::kArenaAlignment;
  std::array<float, 40> memory{};
  std::fill_n(&memory[10], kLength, 1.0F);
  std::fill_n(&memory[20], kLength, 2.0F);
  const std::array<void*, 4> table = {&memory[10], &memory[20], plan.constants[0].data(),
                                      &memory[30]};
  const auto runtime = cpu::open_runtime(1);
  runtime->make_context(plan)->run(table);
  return memory[31] == 1 && memory[32] == 2 && memory[33] == 3 && memory[34] == 9;
}

TEST(GuardPages, StopAnOverrunOfEachKindOfBuffer) {
  struct Case {
    const char* side;
    int64_t inside;
    int64_t outside;
  };
  for (const Case each : {Case{"after", kLength - 1, kLength}, Case{"before", 0, -1}}) {
    const ScopedVariable setting("ADJOIN_GUARD_PAGES", each.side);
    for (int buffer = 0; buffer < kBuffers.size(); ++buffer) {
      SCOPED_TRACE(std::string(each.side) + " the " + std::string(kBuffers[buffer]));
      EXPECT_TRUE(run_planted(buffer, each.inside));
      const int status = status_of_child([&] {
        std::signal(SIGSEGV, SIG_DFL);
        return run_planted(buffer, each.outside);
      });
      EXPECT_TRUE(WIFSIGNALED(status) && WTERMSIG(status) == SIGSEGV) << status;
    }
  }
}

TEST(GuardPages, ChangeNoResult) {
  Graph graph;
  const Value x = graph.input("x", {37, 19});
  const Value w = graph.param("w", {19, 19});
  const auto step = [&](const std::vector<Value>& carry, const std::vector<Value>& /*slices*/) {
    const Value next = nn::layer_norm(matmul(carry[0], w));
    return ScanResult{{next}, {sum(next * 2)}};
  };
  const ScanResult result = scan(step, {x + 1}, {}, {.length = 3});
  graph.set_outputs({result.carry[0], result.ys[0]});
  const auto results_with = [&](const char* side) {
    const ScopedVariable setting("ADJOIN_GUARD_PAGES", side);
    Random random(1);
    return run_in(Session(), graph, {random.array({37, 19}), random.array({19, 19})},
                  {.donate = {"x"}});
  };
  EXPECT_TRUE(all_close(results_with("after"), results_with("")));
  EXPECT_TRUE(all_close(results_with("before"), results_with("")));
  EXPECT_THROW(results_with("1"), ArgumentError);
}

}  // namespace
}  // namespace adjoin::test
