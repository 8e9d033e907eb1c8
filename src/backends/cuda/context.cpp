#include "backends/cuda/context.hpp"

#include <algorithm>
#include <vector>

#include "backends/cuda/control_flow.hpp"
#include "backends/cuda/recording.hpp"
#include "base/cancel.hpp"
#include "exec/control_flow.hpp"
#include "exec/entry_bytes.hpp"

namespace adjoin::cuda {
namespace {

/// A stream that is ordered with the default stream, where other libraries fill our inputs and
/// read our outputs.
constexpr unsigned kOrderedStream = 0;
/// CU_MEMHOSTALLOC_DEVICEMAP
constexpr unsigned kMappedToDevice = 2;
/// Fewer steps than this are launched as quickly one by one.
constexpr std::size_t kShortestRecording = 3;
/// A buffer that has moved is recorded again once it has stayed still for so many runs.
constexpr int kRunsToSettle = 16;
/// An input of up to this size that moves is copied, if it would split a recording many times.
constexpr std::int64_t kMostCopiedBytes = 64 << 10;
constexpr int kFewestReadersOfCopy = 4;

bool has_loop(const exec::ControlFlow& control) {
  const auto is_or_has_loop = [](const exec::Step& step) {
    const exec::ControlFlow* const nested = exec::control_flow_of(step);
    return nested != nullptr && has_loop(*nested);
  };
  return control.kind != exec::ControlFlow::Kind::Cond ||
         std::ranges::any_of(control.plans, [&](const exec::Plan& branch) {
           return std::ranges::any_of(branch.steps, is_or_has_loop);
         });
}

class Context final : public exec::Context {
 public:
  Context(Runtime& runtime, const exec::Plan& plan)
      : runtime_(runtime),
        plan_(plan),
        nested_(plan.steps.size()),
        entries_(plan.table_size()),
        recordings_(plan.steps.size()) {
    std::size_t most_buffers = 0;
    for (const exec::Step& step : plan.steps) {
      for (const exec::Slot& slot : step.buffers) {
        if (slot.space == exec::Slot::Space::Table) ++entries_[slot.position].users;
      }
      most_buffers = std::max(most_buffers, step.buffers.size());
    }
    buffers_.resize(most_buffers + 1);
    for (void*& buffer : buffers_) arguments_.push_back(static_cast<void*>(&buffer));
    arena_ = runtime.allocate(plan.arena_bytes);
    workspace_ = runtime.allocate(workspace_bytes_of(plan));

    const CurrentContext current(runtime.context());
    stream_ = create_stream(runtime.context(), kOrderedStream);
    void* fault = nullptr;
    check(driver().allocate_pinned(&fault, sizeof(exec::IndexFault), kMappedToDevice),
          "allocate host memory");
    fault_ = {fault, {runtime.context(), driver().free_pinned}};
    check(driver().pinned_address(&fault_on_device_, fault, 0), "map host memory");
  }

  exec::IndexFault run(std::span<void* const> table) override { return run_marked(table, {}); }

  exec::IndexFault run_timed(std::span<void* const> table, std::span<double> ends) override {
    const CurrentContext current(runtime_.context());
    std::vector<Owned<EventHandle>> marks;
    while (marks.size() <= ends.size()) {
      EventHandle event = nullptr;
      check(driver().create_event(&event, 0), "create an event");
      marks.emplace_back(event, Release<EventHandle>{runtime_.context(), driver().destroy_event});
    }
    const exec::IndexFault fault = run_marked(table, marks);
    for (std::size_t i = 0; i < ends.size() && fault.occurred == 0; ++i) {
      float milliseconds = 0;
      check(driver().elapsed_time(&milliseconds, marks[i].get(), marks[i + 1].get()),
            "time a step");
      ends[i] = (i == 0 ? 0 : ends[i - 1]) + (milliseconds / 1e3);
    }
    return fault;
  }

 private:
  /// An event to record before each step and one for after the last, or none at all.
  using Marks = std::span<const Owned<EventHandle>>;

  exec::IndexFault run_marked(std::span<void* const> table, Marks marks) {
    const CurrentContext current(runtime_.context());
    fault() = {};
    try {
      if (bind(table) && !is_recorded_) record();
      launch_steps(marks);
      copy_out(table);
    } catch (...) {
      // The caller is about to free buffers that queued work may still use.
      driver().synchronize(stream_.get());
      throw;
    }
    wait();
    return fault();
  }

