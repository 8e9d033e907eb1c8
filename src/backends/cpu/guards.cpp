#include "backends/cpu/guards.hpp"

#include <map>
#include <utility>

#include "exec/control_flow.hpp"

namespace adjoin::cpu {
namespace {

using exec::Slot;

/// A plan for one context. It has no arena: each temporary is one more constant, which steps write.
exec::Plan without_arena(exec::Plan plan, exec::Runtime& runtime, GuardSide side) {
  const auto first_added = static_cast<int64_t>(plan.first_output());
  for (Array& constant : plan.constants) {
    std::shared_ptr<void> memory = allocate_guarded(constant.size_bytes(), side);
    runtime.copy(memory.get(), constant.data(), constant.size_bytes());
    constant = Array::adopt(constant.type(), std::move(memory));
  }
  // Temporaries of one place and size never live together, so they can share a block.
  std::map<std::pair<int64_t, int64_t>, int64_t> entries;
  for (const exec::Step& step : plan.steps) {
    for (const auto [space, position, bytes] : step.buffers) {
      if (space != Slot::Space::Arena) continue;
      if (!entries.try_emplace({position, bytes}, plan.first_output()).second) continue;
      plan.constants.push_back(Array::adopt({{bytes}, DType::U8}, allocate_guarded(bytes, side)));
    }
  }
  for (exec::Step& step : plan.steps) {
    for (Slot& slot : step.buffers) {
      if (slot.space == Slot::Space::Arena) {
        slot = {Slot::Space::Table, entries.at({slot.position, slot.bytes})};
      } else if (slot.position >= first_added) {
        slot.position += std::ssize(entries);
      }
    }
    if (const exec::ControlFlow* const control = exec::control_flow_of(step)) {
      exec::ControlFlow own = *control;
      for (exec::Plan& body : own.plans) body = without_arena(std::move(body), runtime, side);
      step.action = std::make_shared<const exec::ControlFlow>(std::move(own));
    }
  }
  plan.arena_bytes = 0;
  return plan;
}

class GuardedContext final : public exec::Context {
 public:
  GuardedContext(exec::Runtime& plain, const exec::Plan& plan, GuardSide side)
      : plain_(plain),
        plan_(without_arena(plan, plain, side)),
        context_(plain.make_context(plan_)),
        table_(plan_.table_size()) {
    const auto add = [&](const TensorType& type, std::size_t given, std::size_t own) {
      const int64_t bytes = size_bytes(type);
      table_[own] = copies_.emplace_back(allocate_guarded(bytes, side), bytes, given).memory.get();
    };
    for (std::size_t i = 0; i < plan.first_constant(); ++i) {
      add(i < plan.first_param() ? plan.inputs[i] : plan.params[i - plan.first_param()], i, i);
    }
    for (std::size_t i = 0; i < plan_.constants.size(); ++i) {
      table_[plan_.first_constant() + i] = plan_.constants[i].data();
    }
    for (std::size_t i = 0; i < plan.outputs.size(); ++i) {
      add(plan.outputs[i], plan.first_output() + i, plan_.first_output() + i);
    }
  }

  exec::IndexFault run(std::span<void* const> table) override { return run_timed(table, {}); }

  exec::IndexFault run_timed(std::span<void* const> table, std::span<double> ends) override {
    const std::span<const Copy> operands = std::span(copies_).first(plan_.first_constant());
    const std::span<const Copy> outputs = std::span(copies_).last(plan_.outputs.size());
    const auto fill = [&](const Copy& copy) {
      plain_.copy(copy.memory.get(), table[copy.entry], copy.bytes);
    };
    for (const Copy& operand : operands) fill(operand);
    for (const exec::Donation& donation : plan_.donations) fill(outputs[donation.output]);
    const exec::IndexFault fault = context_->run_timed(table_, ends);
    for (const Copy& copy : outputs) plain_.copy(table[copy.entry], copy.memory.get(), copy.bytes);
    return fault;
  }

 private:
  /// Stands in for an entry of the caller's table.
  struct Copy {
    std::shared_ptr<void> memory;
    int64_t bytes = 0;
    std::size_t entry = 0;
  };

  exec::Runtime& plain_;
  exec::Plan plan_;
  std::unique_ptr<exec::Context> context_;
  std::vector<void*> table_;
  /// For the inputs, the parameters and the outputs.
  std::vector<Copy> copies_;
};

class GuardedRuntime final : public exec::Runtime {
 public:
  GuardedRuntime(std::shared_ptr<exec::Runtime> plain, GuardSide side)
      : plain_(std::move(plain)), side_(side) {}

  Device device() const override { return plain_->device(); }

  std::shared_ptr<void> allocate(int64_t bytes) override { return plain_->allocate(bytes); }

  void upload(void* target, const void* host, int64_t bytes) override {
    plain_->upload(target, host, bytes);
  }

  void download(void* host, const void* source, int64_t bytes) override {
    plain_->download(host, source, bytes);
  }

  void copy(void* target, const void* source, int64_t bytes) override {
    plain_->copy(target, source, bytes);
  }

  std::unique_ptr<exec::Context> make_context(const exec::Plan& plan) override {
    return std::make_unique<GuardedContext>(*plain_, plan, side_);
  }

 private:
  std::shared_ptr<exec::Runtime> plain_;
  GuardSide side_;
};

}  // namespace

std::shared_ptr<exec::Runtime> with_guard_pages(std::shared_ptr<exec::Runtime> plain,
                                                GuardSide side) {
  return std::make_shared<GuardedRuntime>(std::move(plain), side);
}

GuardedScratch::GuardedScratch(kernel::Kernel& kernel, GuardSide side) : side_(side) {
  for (kernel::Buffer& buffer : kernel.buffers) {
    if (buffer.is_argument()) {
      ++argument_count_;
    } else {
      buffer.space = kernel::Buffer::Space::Output;
      scratch_bytes_.push_back(buffer.elements * size_bytes(buffer.dtype));
    }
  }
}

void GuardedScratch::reserve(Memory& memory) const {
  memory.arguments.reserve(argument_count_ + scratch_bytes_.size() + 1);
  for (std::size_t i = 0; i < scratch_bytes_.size(); ++i) {
    std::shared_ptr<void>& block = memory.blocks[{i, scratch_bytes_[i]}];
    if (!block) block = allocate_guarded(scratch_bytes_[i], side_);
  }
}

void GuardedScratch::call(KernelFunction function, void* const* arguments, Memory& memory,
                          exec::IndexFault* fault, int64_t begin, int64_t end) const {
  memory.arguments.assign(arguments, arguments + argument_count_);
  for (std::size_t i = 0; i < scratch_bytes_.size(); ++i) {
    memory.arguments.push_back(memory.blocks.at({i, scratch_bytes_[i]}).get());
  }
  memory.arguments.push_back(arguments[argument_count_]);  // The kernel's sizes.
  function(memory.arguments.data(), nullptr, fault, begin, end);
}

}  // namespace adjoin::cpu
