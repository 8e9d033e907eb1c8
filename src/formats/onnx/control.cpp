// ONNX's branches and loops. Each becomes our own control flow if its shapes allow. Where a shape
// depends on the branch or on the step, the branch is chosen, or the loop unrolled, on import.
#include "adjoin/control.hpp"

#include <algorithm>
#include <array>

#include "adjoin/arrays.hpp"
#include "base/fail.hpp"
#include "formats/onnx/building_blocks.hpp"
#include "formats/onnx/fold.hpp"
#include "formats/onnx/operator.hpp"
#include "transforms/tracing.hpp"

namespace adjoin::onnx {
namespace {

using transforms::joined;
using Values = std::vector<Value>;

constexpr int64_t kMostUnrolledSteps = 1024;
/// A greater trip count stands for none. Reverse mode would keep the carry of so many steps.
constexpr int64_t kLongestBound = int64_t{1} << 20;

Values part(const Values& values, std::size_t begin, std::size_t end) {
  return {values.begin() + begin, values.begin() + end};
}

/// `preferred()`, unless its shapes cannot be static and `fallback()` has the values that it needs.
/// A branch or a step that never runs need not fit the shapes either.
template <class Preferred, class Fallback>
Values first_that_fits(const Preferred& preferred, const Fallback& fallback) {
  const auto instead_of = [&](const Error& error) {
    try {
      return fallback();
    } catch (const NotKnown& lack) {
      fail<NotKnown>("{}; and {}", error.what(), lack.what());
    }
  };
  try {
    return preferred();
  } catch (const NotKnown&) {
    return fallback();
  } catch (const ShapeError& error) {
    return instead_of(error);
  } catch (const IndexError& error) {
    return instead_of(error);
  } catch (const ArgumentError& error) {
    return instead_of(error);
  }
}

Results branch(const Call& call) {
  const Value condition = reshape(call.input(0), {});
  const auto chosen = [&] {
    return call.run(call.body(call.known_scalar<bool>(condition) ? "then_branch" : "else_branch"),
                    call.graph(), {});
  };
  if (is_constant(call.input(0))) return chosen();
  const auto traced = [&](std::string_view name) {
    return [&, name](const Values& none) {
      return call.run(call.body(name), condition.graph(), none);
    };
  };
  return first_that_fits(
      [&] { return cond(condition, traced("then_branch"), traced("else_branch")); }, chosen);
}

/// The body maps the step's number, the condition and the carry to the next condition, the next
/// carry and a slice of each stacked output. The standard would ignore the body's condition if
/// there is no first one, but ONNX Runtime obeys it, and ONNX Script writes `break` that way.
class Loop {
 public:
  explicit Loop(const Call& call)
      : call_(call),
        body_(call.body("body")),
        initial_(call.inputs_from(2)),
        count_(call.input(0)),
        condition_(call.input(1)) {
    if (body_.outputs.size() <= initial_.size()) {
      fail<FormatError>("expected a body with at least {} outputs, got {}", initial_.size() + 1,
                        body_.outputs.size());
    }
  }

  Values build() const {
    const auto unroll = [&] { return unrolled(); };
    if (body_.outputs.size() > initial_.size() + 1)
      return first_that_fits([&] { return counted(); }, unroll);
    return first_that_fits([&] { return conditional(); }, unroll);
  }

 private:
  struct Step {
    Value condition;
    ScanResult result;
  };

  Step step(const Value& number, const Value& condition, const Values& carry) const {
    const Values outputs =
        call_.run(body_, number.graph(), joined(Values{number, condition}, carry));
    const std::size_t end = carry.size() + 1;
    return {outputs[0], {part(outputs, 1, end), part(outputs, end, outputs.size())}};
  }

  Value truth(const Graph& graph) const {
    return fold(full(graph, condition_ ? condition_.shape() : Shape(), true, DType::Bool));
  }

  bool starts() const { return !condition_ || call_.known_scalar<bool>(condition_); }

  /// For a condition that never changes.
  Values counted() const {
    if (!count_) throw NotKnown("the number of steps is not known");
    const int64_t length = starts() ? std::max<int64_t>(call_.known_scalar<int64_t>(count_), 0) : 0;
    const auto advance = [&](const Values& carry, const Values& x) {
      const Step next = step(x[0], truth(x[0].graph()), carry);
      if (!call_.known_scalar<bool>(next.condition)) throw NotKnown("the loop ends early");
      return next.result;
    };
    const ScanResult result = scan(advance, initial_, {arange(call_.graph(), length)});
    return joined(result.carry, result.ys);
  }

  /// For a loop with no stacked outputs.
  Values conditional() const {
    LoopOptions options;
    if (count_ && is_constant(count_) && call_.known_scalar<int64_t>(count_) <= kLongestBound) {
      options.max_steps = std::max<int64_t>(call_.known_scalar<int64_t>(count_), 0);
    }
    const auto continues = [&](const Values& state) {
      const Value wanted = reshape(state[1], {});
      return count_ ? logical_and(wanted, state[0] < reshape(count_, {})) : wanted;
    };
    const auto advance = [&](const Values& state) {
      const Step next = step(state[0], state[1], part(state, 2, state.size()));
      return joined(Values{state[0] + 1, reshape(next.condition, state[1].shape())},
                    next.result.carry);
    };
    const Values counters = {full(call_.graph(), {}, 0, DType::I64),
                             condition_ ? condition_ : truth(call_.graph())};
    const Values last = while_loop(continues, advance, joined(counters, initial_), options);
    return part(last, 2, last.size());
  }

