// Text generation with a decoder of the Llama family: see docs/generation.md.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "adjoin/array.hpp"
#include "adjoin/export.hpp"
#include "adjoin/session.hpp"

namespace adjoin {

using Token = std::int64_t;

struct SamplingOptions {
  /// Divides the logits. 0 always picks the first of the likeliest tokens.
  double temperature = 0;
  /// Keeps only so many of the likeliest tokens. Among equals the lower number goes first.
  std::optional<std::int64_t> top_k = std::nullopt;
  /// Then keeps the fewest of the likeliest whose probabilities add up to at least this.
  double top_p = 1;
  std::uint64_t seed = 0;
};

/// Draws tokens. The same options and logits give the same tokens.
class ADJOIN_API Sampler {
 public:
  /// Throws ArgumentError for an option that is out of range.
  explicit Sampler(const SamplingOptions& options = {});

  /// `logits` is an f32 vector on any device, in which minus infinity rules a token out. Throws
  /// FloatingPointError if it holds NaN or plus infinity, or rules out every token.
  Token sample(const Array& logits);

 private:
  SamplingOptions options_;
  std::uint64_t draws_ = 0;
};

/// What a model's files say of it.
struct DecoderConfig {
  /// "llama", "qwen2" or "qwen3".
  std::string architecture;
  std::int64_t vocabulary = 0;
  std::int64_t width = 0;
  std::int64_t layers = 0;
  std::int64_t heads = 0;
  std::int64_t key_value_heads = 0;
  std::int64_t head_width = 0;
  /// Of the feed-forward layers.
  std::int64_t hidden_width = 0;
  /// The most tokens that the model was made for.
  std::int64_t longest_context = 0;
  /// The tokens that end a text or a turn, in ascending order.
  std::vector<Token> end_tokens = {};
};

struct DecoderOptions {
  /// The most tokens in a sequence, which sizes its cache. If absent, 2048 or the model's longest
  /// context, whichever is less.
  std::optional<std::int64_t> context = std::nullopt;
  /// Whether products with quantised weights round their activations, which is faster on the CPU:
  /// see `round_to_int8`.
  bool int8_activations = false;
  /// What the cache's keys and values are rounded to: f32, f16 or bf16. If absent, the dtype of the
  /// session's precision.
  std::optional<DType> cache_dtype = std::nullopt;
};

/// A model's weights and programs. Copies are handles to the same decoder, which is thread-safe.
class ADJOIN_API Decoder {
 public:
  /// Reads a Hugging Face model's folder or a GGUF file, which must not be changed in place while
  /// the decoder lives. Throws UnsupportedError for a model that it cannot compute exactly.
  explicit Decoder(const std::string& path, const Session& session = Session(),
                   const DecoderOptions& options = {});

  const DecoderConfig& config() const;
  std::int64_t context() const;
  /// The program that takes the first piece of `count` tokens, compiled now if it has not been.
  Program program(std::int64_t count = 1) const;

 private:
  friend class TokenSequence;
  class State;

  std::shared_ptr<State> state_;
};

struct GenerateOptions {
  /// If absent, only an end token ends the text.
  std::optional<std::int64_t> max_tokens = std::nullopt;
  SamplingOptions sampling = {};
  /// Take the place of the model's. If empty, no token ends the text.
  std::optional<std::vector<Token>> end_tokens = std::nullopt;
  /// Gets each token as soon as it is drawn, and returns whether to go on.
  std::function<bool(Token)> on_token = nullptr;
};

/// The tokens that a decoder has read, and their keys and values. One thread at a time may use it.
class ADJOIN_API TokenSequence {
 public:
  explicit TokenSequence(Decoder decoder);
  TokenSequence(const TokenSequence&) = delete;
  TokenSequence(TokenSequence&&) = default;
  TokenSequence& operator=(const TokenSequence&) = delete;
  TokenSequence& operator=(TokenSequence&&) = default;
  ~TokenSequence() = default;

  const std::vector<Token>& tokens() const { return tokens_; }

  /// Appends `tokens`, and returns the logits of the next one: f32 [vocabulary], on the device.
  /// Throws ArgumentError if there are none or they pass the context's end, and IndexError for
  /// one outside the vocabulary. Nothing is then appended.
  Array feed(std::span<const Token> tokens);
  /// Keeps only the first `length` tokens.
  void rewind(std::int64_t length);

  /// Feeds `prompt`, then draws and feeds tokens. Returns those drawn, with any end token. The last
  /// is not fed, so to go on, start the next prompt with it. Throws as `feed` does if the context
  /// ends first, and `tokens()` then holds the text so far.
  std::vector<Token> generate(std::span<const Token> prompt, const GenerateOptions& options = {});

 private:
  Array feed_piece(std::span<const Token> tokens, std::size_t piece);

  Decoder decoder_;
  std::vector<Token> tokens_;
  /// A program's inputs: the request, then each layer's cache. Empty until the first is run.
  std::vector<Array> inputs_;
};

}  // namespace adjoin
