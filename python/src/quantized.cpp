// Quantised dtypes, and the operations of adjoin/quantize.hpp that read them.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string_view.h>

#include "adjoin/quantize.hpp"
#include "binding.hpp"

namespace adjoin::python {
namespace {

/// The same rows of memory, as whole blocks of `dtype`. One of the two dtypes is u8.
Array with_rows_as(const Array& array, std::string_view name) {
  TensorType type{array.shape(), parse_dtype(name)};
  const std::int64_t bytes =
      type.shape.back() / block_size(array.dtype()) * size_bytes(array.dtype());
  type.shape.back() = bytes / size_bytes(type.dtype) * block_size(type.dtype);
  return view_as(array, std::move(type));
}

}  // namespace

void bind_quantized(nb::module_& module) {
  module.def("block_of", [](std::string_view name) {
    return std::pair(block_size(parse_dtype(name)), size_bytes(parse_dtype(name)));
  });
  module.def("with_rows_as", with_rows_as);
  module.def("dequantize", nb::overload_cast<const Value&>(dequantize));
  module.def("round_to_int8", [](const Value& x, std::optional<double> step) {
    return step ? round_to_int8(x, *step) : round_to_int8(x);
  });
}

}  // namespace adjoin::python
