#include "session/program.hpp"

#include <algorithm>
#include <set>

#include "base/array_access.hpp"
#include "base/fail.hpp"
#include "base/host_memory.hpp"
#include "base/integers.hpp"
#include "exec/control_flow.hpp"
#include "exec/opaque.hpp"
#include "session/devices.hpp"
#include "session/explain.hpp"
#include "session/program_access.hpp"

namespace adjoin {
namespace {

/// The host and CUDA's devices share one address space. Any other device has its own, which the
/// top byte, used by none of them, tells apart.
std::uintptr_t start_of(const Array& array) {
  const auto [kind, index] = array.device();
  const bool is_shared = kind == DeviceKind::Cpu || kind == DeviceKind::Cuda;
  const std::uintptr_t space = is_shared ? 0 : (static_cast<std::uintptr_t>(kind) << 6) + index;
  return reinterpret_cast<std::uintptr_t>(array.data()) ^ (space << 56);
}

/// Each allocation of a run may fit the host alone, and yet all together get the process killed.
int64_t written_bytes(const exec::Plan& plan) {
  int64_t total = exec::workspace_bytes(plan);
  for (const TensorType& output : plan.outputs) total = saturated_sum(total, size_bytes(output));
  return total;
}

/// Gives what `run` does. If that throws, the listeners of the plan's steps are told.
template <class Run>
auto reporting_failure(const exec::Plan& plan, const Run& run) try {
  return run();
} catch (const std::exception&) {
  std::set<exec::FailureListener> listeners;
  for (const exec::Plan* const part : exec::plans_within(plan)) {
    for (const exec::Step& step : part->steps) {
      const auto* const call = std::get_if<exec::HostCall>(&step.action);
      if (call != nullptr && call->on_failed_run != nullptr) listeners.insert(call->on_failed_run);
    }
  }
  for (const exec::FailureListener listener : listeners) listener();
  throw;
}

}  // namespace

exec::LendingPool<session::Frame>::Loan Program::State::borrow_frame() {
  return frames_.borrow([&] {
    const exec::Plan& plan = compilation.plan;
    if (runtime->device() == Device::cpu()) require_host_room(written_bytes(plan));
    auto frame = std::make_unique<Frame>();
    frame->table.resize(plan.table_size());
    for (std::size_t i = 0; i < plan.constants.size(); ++i) {
      frame->table[plan.first_constant() + i] = plan.constants[i].data();
    }
    frame->inputs.resize(inputs.size());
    frame->extents.reserve(plan.outputs.size());
    return frame;
  });
}

void Program::State::bind(std::string_view operation, const NamedArrays& given,
                          Frame& frame) const {
  for (const auto& [input, array] : given) {
    const std::size_t position = inputs.position(operation, input, params);
    inputs.check(operation, position, array);
    frame.inputs[position] = &array;
  }
  if (given.size() == inputs.size()) return;
  std::vector<std::size_t> missing;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!given.contains(inputs.list()[i].name)) missing.push_back(i);
  }
  inputs.fail_missing(operation, missing);
}

void Program::State::bind(std::string_view operation, std::span<const Array> given,
                          Frame& frame) const {
  if (given.size() != inputs.size()) {
    fail<BindingError>("{}: expected {} input{}, got {}", operation, inputs.size(),
                       inputs.size() == 1 ? "" : "s", given.size());
  }
  for (std::size_t i = 0; i < given.size(); ++i) {
    inputs.check(operation, i, given[i]);
    frame.inputs[i] = &given[i];
  }
}

std::shared_ptr<const session::Parameters::Snapshot> Program::State::complete_snapshot(
    std::string_view operation) const {
  std::shared_ptr<const Snapshot> snapshot = parameters.snapshot();
  if (!snapshot->missing.empty()) params.fail_missing(operation, snapshot->missing);
  return snapshot;
}

void Program::State::check_outputs(std::span<const Array> outputs) const {
  const std::vector<TensorType>& types = compilation.plan.outputs;
  if (outputs.size() != types.size()) {
    fail<BindingError>("run_into: expected {} output{}, got {}", types.size(),
                       types.size() == 1 ? "" : "s", outputs.size());
  }
  for (std::size_t i = 0; i < types.size(); ++i) {
    if (outputs[i].type() == types[i]) continue;
    session::fail_type("run_into", fmt::format("output {}", i), types[i], outputs[i].type());
  }
}