  /// One entry of the run's table.
  struct Entry {
    void* address = nullptr;
    /// How many steps use it.
    int users = 0;
    /// After it moves, recordings leave those steps out until it has been still for so many runs.
    int runs_to_settle = 0;
    /// Stands in for a buffer that is not aligned, such as a view into another library's tensor,
    /// or for a small one that moves.
    std::shared_ptr<void> copy;
    bool is_always_copied = false;
  };

  /// The steps from the one that this is filed under, up to `end`.
  struct Recording {
    Owned<ReplayHandle> replay;
    std::size_t end = 0;
  };

  /// Control flow runs on the device, unless that has once proved impossible.
  struct Nested {
    std::unique_ptr<RecordedControl> recorded;
    std::unique_ptr<exec::Context> driven;
  };

  exec::IndexFault& fault() { return *static_cast<exec::IndexFault*>(fault_.get()); }

  void wait() {
    check(driver().synchronize(stream_.get()), "run a program");
    throw_if_cancelled();
  }

  /// Spins, as the driver would, until the stream is idle, and stops `loops` if the run is
  /// cancelled. No other call may come first: one that blocks behind a loop, as a launch into a
  /// full queue does, could never be interrupted.
  void watch(const RecordedControl& loops) {
    Owned<StreamHandle> side;
    while (driver().query_stream(stream_.get()) == kNotReady) {
      if (!is_cancelled()) continue;
      if (!side) side = create_stream(runtime_.context(), kIndependentStream);
      // Again and again, since a loop that has yet to start begins by clearing its fault.
      loops.stop(side.get());
      driver().synchronize(side.get());
    }
    wait();
  }

  void queue_copy(void* target, const void* source, std::size_t entry) {
    const std::int64_t bytes = exec::entry_bytes(plan_, entry);
    if (bytes > 0) check(driver().copy(target, source, bytes, stream_.get()), "copy an array");
  }

  bool is_worth_copying(std::size_t entry) const {
    return entry < plan_.first_param() && entries_[entry].users >= kFewestReadersOfCopy &&
           exec::entry_bytes(plan_, entry) <= kMostCopiedBytes;
  }

  /// Takes a run's addresses. Returns whether those that recordings rely on are as they were,
  /// and forgets the recordings if not.
  bool bind(std::span<void* const> table) {
    bool is_steady = has_run_;
    for (std::size_t i = 0; i < table.size(); ++i) {
      Entry& entry = entries_[i];
      if (has_run_ && table[i] != entry.address && is_worth_copying(i))
        entry.is_always_copied = true;
      void* address = table[i];
      if (entry.is_always_copied ||
          reinterpret_cast<std::uintptr_t>(address) % kArgumentAlignment != 0) {
        if (!entry.copy) entry.copy = runtime_.allocate(exec::entry_bytes(plan_, i));
        address = entry.copy.get();
        // An output too may have contents to begin with: see exec::Donation.
        queue_copy(address, table[i], i);
      }
      if (has_run_ && address != entry.address) {
        if (entry.runs_to_settle == 0) {
          is_steady = false;
          forget_recordings();
        }
        // A parameter is expected to stay at its new address, and a copy does.
        const bool stays =
            entry.is_always_copied || (i >= plan_.first_param() && i < plan_.first_output());
        entry.runs_to_settle = stays ? 0 : kRunsToSettle;
      } else if (entry.runs_to_settle > 0 && --entry.runs_to_settle == 0) {
        forget_recordings();
      }
      entry.address = address;
    }
    has_run_ = true;
    return is_steady;
  }

  void copy_out(std::span<void* const> table) {
    for (std::size_t i = plan_.first_output(); i < table.size(); ++i) {
      if (entries_[i].address != table[i]) queue_copy(table[i], entries_[i].address, i);
    }
  }

  std::span<void* const> resolve(const exec::Step& step) {
    std::size_t count = 0;
    for (const exec::Slot& slot : step.buffers) {
      buffers_[count++] = slot.space == exec::Slot::Space::Table
                              ? entries_[slot.position].address
                              : static_cast<std::byte*>(arena_.get()) + slot.position;
    }
    buffers_[count++] = fault_on_device_;
    return {buffers_.data(), count};
  }

