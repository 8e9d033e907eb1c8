#include "backends/cpu/runtime.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstring>
#include <mutex>
#include <vector>

#include "backends/cpu/guards.hpp"
#include "backends/cpu/jit.hpp"
#include "base/cancel.hpp"
#include "base/fork.hpp"
#include "base/host_memory.hpp"
#include "exec/control_flow.hpp"
#include "exec/executable_of.hpp"
#include "exec/float_modes.hpp"
#include "exec/lending_pool.hpp"
#include "exec/thread_pool.hpp"

namespace adjoin::cpu {
namespace {

/// Threads' scratch memory is whole pages apart, so that one's prefetching never takes another's.
constexpr int64_t kScratchSeparation = 4096;

/// Enough that the calls cost nothing, since a task takes at least a microsecond or so.
constexpr int64_t kTasksBetweenPolls = 16;

/// Null for a host call or control flow.
const CompiledKernel* kernel_of(const exec::Step& step) {
  return exec::executable_of<CompiledKernel>(step);
}

/// A run's arena, and its threads' scratch memory.
class Workspace {
 public:
  void reserve(int64_t arena_bytes, int64_t scratch_bytes) {
    arena_.reserve(arena_bytes);
    scratch_.reserve(scratch_bytes);
  }
  std::byte* arena() const { return static_cast<std::byte*>(arena_.memory.get()); }
  std::byte* scratch() const { return static_cast<std::byte*>(scratch_.memory.get()); }

 private:
  struct Block {
    /// Doubles, so that ever longer inputs leave few blocks behind. Unused pages cost nothing.
    void reserve(int64_t wanted) {
      if (memory && wanted <= bytes) return;
      const int64_t grown = std::max(wanted, std::min(2 * bytes, wanted + kMostSpareBytes));
      memory = allocate_host(grown);
      bytes = grown;
    }

    static constexpr int64_t kMostSpareBytes = int64_t{256} << 20;
    std::shared_ptr<void> memory;
    int64_t bytes = 0;
  };

  Block arena_;
  Block scratch_;
};

using Workspaces = exec::LendingPool<Workspace>;

/// What all dynamic plans borrow from, for as long as any of them has a context. So a thousand
/// lengths need only the memory of the longest, and a new one finds its pages warm.
std::shared_ptr<Workspaces> shared_workspaces() {
  static auto& known = *new std::weak_ptr<Workspaces>;
  const std::scoped_lock lock(fork_safe_mutex<Workspaces>());
  std::shared_ptr<Workspaces> workspaces = known.lock();
  if (!workspaces) known = workspaces = std::make_shared<Workspaces>();
  return workspaces;
}

class Context final : public exec::Context {
 public:
  Context(exec::Runtime& runtime, exec::ThreadPool& pool, const exec::Plan& plan)
      : runtime_(runtime),
        pool_(pool),
        plan_(plan),
        shared_(plan.is_dynamic ? shared_workspaces() : nullptr),
        nested_(exec::make_nested_contexts(runtime, plan)) {
    for (const exec::Step& step : plan.steps) {
      for (const exec::Slot& slot : step.buffers) {
        auto& patches = slot.space == exec::Slot::Space::Arena ? arena_patches_ : table_patches_;
        patches.push_back({addresses_.size(), static_cast<std::size_t>(slot.position)});
        addresses_.push_back(nullptr);
      }
      const CompiledKernel* const kernel = kernel_of(step);
      // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): kernels only read their sizes.
      addresses_.push_back(kernel == nullptr ? nullptr
                                             : const_cast<int64_t*>(kernel->sizes.data()));
      if (kernel != nullptr) plan_scratch(*kernel);
    }
    scratch_stride_ = round_up(scratch_stride_, kScratchSeparation);
    if (!shared_) move_into(own_);
  }

  exec::IndexFault run(std::span<void* const> table) override { return run_timed(table, {}); }

  exec::IndexFault run_timed(std::span<void* const> table, std::span<double> ends) override {
    if (!shared_) return run_steps(table, ends);
    const auto workspace = shared_->borrow([] { return std::make_unique<Workspace>(); });
    move_into(*workspace);
    return run_steps(table, ends);
  }

 private:
  /// An address that is an entry of the run's table, or an offset in the arena.
  struct Patch {
    std::size_t address = 0;
    std::size_t position = 0;
  };

  void plan_scratch(const CompiledKernel& kernel) {
    scratch_stride_ = std::max(scratch_stride_, kernel.scratch_bytes);
    if (!kernel.guarded_scratch) return;
    guarded_memory_.resize(pool_.threads());
    for (GuardedScratch::Memory& memory : guarded_memory_) kernel.guarded_scratch->reserve(memory);
  }

