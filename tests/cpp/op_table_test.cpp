// Every operation, compiled against the scalar evaluator, differentiated against finite
// differences, and batched against a loop.
#include <algorithm>
#include <cmath>
#include <limits>

#include "base/dtype_info.hpp"
#include "nn/composites.hpp"
#include "ops/evaluator.hpp"
#include "ops/primitives.hpp"
#include "signal/fourier.hpp"
#include "support/devices.hpp"
#include "support/op_cases.hpp"

namespace adjoin::test {
namespace {

using Arrays = std::vector<Array>;

TEST(OpTable, HasACaseForEveryOperation) {
  for (const auto table : {ops::primitives(), nn::composites(), signal::composites()}) {
    for (const ir::OpDef* op : table) {
      EXPECT_EQ(std::ranges::count(op_cases(), op->name, &OpCase::name), 1) << op->name;
    }
  }
}

// Values

/// Adds the case's outputs for `dtype`, unless the operation does not take that dtype.
void add_outputs(const OpCase& each, DType dtype, bool with_special_values, Example& example) {
  example.dtype = dtype;
  try {
    for (const Value& result : each.apply(example)) example.outputs.push_back(result);
  } catch (const DTypeError&) {
    return;
  }
  if (with_special_values && each.apply_to_special_values) {
    example.outputs.push_back(each.apply_to_special_values(example));
  }
}

Tolerance tolerance_for(Tolerance epsilons, DType dtype) {
  if (epsilons.relative == 0) return {};
  // Halves compute in f32, so only their last rounding can differ.
  if (dtype == DType::F16) return {0x1p-10, 0x1p-24 + epsilons.absolute * 0x1p-23};
  if (dtype == DType::BF16) return {0x1p-7, 0x1p-133 + epsilons.absolute * 0x1p-23};
  const double epsilon = dtype == DType::F32 ? 0x1p-23 : 0x1p-52;
  const double smallest = dtype == DType::F32 ? 0x1p-149 : 0x1p-1074;
  return {epsilons.relative * epsilon, epsilons.relative * smallest + epsilons.absolute * epsilon};
}

class EveryOperation : public DeviceTest {
 protected:
  /// A function of floats takes 64-bit integers to f64, which the device may not have.
  static bool is_within_reach(const OpCase& each, DType dtype) {
    if (has(DType::F64)) return true;
    Example example;
    example.widest = DType::F32;
    add_outputs(each, dtype, false, example);
    return has(dtype) && std::ranges::count(example.outputs, DType::F64, &Value::dtype) == 0;
  }
};

TEST_P(EveryOperation, MatchesTheEvaluatorInEveryDType) {
  for (const OpCase& each : op_cases()) {
    SCOPED_TRACE(each.name);
    Example example;
    example.widest = widest_float();
    for (const DTypeInfo& info : all_dtypes()) {
      // Complex values are computed in parts, and signal_test.cpp checks that.
      if (is_complex(info.dtype) || !is_within_reach(each, info.dtype)) continue;
      // Composites only convert other dtypes to floats.
      const bool is_composite =
          std::ranges::count(nn::composites(), each.name, &ir::OpDef::name) > 0;
      if (is_composite && !is_float(info.dtype) && info.dtype != DType::I32) continue;
      add_outputs(each, info.dtype, true, example);
    }
    example.graph.set_outputs(example.outputs);
    ASSERT_GT(count_ops(example.graph, each.name), 0);

    const Arrays arguments = as_kept(example.arguments);
    const Arrays expected = as_kept(ops::evaluate(example.graph, arguments));
    const Arrays actual = as_kept(run_in(session(), example.graph, arguments));
    for (std::size_t i = 0; i < expected.size(); ++i) {
      const Tolerance tolerance = tolerance_for(each.epsilons, expected[i].dtype());
      EXPECT_TRUE(all_close(actual[i], expected[i], tolerance))
          << "output " << i << ", " << to_string(expected[i].type());
    }
  }
}

// Derivatives

/// For a device that has no f64 to take them in.
constexpr Tolerance kInSingles{.relative = 1e-4, .absolute = 1e-4};

/// A graph with a scalar first output, and a point to differentiate it at.
struct Function {
  Graph graph;
  Arrays point;
};

/// A loss that depends on every float of `values`, and is not linear in any.
Value loss_of(Graph graph, const std::vector<Value>& values, Random& random,
              DType dtype = DType::F64) {
  Value loss = full(graph, {}, 0, dtype);
  for (const Value& value : values) {
    if (!is_float(value.dtype())) continue;
    loss = loss + sum(sin(value * 0.3 + graph.constant(random.array(value.shape(), dtype))));
  }
  return loss;
}

Function function_of(const OpCase& each, DType dtype = DType::F64) {
  Example example;
  example.widest = dtype;
  add_outputs(each, dtype, false, example);
  example.graph.set_outputs({loss_of(example.graph, example.outputs, example.random, dtype)});
  return {example.graph, example.arguments};
}

/// Positions of inputs.
using Subset = std::vector<std::size_t>;

Subset float_inputs(const Function& function) {
  Subset all;
  for (std::size_t i = 0; i < function.point.size(); ++i) {
    if (is_float(function.point[i].dtype())) all.push_back(i);
  }
  return all;
}

std::vector<Variable> variables_of(const Function& function, const Subset& subset) {
  std::vector<Variable> variables;
  for (const std::size_t i : subset) variables.emplace_back(function.graph.inputs()[i]);
  return variables;
}

/// The function's jvp, at a random direction.
Function forward(const Function& function, const Subset& subset, Random& random) {
  Function result = {jvp(function.graph, variables_of(function, subset)), function.point};
  for (const std::size_t i : subset) {
    result.point.push_back(
        random.array(function.point[i].shape(), function.point[i].dtype(), -1, 1));
  }
  return result;
}

Function reverse(const Function& function, const Subset& subset) {
  Function result = {grad(function.graph, variables_of(function, subset)), function.point};
  result.point.push_back(Array::full({}, 1, function.graph.outputs()[0].dtype()));
  return result;
}

double central_difference(const Function& function, const Subset& subset,
                          std::span<const Array> direction) {
  constexpr double kStep = 1e-6;
  const auto loss_at = [&](double step) {
    Arrays point = function.point;
    for (std::size_t i = 0; i < subset.size(); ++i) {
      std::vector<double> moved = to_doubles(point[subset[i]]);
      for (std::size_t j = 0; j < moved.size(); ++j)
        moved[j] += step * direction[i].span<double>()[j];
      point[subset[i]] = Array(direction[i].shape(), moved);
    }
    return ops::evaluate(function.graph, point)[0].item<double>();
  };
  return (loss_at(kStep) - loss_at(-kStep)) / (2 * kStep);
}

/// Checks both modes along one random direction, and then, up to `order`, their own derivatives.
void check_derivatives(const Function& function, const Subset& subset, int order, Random& random) {
  Function tangent = forward(function, subset, random);
  Function gradient = reverse(function, subset);
  const std::span<const Array> direction = std::span(tangent.point).last(subset.size());
  const double expected = central_difference(function, subset, direction);
  const double tolerance = 1e-6 * std::max(1.0, std::abs(expected));

  EXPECT_NEAR(ops::evaluate(tangent.graph, tangent.point)[1].item<double>(), expected, tolerance);
  const Arrays gradients = ops::evaluate(gradient.graph, gradient.point);
  double projected = 0;
  for (std::size_t i = 0; i < subset.size(); ++i) {
    for (std::int64_t j = 0; j < gradients[i].size(); ++j) {
      projected += gradients[i].span<double>()[j] * direction[i].span<double>()[j];
    }
  }
  EXPECT_NEAR(projected, expected, tolerance);
  if (order == 1) return;

  tangent.graph.set_outputs({tangent.graph.outputs()[1]});
  gradient.graph.set_outputs({loss_of(gradient.graph, gradient.graph.outputs(), random)});
  for (const Function& derivative : {tangent, gradient}) {
    SCOPED_TRACE("second order");
    check_derivatives(derivative, float_inputs(derivative), order - 1, random);
  }
}

TEST(OpTable, DerivativesMatchFiniteDifferences) {
  Random random(2);
  for (const OpCase& each : op_cases()) {
    SCOPED_TRACE(each.name);
    const Function function = function_of(each);
    const Subset all = float_inputs(function);
    if (all.empty()) continue;
    check_derivatives(function, all, 2, random);
    // A case makes an application's operands in turn, and none has more than three. So these
    // subsets vary every combination of them while the others stay fixed.
    for (unsigned pattern = 1; pattern < 7; ++pattern) {
      Subset some;
      for (std::size_t i = 0; i < all.size(); ++i) {
        if ((pattern >> (i % 3) & 1) != 0) some.push_back(all[i]);
      }
      if (!some.empty()) check_derivatives(function, some, 1, random);
    }
  }
}

TEST_P(EveryOperation, HasASecondDerivativeThatCompiles) {
  Random random(3);
  for (const OpCase& each : op_cases()) {
    SCOPED_TRACE(each.name);
    const Function function = function_of(each, widest_float());
    const Subset all = float_inputs(function);
    if (all.empty()) continue;
    const Function second = forward(reverse(function, all), all, random);
    EXPECT_TRUE(all_close(run_in(session(), second.graph, second.point),
                          ops::evaluate(second.graph, second.point),
                          has(DType::F64) ? Tolerance{1e-11, 1e-11} : kInSingles));
  }
}

// Batching

constexpr std::int64_t kBatchSize = 2;

/// The members of a batch. Each is `point`, except at `varied`, where all but the first have the
/// elements rotated: that keeps them in the range which the case chose.
std::vector<Arrays> members_of(const Arrays& point, const Subset& varied) {
  std::vector<Arrays> members(kBatchSize, point);
  for (std::int64_t member = 1; member < kBatchSize; ++member) {
    for (const std::size_t i : varied) {
      const auto* const first = static_cast<const std::byte*>(point[i].data());
      std::vector<std::byte> bytes(first, first + point[i].size_bytes());
      if (bytes.empty()) continue;
      const std::int64_t shift = member % point[i].size() * size_bytes(point[i].dtype());
      std::rotate(bytes.begin(), bytes.begin() + shift, bytes.end());
      members[member][i] = Array::copy(point[i].type(), bytes);
      if (point[i].size() == 1 && point[i].dtype() == DType::F64) {
        members[member][i].mutable_span<double>()[0] += 0.01 * static_cast<double>(member);
      }
    }
  }
  return members;
}

/// Array `position` of every member, along a new first axis.
Array stacked(const std::vector<Arrays>& members, std::size_t position) {
  std::vector<std::byte> bytes;
  for (const Arrays& member : members) {
    const auto* const first = static_cast<const std::byte*>(member[position].data());
    bytes.insert(bytes.end(), first, first + member[position].size_bytes());
  }
  TensorType type = members[0][position].type();
  type.shape.insert(type.shape.begin(), std::ssize(members));
  return Array::copy(type, bytes);
}

Function batched(const Function& function, const Subset& subset) {
  const std::vector<Arrays> members = members_of(function.point, subset);
  Function result = {vmap(function.graph, variables_of(function, subset), kBatchSize),
                     function.point};
  for (const std::size_t i : subset) result.point[i] = stacked(members, i);
  return result;
}

Arrays looped(const Function& function, const Subset& subset) {
  std::vector<Arrays> results = members_of(function.point, subset);
  for (Arrays& member : results) member = ops::evaluate(function.graph, member);
  Arrays outputs;
  for (std::size_t i = 0; i < results[0].size(); ++i) outputs.push_back(stacked(results, i));
  return outputs;
}

/// The case's own outputs, in the first of a few dtypes that the operation takes.
Function applications_of(const OpCase& each) {
  for (const DType dtype : {DType::F64, DType::F32, DType::I64, DType::U32, DType::Bool}) {
    Example example;
    add_outputs(each, dtype, false, example);
    if (example.outputs.empty()) continue;
    example.graph.set_outputs(example.outputs);
    return {example.graph, example.arguments};
  }
  throw DTypeError(std::string(each.name) + " takes none of the dtypes that are batched");
}

/// The inputs whose position, modulo 3, is a bit of `pattern`.
Subset inputs_in(const Function& function, unsigned pattern) {
  Subset some;
  for (std::size_t i = 0; i < function.point.size(); ++i) {
    if ((pattern >> (i % 3) & 1) != 0) some.push_back(i);
  }
  return some;
}

constexpr unsigned kEveryInput = 7;
constexpr Tolerance kReordered = {.relative = 1e-11, .absolute = 1e-11};

TEST(OpTable, BatchesMatchALoop) {
  for (const OpCase& each : op_cases()) {
    SCOPED_TRACE(each.name);
    const Function function = applications_of(each);
    for (unsigned pattern = 1; pattern <= kEveryInput; ++pattern) {
      const Subset subset = inputs_in(function, pattern);
      const Function batch = batched(function, subset);
      EXPECT_TRUE(
          all_close(ops::evaluate(batch.graph, batch.point), looped(function, subset), kReordered))
          << "pattern " << pattern;
    }
  }
}

// Batching through the decomposition would lose the composite's own derivative.
TEST(OpTable, ACompositeWithADerivativeHasABatchRule) {
  for (const ir::OpDef* op : nn::composites()) {
    if (op->jvp == nullptr && op->joint_jvp == nullptr) continue;
    EXPECT_NE(op->batch, nullptr) << op->name;
  }
}

TEST_P(EveryOperation, HasABatchedGradientThatCompiles) {
  for (const OpCase& each : op_cases()) {
    SCOPED_TRACE(each.name);
    const Function function = function_of(each, widest_float());
    const Subset all = float_inputs(function);
    // Elementwise operations share one rule, and their kernels do not depend on it.
    if (all.empty() || each.apply_to_special_values) continue;
    const Function gradient = reverse(function, all);
    const Subset subset = inputs_in(function, kEveryInput);
    const Function batch = batched(gradient, subset);
    EXPECT_TRUE(all_close(run_in(session(), batch.graph, batch.point), looped(gradient, subset),
                          has(DType::F64) ? kReordered : kInSingles));
  }
}

ADJOIN_TEST_ON_DEVICES(EveryOperation);

}  // namespace
}  // namespace adjoin::test
