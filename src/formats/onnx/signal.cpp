// ONNX's Fourier transforms and windows. A signal's last axis holds its real part, or both parts.
#include <array>
#include <numbers>

#include "adjoin/arrays.hpp"
#include "adjoin/fft.hpp"
#include "base/fail.hpp"
#include "formats/onnx/building_blocks.hpp"
#include "formats/onnx/operator.hpp"
#include "formats/onnx/tensor.hpp"

namespace adjoin::onnx {
namespace {

Value join_parts(const Value& x) {
  require_rank(x, 2);
  if (x.extent(-1) != 1 && x.extent(-1) != 2)
    fail<ShapeError>("expected a last axis of 1 or 2, got {}", to_string(x.type()));
  const std::vector<Value> parts = unstack(widen_half(x), -1);
  return parts.size() == 1 ? parts[0] : make_complex(parts[0], parts[1]);
}

Value split_parts(const Value& z, DType dtype) {
  return astype(is_complex(z.dtype()) ? stack({real(z), imag(z)}, -1) : expand_dims(z, -1), dtype);
}

Results transform(const Call& call) {
  const Value x = call.input(0);
  const int64_t axis = call.input(2) ? call.known_scalar<int64_t>(call.input(2))
                                     : call.integer("axis", call.opset() < 20 ? 1 : -2);
  fft::Options options{.axis = resolve_axis(axis, x.rank())};
  if (call.input(1)) options.n = call.known_scalar<int64_t>(call.input(1));
  const bool is_onesided = call.flag("onesided", false);
  const bool is_inverse = call.flag("inverse", false);
  const auto forward = is_onesided ? fft::rfft : fft::fft;
  const auto inverse = is_onesided ? fft::irfft : fft::ifft;
  const Value signal = join_parts(x);
  Value y = (is_inverse ? inverse : forward)(signal, options);
  if (!is_complex(signal.dtype()) && is_complex(y.dtype())) {
    // A real signal's spectrum is exactly real at the frequencies that are their own mirror image.
    const Value doubled =
        2 * positions(call.graph(), y.extent(options.axis), options.axis, y.rank());
    y = make_complex(
        real(y),
        where(equal(doubled % options.n.value_or(signal.extent(options.axis)), 0), 0, imag(y)));
  }
  return split_parts(y, x.dtype());
}

Results short_time_transform(const Call& call) {
  const Value signal = join_parts(call.input(0));
  if (!call.input(2) && !call.input(3)) throw FormatError("expected a window or a frame length");
  const Value window = call.input(2)
                           ? widen_half(call.input(2))
                           : full(call.graph(), {call.known_scalar<int64_t>(call.input(3))}, 1,
                                  real(signal).dtype());
  const bool is_onesided = call.flag("onesided", true);
  const fft::StftOptions options{.hop = call.known_scalar<int64_t>(call.input(1)),
                                 .padding = fft::Padding::None};
  const Value frames =
      fft::stft(is_onesided ? signal : make_complex(real(signal), imag(signal)), window, options);
  const Value kept =
      is_onesided ? window_along(frames, frames.rank() - 2, 0, (window.size() / 2) + 1) : frames;
  return split_parts(matrix_transpose(kept), call.input(0).dtype());
}

Value cosine_window(const Call& call, double constant, double first, double second = 0) {
  const auto size = call.known_scalar<int64_t>(call.input(0));
  const Value turns =
      arange(call.graph(), size, DType::F64) / (call.flag("periodic", true) ? size : size - 1);
  const Value angles = turns * (2 * std::numbers::pi);
  return astype(constant - (first * cos(angles)) + (second * cos(2 * angles)),
                dtype_from_code(call.integer("output_datatype", 1)));
}

Results hann(const Call& call) { return cosine_window(call, 0.5, 0.5); }

Results blackman(const Call& call) { return cosine_window(call, 0.42, 0.5, 0.08); }

Results exact_hamming(const Call& call) { return cosine_window(call, 25.0 / 46, 21.0 / 46); }

Results hamming(const Call& call) {
  return cosine_window(call, call.real("alpha", 0.54F), call.real("beta", 0.46F));
}

/// Triangles between neighbouring edges, which are evenly spaced in mels and rounded down to bins.
Results mel_weights(const Call& call) {
  constexpr double kCorner = 700;
  const int64_t bands = bounded("num_mel_bins", call.known_scalar<int64_t>(call.input(0)), 0);
  const int64_t length = bounded("dft_length", call.known_scalar<int64_t>(call.input(1)));
  const auto number = [&](std::size_t input) {
    return astype(reshape(call.input(input), {}), DType::F64);
  };
  const Value low = log1p(number(3) / kCorner);
  const Value spacing = (log1p(number(4) / kCorner) - low) / (bands + 2);
  const auto edge = [&](int offset) {
    const Value mels = low + (spacing * (arange(call.graph(), bands, DType::F64) + offset));
    return floor((length + 1) * kCorner * expm1(mels) / number(2));
  };
  const Value bins = positions(call.graph(), (length / 2) + 1, 0, 2);
  const Value rising = (bins - edge(0)) / (edge(1) - edge(0));
  const Value falling = (edge(2) - bins) / (edge(2) - edge(1));
  const Value weights = where(equal(bins, edge(1)), 1, where(bins < edge(1), rising, falling));
  return astype(where(weights > 0, weights, 0),
                dtype_from_code(call.integer("output_datatype", 1)));
}

constexpr auto kOperators = std::to_array<Operator>({
    {"DFT", 17, transform, {1, 2, "axis inverse onesided"}},
    {"DFT", 20, transform, {1, 3, "inverse onesided"}},
    {"STFT", 17, short_time_transform, {2, 4, "onesided"}},
    {"MelWeightMatrix", 17, mel_weights, {5, 5, "output_datatype"}},
    {"HannWindow", 17, hann, {1, 1, "output_datatype periodic"}},
    {"BlackmanWindow", 17, blackman, {1, 1, "output_datatype periodic"}},
    {"HammingWindow", 17, exact_hamming, {1, 1, "output_datatype periodic"}},
    {"HammingWindow", 29, hamming, {1, 1, "output_datatype periodic alpha beta"}},
});

}  // namespace

std::span<const Operator> signal_operators() { return kOperators; }

}  // namespace adjoin::onnx