  void move_into(Workspace& workspace) {
    workspace.reserve(plan_.arena_bytes, scratch_stride_ * pool_.threads());
    scratch_ = workspace.scratch();
    for (const Patch& patch : arena_patches_) {
      addresses_[patch.address] = workspace.arena() + patch.position;
    }
  }

  /// Stops after a step that faults, so that no callback sees a value computed from a bad index.
  exec::IndexFault run_steps(std::span<void* const> table, std::span<double> ends) {
    using Clock = std::chrono::steady_clock;
    const Clock::time_point start = ends.empty() ? Clock::time_point() : Clock::now();
    for (const Patch& patch : table_patches_) addresses_[patch.address] = table[patch.position];
    void* const* buffers = addresses_.data();
    for (const exec::Step& step : plan_.steps) {
      if (const CompiledKernel* const kernel = kernel_of(step)) {
        const exec::IndexFault fault = launch(*kernel, buffers);
        if (fault.occurred != 0 && !is_cancelled()) return fault;
      } else if (const auto& nested = nested_[&step - plan_.steps.data()]) {
        const exec::IndexFault fault = nested->run({buffers, step.buffers.size()});
        if (fault.occurred != 0) return fault;
      } else if (const auto& call = std::get<exec::HostCall>(step.action); call.kernel) {
        call.kernel({buffers, step.buffers.size()}, {Device::cpu(), &pool_});
      } else {
        exec::call_on_host(runtime_, call, {buffers, step.buffers.size()});
      }
      throw_if_cancelled();
      buffers += step.buffers.size() + 1;
      if (ends.empty()) continue;
      ends[&step - plan_.steps.data()] =
          std::chrono::duration<double>(Clock::now() - start).count();
    }
    return {};
  }

  exec::IndexFault launch(const CompiledKernel& kernel, void* const* buffers) {
    exec::IndexFault first_fault;
    std::atomic<bool> has_faulted = false;
    std::atomic<bool> is_abandoned = false;
    const auto run_tasks = [&first_fault, &has_faulted, &is_abandoned, function = *kernel.function,
                            guarded = kernel.guarded_scratch.get(),
                            guarded_memory = guarded_memory_.data(), buffers, scratch = scratch_,
                            stride = scratch_stride_](int thread, int64_t begin, int64_t end) {
      const exec::DefaultFloatModes modes;
      exec::IndexFault fault;
      // Only the caller's thread can learn that the run is cancelled.
      for (int64_t first = begin; first < end && !is_abandoned; first += kTasksBetweenPolls) {
        if (thread == 0 && first > 0 && is_cancelled()) is_abandoned = true;
        const int64_t last = std::min(first + kTasksBetweenPolls, end);
        if (guarded == nullptr) {
          function(buffers, scratch + (thread * stride), &fault, first, last);
        } else {
          guarded->call(function, buffers, guarded_memory[thread], &fault, first, last);
        }
      }
      if (fault.occurred != 0 && !has_faulted.exchange(true)) first_fault = fault;
    };
    pool_.for_ranges(kernel.tasks, run_tasks);
    return first_fault;
  }

  exec::Runtime& runtime_;
  exec::ThreadPool& pool_;
  const exec::Plan& plan_;
  /// Null if the context uses its own workspace.
  std::shared_ptr<Workspaces> shared_;
  Workspace own_;
  std::vector<std::unique_ptr<exec::Context>> nested_;
  std::byte* scratch_ = nullptr;
  int64_t scratch_stride_ = 0;
  /// With guard pages, each thread's scratch.
  std::vector<GuardedScratch::Memory> guarded_memory_;
  /// Every step's buffers and then its sizes, end to end.
  std::vector<void*> addresses_;
  std::vector<Patch> table_patches_;
  std::vector<Patch> arena_patches_;
};

class Runtime final : public exec::Runtime {
 public:
  Runtime(int threads, GuardSide side) : pool_(exec::ThreadPool::shared(threads)), side_(side) {}

  Device device() const override { return Device::cpu(); }

  std::shared_ptr<void> allocate(int64_t bytes) override {
    return side_ == GuardSide::None ? allocate_host(bytes) : allocate_guarded(bytes, side_);
  }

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
  GuardSide side_;
};

}  // namespace

std::shared_ptr<exec::Runtime> open_runtime(int threads) {
  const GuardSide side = guard_side();
  const std::shared_ptr<exec::Runtime> plain = std::make_shared<Runtime>(threads, side);
  return side == GuardSide::None ? plain : with_guard_pages(plain, side);
}

}  // namespace adjoin::cpu
