// A decoder's settings and weights, in one form whatever file they came from.
#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "adjoin/error.hpp"
#include "adjoin/generation.hpp"
#include "adjoin/metadata.hpp"

namespace adjoin::generation {

using std::int64_t;

struct Checkpoint {
  DecoderConfig config;
  double norm_epsilon = 0;
  /// For each pair of a head's elements, the radians that it turns from one position to the next.
  std::vector<double> frequencies;
  /// Whether pair i is elements 2i and 2i + 1, and not i and i + width / 2.
  bool has_interleaved_pairs = false;
  /// By their names in GGUF, such as "blk.0.attn_q.weight". Matrices are [outputs, inputs]. There
  /// is no "output.weight" if the embeddings serve for it.
  NamedArrays weights;
};

Checkpoint read_hugging_face_folder(const std::string& folder);
Checkpoint read_gguf_file(const std::string& path);

// What the two readers share. `origin` is the path that errors name.

template <class ErrorType, class... Arguments>
[[noreturn]] void refuse(std::string_view origin, fmt::format_string<Arguments...> format,
                         Arguments&&... arguments) {
  throw ErrorType(
      fmt::format("{}: {}", origin, fmt::format(format, std::forward<Arguments>(arguments)...)));
}

void require_known_architecture(std::string_view origin, const std::string& architecture);
/// A model that embeds texts may have a decoder's tensors, yet attend to later tokens too.
void require_causal(std::string_view origin, const Metadata& settings, const std::string& key);

/// A setting that must be from 1 to 2^30.
int64_t size_setting(std::string_view origin, const Metadata& settings, const std::string& key,
                     std::optional<int64_t> fallback = std::nullopt);
/// A setting that must be finite and positive.
double positive_setting(std::string_view origin, const Metadata& settings, const std::string& key,
                        std::optional<double> fallback = std::nullopt);

enum class Naming : std::uint8_t { Gguf, HuggingFace };

/// The `weights` of a checkpoint, from a file's `tensors`. These must be just the ones that
/// `config` calls for, since to ignore one would be to compute another model.
NamedArrays checked_weights(std::string_view origin, const DecoderConfig& config,
                            NamedArrays tensors, Naming naming);

/// The `frequencies` of a checkpoint, before any scaling.
std::vector<double> rope_frequencies(int64_t head_width, double base);

}  // namespace adjoin::generation
