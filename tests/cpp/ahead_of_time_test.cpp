// The C++ side of compiling ahead of time. tests/python links and runs what it writes.
#include "adjoin/ahead_of_time.hpp"

#include <elf.h>
#include <gtest/gtest.h>

#include <cstring>

#include "adjoin/error.hpp"
#include "adjoin/ops.hpp"
#include "support/folders.hpp"

namespace adjoin::test {
namespace {

using AheadOfTime = FolderTest;

Graph layer() {
  Graph graph;
  graph.set_outputs({tanh(matmul(graph.input("x", {9, 33}), graph.param("w", {33, 21})))});
  return graph;
}

TEST_F(AheadOfTime, WritesAnObjectForEachTargetFromAnyHost) {
  const NamedArrays params = {{"w", Array::full({33, 21}, 0.5)}};
  for (const auto& [target, machine] :
       {std::pair{"x86_64-pc-linux-gnu", EM_X86_64}, std::pair{"arm64-linux-musl", EM_AARCH64}}) {
    const AheadOfTimeResult result =
        compile_ahead_of_time(layer(), params, path(target), {.name = "layer", .target = target});
    const std::string object = contents_of(result.object);
    ASSERT_EQ(object.size(), result.object_bytes);
    Elf64_Ehdr header{};
    std::memcpy(&header, object.data(), sizeof(header));
    EXPECT_EQ(header.e_type, ET_REL);
    EXPECT_EQ(header.e_machine, machine);
    EXPECT_EQ(contents_of(result.weights).size(), result.weights_bytes);
    EXPECT_GE(result.weights_bytes, params.at("w").size_bytes());
  }
  EXPECT_EQ(files().size(), 10);
}

TEST_F(AheadOfTime, AnErrorLeavesTheOldFiles) {
  const AheadOfTimeResult old =
      compile_ahead_of_time(layer(), {{"w", Array::full({33, 21}, 0.5)}}, path("out"));
  const std::string weights = contents_of(old.weights);
  EXPECT_THROW(compile_ahead_of_time(layer(), {{"w", Array::full({33, 21}, 1e9)}}, path("out"),
                                     {.compile = {.precision = Precision::F16}}),
               FloatingPointError);
  EXPECT_THROW(compile_ahead_of_time(layer(), {}, path("out")), BindingError);
  EXPECT_EQ(contents_of(old.weights), weights);
  EXPECT_EQ(files().size(), 5);
}

}  // namespace
}  // namespace adjoin::test
