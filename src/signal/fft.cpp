// From NumPy's arguments to the transforms that graphs hold.
#include "adjoin/fft.hpp"

#include <cmath>
#include <numbers>
#include <numeric>

#include "adjoin/arrays.hpp"
#include "base/dtype_info.hpp"
#include "base/integers.hpp"
#include "ops/batching.hpp"
#include "ops/complex.hpp"
#include "ops/operands.hpp"
#include "ops/sequences.hpp"
#include "signal/fourier.hpp"

namespace adjoin::fft {
namespace {

using std::int64_t;

/// The signs of the exponents.
constexpr int64_t kForward = -1;
constexpr int64_t kInverse = 1;

/// A transform along one axis, with its arguments checked.
struct Line {
  Line(std::string_view operation, const Value& x, const Options& options, bool is_halved = false)
      : axis(ops::resolve_axis(operation, x, options.axis, x.rank())),
        length(options.n.value_or(is_halved ? 2 * (x.extent(axis) - 1) : x.extent(axis))),
        norm(options.norm) {
    if (length >= 1) return;
    ops::reject<ShapeError>(x, "{}: expected a length of at least 1 along axis {} of {}, got {}",
                            operation, axis, to_string(x.type()), length);
  }

  double scale(int64_t sign) const {
    if (norm == Norm::Ortho) return 1 / std::sqrt(length);
    return (norm == Norm::Forward) == (sign == kForward) ? 1 / static_cast<double>(length) : 1;
  }

  /// `x` in `dtype`, cut or padded to `extent`.
  Value fit(const Value& x, DType dtype, int64_t extent) const {
    const Value cut = ops::slice_along(astype(x, dtype), axis, {.stop = extent});
    return ops::pad_along(cut, axis, 0, extent - cut.extent(axis), 0);
  }

