// A decoder's programs, and the sequences that run them.
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <mutex>
#include <thread>

#include "adjoin/cancel.hpp"
#include "generation/network.hpp"

namespace adjoin {
namespace {

using generation::Checkpoint;
using generation::refuse;
using std::int64_t;

constexpr int64_t kUsualContext = 2048;
/// A prompt is read in pieces, each padded to one of these lengths.
constexpr std::array<int64_t, 3> kPieceLengths = {1, 16, 128};

/// Which of those takes the first of `count` tokens, where the cache has `room` for more. A short
/// piece costs about what one token does, since both wait for the weights. A long one costs by its
/// length, and so must be mostly full.
std::size_t piece_for(int64_t count, int64_t room) {
  if (4 * std::min(count, room) > 3 * kPieceLengths[2] && room >= kPieceLengths[2]) return 2;
  return count > 1 && room >= kPieceLengths[1] ? 1 : 0;
}

Checkpoint read_checkpoint(const std::string& path) {
  struct stat status = {};
  const bool is_folder = stat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode);
  Checkpoint checkpoint =
      is_folder ? generation::read_hugging_face_folder(path) : generation::read_gguf_file(path);
  std::vector<Token>& ends = checkpoint.config.end_tokens;
  std::ranges::sort(ends);
  ends.erase(std::unique(ends.begin(), ends.end()), ends.end());
  return checkpoint;
}

int64_t context_for(const DecoderConfig& config, const DecoderOptions& options) {
  const int64_t context = options.context.value_or(std::min(kUsualContext, config.longest_context));
  if (context >= 1 && context <= config.longest_context) return context;
  refuse<ArgumentError>("decoder", "expected a context of 1 to {} tokens, got {}",
                        config.longest_context, context);
}

DType cache_dtype_for(const Session& session, const DecoderOptions& options) {
  const DType dtype = options.cache_dtype.value_or(parse_dtype(to_string(session.precision())));
  if (dtype == DType::F32 || dtype == DType::F16 || dtype == DType::BF16) return dtype;
  refuse<DTypeError>("decoder", "expected a cache of f32, f16 or bf16, got {}", to_string(dtype));
}

}  // namespace

class Decoder::State {
 public:
  State(const std::string& path, Session session, const DecoderOptions& options)
      : checkpoint(read_checkpoint(path)),
        context(context_for(checkpoint.config, options)),
        cache(
            generation::cache_type(checkpoint.config, context, cache_dtype_for(session, options))),
        session_(std::move(session)),
        int8_activations_(options.int8_activations) {}

  /// Programs of one session share the forms that they give the same weights.
  const Program& program(std::size_t piece) {
    Slot& slot = slots_[piece];
    if (slot.is_ready) return *slot.program;
    const std::scoped_lock lock(slot);
    if (slot.is_ready) return *slot.program;
    Program compiled = compile(kPieceLengths[piece]);
    // Single tokens nearly always follow. Their program is compiled before any weight is packed,
    // so that the compiler's memory does not come on top of the weights'.
    if (piece != 0) program(0);
    compiled.set_params(checkpoint.weights);
    slot.program = std::move(compiled);
    slot.is_ready = true;
    return *slot.program;
  }

  const Checkpoint checkpoint;
  const int64_t context;
  const TensorType cache;

 private:
  struct Slot {
    /// A lock that can be cancelled, and that the child of a `fork` finds free.
    void lock() {
      const pid_t process = getpid();
      while (holder.exchange(process) == process) {
        throw_if_cancelled();
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
      }
    }
    void unlock() { holder = 0; }

    std::atomic<pid_t> holder = 0;
    std::atomic<bool> is_ready = false;
    std::optional<Program> program;
  };

  Program compile(int64_t length) const {
    const Graph graph = generation::decoder_graph(checkpoint, cache, length, int8_activations_);
    CompileOptions options;
    for (const Value& input : graph.inputs()) options.donate.emplace_back(input.name());
    options.donate.erase(options.donate.begin());
    return session_.compile(graph, options);
  }

  Session session_;
  bool int8_activations_;
  std::array<Slot, kPieceLengths.size()> slots_;
};

Decoder::Decoder(const std::string& path, const Session& session, const DecoderOptions& options)
    : state_(std::make_shared<State>(path, session, options)) {}

