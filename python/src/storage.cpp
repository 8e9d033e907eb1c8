// The base of `adjoin.Array`, and Python's buffer protocol in both directions. The type is written
// against CPython directly, so that a Python class can mix it with other bases and stay cheap.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <optional>

#include "adjoin/session.hpp"
#include "binding.hpp"

namespace adjoin::python {
namespace {

static_assert(sizeof(Py_ssize_t) == sizeof(std::int64_t));
static_assert(std::endian::native == std::endian::little);

PyTypeObject* storage_type = nullptr;
/// The package's subclass of Storage, and its reader of what is neither a scalar nor a buffer.
nb::handle array_type;
nb::handle read_foreign;

struct BufferFormat {
  DType dtype;
  const char* exported;
  /// The codes of its kind. Their sizes vary with the prefix, so the item size settles the dtype.
  std::string_view accepted;
};

constexpr std::array<BufferFormat, 14> kFormats = {{
    {DType::F32, "f", "f"},
    {DType::F64, "d", "d"},
    {DType::F16, "e", "e"},
    {DType::Bool, "?", "?"},
    {DType::I64, "l", "lqn"},
    {DType::I32, "i", "il"},
    {DType::I16, "h", "h"},
    {DType::I8, "b", "b"},
    {DType::U64, "L", "LQN"},
    {DType::U32, "I", "IL"},
    {DType::U16, "H", "H"},
    {DType::U8, "B", "B"},
    {DType::C64, "Zf", "f"},
    {DType::C128, "Zd", "d"},
}};

std::optional<DType> dtype_of_buffer(const Py_buffer& view) {
  std::string_view code = view.format != nullptr ? view.format : "B";
  if (code.find_first_of("@=<") == 0) code.remove_prefix(1);
  const bool has_parts = code.starts_with('Z');
  if (has_parts) code.remove_prefix(1);
  if (code.size() != 1) return std::nullopt;
  for (const BufferFormat& format : kFormats) {
    if (format.accepted.find(code) != std::string_view::npos &&
        size_bytes(format.dtype) == view.itemsize && is_complex(format.dtype) == has_parts) {
      return format.dtype;
    }
  }
  return std::nullopt;
}

/// A buffer that its exporter must keep in place.
struct HeldBuffer {
  Py_buffer view{};