  int64_t axis;
  int64_t length;
  Norm norm;
};

DType spectrum_dtype(const Value& x) { return promote(ops::real_dtype(x.dtype()), DType::C64); }

Value complex_line(std::string_view operation, const Value& x, const Options& options,
                   int64_t sign) {
  const Line line(operation, x, options);
  return signal::fourier(line.fit(x, spectrum_dtype(x), line.length), line.axis, sign,
                         line.scale(sign));
}

Value from_real(std::string_view operation, const Value& x, const Options& options, int64_t sign) {
  ops::require_real(operation, x);
  const Line line(operation, x, options);
  const int64_t last = x.rank() - 1;
  const Value samples = line.fit(x, part_dtype(spectrum_dtype(x)), line.length);
  const Value spectrum =
      signal::half_spectrum(ops::with_axis_moved(samples, line.axis, last), line.scale(sign));
  return ops::with_axis_moved(sign == kForward ? spectrum : conj(spectrum), last, line.axis);
}

Value to_real(std::string_view operation, const Value& x, const Options& options, int64_t sign) {
  const Line line(operation, x, options, /*is_halved=*/true);
  const int64_t last = x.rank() - 1;
  const Value given = line.fit(x, spectrum_dtype(x), (line.length / 2) + 1);
  const Value spectrum =
      ops::with_axis_moved(sign == kInverse ? given : conj(given), line.axis, last);
  return ops::with_axis_moved(signal::real_signal(spectrum, line.length, line.scale(sign)), last,
                              line.axis);
}

Axes last_axes(int64_t count) {
  Axes axes(count);
  std::iota(axes.begin(), axes.end(), -count);
  return axes;
}

std::vector<Options> lines_of(std::string_view operation, const Value& x,
                              const AxesOptions& options, bool needs_one = false) {
  const Axes axes = options.axes.value_or(last_axes(options.s ? std::ssize(*options.s) : x.rank()));
  if (options.s && options.s->size() != axes.size()) {
    ops::reject<ShapeError>(x, "{}: expected a length for each of the axes {}, got {}", operation,
                            to_string(axes), to_string(*options.s));
  }
  if (needs_one && axes.empty()) {
    ops::reject<ShapeError>(x, "{}: expected an axis of {} to transform, got none", operation,
                            to_string(x.type()));
  }
  std::vector<Options> lines;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    Options line{.axis = ops::resolve_axis(operation, x, axes[i], x.rank()), .norm = options.norm};
    if (options.s) line.n = (*options.s)[i] == -1 ? x.extent(line.axis) : (*options.s)[i];
    lines.push_back(line);
  }
  return lines;
}

/// From the last line to the first, which matters if an axis is given twice.
Value complex_lines(std::string_view operation, const Value& x, std::span<const Options> lines,
                    int64_t sign) {
  Value result = astype(x, spectrum_dtype(x));
  for (auto line = lines.rbegin(); line != lines.rend(); ++line) {
    result = complex_line(operation, result, *line, sign);
  }
  return result;
}

/// The first `count` of the frequencies of `n` samples, which are negative from `wrap` on.
Value frequencies(std::string_view operation, const Graph& graph, int64_t n, int64_t count,
                  int64_t wrap, double spacing, DType dtype) {
  if (n < 1) fail<ShapeError>("{}: expected at least one sample, got {}", operation, n);
  if (!is_float(dtype)) {
    fail<DTypeError>("{}: expected a float dtype, got {}", operation, to_string(dtype));
  }
  const Value cycles = arange(graph, count);
  const Value signed_cycles =
      astype(where(cycles < wrap, cycles, cycles - n), promote(dtype, DType::F32));
  return astype(signed_cycles / (static_cast<double>(n) * spacing), dtype);
}

Value shifted(std::string_view operation, Value x, const std::optional<Axes>& axes,
              int64_t direction) {
  for (const int64_t given : axes.value_or(last_axes(x.rank()))) {
    const int64_t axis = ops::resolve_axis(operation, x, given, x.rank());
    x = roll(x, direction * (x.extent(axis) / 2), axis);
  }
  return x;
}

// Short-time transforms

Value with_margins(const Value& x, int64_t width, Padding padding) {
  const int64_t axis = x.rank() - 1;
  if (padding == Padding::None || width == 0) return x;
  if (padding == Padding::Zeros) return ops::pad_along(x, axis, width, width, 0);
  if (x.extent(axis) <= width) {
    ops::reject<ShapeError>(x, "stft: expected more than {} samples to reflect, got {}", width,
                            to_string(x.type()));
  }
  return concat({ops::slice_along(x, axis, {width, 0, -1}), x,
                 flip(ops::slice_along(x, axis, {-width - 1, -1}), {axis})},
                axis);
}

/// [..., frames, length], by views alone, so that the derivative is a sum and not a scatter.
Value frames_of(const Value& x, int64_t length, int64_t hop) {
  const int64_t axis = x.rank() - 1;
  const auto shaped = [&](const Shape& last) {
    return ops::replace_axes(x.shape(), axis, 1, last);
  };
  const int64_t count = ((x.extent(axis) - length) / hop) + 1;
  if (count == 1) return reshape(ops::slice_along(x, axis, {.stop = length}), shaped({1, length}));

  const int64_t hops = divide_up(length, hop);
  const int64_t period = (count + hops - 1) * hop;
  const Value used = ops::slice_along(x, axis, {.stop = period});
  const Value once = ops::pad_along(used, axis, 0, period - used.extent(axis), 0);
  // Read in rows that are a hop longer than the period, each row starts a hop later.
  const Value repeated = reshape(broadcast_to(expand_dims(once, axis), shaped({hops + 1, period})),
                                 shaped({(hops + 1) * period}));
  const Value rows = reshape(ops::slice_along(repeated, axis, {.stop = hops * (period + hop)}),
                             shaped({hops, count + hops, hop}));
  const Value pieces =
      ops::with_axis_moved(ops::slice_along(rows, axis + 1, {.stop = count}), axis, axis + 1);
  return ops::slice_along(ops::with_axes_merged(pieces, axis + 1), axis + 1, {.stop = length});
}

}  // namespace

Value fft(const Value& x, const Options& options) {
  return complex_line("fft", x, options, kForward);
}

