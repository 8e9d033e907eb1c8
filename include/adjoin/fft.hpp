// Discrete Fourier transforms of any length. Names, arguments and scaling are NumPy's.
// f64, c128 and 64-bit integers are transformed in double precision, and the rest in single.
#pragma once

#include <cstdint>
#include <optional>

#include "adjoin/export.hpp"
#include "adjoin/ops.hpp"

namespace adjoin::fft {

/// Which direction is divided by the length. `Ortho` divides both by its square root.
enum class Norm : std::uint8_t { Backward, Ortho, Forward };

struct Options {
  /// The length of the signal. The input is cut, or padded with zeros, to suit it.
  std::optional<std::int64_t> n = std::nullopt;
  std::int64_t axis = -1;
  Norm norm = Norm::Backward;
};

ADJOIN_API Value fft(const Value& x, const Options& options = {});
ADJOIN_API Value ifft(const Value& x, const Options& options = {});
/// The first n / 2 + 1 frequencies of a real signal.
ADJOIN_API Value rfft(const Value& x, const Options& options = {});
/// The real signal with these first frequencies. For m of them, n is 2 (m - 1) by default.
ADJOIN_API Value irfft(const Value& x, const Options& options = {});
/// The real spectrum of the Hermitian signal whose first half is `x`, and the inverse of that.
ADJOIN_API Value hfft(const Value& x, const Options& options = {});
ADJOIN_API Value ihfft(const Value& x, const Options& options = {});

struct AxesOptions {
  /// The length of the signal along each of `axes`, or -1 for the input's extent.
  std::optional<Shape> s = std::nullopt;
  /// By default, as many last axes as `s` has lengths, or else all.
  std::optional<Axes> axes = std::nullopt;
  Norm norm = Norm::Backward;
};

ADJOIN_API Value fftn(const Value& x, const AxesOptions& options = {});
ADJOIN_API Value ifftn(const Value& x, const AxesOptions& options = {});
/// The last of the axes is the one that is halved.
ADJOIN_API Value rfftn(const Value& x, const AxesOptions& options = {});
ADJOIN_API Value irfftn(const Value& x, const AxesOptions& options = {});

/// The frequencies that `fft` and `rfft` give for `n` samples that are `spacing` apart.
ADJOIN_API Value fftfreq(const Graph& graph, std::int64_t n, double spacing = 1,
                         DType dtype = DType::F32);
ADJOIN_API Value rfftfreq(const Graph& graph, std::int64_t n, double spacing = 1,
                          DType dtype = DType::F32);

/// Moves frequency 0 to the middle of each of `axes`, by default of all, and back.
ADJOIN_API Value fftshift(const Value& x, const std::optional<Axes>& axes = std::nullopt);
ADJOIN_API Value ifftshift(const Value& x, const std::optional<Axes>& axes = std::nullopt);

/// What `stft` adds to each end of the signal.
enum class Padding : std::uint8_t { None, Zeros, Reflect };

struct StftOptions {
  /// The distance between frames. By default a quarter of the window, and at least 1.
  std::optional<std::int64_t> hop = std::nullopt;
  /// The length that each frame is padded to with zeros, at its end. By default the window's.
  std::optional<std::int64_t> n = std::nullopt;
  /// Half a window at each end, so that frame t is centred on sample t * hop.
  Padding padding = Padding::Reflect;
  Norm norm = Norm::Backward;
};

/// The transform of each whole frame of the last axis of `x`, times the vector `window`:
/// [..., frequencies, frames]. It is `rfft` if both are real, and otherwise `fft`.
ADJOIN_API Value stft(const Value& x, const Value& window, const StftOptions& options = {});
/// With the periodic Hann window of this length.
ADJOIN_API Value stft(const Value& x, std::int64_t window_length, const StftOptions& options = {});

}  // namespace adjoin::fft
