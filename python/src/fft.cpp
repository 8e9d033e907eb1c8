// The operations of adjoin/fft.hpp.
#include "adjoin/fft.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "binding.hpp"
#include "operands.hpp"

namespace adjoin::python {
namespace {

using std::int64_t;
using Count = std::optional<int64_t>;
using List = std::optional<Axes>;

fft::Norm to_norm(std::string_view name) {
  if (name == "backward") return fft::Norm::Backward;
  if (name == "ortho") return fft::Norm::Ortho;
  if (name == "forward") return fft::Norm::Forward;
  throw ArgumentError("expected the norm backward, ortho or forward, got " + std::string(name));
}

fft::Padding to_padding(std::string_view name) {
  if (name == "reflect") return fft::Padding::Reflect;
  if (name == "zeros") return fft::Padding::Zeros;
  if (name == "None") return fft::Padding::None;
  throw ArgumentError("stft: expected the padding reflect, zeros or None, got " +
                      std::string(name));
}

template <class Window>
Value short_time(const Value& x, const Window& window, Count hop, Count n, std::string_view padding,
                 std::string_view norm) {
  return fft::stft(x, window, {hop, n, to_padding(padding), to_norm(norm)});
}

}  // namespace

void bind_fft(nb::module_& module) {
  for (const auto& row : Table<Value(const Value&, const fft::Options&)>{{"fft", fft::fft},
                                                                         {"ifft", fft::ifft},
                                                                         {"rfft", fft::rfft},
                                                                         {"irfft", fft::irfft},
                                                                         {"hfft", fft::hfft},
                                                                         {"ihfft", fft::ihfft}}) {
    module.def(row.first, [operation = row.second](const Value& x, Count n, int64_t axis,
                                                   std::string_view norm) {
      return operation(x, {n, axis, to_norm(norm)});
    });
  }
  for (const auto& row :
       Table<Value(const Value&, const fft::AxesOptions&)>{{"fftn", fft::fftn},
                                                           {"ifftn", fft::ifftn},
                                                           {"rfftn", fft::rfftn},
                                                           {"irfftn", fft::irfftn}}) {
    module.def(row.first, [operation = row.second](const Value& x, const List& s, const List& axes,
                                                   std::string_view norm) {
      return operation(x, {s, axes, to_norm(norm)});
    });
  }
  for (const auto& row : Table<Value(const Graph&, int64_t, double, DType)>{
           {"fftfreq", fft::fftfreq}, {"rfftfreq", fft::rfftfreq}}) {
    module.def(row.first, [operation = row.second](const Value& like, int64_t n, double spacing) {
      return operation(like.graph(), n, spacing, like.dtype());
    });
  }
  module.def("fftshift", fft::fftshift);
  module.def("ifftshift", fft::ifftshift);
  module.def("stft", short_time<Value>);
  module.def("stft_hann", short_time<int64_t>);
}

}  // namespace adjoin::python