  HeldBuffer() = default;
  HeldBuffer(const HeldBuffer&) = delete;
  HeldBuffer& operator=(const HeldBuffer&) = delete;
  ~HeldBuffer() {
    release_with_gil([this] { PyBuffer_Release(&view); });
  }
};

/// Absent if `object` offers no buffer of a dtype of ours in the host's byte order.
std::optional<Array> from_buffer(nb::handle object) {
  if (PyObject_CheckBuffer(object.ptr()) == 0) return std::nullopt;
  auto held = std::make_shared<HeldBuffer>();
  const Py_buffer& view = held->view;
  if (PyObject_GetBuffer(object.ptr(), &held->view, PyBUF_RECORDS_RO) != 0) {
    PyErr_Clear();
    return std::nullopt;
  }
  const std::optional<DType> dtype = dtype_of_buffer(view);
  if (!dtype) return std::nullopt;
  // NumPy's scalars of other dtypes, such as dates, offer their raw bytes.
  if (*dtype == DType::U8 && view.ndim == 1 &&
      nb::getattr(object, "ndim", nb::none()).equal(nb::int_(0))) {
    return std::nullopt;
  }
  ForeignTensor tensor{.type = {Shape(view.shape, view.shape + view.ndim), *dtype},
                       .first = view.buf,
                       .owner = std::move(held)};
  if (PyBuffer_IsContiguous(&view, 'C') == 0) {
    tensor.byte_strides.assign(view.strides, view.strides + view.ndim);
  }
  return to_array(std::move(tensor));
}

Shape dense_byte_strides(const TensorType& type) {
  Shape strides(type.shape.size());
  std::int64_t stride = size_bytes(type.dtype);
  for (std::size_t axis = strides.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride *= type.shape[axis];
  }
  return strides;
}

bool is_dense(const ForeignTensor& tensor) {
  if (tensor.byte_strides.empty()) return true;
  const Shape dense = dense_byte_strides(tensor.type);
  for (std::size_t axis = 0; axis < dense.size(); ++axis) {
    if (tensor.type.shape[axis] > 1 && tensor.byte_strides[axis] != dense[axis]) return false;
  }
  return true;
}

/// Fetches every byte between the tensor's lowest and highest element, and packs them on the host.
Array pack_from_device(const ForeignTensor& tensor) {
  std::int64_t lowest = 0;
  std::int64_t end = size_bytes(tensor.type.dtype);
  for (std::size_t axis = 0; axis < tensor.byte_strides.size(); ++axis) {
    const std::int64_t reach = (tensor.type.shape[axis] - 1) * tensor.byte_strides[axis];
    (reach < 0 ? lowest : end) += reach;
  }
  const Array region = Array::borrow({{end - lowest}, DType::U8},
                                     static_cast<std::byte*>(tensor.first) + lowest, tensor.device);
  const Array bytes = device_put(region, Device::cpu());
  const Array packed = Array::copy_strided(
      tensor.type, static_cast<std::byte*>(bytes.data()) - lowest, tensor.byte_strides);
  return device_put(packed, tensor.device);
}

Array from_scalar(Scalar scalar) {
  if (scalar.imaginary()) return Array::full({}, scalar, DType::C128);
  const auto dtype = []<class T>(T) { return dtype_of<T>(); };
  return Array::full({}, scalar, std::visit(dtype, scalar.number()));
}

std::span<const std::byte> host_bytes(const Array& array) {
  if (array.device() != Device::cpu()) {
    throw DeviceError("expected an array on the host, got one on " + to_string(array.device()));
  }
  return {static_cast<const std::byte*>(array.data()),
          static_cast<std::size_t>(array.size_bytes())};
}

/// The same bytes as another dtype of the same width.
Array bitcast(const Array& array, std::string_view dtype) {
  TensorType type{array.shape(), parse_dtype(dtype)};
  if (size_bytes(type.dtype) != size_bytes(array.dtype())) {
    throw DTypeError("cannot view " + to_string(array.type()) + " as " + std::string(dtype));
  }
  return view_as(array, std::move(type));
}

/// What a buffer that we export points to. Its handle keeps donation from overwriting the elements.
struct ExportedBuffer {
  Array array;
  Shape strides;
};

int export_buffer(PyObject* self, Py_buffer* view, int flags) noexcept {
  view->obj = nullptr;
  try {
    const Array& array = reinterpret_cast<Storage*>(self)->array;
    const auto* const format = std::ranges::find(kFormats, array.dtype(), &BufferFormat::dtype);
    if (array.device() != Device::cpu()) throw nb::buffer_error("the array is not on the host");
    if (format == kFormats.end())
      throw nb::buffer_error("a buffer cannot hold bfloat16 or quantised blocks");
    if ((flags & PyBUF_WRITABLE) != 0) throw nb::buffer_error("the array is read-only");

    auto exported =
        std::make_unique<ExportedBuffer>(ExportedBuffer{array, dense_byte_strides(array.type())});
    view->buf = array.data();
    view->len = array.size_bytes();
    view->itemsize = size_bytes(array.dtype());
    view->readonly = 1;
    view->ndim = static_cast<int>(array.shape().size());
    view->format = (flags & PyBUF_FORMAT) != 0 ? const_cast<char*>(format->exported) : nullptr;
    view->shape = const_cast<Py_ssize_t*>(array.shape().data());
    view->strides = exported->strides.data();
    view->suboffsets = nullptr;
    if ((flags & PyBUF_F_CONTIGUOUS) == PyBUF_F_CONTIGUOUS &&
        PyBuffer_IsContiguous(view, 'F') == 0) {
      throw nb::buffer_error("the array is row-major");
    }
    if ((flags & PyBUF_STRIDES) != PyBUF_STRIDES) view->strides = nullptr;
    if ((flags & PyBUF_ND) == 0) {
      view->shape = nullptr;
      view->ndim = 1;
    }
    view->internal = exported.release();
    view->obj = Py_NewRef(self);
    return 0;
  } catch (...) {
    raise_current_exception();
    return -1;
  }
}

void release_buffer(PyObject* /*self*/, Py_buffer* view) noexcept {
  delete static_cast<ExportedBuffer*>(view->internal);
}

void destroy_storage(PyObject* self) noexcept {
  PyTypeObject* const type = Py_TYPE(self);
  std::destroy_at(&reinterpret_cast<Storage*>(self)->array);
  type->tp_free(self);
  Py_DECREF(type);
}

nb::object make_storage_type() {
  std::array<PyType_Slot, 4> slots = {{
      {Py_tp_dealloc, reinterpret_cast<void*>(destroy_storage)},
      {Py_bf_getbuffer, reinterpret_cast<void*>(export_buffer)},
      {Py_bf_releasebuffer, reinterpret_cast<void*>(release_buffer)},
      {0, nullptr},
  }};
  PyType_Spec spec{"adjoin._core.Storage", sizeof(Storage), 0,
                   Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION,
                   slots.data()};
  return checked(PyType_FromSpec(&spec));
}

}  // namespace

const Storage* as_storage(nb::handle object) {
  const bool matches =
      object.type().is(array_type) || PyObject_TypeCheck(object.ptr(), storage_type) != 0;
  return matches ? reinterpret_cast<const Storage*>(object.ptr()) : nullptr;
}

nb::object wrap(Array array, bool weak) {
  auto* const type = reinterpret_cast<PyTypeObject*>(array_type.ptr());
  nb::object object = checked(type->tp_alloc(type, 0));
  auto* const storage = reinterpret_cast<Storage*>(object.ptr());
  std::construct_at(&storage->array, std::move(array));
  storage->weak = weak;
  return object;
}

Array view_as(const Array& array, TensorType type) {
  std::shared_ptr<void> memory(std::make_shared<Array>(array), array.data());
  return array.is_borrowed()
             ? Array::borrow(std::move(type), array.data(), array.device(), std::move(memory))
             : Array::adopt(std::move(type), std::move(memory), array.device());
}

Scalar to_scalar(nb::handle number) {
  if (PyBool_Check(number.ptr())) return number.ptr() == Py_True;
  if (PyFloat_Check(number.ptr())) return PyFloat_AS_DOUBLE(number.ptr());
  if (PyComplex_Check(number.ptr())) {
    return Scalar(PyComplex_RealAsDouble(number.ptr()), PyComplex_ImagAsDouble(number.ptr()));
  }
  if (std::int64_t value = 0; nb::try_cast(number, value)) return value;
  if (std::uint64_t value = 0; nb::try_cast(number, value)) return value;
  throw DTypeError(
      std::string("expected a bool, a float, a complex or an integer of up to 64 bits, got ") +
      nb::repr(number).c_str());
}

void require_fit(const Array& integers, DType dtype) {
  if (integers.size() == 0) return;
  const auto convert_extremes = [&](auto elements) {
    const auto [least, greatest] = std::ranges::minmax(elements);
    Array::full({}, least, dtype);
    if (greatest != least) Array::full({}, greatest, dtype);
  };
  const Array host = device_put(integers, Device::cpu());
  if (host.dtype() == DType::U64) {
    convert_extremes(host.span<std::uint64_t>());
  } else {
    convert_extremes(host.span<std::int64_t>());
  }
}

Array to_array(ForeignTensor tensor) {
  const bool empty = element_count(tensor.type.shape) == 0;
  const DType dtype = tensor.type.dtype;
  const std::int64_t alignment = size_bytes(dtype) / (is_complex(dtype) ? 2 : 1);
  const bool aligned = reinterpret_cast<std::uintptr_t>(tensor.first) % alignment == 0;
  if (empty || (aligned && is_dense(tensor))) {
    return Array::borrow(std::move(tensor.type), tensor.first, tensor.device,
                         std::move(tensor.owner));
  }
  if (tensor.byte_strides.empty()) tensor.byte_strides = dense_byte_strides(tensor.type);
  const Unlocked unlocked;
  if (tensor.device != Device::cpu()) return pack_from_device(tensor);
  return Array::copy_strided(tensor.type, tensor.first, tensor.byte_strides);
}

std::pair<Array, bool> to_array(nb::handle object) {
  if (const Storage* const storage = as_storage(object)) return {storage->array, storage->weak};
  // NumPy's float64 is a subclass of float, but not weak.
  if (PyFloat_CheckExact(object.ptr()) || PyComplex_CheckExact(object.ptr()) ||
      PyLong_Check(object.ptr())) {
    Array array = from_scalar(to_scalar(object));
    const bool weak = array.dtype() != DType::Bool;
    return {std::move(array), weak};
  }
  if (std::optional<Array> array = from_buffer(object)) return {std::move(*array), false};
  return {nb::cast<Array>(read_foreign(object)), false};
}

void bind_storage(nb::module_& module) {
  nb::object type = make_storage_type();
  module.attr("Storage") = type;
  array_type = type.release();
  storage_type = reinterpret_cast<PyTypeObject*>(array_type.ptr());

  module.def("configure", [](nb::type_object subclass, nb::callable reader) {
    array_type = subclass.release();
    read_foreign = reader.release();
  });
  module.def(
      "view",
      [](nb::handle object) {
        if (as_storage(object) != nullptr) return nb::borrow(object);
        auto [array, weak] = to_array(object);
        return wrap(std::move(array), weak);
      },
      nb::arg().none());
  module.def("with_weak", wrap);
  module.def(
      "is_weak",
      [](nb::handle object) {
        const Storage* const storage = as_storage(object);
        return storage != nullptr && storage->weak;
      },
      nb::arg().none());
  module.def("is_borrowed", [](const Array& array) { return array.is_borrowed(); });
  module.def("is_donated", [](const Array& array) { return array.is_donated(); });
  module.def("shape", [](const Array& array) { return array.shape(); });
  module.def("dtype", [](const Array& array) { return to_string(array.dtype()); });
  module.def("device", [](const Array& array) { return to_string(array.device()); });
  module.def("bitcast", bitcast);
  module.def("require_fit", [](const Array& integers, std::string_view dtype) {
    require_fit(integers, parse_dtype(dtype));
  });
  module.def("filled", [](Shape shape, nb::handle value, std::string_view dtype) {
    return Array::full(std::move(shape), to_scalar(value), parse_dtype(dtype));
  });

  const nb::call_guard<Unlocked> unlocked;
  module.def(
      "host_copy",
      [](const Array& array) {
        if (array.device() != Device::cpu()) return device_put(array, Device::cpu());
        return Array::copy(array.type(), host_bytes(array));
      },
      unlocked);
  module.def(
      "same_bits",
      [](const Array& a, const Array& b) {
        const Array left = device_put(a, Device::cpu());
        const Array right = device_put(b, Device::cpu());
        return a.type() == b.type() &&
               (a.size() == 0 || std::memcmp(left.data(), right.data(), a.size_bytes()) == 0);
      },
      unlocked);
  module.def(
      "device_put",
      [](const Array& array, std::string_view device) {
        return device_put(array, Device::parse(device));
      },
      unlocked);
}

}  // namespace adjoin::python
