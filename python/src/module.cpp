// The extension's entry point, and how errors and signals cross between Python and the library.
#include <nanobind/stl/string_view.h>
#include <unistd.h>

#include <cstring>
#include <exception>

#include "adjoin/version.hpp"
#include "binding.hpp"

namespace adjoin::python {
namespace {

/// The module `adjoin._errors`, whose classes are named as the library's are.
nb::handle error_classes;

constexpr const char* kOutOfMemory = "the host is out of memory";

template <class Kind>
bool is_a(const Error& error) {
  return dynamic_cast<const Kind*>(&error) != nullptr;
}

const char* class_name(const Error& error) {
  if (is_a<ShapeError>(error)) return "ShapeError";
  if (is_a<DTypeError>(error)) return "DTypeError";
  if (is_a<BindingError>(error)) return "BindingError";
  if (is_a<ArgumentError>(error)) return "ArgumentError";
  if (is_a<GraphError>(error)) return "GraphError";
  if (is_a<IndexError>(error)) return "IndexError";
  if (is_a<FloatingPointError>(error)) return "FloatingPointError";
  if (is_a<DeviceError>(error)) return "DeviceError";
  if (is_a<MemoryError>(error)) return "MemoryError";
  if (is_a<FileError>(error)) return "FileError";
  if (is_a<FormatError>(error)) return "FormatError";
  if (is_a<UnsupportedError>(error)) return "UnsupportedError";
  if (is_a<InternalError>(error)) return "InternalError";
  return "Error";
}

/// A message may quote bytes of a file or a path, which need not be UTF-8.
void set_error(const char* name, const char* message) noexcept {
  const nb::object type = nb::steal(PyObject_GetAttrString(error_classes.ptr(), name));
  if (!type) return;
  const auto size = static_cast<Py_ssize_t>(std::strlen(message));
  const nb::object text = nb::steal(PyUnicode_DecodeUTF8(message, size, "backslashreplace"));
  if (text) PyErr_SetObject(type.ptr(), text.ptr());
}

void translate(const std::exception_ptr& exception, void* /*payload*/) {
  try {
    std::rethrow_exception(exception);
  } catch (const Error& error) {
    set_error(class_name(error), error.what());
  } catch (const std::bad_alloc&) {
    set_error("MemoryError", kOutOfMemory);
  }
}

}  // namespace

void sleep_until_exit() noexcept {
  while (true) pause();
}

bool handle_signals() {
  if (gettid() != getpid()) return false;
  const nb::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
  return false;
}

void raise_current_exception() noexcept {
  // Unwinding that is no C++ exception is the end of a daemon thread.
  if (!std::current_exception()) sleep_until_exit();
  try {
    throw;
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const Error& error) {
    set_error(class_name(error), error.what());
  } catch (const nb::builtin_exception& error) {
    const bool is_buffer = error.type() == nb::exception_type::buffer_error;
    PyErr_SetString(is_buffer ? PyExc_BufferError : PyExc_TypeError, error.what());
  } catch (const std::bad_alloc&) {
    set_error("MemoryError", kOutOfMemory);
  } catch (const std::exception& error) {
    set_error("InternalError", error.what());
  }
}

void bind(nb::module_& module) {
  // Caches that live as long as the process hold sessions and programs at exit, by design.
  nb::set_leak_warnings(false);
  error_classes = nb::module_::import_("adjoin._errors").release();
  nb::register_exception_translator(translate);
  module.attr("version") = version();
  bind_storage(module);
  bind_dlpack(module);
  bind_graph(module);
  bind_arrays(module);
  bind_transforms(module);
  bind_control(module);
  bind_fft(module);
  bind_quantized(module);
  bind_linalg(module);
  bind_distributed(module);
  bind_solvers(module);
  bind_session(module);
  bind_files(module);
  bind_generation(module);
  bind_quantization(module);
  bind_training(module);
  bind_sparse(module);
  bind_dispatcher(module);
  bind_extension(module);
}

}  // namespace adjoin::python

NB_MODULE(_core, module) { adjoin::python::bind(module); }