  Values unrolled() const {
    const int64_t count = count_ ? call_.known_scalar<int64_t>(count_) : kAnyNumber;
    const auto step_at = [&](int64_t number, const Values& carry) {
      return step(call_.graph().constant(Array::full({}, number, DType::I64)), truth(call_.graph()),
                  carry);
    };
    Values carry = initial_;
    std::vector<Values> slices(body_.outputs.size() - initial_.size() - 1);
    int64_t steps = 0;
    for (bool continues = starts(); continues && steps < count; ++steps) {
      if (steps == kMostUnrolledSteps) {
        fail<UnsupportedError>("a loop whose shapes depend on its steps has over {} of them",
                               kMostUnrolledSteps);
      }
      const Step next = step_at(steps, carry);
      carry = next.result.carry;
      for (std::size_t output = 0; output < slices.size(); ++output)
        slices[output].push_back(next.result.ys[output]);
      continues = steps + 1 < count && call_.known_scalar<bool>(next.condition);
    }
    if (steps == 0 && !slices.empty()) {
      // A step that does not run still tells the shapes of the empty outputs.
      for (const Value& y : step_at(0, initial_).result.ys)
        carry.push_back(expand_dims(y, 0)[Slice{0, 0}]);
    } else {
      for (const Values& output : slices) carry.push_back(stack(output));
    }
    return carry;
  }

  const Call& call_;
  const Body& body_;
  Values initial_;
  Value count_;
  Value condition_;
};

Results loop(const Call& call) { return Loop(call).build(); }

/// How many of a Scan's `inputs` are its state.
std::size_t state_count(const Call& call, const Values& inputs) {
  const int64_t scanned = call.integer("num_scan_inputs");
  if (scanned < 1 || scanned > std::ssize(inputs) ||
      inputs.size() - scanned > call.body("body").outputs.size()) {
    fail<FormatError>("cannot scan {} of {} inputs with this body", scanned, inputs.size());
  }
  return inputs.size() - scanned;
}

/// The last state, then the stacked outputs. Given a `length`, only so many slices count, and the
/// later outputs are zeros.
Values scan_sequences(const Call& call, const Values& inputs, const Value& length = {}) {
  const std::size_t states = state_count(call, inputs);
  const auto option = [&](std::string_view name, std::size_t count) {
    std::vector<int64_t> entries = call.integers(name, std::vector<int64_t>(count));
    require_length(name, entries.size(), count);
    return entries;
  };
  Values xs = part(inputs, states, inputs.size());
  const Axes input_axes = option("scan_input_axes", xs.size());
  const auto reversed_inputs =
      option(call.opset() == 8 ? "directions" : "scan_input_directions", xs.size());
  for (std::size_t index = 0; index < xs.size(); ++index) {
    xs[index] = moveaxis(xs[index], {input_axes[index]}, {0});
    if (reversed_inputs[index] == 0) continue;
    xs[index] = length ? take(xs[index], length - 1 - arange(length.graph(), xs[index].extent(0)),
                              0, IndexMode::Clamp)
                       : flip(xs[index], {0});
  }
  if (length) xs.push_back(arange(length.graph(), xs[0].extent(0)) < length);
  const auto advance = [&](const Values& carry, const Values& x) {
    const Values slices = part(x, 0, inputs.size() - states);
    Values outputs = call.run(call.body("body"), x[0].graph(), joined(carry, slices));
    for (std::size_t index = 0; length && index < outputs.size(); ++index) {
      outputs[index] = where(x.back(), outputs[index],
                             index < states ? carry[index] : zeros_like(outputs[index]));
    }
    return ScanResult{part(outputs, 0, states), part(outputs, states, outputs.size())};
  };
  auto [results, ys] = scan(advance, part(inputs, 0, states), xs);
  const Axes output_axes = option("scan_output_axes", ys.size());
  const auto reversed_outputs = option("scan_output_directions", ys.size());
  for (std::size_t index = 0; index < ys.size(); ++index) {
    results.push_back(moveaxis(reversed_outputs[index] != 0 ? flip(ys[index], {0}) : ys[index], {0},
                               {output_axes[index]}));
  }
  return results;
}

Results scan_once(const Call& call) { return scan_sequences(call, call.inputs_from(0)); }

/// In opset 8, every input has a batch axis first.
Results scan_batch(const Call& call) {
  Values xs = call.inputs_from(1);
  const std::size_t count = xs.size();
  if (call.input(0)) xs.push_back(call.input(0));
  const auto one = [&](const Values& /*carry*/, const Values& x) {
    return ScanResult{{},
                      scan_sequences(call, part(x, 0, count), call.input(0) ? x.back() : Value())};
  };
  return scan(one, {}, xs).ys;
}

constexpr auto kOperators = std::to_array<Operator>({
    {"If", 1, branch, {1, 1, "then_branch else_branch", kAnyNumber}},
    {"Loop", 1, loop, {0, kAnyNumber, "body", kAnyNumber}},
    {"Scan", 8, scan_batch, {0, kAnyNumber, "body num_scan_inputs directions", kAnyNumber}},
    {"Scan",
     9,
     scan_once,
     {1, kAnyNumber,
      "body num_scan_inputs scan_input_axes scan_input_directions scan_output_axes "
      "scan_output_directions",
      kAnyNumber}},
});

}  // namespace

std::span<const Operator> control_operators() { return kOperators; }

}  // namespace adjoin::onnx
