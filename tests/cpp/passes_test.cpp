// The graph passes: what each leaves behind, and that the evaluator's results stay the same.
#include <cmath>
#include <limits>
#include <numbers>

#include "compiler/passes/expand.hpp"
#include "compiler/passes/merge_products.hpp"
#include "compiler/passes/raise.hpp"
#include "compiler/passes/simplify.hpp"
#include "ir/graph.hpp"
#include "ops/evaluator.hpp"
#include "ops/primitives.hpp"
#include "support/devices.hpp"
#include "support/random_graph.hpp"

namespace adjoin::test {
namespace {

using namespace compiler;
using enum DType;
using Values = std::vector<Value>;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// Claims the operation of one name, and can do nothing else.
class Claiming : public Backend {
 public:
  explicit Claiming(std::string_view name) : name_(name) {}

  bool claims(const ir::Call& call) const override { return call.op.name == name_; }
  std::shared_ptr<exec::Runtime> runtime() const override { return nullptr; }
  bool reads_in_place(const ir::OpDef&, std::size_t, const StridedView&) const override {
    return true;
  }
  bool fuses_epilogue(const ir::OpDef&) const override { return false; }
  ReductionLimits reduction_limits() const override { return {}; }
  std::vector<std::shared_ptr<const exec::Executable>> compile(
      std::span<const Fusion* const>) override {
    return {};
  }

 private:
  std::string_view name_;
};

class Passes : public testing::Test {
 protected:
  /// Applies `pass` to a graph with these outputs, and checks its results on random arguments.
  Graph after(const std::function<Graph(const Graph&)>& pass, const Values& outputs,
              Tolerance tolerance = {}) {
    graph.set_outputs(outputs);
    std::vector<Array> arguments;
    for (const Values& ports : {graph.inputs(), graph.params()}) {
      for (const Value& port : ports) arguments.push_back(random.array(port.shape(), port.dtype()));
    }
    Graph result = pass(graph);
    verify(result);
    EXPECT_TRUE(
        all_close(ops::evaluate(result, arguments), ops::evaluate(graph, arguments), tolerance));
    return result;
  }

  /// The operations that are left of `output`, other than the leaves, in order.
  std::string simplified(const Value& output) {
    const Graph result = after(simplify, {output});
    const std::vector<bool> live = ir::live_nodes(result);
    std::string names;
    for (ir::NodeId id = 0; id < live.size(); ++id) {
      const ir::Node& node = ir::node_at(result, id);
      if (!live[id] || node.operands.empty()) continue;
      names += (names.empty() ? "" : " ") + std::string(node.op->name);
    }
    return names;
  }

  /// How many composites called `name` are raised out of `output`.
  int raised(std::string_view name, const Value& output) {
    return count_ops(after(raise_composites, {output}, {1e-4, 1e-5}), name);
  }

