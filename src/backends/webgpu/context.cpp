#include "backends/webgpu/context.hpp"

#include <algorithm>
#include <array>
#include <chrono>

#include "backends/gpu/step_addresses.hpp"
#include "exec/control_flow.hpp"
#include "exec/executable_of.hpp"

namespace adjoin::webgpu {
namespace {

/// Null for a host call or control flow.
const Pipeline* pipeline_of(const exec::Step& step) { return exec::executable_of<Pipeline>(step); }

/// The kernels between two steps that the host drives run as one batch of commands.
class Context final : public exec::Context {
 public:
  Context(Runtime& runtime, const exec::Plan& plan)
      : runtime_(runtime),
        queue_(runtime.queue()),
        plan_(plan),
        nested_(exec::make_nested_contexts(runtime, plan)),
        fault_(runtime.allocate(sizeof(exec::IndexFault))),
        fault_place_(runtime.locate(fault_.get(), sizeof(exec::IndexFault))),
        addresses_(runtime, plan, runtime.abilities().alignment, fault_.get()),
        steps_(plan.steps.size()) {
    int64_t spill_bytes = 0;
    for (std::size_t i = 0; i < steps_.size(); ++i) {
      const Pipeline* const pipeline = pipeline_of(plan.steps[i]);
      if (pipeline == nullptr) continue;
      steps_[i].addresses.resize(plan.steps[i].buffers.size());
      spill_bytes = std::max(spill_bytes, pipeline->shader.bindings.spill_bytes);
    }
    if (spill_bytes > 0) spill_ = queue_.make_buffer(spill_bytes);
  }

  exec::IndexFault run(std::span<void* const> table) override {
    start(table);
    exec::IndexFault fault;
    for (std::size_t begin = 0, end = 0; begin < steps_.size() && fault.occurred == 0;
         begin = end) {
      while (end < steps_.size() && pipeline_of(plan_.steps[end]) != nullptr) ++end;
      fault = end > begin ? run_kernels(begin, end) : drive(end++);
    }
    addresses_.return_outputs(table);
    return fault;
  }

  /// Steps run one at a time. Without timestamps, a kernel's time includes the trip to the device.
  exec::IndexFault run_timed(std::span<void* const> table, std::span<double> ends) override {
    using Clock = std::chrono::steady_clock;
    start(table);
    exec::IndexFault fault;
    double total = 0;
    for (std::size_t i = 0; i < steps_.size() && fault.occurred == 0; ++i) {
      const Pipeline* const pipeline = pipeline_of(plan_.steps[i]);
      if (pipeline != nullptr && pipeline->compute.pipeline && runtime_.abilities().timestamps) {
        total += time_kernel(i);
        fault = read_fault(Commands(queue_.device()), pipeline->shader.bindings.reports_faults);
      } else {
        const Clock::time_point before = Clock::now();
        fault = pipeline != nullptr ? run_kernels(i, i + 1) : drive(i);
        total += std::chrono::duration<double>(Clock::now() - before).count();
      }
      ends[i] = total;
    }
    addresses_.return_outputs(table);
    return fault;
  }

 private:
  /// A kernel's bindings, which last for as long as its arguments stay where they are.
  struct Bound {
    std::vector<void*> addresses;
    std::vector<c::BindGroupEntry> entries;
    Owned<c::BindGroup> group;
  };

  void start(std::span<void* const> table) {
    addresses_.bind(table);
    if (is_fault_clear_) return;
    const exec::IndexFault none;
    queue_.write(fault_place_, &none, sizeof(none));
    is_fault_clear_ = true;
  }

  exec::IndexFault drive(std::size_t step) {
    const auto* const call = std::get_if<exec::HostCall>(&plan_.steps[step].action);
    if (call == nullptr) return nested_[step]->run(addresses_.of(step));
    exec::call_on_host(runtime_, *call, addresses_.of(step));
    return {};
  }

  exec::IndexFault run_kernels(std::size_t begin, std::size_t end) {
    Commands commands(queue_.device());
    bool may_fault = false;
    for (std::size_t step = begin; step < end; ++step) {
      record(commands, step);
      may_fault |= pipeline_of(plan_.steps[step])->shader.bindings.reports_faults;
    }
    return read_fault(std::move(commands), may_fault);
  }

