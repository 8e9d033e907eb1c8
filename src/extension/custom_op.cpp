// A user's definition of an operation, as an ir::OpDef that checks what each rule returns.
#include <deque>
#include <exception>
#include <set>
#include <utility>

#include "adjoin/extension.hpp"
#include "base/fail.hpp"
#include "base/fork.hpp"
#include "compiler/external.hpp"
#include "exec/available_threads.hpp"
#include "exec/float_modes.hpp"
#include "exec/thread_pool.hpp"
#include "extension/custom_op.hpp"
#include "ops/batching.hpp"
#include "ops/operands.hpp"

namespace adjoin {
namespace {

using Values = std::vector<Value>;
using Types = std::vector<TensorType>;

template <class T>
const T& find(const Attributes& attributes, std::string_view name, std::string_view kind) {
  const auto found = attributes.items().find(name);
  if (found == attributes.items().end() || !std::holds_alternative<T>(found->second)) {
    fail<ArgumentError>("expected an attribute {:?} that is {}", name, kind);
  }
  return std::get<T>(found->second);
}

/// A copy that is never freed, as the names of a node's attributes must be.
std::string_view lasting(const std::string& name) {
  static auto* const names = new std::set<std::string>;
  const std::scoped_lock lock(fork_safe_mutex<Attributes>());
  return *names->insert(name).first;
}

ir::Attributes for_node(const Attributes& attributes) {
  ir::Attributes converted;
  for (const auto& [name, item] : attributes.items()) {
    const auto convert = [](const auto& value) { return ir::Attribute(value); };
    converted = converted.with(lasting(name), std::visit(convert, item));
  }
  return converted;
}

Attributes for_user(const ir::Attributes& attributes) {
  Attributes::Items items;
  for (const auto& entry : attributes.entries()) {
    const auto add = [&]<class T>(const T& value) {
      if constexpr (std::is_constructible_v<Attributes::Item, std::in_place_type_t<T>, T>) {
        items.emplace(entry.first, value);
      }
    };
    std::visit(add, entry.second);
  }
  return Attributes(std::move(items));
}

enum class Nulls : std::uint8_t { Refused, AreZeros };

Values checked(const ir::OpDef& op, std::string_view rule, Values values,
               std::span<const TensorType> expected, Nulls nulls) {
  if (values.size() != expected.size()) {
    fail<ShapeError>("{}: expected {} value{} from its {} rule, got {}", op.name, expected.size(),
                     expected.size() == 1 ? "" : "s", rule, values.size());
  }
  for (std::size_t i = 0; i < values.size(); ++i) {
    Value& value = values[i];
    if (nulls == Nulls::AreZeros && (!value || !is_inexact(expected[i].dtype))) {
      value = {};
    } else if (value && value.type() == expected[i]) {
      value = value.with_weakness(false);
    } else {
      const std::string message =
          fmt::format("{}: expected {} as value {} of its {} rule, got {}", op.name,
                      to_string(expected[i]), i, rule, value ? to_string(value.type()) : "none");
      if (value && value.shape() == expected[i].shape) throw DTypeError(message);
      throw ShapeError(message);
    }
  }
  return values;
}

void parallel_for(exec::ThreadPool& pool, std::int64_t count, const CpuCall::Body& body) {
  std::exception_ptr failure;
  std::atomic<bool> has_failed = false;
  pool.for_ranges(count, [&](int /*thread*/, std::int64_t begin, std::int64_t end) {
    const exec::DefaultFloatModes modes;
    try {
      body(begin, end);
    } catch (...) {
      if (!has_failed.exchange(true)) failure = std::current_exception();
    }
  });
  if (failure) std::rethrow_exception(failure);
}

void run_on_cpu(const OpDefinition& rules, const KernelCall& call, exec::ThreadPool& pool) {
  const exec::DefaultFloatModes modes;
  rules.cpu({call, [&](std::int64_t count, const CpuCall::Body& body) {
               parallel_for(pool, count, body);
             }});
}

}  // namespace

std::int64_t Attributes::integer(std::string_view name) const {
  return find<std::int64_t>(*this, name, "an integer");
}

double Attributes::real(std::string_view name) const {
  return find<double>(*this, name, "a real number");
}

const std::vector<std::int64_t>& Attributes::integers(std::string_view name) const {
  return find<std::vector<std::int64_t>>(*this, name, "a list of integers");
}

const std::string& Attributes::text(std::string_view name) const {
  return find<std::string>(*this, name, "text");
}

struct CustomOp::State : compiler::ExternalOp {
  explicit State(OpDefinition given) : definition(std::move(given)) {
    name = definition.name;
    family = definition.decompose ? ir::Family::Composite : ir::Family::Opaque;
    is_external = true;
    may_run_early = definition.may_run_early;
    has_effect = definition.has_effect;
    infer = infer_results;
    runs_on = has_kernel;
    host_call = call_kernel;
    if (definition.decompose) decompose = apply_decomposition;
    if (definition.jvp) jvp = apply_jvp;
    if (definition.transpose) transpose = apply_transpose;
    if (definition.batch) batch = apply_batch;
  }