  Graph graph;
  Random random{1};
};

// Expand

void expect_expanded(const Graph& graph, std::string_view claimed) {
  const std::vector<bool> live = ir::live_nodes(graph);
  for (ir::NodeId id = 0; id < live.size(); ++id) {
    const ir::Node& node = ir::node_at(graph, id);
    if (!live[id] || node.operands.empty() || node.op == &ops::kBarrier) continue;
    SCOPED_TRACE(node.op->name);
    const std::int64_t size = element_count(node.results.at(0).shape);
    EXPECT_GT(size, 0);
    for (const ir::Ref operand : node.operands) {
      EXPECT_GT(element_count(ir::type_of(graph, operand).shape), 0);
    }
    if (node.op->family == ir::Family::Composite || node.op == &ops::kDot) {
      EXPECT_EQ(node.op->name, claimed);
    }
    if (node.op->family == ir::Family::Reduction) {
      const Axes& axes = node.attributes.integers("axes");
      EXPECT_EQ(axes.back() - axes.front() + 1, std::ssize(axes));
      EXPECT_GT(element_count(ir::type_of(graph, node.operands[0]).shape), size);
    }
  }
}

TEST_F(Passes, ExpandKeepsOnlyWhatIsClaimed) {
  const Value x = graph.input("x", {1, 2, 3, 4});
  for (const std::string_view claimed : {"attention", "dot", "nothing"}) {
    const Graph result = after([&](const Graph& g) { return expand(g, Claiming(claimed)); },
                               {nn::gelu(nn::attention(x, x, x))}, {1e-5, 1e-6});
    expect_expanded(result, claimed);
    EXPECT_EQ(count_ops(result, "attention"), claimed == "attention" ? 1 : 0);
    EXPECT_EQ(count_ops(result, "dot"), claimed == "dot" ? 2 : 0);
  }
}

TEST_F(Passes, ExpandReducesRunsOfAxes) {
  const Value x = graph.input("x", {2, 1, 3, 4, 5}, I64);
  const auto sums = [&](const Axes& axes) {
    return count_ops(
        after([](const Graph& g) { return expand(g, Claiming("dot")); }, {sum(x, {.axes = axes})}),
        "reduce_sum");
  };
  EXPECT_EQ(sums({1}), 0);
  EXPECT_EQ(sums({0, 2}), 1);
  EXPECT_EQ(sums({0, 2, 4}), 2);
}

TEST_F(Passes, KeepTheResultsOfRandomGraphs) {
  for (std::uint64_t seed = 1000; seed < 1100; ++seed) {
    SCOPED_TRACE(seed);
    const auto [original, arguments] = random_graph(seed);
    const Graph expanded = expand(original, Claiming("dot"));
    const Graph result = simplify(merge_products(simplify(expanded)));
    verify(result);
    expect_expanded(result, "dot");
    const std::vector<Array> expected = ops::evaluate(expanded, arguments);
    EXPECT_TRUE(all_close(expected, ops::evaluate(original, arguments), {1e-4, 1e-4}));
    EXPECT_TRUE(all_close(ops::evaluate(result, arguments), expected));
  }
}

TEST_F(Passes, HandleLongChains) {
  Value x = graph.input("x", {2});
  for (int i = 0; i < 20000; ++i) x = flip(x * x, {0});
  graph.set_outputs({x});
  const Graph result = merge_products(simplify(expand(raise_composites(graph), Claiming("dot"))));
  EXPECT_EQ(count_ops(result, "multiply"), 20000);
}

// Simplify

TEST_F(Passes, SimplifyAppliesIdentities) {
  const Value x = graph.input("x", {5});
  const Value y = graph.input("y", {5});
  const Value n = graph.input("n", {5}, I32);
  EXPECT_EQ(simplified(-(-(x * 1)) / 1 - 0), "");
  EXPECT_EQ(simplified(0 + n + n * 0), "");
  EXPECT_EQ(simplified(x + y * -1), "subtract");
  EXPECT_EQ(simplified(x * y + y * x), "multiply add");
  EXPECT_EQ(simplified(pow(x, 2)), "multiply");
  EXPECT_EQ(simplified(-((x + x) * 100)), "broadcast multiply");
  EXPECT_EQ(simplified(x / 4), "broadcast multiply");
  EXPECT_EQ(simplified(astype(astype(x, F64), F32)), "");
  EXPECT_EQ(simplified(where(full(graph, {5}, 2) > 1, x, y)), "");
  EXPECT_EQ(simplified(x / 3), "broadcast divide");
  EXPECT_EQ(simplified(astype(astype(x, F16), F32)), "convert convert");
}

TEST_F(Passes, SimplifyKeepsSpecialValues) {
  const std::vector<double> special = {0, -0.0, 1,     -1,   2,         0.25,
                                       3, 1.3,  1e-40, 3e38, kInfinity, std::nan("")};
  const Array values = array_of({std::ssize(special)}, special);
  const Value x = graph.input("x", values.shape());
  Values outputs;
  for (const ir::OpDef* op : {&ops::kAdd, &ops::kSubtract, &ops::kMultiply, &ops::kMultiplyOrZero,
                              &ops::kDivide, &ops::kPow, &ops::kMaximum, &ops::kMinimum}) {
    Values others = {x, -x};
    for (const double number : special) others.push_back(full_like(x, number));
    for (const Value& other : others) {
      outputs.push_back(ir::apply(*op, {x, other}));
      outputs.push_back(ir::apply(*op, {other, x}));
    }
  }
  for (const Value& multiple : {x + x, -x, -x - x, x * -2, x * 0.3}) {
    outputs.push_back(-multiple);
    for (const double number : special) outputs.push_back(multiple * number);
  }
  graph.set_outputs(outputs);
  EXPECT_TRUE(
      all_close(ops::evaluate(simplify(graph), {&values, 1}), ops::evaluate(graph, {&values, 1})));
}

TEST_F(Passes, SimplifyComposesViews) {
  const Value x = graph.input("x", {4, 6, 9});
  const Value row = graph.input("row", {9});
  const Value rows = broadcast_to(row, {4, 6, 9});
  EXPECT_EQ(simplified(reshape(reshape(x, {-1}), {4, 6, 9})), "");
  EXPECT_EQ(simplified(permute_dims(permute_dims(x, {1, 2, 0}), {0, 2, 1})), "transpose");
  EXPECT_EQ(simplified(flip(flip(x, {1, 2}), {1, 2})), "");
  EXPECT_EQ(simplified(row[Slice{7, 0, -1}][Slice{1, 6, 2}]), "slice");
  EXPECT_EQ(simplified(exp(reshape(rows, {8, 3, 3, 3}))), "reshape exp broadcast");
  EXPECT_EQ(simplified(reshape(rows, {4, 54})), "reshape broadcast reshape");
  EXPECT_EQ(simplified(matrix_transpose(rows)[1] * 3), "reshape broadcast multiply broadcast");
}

TEST_F(Passes, SimplifyFoldsOnlySmallConstants) {
  EXPECT_EQ(simplified(sum(exp(graph.constant(random.array({7, 3}))) * 3)), "");
  EXPECT_EQ(simplified(exp(full(graph, {300, 300}, 2)) + 1), "broadcast");
  EXPECT_EQ(simplified(exp(graph.constant(Array::full({300, 300}, 2)))), "broadcast");
  EXPECT_EQ(simplified(exp(graph.constant(random.array({300, 300})))), "exp");
  EXPECT_EQ(simplified(exp(barrier({full(graph, {}, 2)})[0])), "barrier exp");
}

// Merge products

TEST_F(Passes, MergeJoinsWeightsAndBiases) {
  const Value x = graph.input("x", {2, 3, 5});
  const Value q = graph.param("bq", {4}) + matmul(x, graph.param("q", {5, 4}));
  const Value k = matmul(x, matrix_transpose(graph.param("k", {7, 5})));
  const Value v = matmul(x, graph.param("v", {5, 2})) + graph.param("bv", {2}) * 2;
  const Graph result = after([](const Graph& g) { return merge_products(simplify(g)); }, {q, k, v});
  EXPECT_EQ(count_ops(result, "dot"), 1);
  EXPECT_EQ(count_ops(result, "add"), 1);
}

TEST_F(Passes, MergeLeavesOtherOperandsAndSumsAlone) {
  const Value x = graph.input("x", {3, 3});
  const Value shared = matmul(x, graph.param("a", {3, 3}));
  const Value by_column = matmul(x, graph.param("b", {3, 3})) + graph.param("column", {3, 1});
  const Graph result = after([](const Graph& g) { return merge_products(simplify(g)); },
                             {shared, shared + graph.param("row", {3}), by_column, matmul(x, x)});
  EXPECT_EQ(count_ops(result, "dot"), 2);
  EXPECT_EQ(count_ops(result, "add"), 2);
}

// Raise

const ReduceOptions kRows = {.axes = Axes{-1}, .keepdims = true};
const ReduceOptions kColumns = {.axes = Axes{-2}, .keepdims = true};

TEST_F(Passes, RaiseFindsGelu) {
  const Value x = graph.input("x", {3, 4}) * 2;
  const Value gate = erf(x / std::numbers::sqrt2) + 1;
  EXPECT_EQ(raised("gelu", x * gate * 0.5), 1);
  EXPECT_EQ(raised("gelu", (1 + erf(0.70710678 * x)) * (x / 2)), 1);
  EXPECT_EQ(raised("gelu", reshape(x, {12}) * reshape(0.5 * gate, {12})), 1);
  EXPECT_EQ(raised("gelu_tanh", 0.5 * x * (1 + tanh(0.79788456 * (x + 0.044715 * x * x * x)))), 1);
  EXPECT_EQ(raised("gelu_tanh", 0.5 * x * (1 + tanh(0.79788456 * (x + 0.044715 * pow(x, 3))))), 1);
  EXPECT_EQ(raised("gelu", x * (erf(x / 1.414) + 1) * 0.5), 0);
  EXPECT_EQ(raised("gelu", -x * gate * 0.5), 0);
}

TEST_F(Passes, RaiseFindsNorms) {
  const Value x = graph.input("x", {2, 4, 4});
  const auto norm = [&](const ReduceOptions& first, const ReduceOptions& second, double eps) {
    const Value centered = x - mean(x, first);
    return centered / sqrt(mean(pow(centered, 2), second) + eps);
  };
  const ReduceOptions planes = {.axes = Axes{1, 2}, .keepdims = true};
  EXPECT_EQ(raised("layer_norm", norm(kRows, kRows, 0.3)), 1);
  EXPECT_EQ(raised("layer_norm", norm(planes, planes, 0.3)), 1);
  EXPECT_EQ(raised("layer_norm", norm(kColumns, kColumns, 0.3)), 0);
  EXPECT_EQ(raised("layer_norm", norm(kColumns, kRows, 0.3)), 0);
  EXPECT_EQ(raised("layer_norm", norm(kRows, kRows, -1e-9)), 0);
  EXPECT_EQ(raised("rms_norm", rsqrt(0.3 + mean(x * x, kRows)) * x), 1);
  EXPECT_EQ(raised("rms_norm", x / sqrt(sum(x * x, kRows) / 3 + 0.3)), 0);
  EXPECT_EQ(raised("rms_norm", x / matrix_transpose(sqrt(mean(x * x, kRows) + 0.3))), 0);
}

TEST_F(Passes, RaiseFindsSoftmax) {
  const Value x = graph.input("x", {2, 4, 4});
  const auto softmax = [&](const ReduceOptions& first, const ReduceOptions& second) {
    const Value weights = exp(x - max(x, first));
    return weights / sum(weights, second);
  };
  EXPECT_EQ(raised("softmax", softmax(kRows, kRows)), 1);
  EXPECT_EQ(raised("softmax", softmax(kColumns, kColumns)), 1);
  EXPECT_EQ(raised("softmax", softmax(kRows, kColumns)), 0);
  EXPECT_EQ(raised("softmax", exp(x) / sum(exp(x), kRows)), 0);
}

TEST_F(Passes, RaiseFindsAttention) {
  const Value q = graph.input("q", {2, 3, 5, 4});
  const Value k = graph.input("k", {2, 3, 4, 5});
  const Value v = graph.input("v", {2, 3, 5, 7});
  const Value bias = graph.input("bias", {2, 1, 1, 5});
  const Value future = arange(graph, 5) > expand_dims(arange(graph, 5), 1);
  const Value scores = matmul(q, k);
  const auto attend = [&](const Value& logits) { return matmul(nn::softmax(logits), v); };
  EXPECT_EQ(raised("attention", attend(scores)), 1);
  EXPECT_EQ(raised("attention", attend(scores / 3 + bias)), 1);
  EXPECT_EQ(raised("attention", attend(where(future, -kInfinity, bias + 0.3 * scores))), 1);
  EXPECT_EQ(raised("attention", matmul(nn::softmax(matmul(q[0], k[0])), v[0])), 1);
  const Value flat = nn::softmax(reshape(scores + bias, {-1, 5}));
  EXPECT_EQ(raised("attention", matmul(reshape(flat, scores.shape()), v)), 1);

  EXPECT_EQ(raised("attention", attend(where(future, -9, scores))), 0);
  EXPECT_EQ(raised("attention", attend((scores + bias) * 0.3)), 0);
  EXPECT_EQ(raised("attention", matmul(nn::softmax(scores, -2), v)), 0);
  EXPECT_EQ(raised("attention", attend(scores) + sum(nn::softmax(scores))), 0);
}

}  // namespace
}  // namespace adjoin::test