void Program::State::check_overlap(std::span<const Array> outputs, const Snapshot& snapshot,
                                   Frame& frame) const {
  using Extent = Frame::Extent;
  std::vector<Extent>& extents = frame.extents;
  extents.clear();
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const std::uintptr_t begin = start_of(outputs[i]);
    if (outputs[i].size() > 0) extents.push_back({begin, begin + outputs[i].size_bytes(), i});
  }
  std::sort(extents.begin(), extents.end(),
            [](const Extent& a, const Extent& b) { return a.begin < b.begin; });
  for (std::size_t i = 1; i < extents.size(); ++i) {
    if (extents[i - 1].end <= extents[i].begin) continue;
    const auto [first, second] = std::minmax(extents[i - 1].output, extents[i].output);
    fail<ArgumentError>("run_into: outputs {} and {} overlap", first, second);
  }

  const auto keep_clear = [&](const Array& array, std::string_view noun, const Port* port) {
    const std::uintptr_t begin = start_of(array);
    const auto next = std::partition_point(
        extents.begin(), extents.end(), [&](const Extent& extent) { return extent.end <= begin; });
    if (next == extents.end() || array.size() == 0 || begin + array.size_bytes() <= next->begin)
      return;
    fail<ArgumentError>("run_into: output {} overlaps {}{}", next->output, noun,
                        port == nullptr ? "" : fmt::format(" \"{}\"", port->name));
  };
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    keep_clear(*frame.inputs[i], "input", &inputs.list()[i]);
  }
  for (std::size_t i = 0; i < params.size(); ++i) {
    if (snapshot.held[i]) keep_clear(*snapshot.held[i], "parameter", &params.list()[i]);
  }
  for (const Array& constant : compilation.plan.constants)
    keep_clear(constant, "a constant", nullptr);
}

std::string Program::State::holder_of(float number, const Frame& frame) const {
  std::vector<bool> is_donated(inputs.size());
  for (const exec::Donation& donation : compilation.plan.donations) {
    is_donated[donation.input] = true;
  }
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Port& input = inputs.list()[i];
    if (is_donated[i] || input.type.dtype != DType::F32) continue;
    const Array copy = device_put(*frame.inputs[i], Device::cpu());
    const std::span elements(static_cast<const float*>(copy.data()), copy.size());
    if (std::ranges::count(elements, number) > 0) return fmt::format("input {:?}", input.name);
  }
  return "an input or a weight";
}

/// The arrays have been checked. Those on another device go through a copy on this one.
void Program::State::execute(std::string_view operation, const Snapshot& snapshot,
                             std::span<const Array> outputs, Frame& frame,
                             std::span<double> ends) const {
  const exec::Plan& plan = compilation.plan;
  const Device device = runtime->device();
  std::vector<Array> staged_inputs;
  for (std::size_t i = 0; i < frame.inputs.size(); ++i) {
    const Array* input = frame.inputs[i];
    if (input->device() != device)
      input = &staged_inputs.emplace_back(session::copy_to(*runtime, *input));
    frame.table[i] = input->data();
  }
  for (std::size_t i = 0; i < compilation.sources.size(); ++i) {
    frame.table[plan.first_param() + i] = snapshot.held[compilation.sources[i]]->data();
  }
  std::vector<std::pair<const Array*, Array>> staged_outputs;
  void** const output_addresses = frame.table.data() + plan.first_output();
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const Array* output = &outputs[i];
    if (output->device() != device) {
      staged_outputs.emplace_back(output, session::allocate_array(*runtime, output->type()));
      output = &staged_outputs.back().second;
    }
    output_addresses[i] = output->data();
  }

  if (frame.plan != snapshot.plan) {
    frame.context.reset();
    frame.plan = snapshot.plan;
  }
  if (!frame.context) frame.context = runtime->make_context(*frame.plan);
  for (const auto& [input, output] : plan.donations) {
    if (frame.table[input] == output_addresses[output]) {
      ArrayAccess::expire(*frame.inputs[input]);
    } else {
      runtime->copy(output_addresses[output], frame.table[input], outputs[output].size_bytes());
    }
  }
  const exec::OpaqueScope scope;
  session::check_fault(
      operation,
      ends.empty() ? frame.context->run(frame.table) : frame.context->run_timed(frame.table, ends),
      [&](float number) { return holder_of(number, frame); });
  for (const Array& output : outputs) exec::OpaqueScope::bequeath(output, *runtime);
  for (const auto& [output, staged] : staged_outputs) {
    exec::OpaqueScope::bequeath(staged, *runtime);
    session::copy_into(*output, staged);
  }
}

std::vector<Array> Program::State::make_outputs(std::span<const Array* const> donors) const {
  const exec::Plan& plan = compilation.plan;
  std::vector<Array> outputs(plan.outputs.size());
  for (const auto& [input, output] : plan.donations) {
    if (donors.empty() || donors[input]->device() != runtime->device()) continue;
    if (std::optional<Array> heir = ArrayAccess::heir_of(*donors[input])) outputs[output] = *heir;
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].size() == 0) outputs[i] = session::allocate_array(*runtime, plan.outputs[i]);
  }
  return outputs;
}

template <class Inputs>
std::vector<Array> Program::State::run(const Inputs& given) {
  const auto frame = borrow_frame();
  bind("run", given, *frame);
  const std::shared_ptr<const Snapshot> snapshot = complete_snapshot("run");
  std::vector<Array> outputs = make_outputs(frame->inputs);
  execute("run", *snapshot, outputs, *frame);
  return outputs;
}

