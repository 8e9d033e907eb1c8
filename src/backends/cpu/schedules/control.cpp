// Each element of each value in a body is a scalar of the kernel, so carries stay in registers and
// views, pads and concatenations cost nothing.

#include "backends/cpu/schedules/control.hpp"

#include <algorithm>
#include <array>
#include <iterator>
#include <utility>

#include "backends/cpu/schedules/polls.hpp"
#include "backends/cpu/schedules/regrouping.hpp"
#include "backends/cpu/schedules/survey.hpp"
#include "backends/cpu/schedules/witnesses.hpp"
#include "compiler/elementwise.hpp"
#include "compiler/reads.hpp"
#include "ir/search.hpp"
#include "kernel/builder.hpp"
#include "ops/primitives.hpp"
#include "transforms/control/nodes.hpp"

namespace adjoin::cpu {
namespace {

using kernel::Builder;
using kernel::Expr;
using kernel::Index;
using kernel::Position;
using kernel::Variable;
using transforms::Loop;
using transforms::Role;
using Space = kernel::Buffer::Space;

/// A value's elements in row-major order: as scalars, in a buffer from `offset` on, or both.
struct Tensor {
  std::vector<Expr> scalars;
  int buffer = -1;
  Index offset = 0;

  Tensor slice(const Index& position, int64_t size) const {
    return {{}, buffer, offset + (position * size)};
  }
};

using Tensors = std::vector<Tensor>;
using Variables = std::vector<Variable>;
/// Given a witness of NaN and a body's outputs, says whether it will be looked at later.
using Deferral = std::function<bool(Expr witness, const Tensors& outputs)>;

/// Whether the loop ends in its time whatever values it computes.
bool is_plain_scan(const Loop& loop) {
  const auto is_nested = [](const ir::Node& node) { return transforms::is_control_flow(*node.op); };
  return !loop.is_conditional && !ir::has_node(loop.body, is_nested);
}

Expr combined(std::span<const Expr> terms, const ir::OpDef& combiner) {
  if (terms.size() == 1) return terms.front();
  const std::size_t half = terms.size() / 2;
  const std::array halves = {combined(terms.first(half), combiner),
                             combined(terms.subspan(half), combiner)};
  return compiler::emit_elementwise(combiner, halves, terms.front().dtype());
}

/// Emits control flow. Every loop ends early once the run is not sound.
class Emitter {
 public:
  /// To speculate is to take `multiply_or_zero` for a plain product, which is sound unless NaN.
  Emitter(Builder& builder, bool speculates, const Polls& polls)
      : builder_(builder),
        speculates_(speculates),
        polls_(polls),
        is_sound_(builder.constant({DType::Bool}, 1)) {}

  Builder& builder() const { return builder_; }
  bool speculates() const { return speculates_; }
  Expr is_sound() const { return is_sound_.get(); }
  void require(Expr condition) const { is_sound_.set(is_sound() & condition); }

  Expr element(const Tensor& tensor, int64_t i) const {
    return tensor.scalars.empty() ? builder_.load(tensor.buffer, tensor.offset + i)
                                  : tensor.scalars[i];
  }

  void store(const Tensor& target, const Tensor& source, int64_t size) const {
    for (int64_t i = 0; i < size; ++i) {
      builder_.store(target.buffer, target.offset + i, element(source, i));
    }
  }

  Tensor scratch(DType dtype, int64_t size) const {
    return {{}, builder_.allocate(Space::Private, dtype, size)};
  }

  /// Puts `tensor` in a buffer too, for access at positions that are not known yet.
  void spill(Tensor& tensor, DType dtype) const {
    if (tensor.buffer >= 0) return;
    const Tensor memory = scratch(dtype, std::ssize(tensor.scalars));
    store(memory, tensor, std::ssize(tensor.scalars));
    tensor.buffer = memory.buffer;
  }

