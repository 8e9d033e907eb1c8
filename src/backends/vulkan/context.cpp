#include "backends/vulkan/context.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <optional>

#include "backends/gpu/step_addresses.hpp"
#include "backends/vulkan/pipeline.hpp"
#include "exec/control_flow.hpp"
#include "exec/executable_of.hpp"

namespace adjoin::vulkan {
namespace {

/// Null for a host call or control flow.
const Pipeline* pipeline_of(const exec::Step& step) { return exec::executable_of<Pipeline>(step); }

/// A range of the arena, or below zero an entry of the table.
struct Access {
  int64_t begin = 0;
  int64_t end = 0;
  bool is_written = false;

  bool conflicts_with(const Access& other) const {
    return (is_written || other.is_written) && begin < other.end && other.begin < end;
  }
};

/// Kernels find their buffers through a list of addresses in device memory, where each step has
/// those of its arguments and then that of the run's exec::IndexFault. A run changes only the list.
class Context final : public exec::Context {
 public:
  Context(Runtime& runtime, const exec::Plan& plan)
      : runtime_(runtime),
        plan_(plan),
        nested_(exec::make_nested_contexts(runtime, plan)),
        fault_(runtime.allocate_on_host(sizeof(exec::IndexFault))),
        // A kernel that followed a foreign address would take the device down.
        addresses_(runtime, plan, runtime.abilities().target.vector_bytes, fault_.memory.get(),
                   std::bind_front(&Runtime::locate, &runtime)),
        stream_(runtime) {
    const auto bytes = static_cast<int64_t>(addresses_.all().size_bytes());
    list_on_host_ = runtime.allocate_on_host(bytes);
    list_ = runtime.allocate(bytes);
    send_list_ = stream_.make_commands();
    Stream::begin(send_list_);
    if (bytes > 0) {
      record_copy(send_list_, runtime.locate(list_.get(), bytes), list_on_host_.place, bytes);
    }
    Stream::end(send_list_);
    batches_ = record(nullptr);
  }

  exec::IndexFault run(std::span<void* const> table) override { return run(table, batches_); }

  exec::IndexFault run_timed(std::span<void* const> table, std::span<double> ends) override {
    const Abilities& abilities = runtime_.abilities();
    if (abilities.clock_bits == 0) return exec::Context::run_timed(table, ends);
    std::vector<std::uint64_t> ticks(ends.size() + 1);
    const auto count = static_cast<std::uint32_t>(ticks.size());
    if (timed_batches_.empty()) {
      marks_ = create(runtime_.handle(), api().CreateQueryPool, api().DestroyQueryPool,
                      {.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                       .queryType = VK_QUERY_TYPE_TIMESTAMP,
                       .queryCount = count},
                      "time the steps");
      timed_batches_ = record(marks_.get());
    }
    const exec::IndexFault fault = run(table, timed_batches_);
    if (fault.occurred != 0) return fault;
    check(api().GetQueryPoolResults(runtime_.handle(), marks_.get(), 0, count,
                                    std::span(ticks).size_bytes(), ticks.data(), sizeof(ticks[0]),
                                    VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT),
          "time the steps");
    const std::uint64_t mask = UINT64_MAX >> (64 - abilities.clock_bits);
    for (std::size_t i = 0; i < ends.size(); ++i) {
      ends[i] = static_cast<double>((ticks[i + 1] - ticks[0]) & mask) * abilities.seconds_per_tick;
    }
    return fault;
  }

 private:
  /// Kernels, if there are commands, and then the step `end`, which the host drives.
  struct Batch {
    VkCommandBuffer commands = nullptr;
    std::size_t end = 0;
  };

  /// With `marks`, the steps run one at a time, and mark i is set before step i.
  std::vector<Batch> record(VkQueryPool marks) {
    const std::vector<bool> waits = place_barriers(plan_);
    std::vector<Batch> batches;
    for (std::size_t begin = 0; begin <= plan_.steps.size(); begin = batches.back().end + 1) {
      Batch& batch = batches.emplace_back(Batch{.end = begin});
      while (batch.end < plan_.steps.size() && pipeline_of(plan_.steps[batch.end]) != nullptr) {
        ++batch.end;
      }
      if (batch.end == begin && marks == nullptr) continue;
      batch.commands = stream_.make_commands();
      Stream::begin(batch.commands);
      if (marks != nullptr)
        api().CmdResetQueryPool(batch.commands, marks, begin, batch.end - begin + 1);
      for (std::size_t i = begin; i <= batch.end; ++i) {
        if (marks != nullptr) {
          api().CmdWriteTimestamp(batch.commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, marks, i);
        }
        if (i == batch.end) break;
        if (waits[i] || marks != nullptr) Stream::barrier(batch.commands);
        record_dispatch(batch.commands, i);
      }
      Stream::end(batch.commands);
    }
    return batches;
  }

