#include "backends/cpu/runtime.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstring>
#include <vector>

#include "backends/cpu/jit.hpp"
#include "base/host_memory.hpp"
#include "exec/control_flow.hpp"
#include "exec/float_modes.hpp"
#include "exec/thread_pool.hpp"

namespace adjoin::cpu {
namespace {

/// Threads' scratch memory is whole pages apart, so that one's prefetching never takes another's.
constexpr int64_t kScratchSeparation = 4096;

/// Null for a host call or control flow.
const CompiledKernel* kernel_of(const exec::Step& step) {
  const auto* const executable = std::get_if<std::shared_ptr<const exec::Executable>>(&step.action);
  return executable == nullptr ? nullptr : static_cast<const CompiledKernel*>(executable->get());
}

class Context final : public exec::Context {
 public:
  Context(exec::Runtime& runtime, exec::ThreadPool& pool, const exec::Plan& plan)
      : runtime_(runtime),
        pool_(pool),
        plan_(plan),
        arena_(allocate_host(plan.arena_bytes)),
        nested_(exec::make_nested_contexts(runtime, plan)) {
    for (const exec::Step& step : plan.steps) {
      for (const exec::Slot& slot : step.buffers) {
        if (slot.space == exec::Slot::Space::Arena) {
          addresses_.push_back(static_cast<std::byte*>(arena_.get()) + slot.position);
        } else {
          patches_.push_back({addresses_.size(), static_cast<std::size_t>(slot.position)});
          addresses_.push_back(nullptr);
        }
      }
      if (const CompiledKernel* const kernel = kernel_of(step)) {
        scratch_stride_ = std::max(scratch_stride_, kernel->scratch_bytes);
      }
    }
    scratch_stride_ = round_up(scratch_stride_, kScratchSeparation);
    scratch_ = allocate_host(scratch_stride_ * pool.threads());
  }

  exec::IndexFault run(std::span<void* const> table) override { return run_timed(table, {}); }

  /// Stops after a step that faults, so that no callback sees a value computed from a bad index.
  exec::IndexFault run_timed(std::span<void* const> table, std::span<double> ends) override {
    using Clock = std::chrono::steady_clock;
    const Clock::time_point start = ends.empty() ? Clock::time_point() : Clock::now();
    for (const Patch& patch : patches_) addresses_[patch.address] = table[patch.entry];
    void* const* buffers = addresses_.data();
    for (const exec::Step& step : plan_.steps) {
      if (const CompiledKernel* const kernel = kernel_of(step)) {
        const exec::IndexFault fault = launch(*kernel, buffers);
        if (fault.occurred != 0) return fault;
      } else if (const auto& nested = nested_[&step - plan_.steps.data()]) {
        const exec::IndexFault fault = nested->run({buffers, step.buffers.size()});
        if (fault.occurred != 0) return fault;
      } else if (const auto& call = std::get<exec::HostCall>(step.action); call.kernel) {
        call.kernel({buffers, step.buffers.size()}, {Device::cpu(), &pool_});
      } else {
        exec::call_on_host(runtime_, call, {buffers, step.buffers.size()});
      }
      buffers += step.buffers.size();
      if (ends.empty()) continue;
      ends[&step - plan_.steps.data()] =
          std::chrono::duration<double>(Clock::now() - start).count();
    }
    return {};
  }

 private:
  /// An address that comes from the run's table.
  struct Patch {
    std::size_t address = 0;
    std::size_t entry = 0;
  };

  exec::IndexFault launch(const CompiledKernel& kernel, void* const* buffers) {
    exec::IndexFault first_fault;
    std::atomic<bool> has_faulted = false;
    const auto run_tasks = [&first_fault, &has_faulted, function = *kernel.function, buffers,
                            scratch = static_cast<std::byte*>(scratch_.get()),
                            stride = scratch_stride_](int thread, int64_t begin, int64_t end) {
      const exec::DefaultFloatModes modes;
      exec::IndexFault fault;
      function(buffers, scratch + (thread * stride), &fault, begin, end);
      if (fault.occurred != 0 && !has_faulted.exchange(true)) first_fault = fault;
    };
    pool_.for_ranges(kernel.tasks, run_tasks);
    return first_fault;
  }

  exec::Runtime& runtime_;
  exec::ThreadPool& pool_;
  const exec::Plan& plan_;
  std::shared_ptr<void> arena_;
  std::vector<std::unique_ptr<exec::Context>> nested_;
  std::shared_ptr<void> scratch_;
  int64_t scratch_stride_ = 0;
  /// Every step's buffers, end to end.
  std::vector<void*> addresses_;
  std::vector<Patch> patches_;
};

class Runtime final : public exec::Runtime {
 public:
  explicit Runtime(int threads) : pool_(exec::ThreadPool::shared(threads)) {}

  Device device() const override { return Device::cpu(); }

  std::shared_ptr<void> allocate(int64_t bytes) override { return allocate_host(bytes); }

  void upload(void* target, const void* host, int64_t bytes) override { copy(target, host, bytes); }

  void download(void* host, const void* source, int64_t bytes) override {
    copy(host, source, bytes);
  }

  void copy(void* target, const void* source, int64_t bytes) override {
    if (bytes > 0) std::memcpy(target, source, bytes);
  }

  std::unique_ptr<exec::Context> make_context(const exec::Plan& plan) override {
    return std::make_unique<Context>(*this, *pool_, plan);
  }

 private:
  std::shared_ptr<exec::ThreadPool> pool_;
};

}  // namespace

std::shared_ptr<exec::Runtime> open_runtime(int threads) {
  return std::make_shared<Runtime>(threads);
}

}  // namespace adjoin::cpu
