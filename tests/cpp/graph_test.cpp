// Building graphs: structure, types, errors, captures and effects. Nothing here is compiled.

#include <cmath>
#include <limits>

#include "ir/rewrite.hpp"
#include "ops/evaluator.hpp"
#include "ops/primitives.hpp"
#include "support/devices.hpp"

namespace adjoin::test {
namespace {

using enum DType;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr std::int64_t kLargest = std::numeric_limits<std::int64_t>::max();
constexpr std::int64_t kSmallest = std::numeric_limits<std::int64_t>::min();

/// Evaluates a value of a graph that has no inputs.
Array value_of(const Value& value) {
  Graph graph = value.graph();
  graph.set_outputs({value});
  verify(graph);
  return ops::evaluate(graph, {})[0];
}

/// The message of the `Expected` that `action` throws.
template <class Expected>
std::string message_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Expected& error) {
    return error.what();
  }
  return "nothing was thrown";
}

TEST(Halves, RoundToNearestEvenAndReadBackExactly) {
  EXPECT_EQ(Float16::from(1 + 0x1p-11).bits, 0x3C00);
  EXPECT_EQ(Float16::from(1 + 0x1p-11 + 0x1p-40).bits, 0x3C01);  // Through f32 it would tie.
  EXPECT_EQ(Float16::from(65520).bits, 0x7C00);
  EXPECT_EQ(Float16::from(0x1p-25).bits, 0);
  EXPECT_EQ(BFloat16::from(1 + (3 * 0x1p-8)).bits, 0x3F82);
  for (std::uint16_t bits = 0; bits <= 0x7C00; ++bits) {
    ASSERT_EQ(Float16::from(static_cast<float>(Float16{bits})).bits, bits);
    ASSERT_EQ(BFloat16::from(static_cast<float>(BFloat16{bits})).bits, bits);
  }
}

TEST(Arrays, CopyAnyStridesAndRefuseWrongReads) {
  const std::vector<float> values{0, 1, 2, 3, 4, 5};
  const std::vector<std::int64_t> strides{-4, 12};
  const Array turned = Array::copy_strided({{3, 2}, F32}, &values[2], strides);
  EXPECT_TRUE(has_values(turned, {2, 5, 1, 4, 0, 3}));
  EXPECT_THROW(turned.span<double>(), DTypeError);
  EXPECT_THROW(turned.item<float>(), ShapeError);
  EXPECT_THROW(Array({4}, values), ShapeError);
  EXPECT_THROW(Array::empty({1 << 30, 1 << 30}), ShapeError);
}

TEST(Graphs, InternEqualNodes) {
  Graph graph;
  const Value x = graph.input("x", {3});
  EXPECT_TRUE(exp(x * 2).is(exp(x * 2.0)));
  EXPECT_FALSE((x * 0.0).is(x * -0.0));
  EXPECT_FALSE(x.is(graph.input("y", {3})));
  EXPECT_FALSE(barrier({x})[0].is(barrier({x})[0]));
  EXPECT_FALSE(exp(barrier({x})[0]).is(exp(x)));
}

TEST(Graphs, ValuesKeepTheirGraphAndTheirTypeAlive) {
  Value x = Graph().input("x", {3});
  const Shape& shape = x.shape();
  const std::string_view name = x.name();
  for (int i = 0; i < 1000; ++i) x = sin(x) + x.graph().input(std::to_string(i), {3});
  EXPECT_EQ(shape, Shape{3});
  EXPECT_EQ(name, "x");
}

TEST(Graphs, ConstantsCopyBorrowedArrays) {
  std::vector<float> values(1000, 1);
  Graph graph;
  const Value first = graph.constant(Array::borrow({1000}, std::span(values)));
  values[0] = 5;
  const Value second = graph.constant(Array::borrow({1000}, std::span(values)));
  EXPECT_TRUE(has_values(value_of(stack({first[0], second[0]})), {1, 5}));
}

TEST(Graphs, PrintNodesWithNamesEscaped) {
  Graph graph("a\"b");
  const Value x = graph.input("x\n", {2, 3}, F64);
  graph.set_source("layer\\1");
  graph.set_outputs({sum(x, {.axes = Axes{-1}}), graph.constant(Array({}, {0.1}))});
  EXPECT_EQ(to_string(graph), R"(graph "a\"b" {
  %0: f64[2, 3] = input("x\x0a")
  %1: f64[2] = reduce_sum(%0, axes=[1]) at "layer\\1"
  %2: f64[] = constant(value={0.1}) at "layer\\1"
  return %1, %2
}
)");
  EXPECT_EQ(graph.nodes()[1].op, "reduce_sum");
  EXPECT_EQ(graph.nodes()[1].source, "layer\\1");
  EXPECT_TRUE(graph.nodes()[1].operands[0].is(x));
}

