// Generating from C++. The Python tests check the logits against NumPy.
#include "adjoin/generation.hpp"

#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "adjoin/error.hpp"
#include "adjoin/ops.hpp"
#include "adjoin/weights.hpp"
#include "base/files.hpp"

namespace adjoin::test {
namespace {

using Tokens = std::vector<Token>;

constexpr std::int64_t kWidth = 8;

/// A model whose layer adds nothing, and which follows each token by the next, modulo `kWidth`.
Decoder counting_decoder() {
  NamedArrays weights;
  for (const char* norm :
       {"norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"}) {
    weights["model." + std::string(norm) + ".weight"] = Array::full({kWidth}, 1);
  }
  for (const char* matrix : {"self_attn.q", "self_attn.k", "self_attn.v", "self_attn.o", "mlp.gate",
                             "mlp.up", "mlp.down"}) {
    weights["model.layers.0." + std::string(matrix) + "_proj.weight"] =
        Array::full({kWidth, kWidth}, 0);
  }
  Array& embeddings = weights["model.embed_tokens.weight"] = Array::full({kWidth, kWidth}, 0);
  Array& output = weights["lm_head.weight"] = Array::full({kWidth, kWidth}, 0);
  for (std::int64_t token = 0; token < kWidth; ++token) {
    embeddings.mutable_span<float>()[(token * kWidth) + token] = 1;
    output.mutable_span<float>()[((token + 1) % kWidth * kWidth) + token] = 1;
  }

  std::string folder = testing::TempDir() + "adjoin-XXXXXX";
  EXPECT_NE(mkdtemp(folder.data()), nullptr);
  save_weights(folder + "/model.safetensors", weights);
  replace_file(folder + "/config.json", {R"({"model_type": "llama", "vocab_size": 8,
      "hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2,
      "eos_token_id": 6})"});
  Decoder decoder(folder, Session(), {.context = 12});
  for (const char* name : {"/model.safetensors", "/config.json", ""}) {
    EXPECT_EQ(std::remove((folder + name).c_str()), 0);
  }
  return decoder;
}

TEST(Generation, StopsAtAnEndTokenACountOrTheCallersWord) {
  TokenSequence sequence(counting_decoder());
  EXPECT_EQ(sequence.generate(Tokens{0, 3}), (Tokens{4, 5, 6}));
  EXPECT_EQ(sequence.generate(Tokens{6}, {.max_tokens = 2}), (Tokens{7, 0}));
  EXPECT_EQ(sequence.generate(Tokens{0}, {.on_token = [](Token token) { return token < 3; }}),
            (Tokens{1, 2, 3}));
  EXPECT_EQ(sequence.tokens(), (Tokens{0, 3, 4, 5, 6, 7, 0, 1, 2}));
  EXPECT_THROW(sequence.generate(Tokens{0}, {.max_tokens = 0}), ArgumentError);
}

TEST(Generation, KeepsTheTextWhenTheContextEnds) {
  TokenSequence sequence(counting_decoder());
  EXPECT_THROW(sequence.generate(Tokens{0}, {.end_tokens = Tokens()}), ArgumentError);
  EXPECT_EQ(sequence.tokens(), (Tokens{0, 1, 2, 3, 4, 5, 6, 7, 0, 1, 2, 3}));
  sequence.rewind(3);
  EXPECT_EQ(Sampler().sample(sequence.feed(sequence.tokens())), 3);
  EXPECT_EQ(sequence.tokens(), (Tokens{0, 1, 2, 0, 1, 2}));
}

TEST(Generation, RepeatsForASeed) {
  const Decoder decoder = counting_decoder();
  const auto generate = [&](std::uint64_t seed) {
    return TokenSequence(decoder).generate(
        Tokens{0},
        {.max_tokens = 12, .sampling = {.temperature = 5, .seed = seed}, .end_tokens = Tokens()});
  };
  EXPECT_EQ(generate(1), generate(1));
  EXPECT_NE(generate(1), generate(2));
}

TEST(Generation, PackingAMappedWeightKeepsWhatWasWrittenToIt) {
  constexpr std::int64_t kSide = 512;
  const std::string path = testing::TempDir() + "adjoin-mapped-" + std::to_string(getpid());
  save_weights(path, {{"w", Array::full({kSide, kSide}, 1)}});
  const Array weight = load_weights(path).at("w");
  EXPECT_EQ(std::remove(path.c_str()), 0);
  static_cast<float*>(weight.data())[100 * kSide] = 3;

  Graph graph;
  graph.set_outputs({matmul(graph.input("x", {1, kSide}), graph.param("w", {kSide, kSide}))});
  Program program = Session().compile(graph);
  program.set_param("w", weight);
  EXPECT_EQ(program.run({{"x", Array::full({1, kSide}, 1)}})[0].span<float>()[0], kSide + 2);
  EXPECT_EQ(weight.span<float>()[100 * kSide], 3);
  EXPECT_EQ(weight.span<float>()[200 * kSide], 1);
}

}  // namespace
}  // namespace adjoin::test
