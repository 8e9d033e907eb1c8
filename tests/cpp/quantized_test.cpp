// Quantised dtypes from C++. tests/python/test_quantized.py checks the formats against `gguf`.
#include <array>
#include <cstring>

#include "backends/cpu/code_generator.hpp"
#include "backends/cpu/cpu.hpp"
#include "base/block_formats.hpp"
#include "base/dtype_info.hpp"
#include "base/guard_pages.hpp"
#include "compiler/compile.hpp"
#include "kernel/builder.hpp"
#include "ops/evaluator.hpp"
#include "support/devices.hpp"

namespace adjoin::test {
namespace {

/// Random bits under small scales.
Array random_blocks(Random& random, const Shape& shape, DType dtype) {
  const BlockFormat& format = format_of(dtype);
  const Array bytes = random.array({size_bytes({shape, dtype})}, DType::U8, 0, 255);
  auto* const first = static_cast<std::byte*>(bytes.data());
  for (int64_t block = 0; block < bytes.size(); block += format.bytes()) {
    const Array halves = random.array({format.halves()}, DType::F16, -0.01, 0.01);
    std::memcpy(first + block + format.scale_byte, halves.data(), halves.size_bytes());
  }
  return Array::copy({shape, dtype}, std::as_bytes(bytes.span<std::uint8_t>()));
}

Value linear(const Value& x, const Value& blocks) {
  return matmul(x, matrix_transpose(dequantize(blocks)));
}

TEST(Quantized, TheHostDecodesAKnownBlock) {
  std::array<std::uint16_t, 10> block = {};
  block.fill(0x2121);
  block[0] = Float16::from(0.5).bits;
  block[1] = Float16::from(-3).bits;
  std::vector<double> expected(16, -2.5);
  expected.resize(32, -2);
  EXPECT_TRUE(has_values(dequantize(Array::borrow({{32}, DType::Q4_1}, block.data())), expected));
}

TEST(Quantized, TheHostReadsNothingPastTheLastBlock) {
  Random random(1);
  for (const DTypeInfo& info : quantized_dtypes()) {
    const Array blocks = random_blocks(random, {256}, info.dtype);
    const std::shared_ptr<void> guarded = allocate_guarded(blocks.size_bytes(), GuardSide::After);
    std::memcpy(guarded.get(), blocks.data(), blocks.size_bytes());
    EXPECT_TRUE(all_close(dequantize(Array::adopt(blocks.type(), guarded)), dequantize(blocks)));
  }
}

TEST(Quantized, TheHostAndTheGraphDecodeAlike) {
  Random random(1);
  for (const DTypeInfo& info : quantized_dtypes()) {
    const Array blocks = random_blocks(random, {3, 512}, info.dtype);
    Graph graph;
    graph.set_outputs({dequantize(graph.constant(blocks))});
    EXPECT_TRUE(all_close(ops::evaluate(graph, {})[0], dequantize(blocks))) << info.name;
  }
}

TEST(Quantized, AreRefusedAsPlainNumbers) {
  Random random(1);
  const Array blocks = random_blocks(random, {2, 32}, DType::Q8_0);
  EXPECT_EQ(blocks.size_bytes(), 68);
  EXPECT_THROW(blocks.span<std::int8_t>(), DTypeError);
  EXPECT_THROW(Array::full({32}, 0, DType::Q8_0), DTypeError);
  EXPECT_THROW(Array::empty({33}, DType::Q8_0), ShapeError);
  EXPECT_THROW(Array::empty({}, DType::Q8_0), ShapeError);
  EXPECT_THROW(Array::copy_strided(blocks.type(), blocks.data(), Shape{34, 1}), DTypeError);
  EXPECT_THROW(dequantize(random.array({32})), DTypeError);

  Graph graph;
  const Value weight = graph.constant(blocks);
  EXPECT_THROW(weight + 1, DTypeError);
  EXPECT_THROW(matrix_transpose(weight), DTypeError);
  EXPECT_THROW(astype(dequantize(weight), DType::Q8_0), DTypeError);
}

class QuantizedProducts : public DeviceTest {};

TEST_P(QuantizedProducts, TakeInputsParametersAndConstants) {
  Random random(2);
  const Array blocks = random_blocks(random, {19, 64}, DType::Q5_0);
  Graph graph;
  const Value x = graph.input("x", {5, 64});
  const Value given = graph.input("given", blocks.shape(), blocks.dtype());
  const Value held = graph.param("held", blocks.shape(), blocks.dtype());
  graph.set_outputs({linear(x, given), linear(x, held), linear(x, graph.constant(blocks))});
  const std::vector arguments = {random.array(x.shape()), blocks, blocks};
  const std::vector<Array> expected = ops::evaluate(graph, arguments);
  EXPECT_TRUE(all_close(run(graph, arguments), expected, {.absolute = 1e-5}));
  if (device().kind != DeviceKind::Cpu) return;
  EXPECT_TRUE(all_close(run(graph, arguments, {.optimize = false}), expected, {.absolute = 1e-5}));
}

ADJOIN_TEST_ON_DEVICES(QuantizedProducts);

// The host has one width of register, and one way to multiply bytes. This tries others.
TEST(CpuQuantizedProducts, AreAlikeForOtherProcessors) {
  cpu::Target narrow = cpu::host_target();
  narrow.vector_bytes = 16;
  const cpu::Target wide{.processor = "generic", .vector_bytes = 64, .has_byte_dot = true};
  Random random(3);
  for (const cpu::Target& target : {narrow, cpu::Target{.processor = "generic"}, wide}) {
    const auto backend = cpu::open_backend(2, target);
    for (const DType dtype : {DType::Q8_0, DType::Q6_K}) {
      Graph graph;
      const Value x = graph.input("x", {1, 256});
      const Value weight = graph.input("weight", {37, 256}, dtype);
      graph.set_outputs({linear(round_to_int8(x), weight)});
      const std::vector arguments = {random.array(x.shape()),
                                     random_blocks(random, weight.shape(), dtype)};
      const Array result = Array::empty({1, 37});
      const exec::Plan plan = compiler::compile(graph, *backend, {}).plan;
      ASSERT_EQ(plan.table_size(), 3);
      backend->runtime()->make_context(plan)->run(
          std::vector{arguments[0].data(), arguments[1].data(), result.data()});
      EXPECT_TRUE(all_close(result, ops::evaluate(graph, arguments)[0], {.absolute = 1e-3}));
    }
  }
}

#ifdef __x86_64__
// The host may be unable to run these, but they must compile.
TEST(CpuQuantizedProducts, ByteProductsCompileForNewerProcessors) {
  using kernel::Opcode;
  using Space = kernel::Buffer::Space;
  const std::string wide = "+avx2,+avx512f,+avx512vl,+avx512bw,+avx512dq";
  const std::vector<cpu::Target> targets = {
      {.processor = "x86-64-v4", .features = wide, .vector_bytes = 64},
      {.processor = "x86-64-v4",
       .features = wide + ",+avx512vnni",
       .vector_bytes = 64,
       .has_byte_dot = true},
      {.processor = "x86-64-v3",
       .features = "+avx2,+avxvnni",
       .vector_bytes = 32,
       .has_byte_dot = true}};
  for (const cpu::Target& target : targets) {
    const int lanes = 2 * target.lanes(DType::U32);
    kernel::Builder builder(
        {{Space::Input, DType::U32, 2 * int64_t{lanes}}, {Space::Output, DType::I32, lanes}});
    const int a = builder.load(0, builder.lanes(lanes)).id();
    const int b = builder.load(0, builder.lanes(lanes) + lanes).id();
    kernel::Expr sums = builder.constant({DType::I32, lanes}, 0);
    kernel::Expr pairs = builder.constant({DType::I16, 2 * lanes}, 0);
    for (const int is_signed : {0, 1}) {
      sums = builder.emit({Opcode::ByteDot, sums.type(), {a, b, sums.id()}, is_signed});
      pairs = builder.emit({Opcode::ByteDot, pairs.type(), {a, b, pairs.id()}, is_signed});
    }
    builder.store(1, builder.lanes(lanes),
                  builder.emit({Opcode::AddPairs, sums.type(), {pairs.id(), sums.id(), -1}}));
    EXPECT_NE(cpu::generate_object(builder.finish(), target), "");
  }
}
#endif

}  // namespace
}  // namespace adjoin::test