TEST(Graphs, ErrorsNameTheOperationTheTypesAndTheSource) {
  Graph graph;
  const Value a = graph.input("a", {2, 3});
  const Value b = graph.param("b", {4, 5});
  graph.set_source("block");
  EXPECT_EQ(message_of<ShapeError>([&] { matmul(a, b); }),
            "matmul: inner extents must agree, got f32[2, 3] and f32[4, 5] (at \"block\")");
  EXPECT_EQ(
      message_of<ShapeError>([&] { add(a, b); }),
      "add: expected shapes that broadcast together, got f32[2, 3] and f32[4, 5] (at \"block\")");
  EXPECT_EQ(
      message_of<ShapeError>([&] { reshape(a, {4, -1}); }),
      "reshape: expected a shape for the 6 elements of f32[2, 3], got [4, -1] (at \"block\")");
  EXPECT_EQ(message_of<DTypeError>([&] { add(astype(a, U8), 256); }),
            "add: the integer 256 does not fit in u8 (at \"block\")");
  graph.set_outputs({a + 1});
  verify(graph);
}

TEST(Graphs, RefuseBadArguments) {
  Graph graph;
  const Value x = graph.input("x", {2, 3});
  const Value stranger = Graph("other").input("x", {2, 3});
  EXPECT_THROW(graph.param("x", {1}), BindingError);
  EXPECT_THROW(graph.input("", {1}), ArgumentError);
  EXPECT_THROW(graph.input("y", {-1}), ShapeError);
  EXPECT_EQ(graph.input("y", {1}).name(), "y");
  EXPECT_THROW(x + stranger, GraphError);
  EXPECT_THROW(graph.set_outputs({stranger}), GraphError);
  EXPECT_THROW(x + Value(), GraphError);
  EXPECT_THROW(add(1, 2), ArgumentError);
  EXPECT_THROW(-(x > 0), DTypeError);
  EXPECT_THROW(x[2], IndexError);
  EXPECT_THROW(x[Slice{.step = 0}], ArgumentError);
  EXPECT_THROW(sum(x, {.axes = Axes{1, -1}}), ShapeError);
  EXPECT_THROW(sum(x, {.axes = Axes{2}}), ShapeError);
  EXPECT_THROW(max(x[Slice{.stop = 0}]), ShapeError);
  EXPECT_THROW(permute_dims(x, {0, 0}), ShapeError);
  EXPECT_THROW(squeeze(x, {0}), ShapeError);
  EXPECT_THROW(broadcast_to(x, {3}), ShapeError);
  EXPECT_THROW(reshape(x, {-1, -1}), ShapeError);
  EXPECT_THROW(concat({x, matrix_transpose(x)}), ShapeError);
  EXPECT_THROW(pad(x, {{0, 0}, {-1, 0}}), ShapeError);
  EXPECT_THROW(pad(x, {{0, 0}, {kLargest, kLargest}}), ShapeError);
  EXPECT_THROW(take(x, x), DTypeError);
}

TEST(Subgraphs, CaptureThroughEveryLevelOnce) {
  Graph outer;
  const Value w = outer.constant(array_of({2}, {3, 4}));
  Graph middle = outer.subgraph("middle");
  Graph inner = middle.subgraph("inner");
  const Value x = inner.input("x", {2});
  inner.set_outputs({(x * w) + w});
  ASSERT_EQ(inner.captures().size(), 1);
  ASSERT_EQ(middle.captures().size(), 1);
  EXPECT_TRUE(middle.captures()[0].is(w));
  verify(inner);

  EXPECT_TRUE(has_values(value_of(outer.call(inner, std::vector{w})[0]), {12, 20}));
  EXPECT_THROW(outer.set_outputs({x}), GraphError);
  EXPECT_THROW(x + middle.subgraph("sibling").input("y", {2}), GraphError);
  Graph unrelated;
  const std::vector arguments{unrelated.input("z", {2})};
  EXPECT_THROW(unrelated.call(inner, arguments), GraphError);
}

TEST(Subgraphs, CallChecksItsArguments) {
  Graph callee;
  const Value w = callee.param("w", {2});
  callee.set_outputs({callee.input("x", {2}) - w});
  Graph caller;
  const Value a = caller.constant(array_of({2}, {5, 7}));
  EXPECT_TRUE(has_values(value_of(caller.call(callee, std::vector{a, ones_like(a)})[0]), {4, 6}));
  EXPECT_THROW(caller.call(callee, std::vector{a}), BindingError);
  EXPECT_THROW(caller.call(callee, std::vector{a, a[0]}), ShapeError);
  EXPECT_THROW(caller.call(callee, std::vector{a, astype(a, F64)}), DTypeError);
}