  /// Runs `commands` first.
  exec::IndexFault read_fault(Commands commands, bool may_fault) {
    exec::IndexFault fault;
    is_fault_clear_ = false;
    queue_.run(commands, &fault, fault_place_, may_fault ? sizeof(fault) : 0);
    is_fault_clear_ = fault.occurred == 0;
    return fault;
  }

  double time_kernel(std::size_t step) {
    std::array<std::uint64_t, 2> ticks = {};
    if (!marks_) {
      const c::QuerySetDescriptor descriptor{.type = c::QueryType::Timestamp, .count = 2};
      ticks_ = queue_.make_buffer(sizeof(ticks), c::BufferUsage::QueryResolve);
      marks_ = own(api().DeviceCreateQuerySet(queue_.device(), &descriptor), api().QuerySetRelease,
                   "time the steps");
    }
    const c::ComputePassTimestampWrites timestamps{marks_.get(), 0, 1};
    Commands commands(queue_.device(), &timestamps);
    record(commands, step);
    commands.resolve_timestamps(ticks_.get());
    queue_.run(commands, ticks.data(), {ticks_.get()}, sizeof(ticks));
    return static_cast<double>(std::max(ticks[1], ticks[0]) - ticks[0]) * queue_.seconds_per_tick();
  }

  Place place_of(std::size_t step, const Bindings::Argument& argument) const {
    return runtime_.locate(addresses_.of(step)[argument.position], argument.bytes);
  }

  void record(Commands& commands, std::size_t step) {
    const Pipeline& pipeline = *pipeline_of(plan_.steps[step]);
    if (!pipeline.compute.pipeline) return;
    const auto for_each_spilled = [&](const auto& visit) {
      Place copy{spill_.get()};
      for (const Bindings::Argument& argument : pipeline.shader.bindings.spilled) {
        visit(argument, copy);
        copy.offset += argument.bytes;
      }
    };
    for_each_spilled([&](const Bindings::Argument& argument, Place copy) {
      commands.copy(copy, place_of(step, argument), argument.bytes);
    });
    commands.dispatch(pipeline.compute, bind(step, pipeline), pipeline.shader.grid);
    for_each_spilled([&](const Bindings::Argument& argument, Place copy) {
      if (argument.is_written) commands.copy(place_of(step, argument), copy, argument.bytes);
    });
  }

  c::BindGroup bind(std::size_t step, const Pipeline& pipeline) {
    auto& [addresses, entries, group] = steps_[step];
    if (group && std::ranges::equal(addresses, addresses_.of(step))) return group.get();
    const Bindings& bindings = pipeline.shader.bindings;
    entries.clear();
    for (const Bindings::Argument& argument : bindings.bound) {
      entries.push_back(entry_for(entries.size(), place_of(step, argument), argument.bytes));
    }
    if (bindings.spill_bytes > 0)
      entries.push_back(entry_for(entries.size(), {spill_.get()}, bindings.spill_bytes));
    if (bindings.reports_faults)
      entries.push_back(entry_for(entries.size(), fault_place_, sizeof(exec::IndexFault)));
    group = queue_.bind(pipeline.compute, entries);
    std::ranges::copy(addresses_.of(step), addresses.begin());
    return group.get();
  }

  Runtime& runtime_;
  Queue& queue_;
  const exec::Plan& plan_;
  std::vector<std::unique_ptr<exec::Context>> nested_;
  std::shared_ptr<void> fault_;
  Place fault_place_;
  bool is_fault_clear_ = false;
  gpu::StepAddresses addresses_;
  std::vector<Bound> steps_;
  /// A buffer of its own, since a command cannot copy within one.
  Owned<c::Buffer> spill_;
  Owned<c::QuerySet> marks_;
  Owned<c::Buffer> ticks_;
};

}  // namespace

std::unique_ptr<exec::Context> make_context(Runtime& runtime, const exec::Plan& plan) {
  return std::make_unique<Context>(runtime, plan);
}

}  // namespace adjoin::webgpu
