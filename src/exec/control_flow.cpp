#include "exec/control_flow.hpp"

#include <algorithm>
#include <utility>

#include "adjoin/cancel.hpp"
#include "base/integers.hpp"

namespace adjoin::exec {
namespace {

using std::int64_t;

bool holds(Runtime& runtime, const void* predicate) {
  std::uint8_t byte = 0;
  runtime.download(&byte, predicate, 1);
  return byte != 0;
}

/// A nested plan with its context and its table of addresses.
class Body {
 public:
  Body(Runtime& runtime, const Plan& plan)
      : plan_(plan), context_(runtime.make_context(plan)), table_(plan.table_size()) {
    for (std::size_t i = 0; i < plan.constants.size(); ++i) {
      table_[plan.first_constant() + i] = plan.constants[i].data();
    }
  }

  void bind(std::span<void* const> buffers) {
    std::ranges::copy(buffers.first(plan_.inputs.size()), table_.data());
    std::ranges::copy(buffers.last(plan_.outputs.size()), table_.data() + plan_.first_output());
  }

  void*& input(std::size_t position) { return table_[position]; }
  void*& output(std::size_t position) { return table_[plan_.first_output() + position]; }
  IndexFault run() { return context_->run(table_); }

 private:
  const Plan& plan_;
  std::unique_ptr<Context> context_;
  std::vector<void*> table_;
};

class CondContext final : public Context {
 public:
  CondContext(Runtime& runtime, const ControlFlow& cond)
      : runtime_(runtime), if_false_(runtime, cond.plans[0]), if_true_(runtime, cond.plans[1]) {}

  IndexFault run(std::span<void* const> buffers) override {
    Body& branch = holds(runtime_, buffers.front()) ? if_true_ : if_false_;
    branch.bind(buffers);
    return branch.run();
  }

 private:
  Runtime& runtime_;
  Body if_false_;
  Body if_true_;
};

/// A carry stays in its result's buffer, or else steps write it in turn there and to a spare one.
class LoopContext final : public Context {
 public:
  LoopContext(Runtime& runtime, const ControlFlow& loop)
      : runtime_(runtime), loop_(loop), plan_(loop.plans.front()), body_(runtime, plan_) {
    for (const TensorType& type : plan_.inputs) input_bytes_.push_back(size_bytes(type));
    for (const TensorType& type : plan_.outputs) output_bytes_.push_back(size_bytes(type));
    for (const ControlFlow::Carry& carry : loop.carries) {
      spares_.push_back(carry.is_in_place ? nullptr : runtime.allocate(input_bytes_[carry.input]));
    }
  }

  IndexFault run(std::span<void* const> buffers) override {
    const std::span<void* const> results = buffers.last(plan_.outputs.size());
    body_.bind(buffers);
    for (const ControlFlow::Carry& carry : loop_.carries) {
      if (carry.is_in_place) move_to_result(carry, results);
    }
    for (int64_t step = 0; step < loop_.length && goes_on(); ++step) {
      const int64_t position = loop_.is_reversed ? loop_.length - 1 - step : step;
      for (const std::size_t i : loop_.sliced_inputs) {
        // A stack that only another route reads is not held.
        if (buffers[i] == nullptr) continue;
        body_.input(i) = static_cast<std::byte*>(buffers[i]) + (position * input_bytes_[i]);
      }
      for (const std::size_t i : loop_.sliced_outputs) {
        body_.output(i) = static_cast<std::byte*>(results[i]) + (position * output_bytes_[i]);
      }
      const bool writes_results = (loop_.length - step) % 2 == 1;
      for (std::size_t i = 0; i < spares_.size(); ++i) {
        const std::size_t output = loop_.carries[i].output;
        body_.output(output) = writes_results || !spares_[i] ? results[output] : spares_[i].get();
      }
      if (const IndexFault fault = body_.run(); fault.occurred != 0) return fault;
      throw_if_cancelled();
      for (const ControlFlow::Carry& carry : loop_.carries) {
        body_.input(carry.input) = body_.output(carry.output);
      }
    }
    for (const ControlFlow::Carry& carry : loop_.carries) move_to_result(carry, results);
    return {};
  }

 private:
  void move_to_result(const ControlFlow::Carry& carry, std::span<void* const> results) {
    void*& current = body_.input(carry.input);
    if (current == results[carry.output]) return;
    runtime_.copy(results[carry.output], current, input_bytes_[carry.input]);
    current = results[carry.output];
  }

  bool goes_on() {
    return loop_.kind != ControlFlow::Kind::While ||
           holds(runtime_, body_.input(loop_.carries.front().input));
  }

  Runtime& runtime_;
  const ControlFlow& loop_;
  const Plan& plan_;
  Body body_;
  std::vector<int64_t> input_bytes_;
  std::vector<int64_t> output_bytes_;
  std::vector<std::shared_ptr<void>> spares_;
};

}  // namespace

const ControlFlow* control_flow_of(const Step& step) {
  const auto* const control = std::get_if<std::shared_ptr<const ControlFlow>>(&step.action);
  return control == nullptr ? nullptr : control->get();
}

std::vector<const Plan*> plans_within(const Plan& plan) {
  std::vector<const Plan*> plans = {&plan};
  for (std::size_t next = 0; next < plans.size(); ++next) {
    for (const Step& step : plans[next]->steps) {
      const ControlFlow* const control = control_flow_of(step);
      if (control == nullptr) continue;
      for (const Plan& body : control->plans) plans.push_back(&body);
    }
  }
  return plans;
}

std::unique_ptr<Context> make_driven_context(Runtime& runtime, const ControlFlow& control) {
  if (control.kind == ControlFlow::Kind::Cond) {
    return std::make_unique<CondContext>(runtime, control);
  }
  return std::make_unique<LoopContext>(runtime, control);
}

std::vector<std::unique_ptr<Context>> make_nested_contexts(Runtime& runtime, const Plan& plan) {
  std::vector<std::unique_ptr<Context>> contexts(plan.steps.size());
  for (std::size_t i = 0; i < contexts.size(); ++i) {
    const ControlFlow* const control = control_flow_of(plan.steps[i]);
    if (control != nullptr) contexts[i] = make_driven_context(runtime, *control);
  }
  return contexts;
}

int64_t workspace_bytes(const Plan& plan) {
  int64_t total = plan.arena_bytes;
  const auto add = [&](int64_t bytes) { total = saturated_sum(total, bytes); };
  for (const Step& step : plan.steps) {
    const ControlFlow* const control = control_flow_of(step);
    if (control == nullptr) continue;
    for (const Plan& body : control->plans) add(workspace_bytes(body));
    for (const ControlFlow::Carry& carry : control->carries) {
      if (!carry.is_in_place) add(size_bytes(control->plans.front().inputs[carry.input]));
    }
  }
  return total;
}

}  // namespace adjoin::exec