  static const State& of(const ir::OpDef& op) { return static_cast<const State&>(op); }

  static CustomCall for_rule(const ir::Call& call, Types types) {
    return {CustomOp(of(call.op)),
            {call.operands.begin(), call.operands.end()},
            std::move(types),
            for_user(call.attributes)};
  }

  static Types infer_results(const ir::OpDef& op, std::span<const TensorType> operands,
                             const ir::Attributes& attributes) {
    Types results = of(op).definition.infer(operands, for_user(attributes));
    if (results.empty()) fail<ShapeError>("{}: expected a type from its shape rule", op.name);
    return results;
  }

  static Values apply_decomposition(const ir::Call& call) {
    const CustomCall given = for_rule(call, ops::types_of(call.operands));
    return checked(call.op, "decompose", of(call.op).definition.decompose(given),
                   infer_results(call.op, given.types, call.attributes), Nulls::Refused);
  }

  static Values apply_jvp(const ir::Call& call, std::span<const Value> results,
                          std::span<const Value> tangents) {
    Values answer = of(call.op).definition.jvp(for_rule(call, ops::types_of(call.operands)),
                                               {results.begin(), results.end()},
                                               {tangents.begin(), tangents.end()});
    return checked(call.op, "jvp", std::move(answer), ops::types_of(results), Nulls::AreZeros);
  }

  static Values apply_transpose(const ir::Call& call, std::span<const TensorType> types,
                                std::span<const Value> cotangents) {
    Values answer = of(call.op).definition.transpose(for_rule(call, {types.begin(), types.end()}),
                                                     {cotangents.begin(), cotangents.end()});
    return checked(call.op, "transpose", std::move(answer), types, Nulls::AreZeros);
  }

  static ir::Batched apply_batch(const ir::Call& call, const std::vector<bool>& is_batched,
                                 std::int64_t size) {
    const CustomCall given = for_rule(call, ops::types_of(call.operands));
    Types singles = given.types;
    for (std::size_t i = 0; i < singles.size(); ++i) {
      if (is_batched[i]) singles[i].shape.erase(singles[i].shape.begin());
    }
    Types expected = infer_results(call.op, singles, call.attributes);
    for (TensorType& type : expected) type.shape = ops::prepend(size, type.shape);
    return ops::all_batched(checked(call.op, "batch",
                                    of(call.op).definition.batch(given, is_batched), expected,
                                    Nulls::Refused));
  }

  static bool has_kernel(const ir::OpDef& op, DeviceKind device) {
    const OpDefinition& rules = of(op).definition;
    if (device == DeviceKind::Cpu) return rules.cpu != nullptr;
    return device == DeviceKind::Cuda && rules.cuda &&
           (!rules.can_use_cuda || rules.can_use_cuda());
  }