TEST(Rewriting, DropsDeadNodesButKeepsEveryEffectInOrder) {
  Graph graph;
  const Value x = graph.input("x", {});
  std::vector<double> seen;
  const auto record = [&](std::span<const Array> values) {
    seen.push_back(values[0].item<float>());
  };
  for (const Value& value : {x + 1, x, x}) debug::callback(record, {value});
  exp(x);
  const Graph copy = ir::rewrite(graph, nullptr);
  EXPECT_EQ(ir::node_count(copy), ir::node_count(graph) - 1);
  ops::evaluate(copy, std::vector{array_of({}, {2})});
  EXPECT_EQ(seen, (std::vector<double>{3, 2, 2}));
}

TEST(Rewriting, PassesTagsThroughDecompositions) {
  Graph graph;
  const Value x = graph.input("x", {4});
  graph.set_source("head");
  graph.set_outputs({nn::softmax(x)});
  const Graph expanded = ir::rewrite(graph, [](const Graph&, ir::NodeId, const ir::Call& call) {
    return ir::Replacement(ir::decompose(call));
  });
  const ir::Tags& tags = ir::node_of(expanded.outputs()[0]).tags;
  const ir::OpDef* softmax = ir::node_of(graph.outputs()[0]).op;
  EXPECT_EQ(*tags.source, "head");
  EXPECT_EQ(tags.composite, softmax);
  EXPECT_EQ(tags.precision_class, softmax->precision_class);
}

TEST(Promotion, FollowsJaxWithWideTypesOn) {
  Graph graph;
  const auto of = [&](DType dtype) { return full(graph, {2}, 1, dtype); };
  const std::vector<std::pair<Value, DType>> cases{{of(I64) * of(F32), F32},
                                                   {of(U8) + of(I8), I16},
                                                   {of(U64) + of(I8), F64},
                                                   {of(F16) + of(BF16), F32},
                                                   {of(Bool) + of(U16), U16},
                                                   {of(F16) * 0.1, F16},
                                                   {of(I8) + 1, I8},
                                                   {of(I8) * 0.5, F64},
                                                   {of(Bool) + 1, I64},
                                                   {of(I32) / of(I32), F32},
                                                   {of(I64) / 2, F64},
                                                   {of(U8) / 1000, F32},
                                                   {sqrt(of(I16)), F32},
                                                   {sum(of(Bool)), I64},
                                                   {sum(of(U8)), U64},
                                                   {mean(of(I64)), F64},
                                                   {max(of(Bool)), Bool},
                                                   {floor(of(I8)), I8},
                                                   {concat({of(U64), of(I8), of(F32)}), F32}};
  for (std::size_t i = 0; i < cases.size(); ++i) {
    EXPECT_EQ(to_string(cases[i].first.dtype()), to_string(cases[i].second)) << "case " << i;
  }
}

TEST(Promotion, ScalarsKeepTheirDigits) {
  const Graph graph;
  EXPECT_EQ(value_of(full(graph, {}, 1, F64) * 0.1).item<double>(), 0.1);
  EXPECT_EQ(value_of(full(graph, {}, 0, I64) + kLargest).item<std::int64_t>(), kLargest);
  EXPECT_EQ(value_of(full(graph, {}, 0, U64) + ~0ULL).item<std::uint64_t>(), ~0ULL);
}

TEST(Promotion, WorkOnWeakValuesStaysWeak) {
  Graph graph;
  const Value singles = graph.input("singles", {2}, F32);
  const Value integers = graph.input("integers", {2}, I32);
  const Value scaled = integers * 0.5;
  const Value chosen = where(singles > 0, 1.0, 0.0);
  for (const Value& weak : {scaled, chosen, exp(scaled) + 1, pow(scaled, 3), tan(flip(chosen, {0})),
                            sqrt(where(singles > 0, 1, 4)), scaled * integers, scaled / chosen}) {
    EXPECT_EQ(weak.dtype(), F64);
    EXPECT_EQ((weak * singles).dtype(), F32);
    EXPECT_EQ(concat({weak, singles}).dtype(), F32);
    EXPECT_EQ(matmul(singles, weak).dtype(), F32);
    EXPECT_EQ((astype(weak, F64) * singles).dtype(), F64);
    EXPECT_FALSE((weak + astype(singles, F64)).is_weak());
  }
  EXPECT_EQ((where(singles > 0, 1, 0) + integers).dtype(), I32);
}

