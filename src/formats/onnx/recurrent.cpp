// ONNX's recurrent layers. The products with the input are taken for all steps at once, and the
// rest is a scan.
#include <algorithm>
#include <array>

#include "adjoin/arrays.hpp"
#include "adjoin/control.hpp"
#include "adjoin/elementwise.hpp"
#include "adjoin/nn.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/onnx/building_blocks.hpp"
#include "formats/onnx/operator.hpp"

namespace adjoin::onnx {
namespace {

using Values = std::vector<Value>;

struct Activation {
  std::string_view name;
  Value (*apply)(const Value& x, float alpha, float beta) = nullptr;
  /// The defaults of those that it takes.
  std::optional<float> alpha = std::nullopt;
  std::optional<float> beta = std::nullopt;
};

constexpr auto kActivations = std::to_array<Activation>({
    {"relu", [](const Value& x, float, float) { return nn::relu(x); }},
    {"tanh", [](const Value& x, float, float) { return tanh(x); }},
    {"sigmoid", [](const Value& x, float, float) { return nn::sigmoid(x); }},
    {"softplus", [](const Value& x, float, float) { return nn::softplus(x); }},
    {"softsign", [](const Value& x, float, float) { return x / (1 + abs(x)); }},
    {"affine", [](const Value& x, float a, float b) { return (a * x) + b; }, 1, 0},
    {"scaledtanh", [](const Value& x, float a, float b) { return a * tanh(b * x); }, 1, 1},
    {"hardsigmoid", [](const Value& x, float a, float b) { return clip((a * x) + b, 0, 1); }, 0.2F,
     0.5F},
    {"leakyrelu", [](const Value& x, float a, float) { return where(x < 0, a * x, x); }, 0.01F},
    {"thresholdedrelu", [](const Value& x, float a, float) { return where(x > a, x, 0); }, 1},
    {"elu", [](const Value& x, float a, float) { return where(x < 0, a * expm1(x), x); }, 1},
});

/// Each activation that takes an alpha or a beta consumes the next of that list.
std::vector<Activation> read_activations(const Call& call, const std::vector<std::string>& defaults,
                                         int64_t directions) {
  std::vector<std::string> names;
  for (int64_t direction = 0; direction < directions; ++direction)
    names.insert(names.end(), defaults.begin(), defaults.end());
  const std::size_t count = names.size();
  if (call.has("activations")) names = call.texts("activations");
  if (names.size() < count) require_length("activations", names.size(), count);

  std::vector<Activation> activations;
  for (const std::string& name : names) {
    const auto* const found =
        std::ranges::find(kActivations, in_lower_case(name), &Activation::name);
    if (found == kActivations.end()) fail<UnsupportedError>("the activation '{}'", name);
    activations.push_back(*found);
  }
  for (const auto& [list, member] : {std::pair("activation_alpha", &Activation::alpha),
                                     std::pair("activation_beta", &Activation::beta)}) {
    const std::vector<float> given = call.has(list) ? call.reals(list) : std::vector<float>();
    auto next = given.begin();
    for (Activation& activation : activations) {
      if (activation.*member && next != given.end()) activation.*member = *next++;
    }
  }
  return activations;
}

using Preparation = Value (*)(const Call& call, const Value& x);

Value unchanged(const Call& /*call*/, const Value& x) { return x; }

Value rounded_to_bytes(const Call& call, const Value& x) {
  return call.as("DequantizeLinear", call.as("DynamicQuantizeLinear", {x}))[0];
}

/// One direction of a layer.
struct Cell {
  const Call* call = nullptr;
  std::span<const Activation> activations;
  /// [gates * hidden, hidden]
  Value weights;
  Value bias;
  Value peepholes;
  /// What the input and the state go through before a product.
  Preparation prepare = nullptr;

