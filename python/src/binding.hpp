// What the parts of the extension `adjoin._core` share. The extension is private and thin: the
// package's Python classes wrap it, and hand it dtypes and devices by name.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>

#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "adjoin/array.hpp"
#include "adjoin/cancel.hpp"
#include "adjoin/error.hpp"
#include "adjoin/scalar.hpp"

namespace adjoin::python {

namespace nb = nanobind;

void bind_storage(nb::module_& module);
void bind_dlpack(nb::module_& module);
void bind_arrays(nb::module_& module);
void bind_fft(nb::module_& module);
void bind_quantized(nb::module_& module);
void bind_quantization(nb::module_& module);
void bind_control(nb::module_& module);
void bind_session(nb::module_& module);
void bind_files(nb::module_& module);
void bind_generation(nb::module_& module);
void bind_solvers(nb::module_& module);
void bind_graph(nb::module_& module);
void bind_transforms(nb::module_& module);
void bind_dispatcher(nb::module_& module);
void bind_extension(nb::module_& module);
void bind_distributed(nb::module_& module);
void bind_linalg(nb::module_& module);
void bind_training(nb::module_& module);
void bind_sparse(nb::module_& module);

/// An instance of `Storage`, the base of `adjoin.Array`.
struct Storage {
  PyObject header;
  Array array;
  /// Whether it derives from Python scalars alone, and so takes the dtype of an array it meets.
  bool weak;
};

/// Null unless `object` is a Storage.
const Storage* as_storage(nb::handle object);

/// A new `adjoin.Array`.
nb::object wrap(Array array, bool weak = false);

/// The elements of an `adjoin.Array`, a Python scalar or a foreign tensor. A dense one is
/// borrowed, and any other is copied.
std::pair<Array, bool /*weak*/> to_array(nb::handle object);

/// Reads a Python bool, int or float.
Scalar to_scalar(nb::handle number);

/// Paths come as bytes, since they need not be UTF-8.
inline std::string to_path(const nb::bytes& path) { return {path.c_str(), path.size()}; }

/// An InputReader that calls `read`, which must outlive it, and takes the GIL to do so.
std::function<Array(const std::string&)> to_reader(nb::handle read);

/// The same memory as another type of the same size. It is borrowed if `array` is.
Array view_as(const Array& array, TensorType type);

/// Throws DTypeError unless `dtype` holds each of `integers`, which are i64 or u64.
void require_fit(const Array& integers, DType dtype);

/// Elements that another library owns, laid out with any strides.
struct ForeignTensor {
  TensorType type;
  void* first = nullptr;
  /// Empty if the layout is row-major.
  Shape byte_strides;
  Device device;
  std::shared_ptr<void> owner;
};

/// Borrows the elements if they are dense and aligned, and otherwise copies them.
Array to_array(ForeignTensor tensor);

/// At exit, Python ends a daemon thread that asks for the GIL by unwinding its stack, which would
/// abort the process at the first `noexcept`. The handler of that unwinding calls this instead.
[[noreturn]] void sleep_until_exit() noexcept;

/// On the main thread, runs the handlers of pending signals, and throws what they raise.
bool handle_signals();

/// Releases the GIL while it lives. Ctrl-C still ends a long call.
class Unlocked {
 public:
  Unlocked() = default;
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked() {
    try {
      PyEval_RestoreThread(thread_);
    } catch (...) {
      sleep_until_exit();
    }
  }

 private:
  CancelScope signals_{handle_signals};
  PyThreadState* thread_ = PyEval_SaveThread();
};

/// Runs `release` under the GIL, from any thread. At exit it leaks instead.
template <class Release>
void release_with_gil(Release release) {
  if (!nb::is_alive()) return;
  const nb::gil_scoped_acquire gil;
  const nb::error_scope pending_error;
  release();
}

/// Sets Python's error from the exception in flight, for functions that nanobind does not wrap.
void raise_current_exception() noexcept;

/// Takes over the result of a CPython call, which is null after an error.
inline nb::object checked(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

}  // namespace adjoin::python

namespace nanobind::detail {

template <>
struct type_caster<adjoin::Array> {
  NB_TYPE_CASTER(adjoin::Array, const_name("Array"))

  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    const adjoin::python::Storage* const storage = adjoin::python::as_storage(source);
    if (storage != nullptr) value = storage->array;
    return storage != nullptr;
  }

  static handle from_cpp(const adjoin::Array& array, rv_policy /*policy*/,
                         cleanup_list* /*cleanup*/) noexcept {
    try {
      return adjoin::python::wrap(array).release();
    } catch (...) {
      adjoin::python::raise_current_exception();
      return {};
    }
  }
};

}  // namespace nanobind::detail
