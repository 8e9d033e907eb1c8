// GGUF metadata, damaged .npy files and quantised graphs, from C++.
#include <gtest/gtest.h>

#include <cmath>

#include "adjoin/adjoin.hpp"
#include "support/folders.hpp"

namespace adjoin::test {
namespace {

using namespace std::string_literals;

template <class Number>
std::string encoded(Number number) {
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

std::string text(const std::string& content) { return encoded(content.size()) + content; }

/// Four keys, and a Q4_1 block whose scale is 0.5 and whose minimum is -3.
std::string small_gguf() {
  std::string file = "GGUF" + encoded(3) + encoded(1L) + encoded(4L);
  file += text("layers") + encoded(2) + encoded<std::uint16_t>(30);
  file += text("huge") + encoded(10) + encoded(UINT64_MAX);
  file += text("epsilon") + encoded(6) + encoded(0.25F);
  file += text("tokens") + encoded(9) + encoded(8) + encoded(2L) + text("a") + text("bc");
  file += text("w") + encoded(2) + encoded(32L) + encoded(1L) + encoded(3) + encoded(0L);
  file.resize((file.size() + 31) / 32 * 32);
  return file + encoded(Float16::from(0.5)) + encoded(Float16::from(-3)) + std::string(16, 0x21);
}

TEST(Gguf, ABlockHasItsKnownNumbers) {
  const Array blocks = load_gguf(bytes_of(small_gguf())).tensors.at("w");
  EXPECT_EQ(blocks.type(), (TensorType{{1, 32}, DType::Q4_1}));
  std::vector<float> expected(16, -2.5F);
  expected.resize(32, -2);
  EXPECT_EQ(dequantize(blocks).to_vector<float>(), expected);
}

TEST(Gguf, MetadataIsReadByKind) {
  const Metadata metadata = load_gguf(bytes_of(small_gguf())).metadata;
  EXPECT_EQ(metadata.integer("layers", 7), 30);
  EXPECT_EQ(metadata.number("layers"), 30);
  EXPECT_EQ(metadata.number("epsilon"), 0.25);
  EXPECT_EQ(metadata.texts("tokens"), (std::vector{"a"s, "bc"s}));
  EXPECT_EQ(metadata.integer("absent", 7), 7);
  EXPECT_EQ(metadata.text("absent", "usual"), "usual");
  EXPECT_THROW(metadata.integer("absent"), FormatError);
  EXPECT_THROW(metadata.integer("epsilon", 7), FormatError);
  EXPECT_THROW(metadata.integer("huge"), FormatError);
  EXPECT_THROW(metadata.boolean("layers"), FormatError);
  EXPECT_THROW(metadata.text("tokens", "usual"), FormatError);
  EXPECT_THROW(metadata.numbers("layers"), FormatError);
}

TEST(Npy, AnyChangedByteGivesATypedErrorOrAnArrayThatTheFileCouldHold) {
  const std::string header = "{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3), }\n";
  const std::string whole =
      "\x93NUMPY\2\0"s + encoded<std::uint32_t>(header.size()) + header + std::string(12, 1);
  EXPECT_EQ(load_npy(bytes_of(whole)).to_vector<std::int16_t>(), std::vector<std::int16_t>(6, 257));
  for (std::size_t at = 0; at < whole.size(); ++at) {
    for (const char other : "\0\x7f\x80\xff-19,()' "s) {
      std::string changed = whole;
      changed[at] = other;
      try {
        EXPECT_LE(load_npy(bytes_of(changed)).size_bytes(), whole.size());
      } catch (const FormatError& error) {
        EXPECT_NE(std::string_view(error.what()).find(" at byte "), std::string_view::npos);
      } catch (const UnsupportedError& error) {
        EXPECT_TRUE(std::string_view(error.what()).starts_with("the buffer holds"));
      }
    }
  }
}

Array waves(const Shape& shape, float frequency) {
  Array array = Array::empty(shape);
  float phase = 0;
  for (float& number : array.mutable_span<float>()) number = std::sin(phase += frequency);
  return array;
}

Graph layer(std::int64_t rows) {
  Graph graph;
  graph.set_outputs(
      {matmul(graph.input("x", {rows, 64}), matrix_transpose(graph.param("w", {5, 64})))});
  return graph;
}

std::vector<float> run(const Graph& graph, const NamedArrays& params, const Array& x) {
  Program program = Session().compile(graph);
  program.set_params(params);
  return program.run({{"x", x}})[0].to_vector<float>();
}

TEST(Quantizer, GraphsShareAWeightUntilItChanges) {
  const Array weight = waves({5, 64}, 1.7F);
  Quantizer quantizer({.weights = DType::Q4_0});
  const NamedArrays packed = quantizer.quantize(layer(1), {{"w", weight}}).params;
  const Array x = waves({3, 64}, 0.9F);
  const auto found = run(quantizer.rewrite(layer(3)), packed, x);
  const auto wanted = run(layer(3), {{"w", dequantize(quantize(weight, DType::Q4_0))}}, x);
  for (std::size_t i = 0; i < wanted.size(); ++i) EXPECT_NEAR(found[i], wanted[i], 1e-5);

  const auto blocks_of = [&](const Array& numbers) {
    return quantizer.quantize(layer(2), {{"w", numbers}}).params.at("w").data();
  };
  EXPECT_EQ(blocks_of(waves({5, 64}, 1.7F)), packed.at("w").data());
  EXPECT_NE(blocks_of(waves({5, 64}, 0.3F)), packed.at("w").data());
}

TEST(Calibrator, RangesCoverTheFiniteActivationsOfEveryGraph) {
  const NamedArrays params = {{"w", waves({5, 64}, 1.7F)}};
  Calibrator calibrator;
  std::int64_t rows = 1;
  for (const float number : {-1.25F, INFINITY, 3.0F}) {
    const NamedArrays sample = {{"x", Array::full({rows, 64}, number)}};
    calibrator.observe(layer(rows++), params, {&sample, 1});
  }
  const auto [low, high] = calibrator.ranges().at("w");
  EXPECT_EQ(low, -1.25F);
  EXPECT_EQ(high, 3);
}

}  // namespace
}  // namespace adjoin::test
