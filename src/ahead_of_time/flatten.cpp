#include "ahead_of_time/flatten.hpp"

#include <algorithm>
#include <span>
#include <string>
#include <unordered_map>
#include <utility>

#include "backends/cpu/abi.hpp"
#include "base/integers.hpp"
#include "exec/control_flow.hpp"

namespace adjoin::aot {
namespace {

using exec::ControlFlow;
using Operands = std::vector<Operand>;

class Flattener {
 public:
  FlatPlan flatten(const ScheduledPlan& scheduled) && {
    const exec::Plan& plan = scheduled.plan;
    flat_.register_count = kFirstPortRegister;
    Operands inputs(plan.inputs.size());
    Operands outputs(plan.outputs.size());
    for (Operand& input : inputs) input = {flat_.register_count++};
    for (Operand& output : outputs) output = {flat_.register_count++};
    flat_.donors.assign(outputs.size(), -1);
    for (const auto& [input, output] : plan.donations) {
      flat_.donors[output] = static_cast<int64_t>(input);
      copy(outputs[output], inputs[input], plan.outputs[output]);
    }
    add_plan(plan, inputs, outputs, scheduled.params);
    return std::move(flat_);
  }

 private:
  /// Returns the instruction's position.
  std::size_t add(Operation operation, const Operands& operands, int64_t target = 0,
                  int64_t amount = 0) {
    flat_.instructions.push_back(
        {operation, target, amount, std::ssize(flat_.operands), std::ssize(operands)});
    flat_.operands.insert(flat_.operands.end(), operands.begin(), operands.end());
    return flat_.instructions.size() - 1;
  }

  int64_t here() const { return std::ssize(flat_.instructions); }
  void land(std::size_t jump) { flat_.instructions[jump].target = here(); }
  std::size_t jump(int64_t target = 0) { return add(Operation::JumpIfZero, {Operand{}}, target); }

  void assign(Operand variable, Operand value) { add(Operation::Assign, {value}, variable.base); }
  void advance(Operand variable, int64_t amount) { assign(variable, {variable.base, amount}); }

  Operand new_variable(Operand value) {
    const Operand variable{flat_.register_count++};
    assign(variable, value);
    return variable;
  }

  void copy(Operand target, Operand source, const TensorType& type) {
    if (size_bytes(type) > 0) add(Operation::Copy, {target, source}, 0, size_bytes(type));
  }

  Operand store(const Array& array) { return {kWeightsRegister, flat_.weights.add(array)}; }

  /// The workspace is a stack: what a step reserves is free again after it.
  Operand reserve(int64_t bytes) {
    const Operand start{kWorkspaceRegister, reserved_};
    reserved_ = saturated_sum(reserved_, round_up(bytes, kAlignment));
    flat_.workspace_bytes = std::max(flat_.workspace_bytes, reserved_);
    return start;
  }

  void add_plan(const exec::Plan& plan, std::span<const Operand> inputs,
                std::span<const Operand> outputs, std::span<const Array> params = {}) {
    Operands table(inputs.begin(), inputs.end());
    for (const Array& param : params) table.push_back(store(param));
    for (const Array& constant : plan.constants) table.push_back(store(constant));
    table.insert(table.end(), outputs.begin(), outputs.end());
    const int64_t before = reserved_;
    const Operand arena = reserve(plan.arena_bytes);
    for (const exec::Step& step : plan.steps) {
      Operands buffers;
      for (const exec::Slot& slot : step.buffers) {
        buffers.push_back(slot.space == exec::Slot::Space::Table
                              ? table[slot.position]
                              : Operand{arena.base, saturated_sum(arena.offset, slot.position)});
      }
      const ControlFlow* const control = exec::control_flow_of(step);
      if (control == nullptr) {
        add_launch(*kernel_of(step), std::move(buffers));
      } else if (control->kind == ControlFlow::Kind::Cond) {
        add_cond(*control, buffers);
      } else {
        add_loop(*control, buffers);
      }
    }
    reserved_ = before;
  }