TEST(Operations, SliceAsPythonDoes) {
  const Value x = arange(Graph(), 5);
  const std::vector<std::pair<Slice, std::vector<double>>> cases{
      {{1, -1}, {1, 2, 3}},       {{-99, 99, 2}, {0, 2, 4}},
      {{.step = -2}, {4, 2, 0}},  {{3, 0, -1}, {3, 2, 1}},
      {{1, -99, -1}, {1, 0}},     {{4, 2}, {}},
      {{-99, {}, -1}, {}},        {{.step = kLargest}, {0}},
      {{.step = kSmallest}, {4}}, {{kSmallest, kLargest, 3}, {0, 3}}};
  for (const auto& [range, expected] : cases) EXPECT_TRUE(has_values(value_of(x[range]), expected));
  EXPECT_EQ(x[-1].rank(), 0);
  EXPECT_TRUE(has_values(value_of(x[-1]), {4}));
}

TEST(Operations, TakeHandlesIndicesOutOfRange) {
  Graph graph;
  const Value x = graph.constant(array_of({3}, {10, 20, 30}));
  const Value indices = graph.constant(array_of({4}, {-1, 3, -4, 1}, I8));
  EXPECT_THROW(value_of(take(x, indices)), IndexError);
  EXPECT_THROW(value_of(take(x, full(graph, {}, ~0ULL, U64))), IndexError);
  EXPECT_TRUE(has_values(value_of(take(x, indices, 0, IndexMode::Clamp)), {30, 30, 10, 20}));
  EXPECT_TRUE(has_values(value_of(take(x, indices, 0, IndexMode::Fill)), {30, 0, 0, 20}));
  EXPECT_THROW(take(x[Slice{.stop = 0}], indices), IndexError);
}

TEST(Operations, DivideAsNumPyDoes) {
  Graph graph;
  for (const DType dtype : {I8, I64, F16, F64}) {
    const Value a = graph.constant(array_of({3}, {-9, 9, -9}, dtype));
    const Value b = graph.constant(array_of({3}, {4, -4, -4}, dtype));
    EXPECT_TRUE(has_values(value_of(floor_divide(a, b)), {-3, -3, 2}));
    EXPECT_TRUE(has_values(value_of(a % b), {3, -3, -1}));
  }
  const Value smallest = full(graph, {}, kSmallest, I64);
  EXPECT_EQ(value_of(floor_divide(smallest, -1)).item<std::int64_t>(), kSmallest);
  EXPECT_TRUE(has_values(value_of(stack({floor_divide(smallest, 0), smallest % 0})), {0, 0}));
  EXPECT_EQ(value_of(floor_divide(full(graph, {}, 1, F64), 0.1)).item<double>(), 9);
  EXPECT_EQ(value_of(full(graph, {}, -1, F64) % kInfinity).item<double>(), kInfinity);
}

TEST(Operations, SmallPowersAreProducts) {
  Graph graph;
  const Value x = graph.constant(array_of({2}, {-3, 0.5}));
  for (int exponent = -1; exponent <= 8; ++exponent) {
    EXPECT_TRUE(has_values(value_of(pow(x, exponent)),
                           {std::pow(-3, exponent), std::pow(0.5, exponent)}, 1e-7));
    EXPECT_EQ(count_ops(graph, "pow"), 0);
  }
}

TEST(Operations, MatmulBroadcastsAndFlattens) {
  const Graph graph;
  const auto product = [&](const Shape& a, const Shape& b) {
    return matmul(full(graph, a, 1), full(graph, b, 1));
  };
  EXPECT_EQ(product({3}, {3}).shape(), Shape{});
  EXPECT_EQ(product({3}, {5, 3, 2}).shape(), (Shape{5, 2}));
  EXPECT_EQ(product({5, 2, 3}, {3}).shape(), (Shape{5, 2}));
  EXPECT_EQ(product({7, 1, 2, 3}, {5, 3, 4}).shape(), (Shape{7, 5, 2, 4}));
  EXPECT_EQ(ir::operand_of(product({5, 2, 3}, {3, 4}), 0).shape(), (Shape{10, 4}));
  EXPECT_TRUE(has_values(value_of(product({2, 0}, {0, 2})), {0, 0, 0, 0}));
}

TEST(Operations, MeanOfHalvesDoesNotOverflow) {
  EXPECT_TRUE(has_values(value_of(mean(full(Graph(), {70000}, 3, F16))), {3}));
}

}  // namespace
}  // namespace adjoin::test
