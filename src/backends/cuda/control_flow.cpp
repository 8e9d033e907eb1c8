#include "backends/cuda/control_flow.hpp"

#include <algorithm>
#include <vector>

#include "backends/cuda/recording.hpp"
#include "backends/cuda/transition.hpp"

namespace adjoin::cuda {
namespace {

using exec::ControlFlow;
using std::int64_t;

/// A GPU copies this much in about the time of one wait for the host.
constexpr int64_t kMostCopiedBytes = 16 << 20;

bool is_recordable(const ControlFlow& control) {
  return std::ranges::all_of(control.plans, [](const exec::Plan& plan) {
    return std::ranges::all_of(plan.steps, [](const exec::Step& step) {
      const ControlFlow* const nested = exec::control_flow_of(step);
      return nested != nullptr ? is_recordable(*nested) : launchable_of(step) != nullptr;
    });
  });
}

int64_t slice_bytes(const ControlFlow& control) {
  const exec::Plan& body = control.plans.front();
  int64_t bytes = 0;
  for (const std::size_t i : control.sliced_inputs) bytes += size_bytes(body.inputs[i]);
  for (const std::size_t i : control.sliced_outputs) bytes += size_bytes(body.outputs[i]);
  return bytes;
}

/// Records control flow at any depth. It owns the memory that the recorded work uses, and hands
/// out the same blocks in the same order for each new recording.
class Recorder {
 public:
  Recorder(Runtime& runtime, const Transitions& transitions)
      : runtime_(runtime), transitions_(transitions) {}

  /// The run's fault is in host memory, which is too slow to read in every step.
  void record_outermost(const ControlFlow& control, std::span<void* const> buffers, void* fault,
                        StreamHandle stream) {
    taken_ = 0;
    fault_ = take(sizeof(exec::IndexFault));
    const Move in{fault_, fault, sizeof(exec::IndexFault)};
    const Move out{fault, fault_, sizeof(exec::IndexFault)};
    transitions_.launch(stream, {&in, 1});
    record_control(control, buffers, stream);
    transitions_.launch(stream, {&out, 1});
  }

  /// The copy of the run's fault that each step looks at.
  void* fault() const { return fault_; }

 private:
  void* take(int64_t bytes) {
    if (taken_ == blocks_.size()) blocks_.push_back(runtime_.allocate(bytes));
    return blocks_[taken_++].get();
  }

  static std::vector<void*> table_of(const exec::Plan& plan, std::span<void* const> buffers) {
    std::vector<void*> table(buffers.begin(), buffers.begin() + std::ssize(plan.inputs));
    for (const Array& constant : plan.constants) table.push_back(constant.data());
    table.insert(table.end(), buffers.end() - std::ssize(plan.outputs), buffers.end());
    return table;
  }

  void record_plan(const exec::Plan& plan, std::span<void* const> table, StreamHandle stream) {
    void* const workspace = take(workspace_bytes_of(plan));
    auto* const arena = static_cast<std::byte*>(take(plan.arena_bytes));
    for (const exec::Step& step : plan.steps) {
      std::vector<void*> buffers;
      for (const auto [space, position, bytes] : step.buffers) {
        buffers.push_back(space == exec::Slot::Space::Table ? table[position] : arena + position);
      }
      if (const ControlFlow* const control = exec::control_flow_of(step)) {
        record_control(*control, buffers, stream);
        continue;
      }
      buffers.push_back(fault_);
      std::vector<void*> arguments;
      for (void*& buffer : buffers) arguments.push_back(static_cast<void*>(&buffer));
      launchable_of(step)->launch(
          {stream, buffers, arguments.data(), workspace, follows_launchable(plan, step)});
    }
  }

  void record_control(const ControlFlow& control, std::span<void* const> buffers,
                      StreamHandle stream) {
    if (control.kind != ControlFlow::Kind::Cond) {
      record_loop(control, buffers, stream);
      return;
    }
    // A node with two bodies would need CUDA 12.8.
    for (const bool expected : {false, true}) {
      const exec::Plan& branch = control.plans[expected ? 1 : 0];
      if (branch.steps.empty()) continue;
      const Decision decision{.condition = create_condition(runtime_.context(), stream),
                              .fault = fault_,
                              .predicate = buffers.front(),
                              .expected = expected};
      transitions_.launch(stream, {}, &decision);
      record_conditional(
          runtime_.context(), stream, ConditionalNode::Kind::If, decision.condition,
          [&](StreamHandle inner) { record_plan(branch, table_of(branch, buffers), inner); });
    }
  }