  static exec::HostCall call_kernel(const ir::Node& node, const Types& types) {
    const auto run = [&rules = of(*node.op).definition, attributes = for_user(node.attributes),
                      operand_count = node.operands.size(),
                      types](std::span<void* const> buffers, const exec::Queue& queue) {
      std::vector<Array> arrays;
      arrays.reserve(types.size());
      for (std::size_t i = 0; i < types.size(); ++i) {
        arrays.push_back(Array::borrow(types[i], buffers[i], queue.device));
      }
      const std::span all(arrays);
      const KernelCall call{all.first(operand_count), all.subspan(operand_count), attributes};
      if (queue.device.kind == DeviceKind::Cuda) {
        rules.cuda({call, queue.stream});
      } else {
        run_on_cpu(rules, call, *queue.pool);
      }
    };
    return {.types = types,
            .result_count = node.results.size(),
            .kernel = run,
            .on_failed_run = of(*node.op).on_failed_run};
  }

  static exec::HostCall call_on_copies(const ir::Node& node, const Types& types) {
    const auto run = [&rules = of(*node.op).definition, attributes = for_user(node.attributes),
                      operand_count = node.operands.size(),
                      pool = exec::ThreadPool::shared(exec::available_threads())](
                         std::span<const Array> copies) {
      std::vector<Array> results(copies.begin() + operand_count, copies.end());
      run_on_cpu(rules, {copies.first(operand_count), results, attributes}, *pool);
    };
    return {.function = std::make_shared<std::function<void(std::span<const Array>)>>(run),
            .types = types,
            .result_count = node.results.size(),
            .is_stand_in = true,
            .on_failed_run = of(*node.op).on_failed_run};
  }

  const OpDefinition definition;
  // Set before anyone else has the operation.
  mutable bool is_process_bound = false;
  mutable exec::FailureListener on_failed_run = nullptr;
};

CustomOp::CustomOp(OpDefinition definition) {
  if (definition.name.empty()) fail<ArgumentError>("CustomOp: expected a name, got an empty one");
  if (!definition.infer)
    fail<ArgumentError>("{}: expected a shape rule, got none", definition.name);
  if (definition.may_run_on_host && !definition.cpu) {
    fail<ArgumentError>("{}: expected a cpu kernel to run on the host, got none", definition.name);
  }
  // Never freed, because graphs and programs point to a definition, even while the process exits.
  static auto* const registered = new std::deque<State>;
  const std::scoped_lock lock(fork_safe_mutex<CustomOp>());
  State& state = registered->emplace_back(std::move(definition));
  if (state.definition.may_run_on_host) {
    State& twin = registered->emplace_back(state.definition);
    twin.runs_on = [](const ir::OpDef& /*op*/, DeviceKind /*device*/) { return true; };
    twin.host_call = State::call_on_copies;
    state.on_host = &twin;
  }
  state_ = &state;
}

std::vector<Value> CustomOp::operator()(const std::vector<Value>& operands,
                                        const Attributes& attributes) const {
  return ir::apply_all(*state_, operands, for_node(attributes));
}

const std::string& CustomOp::name() const { return state_->definition.name; }

const ir::OpDef& CustomOpAccess::definition_of(const CustomOp& op) { return *op.state_; }

std::optional<CustomOp> CustomOpAccess::handle_of(const ir::OpDef& op) {
  if (op.infer != CustomOp::State::infer_results) return std::nullopt;
  return CustomOp(CustomOp::State::of(op));
}

CustomOp CustomOpAccess::make_process_bound(OpDefinition definition,
                                            exec::FailureListener on_failed_run) {
  const CustomOp op(std::move(definition));
  op.state_->is_process_bound = true;
  op.state_->on_failed_run = on_failed_run;
  if (op.state_->on_host != nullptr)
    CustomOp::State::of(*op.state_->on_host).on_failed_run = on_failed_run;
  return op;
}

bool CustomOpAccess::is_process_bound(const CustomOp& op) { return op.state_->is_process_bound; }

}  // namespace adjoin
