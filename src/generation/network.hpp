// A decoder as a graph.
#pragma once

#include <span>

#include "adjoin/graph.hpp"
#include "generation/checkpoint.hpp"

namespace adjoin::generation {

/// One layer's keys, then its values: [2, key-value heads, context, head width].
TensorType cache_type(const DecoderConfig& config, int64_t context, DType dtype);

/// The graph that reads up to `length` tokens at any position. Its inputs are a request and each
/// layer's cache, and its outputs the logits after the last token and each layer's new cache. It
/// writes `length` places of the caches, which must have room for them. Its parameters are the
/// checkpoint's weights.
Graph decoder_graph(const Checkpoint& checkpoint, const TensorType& cache, int64_t length,
                    bool int8_activations);

/// Asks that graph to read `tokens` from `position` on. One array needs only one upload.
Array make_request(std::span<const Token> tokens, int64_t position, int64_t length);

}  // namespace adjoin::generation