template <class Inputs>
void Program::State::run_into(const Inputs& given, std::span<const Array> outputs) {
  const auto frame = borrow_frame();
  bind("run_into", given, *frame);
  const std::shared_ptr<const Snapshot> snapshot = complete_snapshot("run_into");
  check_outputs(outputs);
  check_overlap(outputs, *snapshot, *frame);
  for (const Array& output : outputs) ArrayAccess::restamp(output);
  execute("run_into", *snapshot, outputs, *frame);
}

Profile Program::State::profile(const NamedArrays& given, int runs) {
  constexpr int kMostRuns = 10'000;
  if (runs < 1 || runs > kMostRuns) {
    fail<ArgumentError>("profile: expected 1 to {} runs, got {}", kMostRuns, runs);
  }
  const auto frame = borrow_frame();
  bind("profile", given, *frame);
  const std::shared_ptr<const Snapshot> snapshot = complete_snapshot("profile");
  const std::vector<Array> outputs = make_outputs({});
  Profile profile{name, runtime->device()};
  const compiler::Compilation routed = session::as_routed(compilation, snapshot->verdicts);
  for (const exec::Step& step : routed.plan.steps) {
    profile.steps.push_back({step.description, session::place_of(step, *runtime)});
  }

  std::vector<double> ends(profile.steps.size());
  execute("profile", *snapshot, outputs, *frame, ends);
  // Runs are laid end to end, since a GPU's clock is read only within one.
  double start = 0;
  for (int run = 0; run < runs; ++run) {
    execute("profile", *snapshot, outputs, *frame, ends);
    double previous = 0;
    for (std::size_t i = 0; i < ends.size(); ++i) {
      profile.steps[i].runs.push_back({start + previous, ends[i] - previous});
      previous = ends[i];
    }
    start += previous;
  }
  return profile;
}

void Program::set_param(std::string_view name, const Array& value) {
  const std::size_t position = state_->params.position("set_param", name, state_->inputs);
  state_->params.check("set_param", position, value);
  const session::Parameters::Change change{position, value};
  state_->parameters.set("set_param", {&change, 1});
}

void Program::set_params(const NamedArrays& values) {
  std::vector<session::Parameters::Change> changes;
  changes.reserve(values.size());
  for (const auto& [name, value] : values) {
    const std::size_t position = state_->params.position("set_params", name, state_->inputs);
    state_->params.check("set_params", position, value);
    changes.push_back({position, value});
  }
  state_->parameters.set("set_params", changes);
}

std::vector<Array> Program::run(const NamedArrays& inputs) const {
  return reporting_failure(state_->compilation.plan, [&] { return state_->run(inputs); });
}

std::vector<Array> Program::run_positional(std::span<const Array> inputs) const {
  return reporting_failure(state_->compilation.plan, [&] { return state_->run(inputs); });
}

void Program::run_into(const NamedArrays& inputs, std::span<const Array> outputs) const {
  reporting_failure(state_->compilation.plan, [&] { state_->run_into(inputs, outputs); });
}

void Program::run_positional_into(std::span<const Array> inputs,
                                  std::span<const Array> outputs) const {
  reporting_failure(state_->compilation.plan, [&] { state_->run_into(inputs, outputs); });
}

std::string Program::explain() const {
  const compiler::Compilation routed =
      session::as_routed(state_->compilation, state_->parameters.snapshot()->verdicts);
  std::string text = session::explain(state_->name, *state_->runtime, routed, params());
  for (const auto& [input, output] : state_->compilation.plan.donations) {
    text += fmt::format("output {} takes the memory of input {:?}\n", output, inputs()[input].name);
  }
  return text;
}

Profile Program::profile(const NamedArrays& inputs, int runs) const {
  return reporting_failure(state_->compilation.plan, [&] { return state_->profile(inputs, runs); });
}

ProgramStatistics Program::statistics() const {
  const auto snapshot = state_->parameters.snapshot();
  ProgramStatistics statistics =
      session::count_steps(session::as_routed(state_->compilation, snapshot->verdicts));
  for (std::size_t i = 0; i < snapshot->held.size(); ++i) {
    if (snapshot->is_reused[i]) statistics.reused_bytes += snapshot->held[i]->size_bytes();
  }
  return statistics;
}

Device Program::device() const { return state_->runtime->device(); }

const std::vector<Port>& Program::inputs() const { return state_->inputs.list(); }

const std::vector<Port>& Program::params() const { return state_->params.list(); }

const std::vector<TensorType>& Program::outputs() const { return state_->compilation.plan.outputs; }

const std::vector<std::string>& Program::output_names() const { return state_->output_names; }

const Graph& ProgramAccess::graph_of(const Program& program) { return program.state_->source; }

const CompileOptions& ProgramAccess::options_of(const Program& program) {
  return program.state_->options;
}

NamedArrays ProgramAccess::params_of(const Program& program) {
  return program.state_->parameters.values();
}

void ProgramAccess::name_outputs(const Program& program, std::vector<std::string> names) {
  if (!names.empty() && names.size() != program.outputs().size()) {
    fail<BindingError>("load_program: expected a name for each of {} outputs, got {}",
                       program.outputs().size(), names.size());
  }
  program.state_->output_names = std::move(names);
}

}  // namespace adjoin