  /// Stacked results go to `homes`, or to scratch memory if that is empty. The others are scalars.
  Tensors emit(const ir::Node& node, Tensors operands, Tensors homes) const {
    if (!transforms::is_loop(*node.op)) return emit_cond(node, operands);
    const Loop loop = Loop::of(node.attributes);
    for (std::size_t i = homes.size(); i < node.results.size(); ++i) {
      const auto& [shape, dtype] = node.results[i];
      homes.push_back(loop.outputs[i] == Role::Slice ? scratch(dtype, element_count(shape))
                                                     : Tensor());
    }
    return emit_loop(loop, std::move(operands), std::move(homes));
  }

 private:
  /// The sums that depend on `regrouped`, some of the inputs, may be added in any order.
  Tensors emit_body(const Graph& body, const Tensors& inputs, const Deferral& defers = {},
                    std::span<const Expr> regrouped = {}) const;

  static Tensor read(const Variables& variables) {
    Tensor tensor;
    for (const Variable& variable : variables) tensor.scalars.push_back(variable.get());
    return tensor;
  }

  void write(const Variables& variables, const Tensor& tensor) const {
    for (int64_t i = 0; i < std::ssize(variables); ++i) variables[i].set(element(tensor, i));
  }

  Tensors emit_loop(const Loop& loop, Tensors operands, Tensors results) const {
    const std::vector<Value> input_values = loop.body.inputs();
    const std::vector<Value> output_values = loop.body.outputs();
    const std::vector<Loop::Carry> carries = loop.carries();
    // By input.
    std::vector<Variables> state(operands.size());
    for (std::size_t i = 0; i < operands.size(); ++i) {
      if (loop.inputs[i] == Role::Slice) spill(operands[i], input_values[i].dtype());
      if (loop.inputs[i] != Role::Carry) continue;
      for (int64_t at = 0; at < input_values[i].size(); ++at) {
        state[i].emplace_back(element(operands[i], at));
      }
    }
    const auto goes_on = [&] {
      if (!loop.is_conditional) return is_sound();
      return is_sound() & state[carries.front().input].front().get();
    };
    // A carry that hands NaN on to itself need only be looked at after the last step.
    Variables lasting;
    const auto step = [&](const Index& count) {
      const Index position = loop.is_reversed ? Index(loop.length - 1) - count : count;
      Tensors inputs = operands;
      for (std::size_t i = 0; i < inputs.size(); ++i) {
        if (loop.inputs[i] == Role::Carry) inputs[i] = read(state[i]);
        if (loop.inputs[i] == Role::Slice) {
          inputs[i] = operands[i].slice(position, input_values[i].size());
        }
      }
      const auto lasts = [&](Expr witness, const Tensors& outputs) {
        for (const auto [input, output] : carries) {
          const std::vector<Expr>& next = outputs[output].scalars;
          const std::size_t at = std::ranges::find(next, witness.id(), &Expr::id) - next.begin();
          if (at == next.size() || !passes_nan(inputs[input].scalars[at], witness)) continue;
          lasting.push_back(state[input][at]);
          return true;
        }
        return false;
      };
      std::vector<Expr> regrouped;
      if (loop.may_regroup) {
        for (const Loop::Carry carry : carries) {
          std::ranges::copy(inputs[carry.input].scalars, std::back_inserter(regrouped));
        }
      }
      const Tensors outputs =
          emit_body(loop.body, inputs, is_plain_scan(loop) ? lasts : Deferral(), regrouped);
      for (std::size_t i = 0; i < outputs.size(); ++i) {
        if (loop.outputs[i] != Role::Slice) continue;
        const int64_t size = output_values[i].size();
        store(results[i].slice(position, size), outputs[i], size);
      }
      for (const auto [input, output] : carries) write(state[input], outputs[output]);
      if (const Expr is_wanted = polls_.after_step_of(loop)) require(is_wanted);
      return goes_on();
    };
    builder_.when(goes_on(), [&] { builder_.loop_while(loop.length, step); });
    for (const Variable& carry : lasting) require(equal(carry.get(), carry.get()));
    for (const auto [input, output] : carries) results[output] = read(state[input]);
    return results;
  }

