// What only C++ can do with custom operations, callbacks and donation.
#include <gtest/gtest.h>

#include <numeric>
#include <stdexcept>

#include "adjoin/debug.hpp"
#include "adjoin/error.hpp"
#include "adjoin/extension.hpp"
#include "adjoin/ops.hpp"
#include "adjoin/session.hpp"

namespace adjoin {
namespace {

std::vector<TensorType> same_types(std::span<const TensorType> operands, const Attributes&) {
  return {operands.begin(), operands.end()};
}

TEST(Extension, AKernelSharesItsLoopAndSurvivesAnException) {
  const auto kernel = [](const CpuCall& call) {
    const std::span<const int> x = call.operands[0].span<int>();
    const std::span<int> y = call.results[0].mutable_span<int>();
    std::fill(y.begin(), y.end(), static_cast<int>(call.attributes.integer("start")));
    call.parallel_for(std::ssize(x), [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t i = begin; i < end; ++i) {
        if (x[i] < 0) throw std::domain_error("negative");
        y[i] += x[i];
      }
    });
  };
  const CustomOp shift({.name = "shift", .infer = same_types, .cpu = kernel});
  const auto compile = [&](const Attributes& attributes) {
    Graph graph;
    graph.set_outputs(shift({graph.input("x", {1001}, DType::I32)}, attributes));
    return Session(Device::cpu(), {.threads = 3}).compile(graph);
  };
  std::vector<int> x(1001);
  std::iota(x.rbegin(), x.rend(), -1);
  const Program program = compile({{"start", 1}});
  EXPECT_THROW(program.run({{"x", Array({1001}, x)}}), std::domain_error);
  std::iota(x.begin(), x.end(), 0);
  const NamedArrays inputs = {{"x", Array({1001}, x)}};
  std::iota(x.begin(), x.end(), 1);
  EXPECT_EQ(program.run(inputs)[0].to_vector<int>(), x);
  EXPECT_THROW(compile({{"start", 1.0}}).run(inputs), ArgumentError);
}

TEST(Extension, APureCallbackMustKeepToItsTypes) {
  const auto run = [](const std::vector<Array>& answer) {
    Graph graph;
    graph.set_outputs(pure_callback([&](std::span<const Array>) { return answer; },
                                    {{{2}, DType::F32}}, {full(graph, {}, 0)}));
    return Session().compile(graph).run()[0].to_vector<float>();
  };
  EXPECT_EQ(run({Array::full({2}, 3)}), std::vector<float>(2, 3));
  EXPECT_THROW(run({}), ShapeError);
  EXPECT_THROW(run({Array::full({3}, 3)}), ShapeError);
  EXPECT_THROW(run({Array::full({2}, 3, DType::F64)}), DTypeError);
}

TEST(Extension, NamesThatAreNotUnicodeStillMakeValidFiles) {
  const std::string name = "\xC3\xA9\xFF\xC0\x80\xE2\x82";
  const std::string shown = "\u00e9\ufffd\ufffd\ufffd\ufffd\ufffd";
  EXPECT_NE(to_graphviz(Graph(name)).find(shown), std::string::npos);
  EXPECT_NE(to_chrome_trace({name}).find(shown), std::string::npos);
}

TEST(Donation, TakesOnlyMemoryThatNobodyElseCanSee) {
  Graph graph;
  graph.set_outputs({graph.input("x", {2}) * 2});
  const Program program = Session().compile(graph, {.donate = {"x"}});
  const auto is_taken = [&](const Array& x) {
    const void* const address = x.data();
    const Array y = program.run_positional({&x, 1})[0];
    EXPECT_EQ(y.to_vector<float>(), std::vector<float>(2, 2));
    EXPECT_EQ(y.data() == address, x.is_donated());
    EXPECT_TRUE(x.is_donated() || x.to_vector<float>() == std::vector<float>(2, 1));
    return x.is_donated();
  };
  const auto memory = std::make_shared<float[]>(2, 1.0F);
  EXPECT_FALSE(is_taken(Array::borrow({{2}}, memory.get())));
  EXPECT_FALSE(is_taken(Array::adopt({{2}}, memory)));
  Array x = Array::full({2}, 1);
  EXPECT_FALSE(is_taken(Array(x)));
  EXPECT_TRUE(is_taken(x.donate()));
  EXPECT_EQ(x.shape(), Shape{2});
  EXPECT_THROW(x.span<float>(), ArgumentError);
  EXPECT_THROW(program.run({{"x", x}}), ArgumentError);
}

}  // namespace
}  // namespace adjoin