const DecoderConfig& Decoder::config() const { return state_->checkpoint.config; }

int64_t Decoder::context() const { return state_->context; }

Program Decoder::program(int64_t count) const {
  if (count >= 1 && count <= context()) return state_->program(piece_for(count, context()));
  refuse<ArgumentError>("program", "expected 1 to {} tokens, got {}", context(), count);
}

TokenSequence::TokenSequence(Decoder decoder) : decoder_(std::move(decoder)) {}

Array TokenSequence::feed(std::span<const Token> tokens) {
  const int64_t context = decoder_.context();
  const int64_t vocabulary = decoder_.config().vocabulary;
  if (tokens.empty()) refuse<ArgumentError>("feed", "expected at least one token");
  if (std::ssize(tokens) > context - std::ssize(tokens_)) {
    refuse<ArgumentError>("feed",
                          "the context of {} tokens holds {}, and has no room for {} more; rewind "
                          "the sequence, or load the decoder with a longer context",
                          context, tokens_.size(), tokens.size());
  }
  for (const Token token : tokens) {
    if (token >= 0 && token < vocabulary) continue;
    refuse<IndexError>("feed", "expected tokens from 0 to {}, got {}", vocabulary - 1, token);
  }

  // A copy, since `tokens` may be a part of `tokens_`.
  const std::vector<Token> given(tokens.begin(), tokens.end());
  const std::size_t length = tokens_.size();
  try {
    for (std::span<const Token> rest = given;;) {
      const std::size_t piece = piece_for(std::ssize(rest), context - std::ssize(tokens_));
      const int64_t count = std::min(std::ssize(rest), kPieceLengths[piece]);
      Array logits = feed_piece(rest.first(count), piece);
      rest = rest.subspan(count);
      if (rest.empty()) return logits;
    }
  } catch (...) {
    tokens_.resize(std::min(length, tokens_.size()));
    throw;
  }
}

Array TokenSequence::feed_piece(std::span<const Token> tokens, std::size_t piece) {
  Decoder::State& state = *decoder_.state_;
  const Program& program = state.program(piece);
  if (inputs_.empty()) {
    std::vector<Array> inputs(1);
    for (int64_t layer = 0; layer < decoder_.config().layers; ++layer) {
      inputs.push_back(
          device_put(Array::full(state.cache.shape, 0, state.cache.dtype), program.device()));
    }
    inputs_ = std::move(inputs);
  }
  inputs_[0] = generation::make_request(tokens, std::ssize(tokens_), kPieceLengths[piece]);
  throw_if_cancelled();
  try {
    // A piece is brief, and to end it early would lose the caches.
    const CancelScope never(nullptr);
    inputs_ = program.run_positional(inputs_);
  } catch (...) {
    // A run that fails part-way has used up the caches.
    if (inputs_.back().is_donated()) {
      inputs_.clear();
      tokens_.clear();
    }
    throw;
  }
  tokens_.insert(tokens_.end(), tokens.begin(), tokens.end());
  return std::exchange(inputs_[0], Array());
}

void TokenSequence::rewind(int64_t length) {
  if (length < 0 || length > std::ssize(tokens_)) {
    refuse<ArgumentError>("rewind", "expected a length of 0 to {}, got {}", tokens_.size(), length);
  }
  tokens_.resize(length);
}

std::vector<Token> TokenSequence::generate(std::span<const Token> prompt,
                                           const GenerateOptions& options) {
  if (options.max_tokens.value_or(1) < 1) {
    refuse<ArgumentError>("generate", "expected max_tokens of at least 1, got {}",
                          options.max_tokens.value_or(1));
  }
  const std::vector<Token>& ends =
      options.end_tokens ? *options.end_tokens : decoder_.config().end_tokens;
  Sampler sampler(options.sampling);
  std::vector<Token> drawn;
  for (Array logits = feed(prompt);; logits = feed({&drawn.back(), 1})) {
    const Token token = drawn.emplace_back(sampler.sample(logits));
    const bool goes_on = !options.on_token || options.on_token(token);
    if (!goes_on || std::ssize(drawn) == options.max_tokens ||
        std::ranges::count(ends, token) > 0) {
      return drawn;
    }
  }
}

}  // namespace adjoin