  Tensors emit_cond(const ir::Node& node, const Tensors& operands) const {
    std::vector<Variables> chosen;
    for (const auto& [shape, dtype] : node.results) {
      Variables& variables = chosen.emplace_back();
      for (int64_t i = 0; i < element_count(shape); ++i) {
        variables.emplace_back(builder_.constant({dtype}, 0));
      }
    }
    const auto emit_branch = [&](Expr is_taken, const Graph& branch) {
      builder_.when(is_taken, [&] {
        const Tensors outputs = emit_body(branch, operands);
        for (std::size_t i = 0; i < outputs.size(); ++i) write(chosen[i], outputs[i]);
      });
    };
    const transforms::Branches branches = transforms::branches_of(node.attributes);
    const Expr predicate = element(operands.front(), 0);
    emit_branch(predicate, branches[1]);
    emit_branch(logical_not(predicate), branches[0]);
    Tensors results;
    for (const Variables& variables : chosen) results.push_back(read(variables));
    return results;
  }

  Builder& builder_;
  bool speculates_;
  const Polls& polls_;
  Variable is_sound_;
};

/// Emits one pass through a body, within one block of the kernel.
class Pass {
 public:
  Pass(const Emitter& emitter, const Graph& body)
      : emitter_(emitter),
        builder_(emitter.builder()),
        body_(body),
        values_(ir::node_count(body)) {}

  Tensors run(const Tensors& inputs, const Deferral& defers, std::span<const Expr> regrouped) && {
    const std::vector<bool> is_live = ir::live_nodes(body_);
    for (ir::NodeId id = 0; id < is_live.size(); ++id) {
      const ir::Node& node = ir::node_at(body_, id);
      if (!is_live[id] || is_transparent(node)) continue;
      values_[id] = node.op == &ir::kInput ? Tensors{inputs[node.attributes.integer("position")]}
                                           : results_of(node);
    }
    Tensors outputs;
    std::vector<Expr> results;
    for (const Value& output : body_.outputs()) {
      const Tensor& tensor = outputs.emplace_back(whole(ir::ref_of(output)));
      results.insert(results.end(), tensor.scalars.begin(), tensor.scalars.end());
    }
    const std::size_t output_count = results.size();
    for (const std::vector<Expr>* products : {&single_products_, &double_products_}) {
      if (products->empty()) continue;
      std::vector<Expr> witnesses = nan_witnesses(*products, {results.data(), output_count});
      if (defers) std::erase_if(witnesses, [&](Expr each) { return defers(each, outputs); });
      if (!witnesses.empty()) results.push_back(combined(witnesses, ops::kAdd));
    }
    results = regroup_sums(results, regrouped);
    auto result = results.begin();
    for (Tensor& output : outputs) {
      for (Expr& scalar : output.scalars) scalar = *result++;
    }
    for (; result != results.end(); ++result) emitter_.require(equal(*result, *result));
    return outputs;
  }

 private:
  static bool is_transparent(const ir::Node& node) {
    return node.op->family == ir::Family::View || node.op == &ops::kBarrier;
  }

  const Shape& shape_of(ir::Ref value) const { return ir::type_of(body_, value).shape; }

  static std::vector<Position> positions_in(const Shape& shape) {
    std::vector<Position> positions;
    for (int64_t i = 0; i < element_count(shape); ++i) {
      positions.push_back(kernel::unflatten(i, shape));
    }
    return positions;
  }