  void add_launch(const kernel::Kernel& kernel, Operands arguments) {
    if (!kernel.sizes.empty()) {
      const Array sizes = Array::empty({std::ssize(kernel.sizes)}, DType::I64);
      std::ranges::copy(kernel.sizes, static_cast<int64_t*>(sizes.data()));
      arguments.push_back(store(sizes));
    }
    const auto [entry, is_new] = numbers_.try_emplace(to_string(kernel), flat_.kernels.size());
    if (is_new) flat_.kernels.push_back(&kernel);
    flat_.scratch_bytes = std::max(flat_.scratch_bytes, cpu::scratch_bytes(kernel));
    add(Operation::Launch, arguments, entry->second, kernel.tasks);
  }

  void add_cond(const ControlFlow& cond, std::span<const Operand> buffers) {
    const auto add_branch = [&](const exec::Plan& plan) {
      add_plan(plan, buffers.first(plan.inputs.size()), buffers.last(plan.outputs.size()));
    };
    const std::size_t to_false = add(Operation::JumpIfFalse, {buffers.front()});
    add_branch(cond.plans[1]);
    const std::size_t to_end = jump();
    land(to_false);
    add_branch(cond.plans[0]);
    land(to_end);
  }

  /// Points `buffer` at the first step's slice. Returns it, with its move from step to step.
  std::pair<Operand, int64_t> slice(const ControlFlow& loop, Operand& buffer,
                                    const TensorType& type) {
    const int64_t bytes = size_bytes(type);
    if (loop.is_reversed) buffer.offset += (loop.length - 1) * bytes;
    buffer = new_variable(buffer);
    return {buffer, loop.is_reversed ? -bytes : bytes};
  }

  void add_loop(const ControlFlow& loop, std::span<const Operand> buffers) {
    /// A carry that is not in place is written to `next`, which is its result and a spare in turn.
    struct Alternation {
      Operand current;
      Operand next;
      Operand after_next;
    };
    const exec::Plan& body = loop.plans.front();
    const std::span<const Operand> results = buffers.last(body.outputs.size());
    Operands inputs(buffers.data(), buffers.data() + body.inputs.size());
    Operands outputs(results.begin(), results.end());
    const int64_t before = reserved_;

    std::vector<Alternation> alternations;
    for (const auto [input, output, is_in_place] : loop.carries) {
      if (is_in_place) {
        copy(results[output], inputs[input], body.inputs[input]);
        inputs[input] = results[output];
        continue;
      }
      Operand odd = results[output];
      Operand even = reserve(size_bytes(body.inputs[input]));
      if (loop.length % 2 == 0) std::swap(odd, even);
      inputs[input] = new_variable(inputs[input]);
      outputs[output] = new_variable(odd);
      alternations.push_back({inputs[input], outputs[output], new_variable(even)});
    }
    std::vector<std::pair<Operand, int64_t>> moves;
    for (const std::size_t i : loop.sliced_inputs) {
      moves.push_back(slice(loop, inputs[i], body.inputs[i]));
    }
    for (const std::size_t i : loop.sliced_outputs) {
      moves.push_back(slice(loop, outputs[i], body.outputs[i]));
    }
    const Operand steps_left = new_variable({kZeroRegister, loop.length});

    const int64_t top = here();
    std::vector<std::size_t> exits = {add(Operation::JumpIfZero, {steps_left})};
    if (loop.kind == ControlFlow::Kind::While) {
      exits.push_back(add(Operation::JumpIfFalse, {inputs[loop.carries.front().input]}));
    }
    add_plan(body, inputs, outputs);
    for (const auto& [current, next, after_next] : alternations) {
      assign(current, next);
      assign(next, after_next);
      assign(after_next, current);
    }
    for (const auto& [variable, bytes] : moves) advance(variable, bytes);
    advance(steps_left, -1);
    jump(top);

    for (const std::size_t exit : exits) land(exit);
    for (const auto [input, output, is_in_place] : loop.carries) {
      if (!is_in_place) copy(results[output], inputs[input], body.inputs[input]);
    }
    reserved_ = before;
  }

  FlatPlan flat_;
  /// Each kernel's position, by its text.
  std::unordered_map<std::string, int64_t> numbers_;
  int64_t reserved_ = 0;
};

}  // namespace

FlatPlan flatten(const ScheduledPlan& scheduled) { return Flattener().flatten(scheduled); }

}  // namespace adjoin::aot
