#include "support/op_cases.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/dtype_info.hpp"
#include "base/fail.hpp"
#include "ir/graph.hpp"
#include "nn/composites.hpp"
#include "ops/primitives.hpp"
#include "ops/windows.hpp"

namespace adjoin::test {

Value Example::input(const Array& array) {
  arguments.push_back(array);
  return graph.input("x" + std::to_string(arguments.size()), array.shape(), array.dtype());
}

Value Example::data(const Shape& shape, double low, double high) {
  return input(random.array(shape, dtype, low, high));
}

Value Example::indices(const Shape& shape, double low, double high) {
  return input(random.array(shape, DType::I64, low, high));
}

Value Example::mask(const Shape& shape) { return input(random.array(shape, DType::Bool)); }

namespace {

using std::int64_t;
using Values = std::vector<Value>;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr Tolerance kExact = {};
constexpr Tolerance kRounded = {.relative = 4};
constexpr Tolerance kFormula = {.relative = 8};
/// For formulas and sums, whose terms cancel.
constexpr Tolerance kSummed = {.relative = 16, .absolute = 64};

/// Rank 0, empty, shorter than any vector, and several vectors with a remainder.
const std::vector<Shape> kShapes = {{}, {2, 0}, {3}, {7, 11}};

std::vector<double> special_values(DType dtype) {
  if (dtype == DType::Bool) return {0, 1};
  // An infinity becomes an integer type's limit.
  if (is_integer(dtype))
    return {0, 1, -1, 2, -2, 3, 7, -9, 63, 64, 127, 4e9, kInfinity, -kInfinity};
  return {0,   -0.0, 1,    -1,    0.5,    -0.5,  1.5,       2,          -2.5,
          3,   -3,   1e-7, 1e-40, 1e-310, 20,    -87,       95,         -104,
          300, 7e4,  3e9,  -1e19, 3e38,   1e300, kInfinity, -kInfinity, std::nan("")};
}

/// Inputs that hold, between them, every combination of special values.
Values special_operands(Example& example, int arity) {
  const std::vector<double> special = special_values(example.dtype);
  const std::size_t count = special.size();
  Values operands;
  for (int operand = 0; operand < arity; ++operand) {
    std::vector<double> values(count * count);
    for (std::size_t i = 0; i < values.size(); ++i) {
      values[i] = special[operand == 0 ? i % count : i / count];
    }
    operands.push_back(example.input(array_of({std::ssize(values)}, values, example.dtype)));
  }
  return operands;
}

OpCase elementwise(std::string_view name, int arity,
                   const std::function<Value(const Values&)>& function, Tolerance epsilons,
                   double low = -3) {
  const auto apply = [=](Example& example) {
    Values results;
    for (const Shape& shape : kShapes) {
      Values operands(arity);
      for (Value& operand : operands) operand = example.data(shape, low);
      results.push_back(function(operands));
    }
    return results;
  };
  return {name, apply, [=](Example& example) { return function(special_operands(example, arity)); },
          epsilons};
}

const ir::OpDef& find_op(std::string_view name) {
  for (const auto table : {ops::primitives(), nn::composites()}) {
    const auto found = std::ranges::find(table, name, &ir::OpDef::name);
    if (found != table.end()) return **found;
  }
  fail<ArgumentError>("no operation is called {}", name);
}

/// An elementwise operation without attributes. Its random operands start at `low`.
OpCase plain(std::string_view name, int arity, Tolerance epsilons = kExact, double low = -3) {
  const auto function = [name](const Values& x) { return ir::apply(find_op(name), x); };
  return elementwise(name, arity, function, epsilons, low);
}

OpCase activation(std::string_view name, const std::function<Value(const Value&)>& function) {
  return elementwise(name, 1, [=](const Values& x) { return function(x[0]); },
                     {.relative = 8, .absolute = 8});
}

/// A function whose operand lies between -1 and 1.
OpCase within_unit(std::string_view name, Value (*function)(const Value&)) {
  return elementwise(name, 1, [=](const Values& x) { return function(x[0] * 0.25); }, kFormula);
}

OpCase running(std::string_view name) {
  const auto apply = [name](Example& e) {
    const auto along = [&](const Shape& shape, int64_t axis) {
      return ir::apply(find_op(name), {e.data(shape, -1.3, 1.3)}, {{"axis", axis}});
    };
    return Values{along({1}, 0), along({3, 11}, 1), along({5, 8}, 0), along({2, 0}, 1)};
  };
  return {name, apply};
}

/// Each pass needs the order that the one before it leaves.
Values merge_cases(Example& e) {
  if (e.dtype != DType::I64) throw DTypeError("expected i64");
  return {argsort(e.data({2, 21})), argsort(astype(e.data({5}), DType::I32))};
}

Values convert_cases(Example& example) {
  Values results;
  // Finite differences cannot see through a float that is rounded coarsely.
  for (const Shape& shape : kShapes) results.push_back(astype(example.data(shape), DType::I32));
  results.push_back(astype(example.data({9}), example.widest));
  return results;
}

Value convert_to_every_dtype(Example& example) {
  const Value x = special_operands(example, 1)[0][Slice{0, 37}];
  for (const DTypeInfo& info : all_dtypes()) {
    if (info.dtype <= example.widest) example.outputs.push_back(astype(x, info.dtype));
  }
  return x;
}

Value to_bits(const Values& x) {
  const auto bits = std::ranges::find_if(all_dtypes(), [&](const DTypeInfo& info) {
    return info.kind == DTypeKind::Unsigned && size_bytes(info.dtype) == size_bytes(x[0].dtype());
  });
  return bitcast(x[0], bits->dtype);
}

OpCase reduction(std::string_view name, Tolerance epsilons) {
  const auto apply = [name](Example& e) {
    const auto reduce = [&](const Shape& shape, const Axes& axes) {
      return ir::apply(find_op(name), {e.data(shape)}, {{"axes", axes}});
    };
    return Values{reduce({3}, {0}),          reduce({3, 37}, {1}),   reduce({5, 19}, {0}),
                  reduce({3, 2, 9}, {0, 2}), reduce({3, 1, 2}, {1}), reduce({0, 3}, {1})};
  };
  return {name, apply, nullptr, epsilons};
}

OpCase along_rows(std::string_view name,
                  const std::function<Value(const Value&, int64_t)>& function) {
  const auto apply = [=](Example& e) {
    return Values{function(e.data({3}), 0), function(e.data({3, 37}), 1),
                  function(e.data({2, 5, 9}), 1), function(e.data({2, 1}), 1),
                  function(e.data({0, 3}), 1)};
  };
  return {name, apply, nullptr, kSummed};
}

Values pad_cases(Example& e) {
  const auto pad = [&](const Shape& shape, const Axes& low, const Axes& high,
                       const Axes& interior) {
    return ir::apply(ops::kPad, {e.data(shape), e.data({})},
                     {{"low", low}, {"high", high}, {"interior", interior}});
  };
  return {pad({3, 19}, {1, 2}, {0, 3}, {0, 0}), pad({3, 5}, {0, 1}, {2, 0}, {1, 2}),
          pad({0}, {2}, {1}, {0})};
}

Values gather_cases(Example& e) {
  const auto gather = [&](const Shape& shape, const Shape& indices, int64_t axis) {
    return ir::apply(ops::kGather, {e.data(shape), e.indices(indices, -2, 7)}, {{"axis", axis}});
  };
  return {gather({5, 19}, {2, 3}, 0), gather({3, 6}, {19}, 1), gather({5}, {}, 0),
          gather({5, 2}, {0}, 0)};
}

Values scatter_cases(Example& e) {
  const auto scatter = [&](const Shape& base, const Shape& indices, const Shape& updates,
                           int64_t axis) {
    return ir::apply(ops::kScatterAdd, {e.data(base), e.indices(indices, -2, 7), e.data(updates)},
                     {{"axis", axis}});
  };
  return {scatter({5, 19}, {2, 3}, {2, 3, 19}, 0), scatter({3, 6}, {19}, {3, 19}, 1),
          scatter({5}, {}, {}, 0), scatter({5, 2}, {0}, {0, 2}, 0)};
}

Values scatter_set_cases(Example& e) {
  const auto scatter = [&](const Shape& base, int64_t count, int64_t axis) {
    Shape updates = base;
    updates[axis] = count;
    const Value start = minimum(maximum(e.indices({}, -2, 7), 0), base[axis] - count);
    const Value indices = start + arange(start.graph(), count);
    return ir::apply(ops::kScatterSet, {e.data(base), indices, e.data(updates)}, {{"axis", axis}});
  };
  return {scatter({5, 19}, 2, 0), scatter({3, 24}, 19, 1), scatter({5}, 1, 0),
          scatter({5, 2}, 0, 0)};
}

Values dot_cases(Example& e) {
  const auto dot = [&](const Shape& a, const Shape& b) {
    return ir::apply(ops::kDot, {e.data(a, -1, 1), e.data(b, -1, 1)});
  };
  return {dot({7, 5}, {5, 19}), dot({2, 3, 9}, {2, 9, 3}), dot({1, 17}, {17, 1}),
          dot({3, 1}, {1, 2}),  dot({2, 0}, {0, 3}),       dot({0, 2}, {2, 3})};
}

Values attention_cases(Example& e) {
  const auto attend = [&](int64_t queries, int64_t keys, const nn::AttentionOptions& options) {
    const Values x = {e.data({2, 2, queries, 3}, -1, 1), e.data({2, 2, keys, 3}, -1, 1),
                      e.data({2, 2, keys, 5})};
    return nn::attention(x[0], x[1], x[2], options);
  };
  return {attend(3, 19, {.bias = e.data({2, 1, 1, 19})}),
          attend(9, 3, {.mask = e.mask({9, 3}), .causal = true}),
          attend(7, 4, {.window = 1, .scale = 0.7}), attend(2, 0, {})};
}

/// Applies one of attention's derivatives to grouped heads with a bias, a mask and a window.
Values attention_derivative(Example& e, std::string_view name) {
  if (e.dtype != DType::F32 && e.dtype != DType::F64) throw DTypeError("expected f32 or f64");
  Values operands = {e.data({1, 2, 5, 3}, -1, 1), e.data({1, 1, 7, 3}, -1, 1), e.data({1, 1, 7, 2}),
                     e.data({1, 2, 5, 7}), e.mask({1, 2, 5, 7})};
  const bool is_tangent = name == "attention_tangent";
  for (int i = 0; is_tangent && i < 4; ++i) operands.push_back(e.data(operands[i].shape()));
  if (!is_tangent) operands.push_back(e.data({1, 2, 5, 2}));
  const ir::Attributes shared = {{"scale", 0.7},           {"before", int64_t{2}},
                                 {"after", int64_t{3}},    {"has_bias", int64_t{1}},
                                 {"has_mask", int64_t{1}}, {"has_offset", int64_t{0}}};
  return {ir::apply(find_op(name), operands,
                    is_tangent ? shared.with("varying", Axes{0, 1, 2, 3}) : shared)};
}

Values selective_scan_cases(Example& e) {
  const auto scan = [&](int64_t length, Shape shared, const nn::RecurrenceOptions& options) {
    shared.insert(shared.begin(), {2, length});
    const Values x = {e.data({2, length, 4}, -1, 1), e.data({2, length, 4}, 0, 1),
                      e.data({4, 3}, -2, 0), e.data(shared, -1, 1), e.data(shared, -1, 1)};
    return nn::selective_scan(x[0], x[1], x[2], x[3], x[4], options);
  };
  const auto [y, state] = scan(3, {2, 3}, {e.data({2, 4, 3}), e.mask({2, 3})});
  return {y, state, scan(0, {3}, {e.data({2, 4, 3})}).state};
}

Values delta_rule_cases(Example& e) {
  const Values x = {e.data({2, 3, 1, 3}, -1, 1), e.data({2, 3, 1, 3}, -0.5, 0.5),
                    e.data({2, 3, 1, 2}, -1, 1), e.data({2, 3, 1}, -1, 0),
                    e.data({2, 3, 1}, 0, 1),     e.data({2, 1, 3, 2}, -1, 1)};
  const auto [y, state] =
      nn::gated_delta_rule(x[0], x[1], x[2], x[3], x[4], {x[5], e.mask({2, 3})});
  return {y, state};
}

/// Applies one of the selective scan's derivatives to two groups of channels, with resets.
Values selective_scan_derivative(Example& e, std::string_view name) {
  if (e.dtype != DType::F32 && e.dtype != DType::F64) throw DTypeError("expected f32 or f64");
  Values operands = {e.data({1, 3, 4}, -1, 1),
                     e.data({1, 3, 4}, 0, 1),
                     e.data({1, 4, 3}, -2, 0),
                     e.data({1, 3, 2, 3}, -1, 1),
                     e.data({1, 3, 2, 3}, -1, 1),
                     e.data({1, 4, 3}, -1, 1),
                     e.mask({1, 3})};
  const bool is_tangent = name == "selective_scan_tangent";
  const Axes varying = is_tangent ? Axes{0, 1, 2, 3, 4, 5} : Axes{0, 5};
  for (const int64_t i : varying) operands.push_back(e.data(operands[i].shape(), -1, 1));
  const ir::Attributes shared = {{"has_resets", int64_t{1}}};
  return ir::apply_all(find_op(name), operands,
                       is_tangent ? shared.with("varying", varying) : shared);
}

std::vector<OpCase> elementwise_cases() {
  return {
      {"convert", convert_cases, convert_to_every_dtype},
      plain("negative", 1),
      plain("abs", 1),
      plain("sign", 1),
      plain("sqrt", 1, kExact, 0.1),
      plain("exp", 1, kRounded),
      plain("expm1", 1, kRounded),
      plain("log", 1, kRounded, 0.1),
      plain("log1p", 1, kRounded, -0.9),
      plain("sin", 1, kRounded),
      plain("cos", 1, kRounded),
      plain("tanh", 1, kRounded),
      plain("erf", 1, kRounded),
      plain("atan2", 2, kRounded),
      elementwise(
          "tan", 1, [](const Values& x) { return tan(x[0] * 0.4); }, kFormula),
      within_unit("asin", asin),
      within_unit("acos", acos),
      within_unit("atanh", atanh),
      plain("atan", 1, kFormula),
      plain("sinh", 1, kFormula),
      plain("cosh", 1, kFormula),
      plain("asinh", 1, kFormula),
      plain("acosh", 1, kFormula, 1.1),
      plain("log2", 1, kFormula, 0.1),
      plain("log10", 1, kFormula, 0.1),
      plain("logaddexp", 2, kSummed),
      plain("hypot", 2),
      plain("floor", 1),
      plain("ceil", 1),
      plain("round", 1),
      plain("logical_not", 1),
      plain("add", 2),
      plain("subtract", 2),
      plain("multiply", 2),
      plain("multiply_or_zero", 2),
      plain("divide", 2, kExact, 0.3),
      plain("floor_divide", 2),
      plain("remainder", 2),
      plain("pow", 2, kRounded, 0.1),
      plain("maximum", 2),
      plain("minimum", 2),
      plain("equal", 2),
      plain("not_equal", 2),
      plain("less", 2),
      plain("less_equal", 2),
      plain("logical_and", 2),
      plain("logical_or", 2),
      plain("bitwise_and", 2),
      plain("bitwise_or", 2),
      plain("bitwise_xor", 2),
      plain("bitwise_left_shift", 2),
      plain("bitwise_right_shift", 2),
      elementwise("bitcast", 1, to_bits, kExact),
      elementwise(
          "select", 2, [](const Values& x) { return where(x[0] < x[1], x[0], x[1]); }, kExact),
      {"check_index",
       [](Example& e) {
         return Values{
             ir::apply(ops::kCheckIndex, {e.indices({37}, -5, 4), e.indices({37}, 5, 9)})};
       }},
      plain("relu", 1),
      activation("gelu", [](const Value& x) { return nn::gelu(x); }),
      activation("gelu_tanh", [](const Value& x) { return nn::gelu(x, true); }),
      activation("sigmoid", nn::sigmoid),
      activation("silu", nn::silu),
      activation("softplus", nn::softplus),
  };
}

/// A function of complex numbers, as one of their parts.
OpCase in_parts(std::string_view name, const Shape& shape, Value (*function)(const Value&)) {
  const auto apply = [=](Example& e) {
    if (e.dtype != DType::F32 && e.dtype != DType::F64) throw DTypeError("expected f32 or f64");
    const Value first = e.data(shape, -1, 1);
    const Value result = function(make_complex(first, e.data(shape, -1, 1)));
    return Values{real(result), imag(result)};
  };
  return {name, apply, nullptr, kSummed};
}

std::vector<OpCase> complex_cases() {
  return {
      in_parts("make_complex", {}, [](const Value& z) { return z * z; }),
      in_parts("real", {3}, [](const Value& z) { return exp(z) / (z + 3); }),
      in_parts("imag", {2, 3}, [](const Value& z) { return matmul(z, conj(z[0])); }),
      in_parts("fft", {2, 6}, [](const Value& z) { return fft::ifftn(z); }),
      in_parts("rfft", {6},
               [](const Value& z) {
                 return concat({fft::rfft(real(z)), fft::rfft(imag(z), {.n = 5})});
               }),
      in_parts("irfft", {4},
               [](const Value& z) { return concat({fft::irfft(z), fft::irfft(z, {.n = 5})}); }),
  };
}

std::vector<OpCase> structured_cases() {
  return {
      {"iota",
       [](Example& e) {
         return Values{arange(e.graph, 3, e.dtype), arange(e.graph, 77, e.dtype),
                       arange(e.graph, 0, e.dtype)};
       }},
      {"broadcast",
       [](Example& e) {
         return Values{broadcast_to(e.data({}), {19}), broadcast_to(e.data({3, 1}), {2, 3, 9}),
                       broadcast_to(e.data({19}), {3, 19}), broadcast_to(e.data({1}), {0})};
       }},
      {"reshape",
       [](Example& e) {
         return Values{reshape(e.data({3, 14}), {7, 6}), reshape(e.data({1}), {}),
                       reshape(e.data({0, 2}), {3, 0})};
       }},
      {"transpose",
       [](Example& e) {
         return Values{matrix_transpose(e.data({9, 19})),
                       permute_dims(e.data({2, 3, 5}), {2, 0, 1}),
                       matrix_transpose(e.data({0, 2}))};
       }},
      {"slice",
       [](Example& e) {
         return Values{slice(e.data({4, 23}), {{1, 3}, {2, 21}}), flip(e.data({37}), {0}),
                       slice(e.data({5, 40}), {{4, 0, -2}, {1, 39, 3}}), e.data({3})[Slice{2, 2}]};
       }},
      {"windows",
       [](Example& e) {
         return Values{ops::Windows{1, 3}.over(e.data({2, 23})),
                       ops::Windows{0, 2, 3, 2}.over(e.data({10, 19})),
                       ops::Windows{0, 9, 2}.over(e.data({14})),
                       ops::Windows{1, 2}.over(e.data({0, 3}))};
       }},
      {"pad", pad_cases},
      {"concat",
       [](Example& e) {
         return Values{concat({e.data({2, 3}), e.data({2, 0}), e.data({2, 19})}, 1),
                       concat({e.data({1, 19}), e.data({3, 19})}, 0)};
       }},
      {"gather", gather_cases},
      {"scatter_set", scatter_set_cases},
      {"scatter_add", scatter_cases, nullptr, kSummed},
      reduction("reduce_sum", kSummed),
      reduction("reduce_max", kExact),
      reduction("reduce_min", kExact),
      running("cumulative_sum"),
      running("cumulative_prod"),
      {"merge_runs", merge_cases},
      {"dot", dot_cases, nullptr, kSummed},
      {"barrier",
       [](Example& e) { return barrier({e.data({}), flip(e.data({19}), {0}), e.data({0})}); }},
      {"callback",
       [](Example& e) {
         const Value x = flip(e.data({19}), {0});
         debug::callback([](std::span<const Array> seen) { EXPECT_EQ(seen[0].size(), 19); }, {x});
         return Values{x};
       }},
      {"scan",
       [](Example& e) {
         const Value factor = e.data({3}, -1, 1);
         const auto step = [&](const Values& carry, const Values& x) {
           return ScanResult{{(carry[0] * factor) + x[0]}, {carry[0] * x[0]}};
         };
         const ScanResult result = scan(step, {e.data({3})}, {e.data({4, 3})});
         return Values{result.carry[0], result.ys[0]};
       }},
      {"while_loop",
       [](Example& e) {
         const Value factor = e.data({3}, -1, 1);
         const auto step = [&](const Value&, const Values& x) { return Values{x[0] * factor}; };
         return fori_loop(0, e.indices({}, 1, 4), step, {e.data({3})}, {.max_steps = 3});
       }},
      {"cond",
       [](Example& e) {
         const Value y = e.data({3});
         return cond(
             e.mask({}), [&](const Value& x) { return x * y; },
             [](const Value& x) { return x + x; }, {e.data({3})});
       }},
      along_rows("softmax", nn::softmax),
      along_rows("log_softmax", nn::log_softmax),
      along_rows("logsumexp", [](const Value& x, int64_t axis) { return nn::logsumexp(x, axis); }),
      along_rows("masked_softmax",
                 [](const Value& x, int64_t axis) {
                   return ir::apply(find_op("masked_softmax"), {x}, {{"axis", axis}});
                 }),
      along_rows("layer_norm",
                 [](const Value& x, int64_t) { return nn::layer_norm(x, {}, {}, 0.1); }),
      along_rows("rms_norm", [](const Value& x, int64_t) { return nn::rms_norm(x, {}, 0.1); }),
      {"attention", attention_cases, nullptr, kSummed},
      {"attention_tangent", [](Example& e) { return attention_derivative(e, "attention_tangent"); },
       nullptr, kSummed},
      {"attention_gradient",
       [](Example& e) { return attention_derivative(e, "attention_gradient"); }, nullptr, kSummed},
      {"gated_delta_rule", delta_rule_cases, nullptr, kSummed},
      {"selective_scan", selective_scan_cases, nullptr, kSummed},
      {"selective_scan_tangent",
       [](Example& e) { return selective_scan_derivative(e, "selective_scan_tangent"); }, nullptr,
       kSummed},
      {"selective_scan_gradient",
       [](Example& e) { return selective_scan_derivative(e, "selective_scan_gradient"); }, nullptr,
       kSummed},
  };
}

}  // namespace

const std::vector<OpCase>& op_cases() {
  static const std::vector<OpCase> cases = [] {
    std::vector<OpCase> all = elementwise_cases();
    for (OpCase& each : complex_cases()) all.push_back(std::move(each));
    for (OpCase& each : structured_cases()) all.push_back(std::move(each));
    return all;
  }();
  return cases;
}

}  // namespace adjoin::test