  Expr element(compiler::Read read) {
    for (;;) {
      const ir::Node& node = ir::node_at(body_, read.operand.node);
      if (!is_transparent(node)) break;
      if (node.op == &ops::kBarrier) {
        read.operand = node.operands[read.operand.result];
      } else {
        read = compiler::reads_of(body_, node, read.position).front();
      }
    }
    const TensorType& type = ir::type_of(body_, read.operand);
    const Index offset = kernel::flatten(read.position, type.shape);
    Tensor& tensor = values_[read.operand.node][read.operand.result];
    if (offset.is_constant()) return emitter_.element(tensor, offset.constant());
    emitter_.spill(tensor, type.dtype);
    return builder_.load(tensor.buffer, tensor.offset + offset);
  }

  Tensor whole(ir::Ref value) {
    if (!is_transparent(ir::node_at(body_, value.node))) return values_[value.node][value.result];
    Tensor tensor;
    for (const Position& position : positions_in(shape_of(value))) {
      tensor.scalars.push_back(element({value, position}));
    }
    return tensor;
  }

  Tensors results_of(const ir::Node& node) {
    if (transforms::is_control_flow(*node.op)) {
      Tensors operands;
      for (const ir::Ref operand : node.operands) operands.push_back(whole(operand));
      return emitter_.emit(node, std::move(operands), {});
    }
    if (ops::is_scatter(node.op)) return {scatter(node)};
    Tensor result;
    for (const Position& position : positions_in(node.results.front().shape)) {
      result.scalars.push_back(compute(node, position));
    }
    return {std::move(result)};
  }

  Expr compute(const ir::Node& node, const Position& position) {
    const auto& [shape, dtype] = node.results.front();
    if (node.op == &ir::kConstant) {
      const int64_t offset = kernel::flatten(position, shape).constant();
      return builder_.constant_bits({dtype}, compiler::constant_bits(node, offset));
    }
    if (node.op == &ops::kIota) return builder_.constant({dtype}, position.front().constant());
    if (node.op == &ops::kGather) return element({node.operands[0], indexed(node, position)});

    std::vector<Expr> operands;
    if (const ir::OpDef* const combiner = compiler::combiner_of(*node.op)) {
      for (int64_t column = 0; column < compiler::reduced_count(body_, node); ++column) {
        operands.push_back(element(compiler::reduced_read(body_, node, position, column)));
      }
      return combined(operands, *combiner);
    }
    for (const compiler::Read& read : compiler::reads_of(body_, node, position)) {
      operands.push_back(element(read));
    }
    // At a known position, a pad or a concat has one read.
    return is_assembled(*node.op) ? operands.front() : apply(*node.op, operands, dtype);
  }

  /// Whether `x` waits for a variable, such as a carry, and so may be on a loop's longest chain.
  bool is_carried(Expr x) {
    for (int id = static_cast<int>(is_carried_.size()); id <= x.id(); ++id) {
      const kernel::Instruction& instruction = builder_.instruction(id);
      is_carried_.push_back(instruction.opcode == kernel::Opcode::Read ||
                            std::ranges::any_of(instruction.operands, [&](int at) {
                              return at >= 0 && is_carried_[at];
                            }));
    }
    return is_carried_[x.id()];
  }

  /// Either factor may take a product's sign, so it goes to one that is known early.
  void move_sign(Expr& from, Expr& to) {
    const kernel::Instruction instruction = builder_.instruction(from.id());
    if (instruction.opcode != kernel::Opcode::Negate || !is_carried(from) || is_carried(to)) return;
    from = {builder_, instruction.operands[0]};
    to = -to;
  }

  Expr apply(const ir::OpDef& op, std::vector<Expr> operands, DType dtype) {
    if (&op == &ops::kMultiply || &op == &ops::kMultiplyOrZero) {
      move_sign(operands[0], operands[1]);
      move_sign(operands[1], operands[0]);
    }
    if (emitter_.speculates() && &op == &ops::kMultiplyOrZero &&
        (dtype == DType::F32 || dtype == DType::F64)) {
      return (dtype == DType::F32 ? single_products_ : double_products_)
          .emplace_back(operands[0] * operands[1]);
    }
    const Expr result = compiler::emit_elementwise(op, operands, dtype);
    if (&op == &ops::kCheckIndex) emitter_.require((result >= 0) & (result < operands[1]));
    return result;
  }