  void record_dispatch(VkCommandBuffer commands, std::size_t step) const {
    const Pipeline& pipeline = *pipeline_of(plan_.steps[step]);
    const VkDeviceAddress arguments = reinterpret_cast<VkDeviceAddress>(list_.get()) +
                                      (addresses_.first_of(step) * sizeof(void*));
    api().CmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline.handle.get());
    api().CmdPushConstants(commands, runtime_.layout(), VK_SHADER_STAGE_COMPUTE_BIT, 0,
                           sizeof(arguments), &arguments);
    api().CmdDispatch(commands, pipeline.grid[0], pipeline.grid[1], pipeline.grid[2]);
  }

  exec::IndexFault run(std::span<void* const> table, const std::vector<Batch>& batches) {
    exec::IndexFault& fault = *reinterpret_cast<exec::IndexFault*>(fault_.place.mapped);
    fault = {};
    addresses_.bind(table);
    for (const Batch& batch : batches) {
      if (batch.commands != nullptr) run_kernels(batch.commands);
      if (fault.occurred != 0 || batch.end == plan_.steps.size()) break;
      const exec::Step& step = plan_.steps[batch.end];
      const std::span<void* const> buffers = addresses_.of(batch.end);
      if (const auto* const call = std::get_if<exec::HostCall>(&step.action)) {
        exec::call_on_host(runtime_, *call, buffers);
      } else if (fault = nested_[batch.end]->run(buffers); fault.occurred != 0) {
        break;
      }
    }
    addresses_.return_outputs(table);
    return fault;
  }

  void run_kernels(VkCommandBuffer commands) {
    const std::array both = {send_list_, commands};
    const bool is_stale = sent_version_ != addresses_.version();
    if (is_stale) {
      std::memcpy(list_on_host_.place.mapped, static_cast<const void*>(addresses_.all().data()),
                  addresses_.all().size_bytes());
    }
    stream_.run(std::span(both).last(is_stale ? 2 : 1));
    sent_version_ = addresses_.version();
  }

  Runtime& runtime_;
  const exec::Plan& plan_;
  std::vector<std::unique_ptr<exec::Context>> nested_;
  /// On the host, so that a run without a fault transfers nothing.
  HostMemory fault_;

  gpu::StepAddresses addresses_;
  HostMemory list_on_host_;
  std::shared_ptr<void> list_;
  std::uint64_t sent_version_ = 0;

  Owned<VkQueryPool> marks_;
  Stream stream_;
  VkCommandBuffer send_list_ = nullptr;
  std::vector<Batch> batches_;
  std::vector<Batch> timed_batches_;
};

}  // namespace

std::vector<bool> place_barriers(const exec::Plan& plan) {
  // Bounds the search. So many kernels fill any device.
  constexpr std::size_t kMostAccesses = 512;
  std::vector<int64_t> memories(plan.table_size());
  std::iota(memories.begin(), memories.end(), -std::ssize(memories));
  for (const auto& [input, output] : plan.donations) {
    memories[plan.first_output() + output] = memories[input];
  }

  std::vector<bool> waits(plan.steps.size());
  std::vector<Access> running;
  for (std::size_t i = 0; i < waits.size(); ++i) {
    const Pipeline* const pipeline = pipeline_of(plan.steps[i]);
    if (pipeline == nullptr) {
      running.clear();
      continue;
    }
    std::vector<Access> own;
    for (const exec::Slot& slot : plan.steps[i].buffers) {
      const auto [bytes, is_written] = pipeline->arguments.at(own.size());
      const bool is_entry = slot.space == exec::Slot::Space::Table;
      const int64_t begin = is_entry ? memories[slot.position] : slot.position;
      own.push_back({begin, begin + (is_entry ? 1 : bytes), is_written});
    }
    waits[i] =
        running.size() > kMostAccesses || std::ranges::any_of(own, [&](const Access& access) {
          return std::ranges::any_of(
              running, [&](const Access& other) { return access.conflicts_with(other); });
        });
    if (waits[i]) running.clear();
    running.insert(running.end(), own.begin(), own.end());
  }
  return waits;
}

std::unique_ptr<exec::Context> make_context(Runtime& runtime, const exec::Plan& plan) {
  return std::make_unique<Context>(runtime, plan);
}

}  // namespace adjoin::vulkan