  /// Gates `first` to `end` - 1 of the last axis of `x`.
  Value gates(const Value& x, int64_t first, int64_t end) const {
    const int64_t hidden = weights.extent(1);
    return window_along(x, x.rank() - 1, first * hidden, (end - first) * hidden);
  }
  Value gate(const Value& x, int64_t index) const { return gates(x, index, index + 1); }
  Value recur(const Value& state, int64_t first, int64_t end) const {
    return matmul(prepare(*call, state), gates(matrix_transpose(weights), first, end)) +
           gates(bias, first, end);
  }
  Value activate(std::size_t which, const Value& x) const {
    const Activation& activation = activations[which];
    return activation.apply(x, activation.alpha.value_or(0), activation.beta.value_or(0));
  }
  Value clip_and_activate(std::size_t which, const Value& x) const {
    return activate(which,
                    call->has("clip") ? clip(x, -call->real("clip"), call->real("clip")) : x);
  }
};

// A step gets the state, and the input's part of every gate.

Values plain_step(const Cell& cell, const Values& state, const Value& x) {
  return {cell.clip_and_activate(0, x + cell.recur(state[0], 0, 1))};
}

/// The gates are update, reset and candidate.
Values gated_step(const Cell& cell, const Values& state, const Value& x) {
  const Value& h = state[0];
  const Value gates = cell.clip_and_activate(0, cell.gates(x, 0, 2) + cell.recur(h, 0, 2));
  const Value update = cell.gate(gates, 0);
  const Value reset = cell.gate(gates, 1);
  const Value recurrent = cell.call->flag("linear_before_reset", false)
                              ? reset * cell.recur(h, 2, 3)
                              : cell.recur(reset * h, 2, 3);
  return {((1 - update) * cell.clip_and_activate(1, cell.gate(x, 2) + recurrent)) + (update * h)};
}

/// The gates are input, output, forget and candidate.
Values memory_step(const Cell& cell, const Values& state, const Value& x) {
  const Value gates = x + cell.recur(state[0], 0, 4);
  const auto open = [&](int64_t index, const Value& memory) {
    const Value gate = cell.gate(gates, index);
    return cell.clip_and_activate(
        0, cell.peepholes ? gate + (cell.gate(cell.peepholes, index) * memory) : gate);
  };
  const Value input = open(0, state[1]);
  const Value forget = cell.call->flag("input_forget", false) ? 1 - input : open(2, state[1]);
  const Value memory =
      (forget * state[1]) + (input * cell.clip_and_activate(1, cell.gate(gates, 3)));
  return {open(1, memory) * cell.activate(2, memory), memory};
}

struct Layer {
  Values (*step)(const Cell& cell, const Values& state, const Value& x) = nullptr;
  int64_t gates = 1;
  std::size_t states = 1;
  std::vector<std::string> activations;
  bool is_quantized = false;
};

/// Past the end of its sequence, a sample keeps its state and gives zeros. Gives the outputs, then
/// each last state.
Values run_direction(const Layer& layer, const Cell& cell, const Value& x, const Values& initial,
                     bool is_reverse) {
  const Value lengths = cell.call->input(4) ? along_axis(cell.call->input(4), 0, 2) : Value();
  const auto step = [&](const Values& state, const Values& now) {
    Values next = layer.step(cell, state, now[0]);
    if (!lengths) return ScanResult{next, {next[0]}};
    const Value is_inside = now[1] < lengths;
    const Value y = where(is_inside, next[0], 0);
    for (std::size_t index = 0; index < next.size(); ++index)
      next[index] = where(is_inside, next[index], state[index]);
    return ScanResult{next, {y}};
  };
  auto [states, results] =
      scan(step, initial, {x, arange(x.graph(), x.extent(0))}, {.reverse = is_reverse});
  // ONNX leaves the last state of an empty sequence open. ONNX Runtime gives zeros.
  for (const Value& state : states)
    results.push_back(lengths ? where(lengths > 0, state, 0) : state);
  return results;
}

/// Input 1 or 2, as reals in [directions, gates * hidden, inputs]. Quantised weights come
/// transposed, with a scale and a zero point for each direction or for each column.
Value weights_of(const Call& call, const Layer& layer, std::size_t input) {
  const Value weights = call.input(input);
  if (!layer.is_quantized) return widen_half(weights);
  const Values factors = call.inputs_from(8);
  require_length("inputs", 8 + factors.size(), 12);
  const auto factor = [&](std::size_t which) {
    return astype(reshape(factors[(2 * (input - 1)) + which], {weights.extent(0), -1, 1}),
                  DType::F32);
  };
  return (matrix_transpose(weights) - factor(1)) * factor(0);
}

Results run_layer(const Call& call, const Layer& layer) {
  const bool is_batch_first = call.flag("layout", false);
  const auto time_first = [&](const Value& x) {
    require_rank(x, 3, 3);
    return widen_half(is_batch_first ? permute_dims(x, {1, 0, 2}) : x);
  };
  const Value x = time_first(call.input(0));
  const std::string order = call.choice("direction", {"forward", "reverse", "bidirectional"});
  const int64_t directions = order == "bidirectional" ? 2 : 1;
  const Value weights = weights_of(call, layer, 1);
  const Value recurrence = weights_of(call, layer, 2);
  const int64_t hidden = bounded("hidden_size", call.integer("hidden_size", recurrence.extent(-1)));
  const int64_t width = layer.gates * hidden;
  require_shape(weights, {directions, width, x.extent(2)});
  require_shape(recurrence, {directions, width, hidden});
  const Preparation prepare = layer.is_quantized ? rounded_to_bytes : unchanged;
  const auto operand = [&](std::size_t input, const Shape& shape, bool is_state = false) {
    if (!call.input(input)) return full(call.graph(), shape, 0, x.dtype());
    Value value = is_state ? time_first(call.input(input)) : widen_half(call.input(input));
    require_shape(value, shape);
    return value;
  };
  const std::vector<Activation> activations = read_activations(call, layer.activations, directions);

  std::vector<Values> outputs(1 + layer.states);
  for (int64_t direction = 0; direction < directions; ++direction) {
    const Value biases = operand(3, {directions, 2 * width})[direction];
    const Cell cell{&call,
                    std::span(activations).subspan(direction * layer.activations.size()),
                    recurrence[direction],
                    biases[Slice{width}],
                    call.input(7) ? operand(7, {directions, 3 * hidden})[direction] : Value(),
                    prepare};
    Values initial;
    for (std::size_t state = 0; state < layer.states; ++state)
      initial.push_back(operand(5 + state, {directions, x.extent(1), hidden}, true)[direction]);
    const Value products = matmul(prepare(call, x), matrix_transpose(weights[direction]));
    const Values results = run_direction(layer, cell, products + biases[Slice{0, width}], initial,
                                         direction == 1 || order == "reverse");
    for (std::size_t output = 0; output < outputs.size(); ++output)
      outputs[output].push_back(results[output]);
  }
  Values results;
  for (const Values& parts : outputs) {
    const Value y = astype(stack(parts, -3), call.input(0).dtype());
    results.push_back(is_batch_first ? moveaxis(y, {-2}, {0}) : y);
  }
  return results;
}

Results rnn(const Call& call) { return run_layer(call, {plain_step, 1, 1, {"tanh"}}); }

Results gru(const Call& call) { return run_layer(call, {gated_step, 3, 1, {"sigmoid", "tanh"}}); }

Results lstm(const Call& call) {
  return run_layer(call, {memory_step, 4, 2, {"sigmoid", "tanh", "tanh"}});
}

Results quantized_lstm(const Call& call) {
  return run_layer(call, {memory_step, 4, 2, {"sigmoid", "tanh", "tanh"}, true});
}

constexpr auto kOperators = std::to_array<Operator>({
    {"RNN",
     7,
     rnn,
     {3, 6, "activation_alpha activation_beta activations clip direction hidden_size layout", 2}},
    {"GRU",
     7,
     gru,
     {3, 6,
      "activation_alpha activation_beta activations clip direction hidden_size layout "
      "linear_before_reset",
      2}},
    {"LSTM",
     7,
     lstm,
     {3, 8,
      "activation_alpha activation_beta activations clip direction hidden_size layout input_forget",
      3}},
    {"com.microsoft.DynamicQuantizeLSTM",
     0,
     quantized_lstm,
     {3, 12, "activation_alpha activation_beta activations clip direction hidden_size input_forget",
      3}},
});

}  // namespace

std::span<const Operator> recurrent_operators() { return kOperators; }

}  // namespace adjoin::onnx