  /// Where a gather reads, or a scatter adds, for `position` of its result or its updates.
  Position indexed(const ir::Node& node, const Position& position) {
    const compiler::IndexedPosition split(body_, node, position);
    const Expr index = element({node.operands[1], split.in_indices()});
    return split.in_table(kernel::min(kernel::max(index, 0), split.extent() - 1).id());
  }

  Tensor scatter(const ir::Node& node) {
    const auto& [shape, dtype] = node.results.front();
    Tensor totals = emitter_.scratch(dtype, element_count(shape));
    emitter_.store(totals, whole(node.operands[0]), element_count(shape));
    for (const Position& position : positions_in(shape_of(node.operands[2]))) {
      const Index offset = kernel::flatten(indexed(node, position), shape);
      Expr update = element({node.operands[2], position});
      if (node.op == &ops::kScatterAdd) {
        update = apply(ops::kAdd, {builder_.load(totals.buffer, offset), update}, dtype);
      }
      builder_.store(totals.buffer, offset, update);
    }
    return totals;
  }

  const Emitter& emitter_;
  Builder& builder_;
  const Graph& body_;
  /// Each node's results; none for views.
  std::vector<Tensors> values_;
  /// By instruction.
  std::vector<bool> is_carried_;
  /// The products that were speculated on.
  std::vector<Expr> single_products_;
  std::vector<Expr> double_products_;
};

Tensors Emitter::emit_body(const Graph& body, const Tensors& inputs, const Deferral& defers,
                           std::span<const Expr> regrouped) const {
  return Pass(*this, body).run(inputs, defers, regrouped);
}

/// Emits the node with its results in their buffers. Gives whether the run was sound.
Expr emit_node(Builder& builder, const ir::Node& node, bool speculates, const Polls& polls) {
  int buffer = 0;
  Tensors operands(node.operands.size());
  Tensors homes(node.results.size());
  for (Tensor& operand : operands) operand.buffer = buffer++;
  for (Tensor& home : homes) home.buffer = buffer++;
  const Emitter emitter(builder, speculates, polls);
  const Tensors results = emitter.emit(node, operands, homes);
  for (std::size_t i = 0; i < results.size(); ++i) {
    emitter.store(homes[i], results[i], std::ssize(results[i].scalars));
  }
  return emitter.is_sound();
}

std::vector<kernel::Buffer> arguments_of(const ir::Node& node) {
  const bool is_loop = transforms::is_loop(*node.op);
  const Graph body =
      is_loop ? Loop::of(node.attributes).body : transforms::branches_of(node.attributes)[0];
  std::vector<kernel::Buffer> arguments;
  for (const Value& input : body.inputs()) {
    arguments.push_back({Space::Input, input.dtype(), input.size()});
  }
  if (is_loop) {
    const Loop loop = Loop::of(node.attributes);
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      if (loop.inputs[i] == Role::Slice) arguments[i].elements *= loop.length;
    }
  }
  for (const auto& [shape, dtype] : node.results) {
    arguments.push_back({Space::Output, dtype, element_count(shape)});
  }
  return arguments;
}

}  // namespace

std::optional<kernel::Kernel> schedule_control(const ir::Node& node) {
  const Survey survey(node);
  if (!survey.is_small()) return std::nullopt;
  Builder builder(arguments_of(node));
  const Polls polls(builder, survey.instructions());
  const Expr is_done = survey.is_worth_speculating() ? emit_node(builder, node, true, polls)
                                                     : builder.constant({DType::Bool}, 0);
  builder.when(logical_not(is_done), [&] { emit_node(builder, node, false, polls); });
  return builder.finish();
}

}  // namespace adjoin::cpu