Value ifft(const Value& x, const Options& options) {
  return complex_line("ifft", x, options, kInverse);
}

Value rfft(const Value& x, const Options& options) {
  return from_real("rfft", x, options, kForward);
}

Value irfft(const Value& x, const Options& options) {
  return to_real("irfft", x, options, kInverse);
}

Value hfft(const Value& x, const Options& options) { return to_real("hfft", x, options, kForward); }

Value ihfft(const Value& x, const Options& options) {
  return from_real("ihfft", x, options, kInverse);
}

Value fftn(const Value& x, const AxesOptions& options) {
  return complex_lines("fftn", x, lines_of("fftn", x, options), kForward);
}

Value ifftn(const Value& x, const AxesOptions& options) {
  return complex_lines("ifftn", x, lines_of("ifftn", x, options), kInverse);
}

Value rfftn(const Value& x, const AxesOptions& options) {
  const std::vector<Options> lines = lines_of("rfftn", x, options, /*needs_one=*/true);
  const Value halved = from_real("rfftn", x, lines.back(), kForward);
  return complex_lines("rfftn", halved, std::span(lines).first(lines.size() - 1), kForward);
}

Value irfftn(const Value& x, const AxesOptions& options) {
  const std::vector<Options> lines = lines_of("irfftn", x, options, /*needs_one=*/true);
  const Value halved =
      complex_lines("irfftn", x, std::span(lines).first(lines.size() - 1), kInverse);
  return to_real("irfftn", halved, lines.back(), kInverse);
}

Value fftfreq(const Graph& graph, int64_t n, double spacing, DType dtype) {
  return frequencies("fftfreq", graph, n, n, n - (n / 2), spacing, dtype);
}

Value rfftfreq(const Graph& graph, int64_t n, double spacing, DType dtype) {
  return frequencies("rfftfreq", graph, n, (n / 2) + 1, n, spacing, dtype);
}

Value fftshift(const Value& x, const std::optional<Axes>& axes) {
  return shifted("fftshift", x, axes, 1);
}

Value ifftshift(const Value& x, const std::optional<Axes>& axes) {
  return shifted("ifftshift", x, axes, -1);
}

Value stft(const Value& x, const Value& window, const StftOptions& options) {
  if (x.rank() == 0 || window.rank() != 1 || window.size() == 0) {
    ops::reject<ShapeError>(x, "stft: expected a signal and a vector as its window, got {} and {}",
                            to_string(x.type()), to_string(window.type()));
  }
  const int64_t length = window.size();
  const int64_t hop = options.hop.value_or(std::max<int64_t>(length / 4, 1));
  const Options line{.n = options.n.value_or(length), .norm = options.norm};
  if (hop < 1) ops::reject<ArgumentError>(x, "stft: expected a hop of at least 1, got {}", hop);
  if (line.n < length) {
    ops::reject<ShapeError>(x, "stft: expected n to be at least the window's {}, got {}", length,
                            options.n.value_or(length));
  }
  const Value padded = with_margins(x, length / 2, options.padding);
  if (padded.extent(-1) < length) {
    ops::reject<ShapeError>(x, "stft: expected enough samples for a window of {}, got {}", length,
                            to_string(x.type()));
  }
  const DType dtype = promote(ops::real_dtype(ops::common_dtype(x, window)), DType::F32);
  const Value frames = frames_of(astype(padded, dtype), length, hop) * astype(window, dtype);
  return matrix_transpose(is_complex(dtype) ? fft(frames, line) : rfft(frames, line));
}

Value stft(const Value& x, int64_t window_length, const StftOptions& options) {
  if (window_length < 1) {
    ops::reject<ShapeError>(x, "stft: expected a window of at least 1, got {}", window_length);
  }
  const Value positions = arange(x.graph(), window_length, part_dtype(spectrum_dtype(x)));
  const Value hann =
      square(sin(positions * (std::numbers::pi / static_cast<double>(window_length))));
  return stft(x, window_length == 1 ? ones_like(hann) : hann, options);
}

}  // namespace adjoin::fft