  /// A graph fixes addresses, so each step finds its carries in the results' buffers, and its
  /// slices in buffers of their own.
  void record_loop(const ControlFlow& loop, std::span<void* const> buffers, StreamHandle stream) {
    const exec::Plan& body = loop.plans.front();
    const std::span<void* const> results = buffers.last(body.outputs.size());
    std::vector<void*> table = table_of(body, buffers);
    const std::span<void*> outputs = std::span(table).last(body.outputs.size());
    std::vector<Move> before;
    std::vector<Move> between;
    for (const auto [input, output, is_in_place] : loop.carries) {
      const int64_t bytes = size_bytes(body.inputs[input]);
      table[input] = results[output];
      before.push_back({results[output], buffers[input], bytes});
      if (is_in_place) continue;
      outputs[output] = take(bytes);
      between.push_back({results[output], outputs[output], bytes});
    }
    for (const std::size_t i : loop.sliced_inputs) {
      const int64_t bytes = size_bytes(body.inputs[i]);
      table[i] = take(bytes);
      before.push_back({table[i], buffers[i], bytes, Move::Kind::NextSlice});
      between.push_back(before.back());
    }
    for (const std::size_t i : loop.sliced_outputs) {
      const int64_t bytes = size_bytes(body.outputs[i]);
      outputs[i] = take(bytes);
      between.push_back({results[i], outputs[i], bytes, Move::Kind::LastSlice});
    }

    const bool is_while = loop.kind == ControlFlow::Kind::While;
    Decision decision{.condition = create_condition(runtime_.context(), stream),
                      .fault = fault_,
                      .predicate = is_while ? results[loop.carries.front().output] : nullptr,
                      .counter = take(sizeof(int64_t)),
                      .length = loop.length,
                      .is_reversed = loop.is_reversed};
    transitions_.launch(stream, before, &decision);
    decision.is_first = false;
    record_conditional(runtime_.context(), stream, ConditionalNode::Kind::While, decision.condition,
                       [&](StreamHandle inner) {
                         record_plan(body, table, inner);
                         transitions_.launch(inner, between, &decision);
                       });
  }

  Runtime& runtime_;
  const Transitions& transitions_;
  std::vector<std::shared_ptr<void>> blocks_;
  std::size_t taken_ = 0;
  void* fault_ = nullptr;
};

/// A buffer that moves between runs gets a stand-in that does not, unless copying it would take
/// longer than recording again.
class Replayer final : public RecordedControl {
 public:
  Replayer(Runtime& runtime, const ControlFlow& control, void* fault)
      : runtime_(runtime),
        control_(control),
        transitions_(*Transitions::of(runtime)),
        fault_(fault),
        recorder_(runtime, transitions_) {
    const exec::Plan& plan = control.plans.front();
    for (const TensorType& type : plan.inputs) bytes_.push_back(size_bytes(type));
    for (const TensorType& type : plan.outputs) bytes_.push_back(size_bytes(type));
    for (const std::size_t i : control.sliced_inputs) bytes_[i] *= control.length;
    for (const std::size_t i : control.sliced_outputs) {
      bytes_[plan.inputs.size() + i] *= control.length;
    }
    addresses_.resize(bytes_.size());
    stand_ins_.resize(bytes_.size());
  }

  bool launch(std::span<void* const> buffers, StreamHandle stream) override {
    bind(buffers);
    if (!replay_) {
      replay_ = record(runtime_.context(), [&](StreamHandle recording) {
        recorder_.record_outermost(control_, addresses_, fault_, recording);
      });
      if (!replay_) return false;
    }
    transitions_.launch(stream, copies_in_);
    check(driver().replay(replay_.get(), stream), "launch a graph");
    transitions_.launch(stream, copies_out_);
    return true;
  }

  void stop(StreamHandle stream) const override {
    static constexpr exec::IndexFault kOccurred{.occurred = 1};
    if (replay_) driver().upload(recorder_.fault(), &kOccurred, sizeof(kOccurred), stream);
  }

 private:
  void bind(std::span<void* const> buffers) {
    copies_in_.clear();
    copies_out_.clear();
    for (std::size_t i = 0; i < buffers.size(); ++i) {
      if (!stand_ins_[i] && addresses_[i] != buffers[i]) {
        replay_.reset();
        if (addresses_[i] != nullptr && bytes_[i] <= kMostCopiedBytes) {
          stand_ins_[i] = runtime_.allocate(bytes_[i]);
        }
        addresses_[i] = stand_ins_[i] ? stand_ins_[i].get() : buffers[i];
      }
      if (!stand_ins_[i]) continue;
      if (i < control_.plans.front().inputs.size()) {
        copies_in_.push_back({addresses_[i], buffers[i], bytes_[i]});
      } else {
        copies_out_.push_back({buffers[i], addresses_[i], bytes_[i]});
      }
    }
  }

  Runtime& runtime_;
  const ControlFlow& control_;
  const Transitions& transitions_;
  void* fault_;
  Recorder recorder_;
  /// For each of the step's buffers: its size, the address that is recorded, and any stand-in.
  std::vector<int64_t> bytes_;
  std::vector<void*> addresses_;
  std::vector<std::shared_ptr<void>> stand_ins_;
  std::vector<Move> copies_in_;
  std::vector<Move> copies_out_;
  Owned<ReplayHandle> replay_;
};

}  // namespace

bool stays_on_device(const Runtime& runtime, const ControlFlow& control) {
  return is_recordable(control) && slice_bytes(control) <= kMostCopiedBytes &&
         Transitions::of(runtime) != nullptr;
}

std::unique_ptr<RecordedControl> record_control(Runtime& runtime, const ControlFlow& control,
                                                void* fault) {
  if (!stays_on_device(runtime, control)) return nullptr;
  return std::make_unique<Replayer>(runtime, control, fault);
}

}  // namespace adjoin::cuda
