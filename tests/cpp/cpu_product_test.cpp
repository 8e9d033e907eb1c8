// The host has one width and number of registers, on which tiles and panels depend. This tries
// others. tests/python/test_products.py checks many more shapes against NumPy.
#include "backends/cpu/cpu.hpp"
#include "compiler/compile.hpp"
#include "ops/evaluator.hpp"
#include "support/devices.hpp"

namespace adjoin::test {
namespace {

/// `graph` has one output, and neither parameters nor constants in memory.
void expect_right_for_other_registers(const Graph& graph) {
  Random random(1);
  std::vector<Array> arguments;
  std::vector<void*> table;
  for (const Value& input : graph.inputs()) {
    table.push_back(arguments.emplace_back(random.array(input.shape(), input.dtype())).data());
  }
  const Array expected = ops::evaluate(graph, arguments).front();
  const Array result = Array::empty(expected.shape(), expected.dtype());
  table.push_back(result.data());
  for (const auto& [bytes, registers] : {std::pair(16, 16), std::pair(64, 32)}) {
    cpu::Target target = cpu::host_target();
    target.vector_bytes = bytes;
    target.vector_registers = registers;
    const auto backend = cpu::open_backend(2, target);
    const exec::Plan plan = compiler::compile(graph, *backend, {}).plan;
    ASSERT_EQ(plan.table_size(), table.size());
    backend->runtime()->make_context(plan)->run(table);
    EXPECT_TRUE(all_close(result, expected, {.absolute = 2e-4})) << bytes << " bytes";
  }
}

TEST(CpuProducts, TurnTheirOperandsForOtherRegisters) {
  for (const auto& [dtype, columns] : {std::pair(DType::F32, 37), std::pair(DType::F64, 2)}) {
    Graph graph;
    const Value left = graph.input("left", {275, 23}, dtype);
    const Value right = graph.input("right", {columns, 275}, dtype);
    graph.set_outputs({matmul(matrix_transpose(left), matrix_transpose(right))});
    expect_right_for_other_registers(graph);
  }
}

TEST(CpuProducts, AttentionTurnsItsQueriesForOtherRegisters) {
  Graph graph;
  const Value x = graph.input("x", {1, 2, 37, 11});
  graph.set_outputs({nn::attention(x, x, x)});
  expect_right_for_other_registers(graph);
}

}  // namespace
}  // namespace adjoin::test