  void launch(const exec::Step& step, StreamHandle stream) {
    launchable_of(step)->launch({stream, resolve(step), arguments_.data(), workspace_.get(),
                                 follows_launchable(plan_, step)});
  }

  void mark(Marks marks, std::size_t step) {
    if (!marks.empty())
      check(driver().record_event(marks[step].get(), stream_.get()), "time a step");
  }

  void launch_steps(Marks marks) {
    for (std::size_t i = 0; i < plan_.steps.size();) {
      mark(marks, i);
      if (const Recording& recording = recordings_[i]; recording.replay && marks.empty()) {
        check(driver().replay(recording.replay.get(), stream_.get()), "launch a graph");
        i = recording.end;
        continue;
      }
      const exec::Step& step = plan_.steps[i++];
      const auto* const call = std::get_if<exec::HostCall>(&step.action);
      if (call != nullptr && call->kernel) {
        call->kernel(resolve(step).first(step.buffers.size()),
                     {runtime_.device(), nullptr, stream_.get()});
      } else if (call != nullptr) {
        wait();
        if (fault().occurred != 0) return;
        exec::call_on_host(runtime_, *call, resolve(step).first(step.buffers.size()));
      } else if (const exec::ControlFlow* const control = exec::control_flow_of(step)) {
        if (!launch_control(*control, nested_[i - 1], resolve(step).first(step.buffers.size())))
          return;
      } else {
        launch(step, stream_.get());
      }
    }
    mark(marks, plan_.steps.size());
  }

  /// Returns whether the run goes on, which it does unless it is known to have a fault.
  bool launch_control(const exec::ControlFlow& control, Nested& nested,
                      std::span<void* const> buffers) {
    if (!nested.driven) {
      if (!nested.recorded) nested.recorded = record_control(runtime_, control, fault_on_device_);
      if (nested.recorded && nested.recorded->launch(buffers, stream_.get())) {
        if (has_loop(control)) watch(*nested.recorded);
        return true;
      }
    }
    wait();
    if (!nested.driven) nested = {nullptr, exec::make_driven_context(runtime_, control)};
    if (fault().occurred == 0) fault() = nested.driven->run(buffers);
    return fault().occurred == 0;
  }

  bool can_record(const exec::Step& step) const {
    return launchable_of(step) != nullptr &&
           std::none_of(step.buffers.begin(), step.buffers.end(), [&](const exec::Slot& slot) {
             return slot.space == exec::Slot::Space::Table &&
                    entries_[slot.position].runs_to_settle > 0;
           });
  }

  void forget_recordings() {
    if (!is_recorded_) return;
    for (Recording& recording : recordings_) recording.replay.reset();
    is_recorded_ = false;
  }

  void record() {
    is_recorded_ = true;
    for (std::size_t begin = 0; begin < plan_.steps.size();) {
      std::size_t end = begin;
      while (end < plan_.steps.size() && can_record(plan_.steps[end])) ++end;
      if (end - begin >= kShortestRecording) recordings_[begin] = {record(begin, end), end};
      begin = end + 1;
    }
  }

  Owned<ReplayHandle> record(std::size_t begin, std::size_t end) {
    const auto launch_all = [&](StreamHandle stream) {
      for (std::size_t i = begin; i < end; ++i) launch(plan_.steps[i], stream);
    };
    // By reference, since a copy would allocate in a run that is not the first.
    return cuda::record(runtime_.context(), std::cref(launch_all));
  }

  Runtime& runtime_;
  const exec::Plan& plan_;
  std::vector<Nested> nested_;
  std::shared_ptr<void> arena_;
  std::shared_ptr<void> workspace_;
  Owned<StreamHandle> stream_;
  /// In host memory that kernels can write, so a run without a fault transfers nothing.
  Owned<void*> fault_;
  void* fault_on_device_ = nullptr;

  std::vector<Entry> entries_;
  std::vector<Recording> recordings_;
  bool has_run_ = false;
  bool is_recorded_ = false;

  /// The step being launched: see Launch.
  std::vector<void*> buffers_;
  std::vector<void*> arguments_;
};

}  // namespace

std::unique_ptr<exec::Context> make_context(Runtime& runtime, const exec::Plan& plan) {
  return std::make_unique<Context>(runtime, plan);
}

}  // namespace adjoin::cuda
