// DLPack capsules in both directions, in the versioned form and the one that came before it.
#include <algorithm>
#include <array>
#include <type_traits>

#include "binding.hpp"

namespace adjoin::python {
namespace {

// The layouts and codes of DLPack 1.0.

struct DlTensor {
  void* data;
  std::int32_t device_type;
  std::int32_t device_id;
  std::int32_t rank;
  std::uint8_t type_code;
  std::uint8_t bits;
  std::uint16_t lanes;
  const std::int64_t* shape;
  /// In elements. Null means row-major.
  const std::int64_t* strides;
  std::uint64_t byte_offset;
};

struct LegacyTensor {
  static constexpr const char* kName = "dltensor";
  static constexpr const char* kUsedName = "used_dltensor";

  DlTensor tensor;
  void* context;
  void (*deleter)(LegacyTensor*);
};

struct VersionedTensor {
  static constexpr const char* kName = "dltensor_versioned";
  static constexpr const char* kUsedName = "used_dltensor_versioned";

  std::uint32_t major;
  std::uint32_t minor;
  void* context;
  void (*deleter)(VersionedTensor*);
  std::uint64_t flags;
  DlTensor tensor;
};

constexpr std::uint64_t kReadOnly = 1;
constexpr std::uint64_t kCopied = 2;

enum DeviceType : std::int32_t {
  Cpu = 1,
  Cuda = 2,
  CudaHost = 3,
  Vulkan = 7,
  CudaManaged = 13,
  WebGpu = 15
};
enum TypeCode : std::uint8_t { Int = 0, UInt = 1, Float = 2, BFloat = 4, Complex = 5, Bool = 6 };

struct Encoding {
  DType dtype;
  TypeCode code;
};

constexpr std::array<Encoding, 15> kEncodings = {{
    {DType::Bool, Bool},
    {DType::I8, Int},
    {DType::I16, Int},
    {DType::I32, Int},
    {DType::I64, Int},
    {DType::U8, UInt},
    {DType::U16, UInt},
    {DType::U32, UInt},
    {DType::U64, UInt},
    {DType::F16, Float},
    {DType::BF16, BFloat},
    {DType::F32, Float},
    {DType::F64, Float},
    {DType::C64, Complex},
    {DType::C128, Complex},
}};

DType decode_dtype(const DlTensor& tensor) {
  for (const auto [dtype, code] : kEncodings) {
    if (tensor.type_code == code && tensor.bits == 8 * size_bytes(dtype) && tensor.lanes == 1) {
      return dtype;
    }
  }
  throw DTypeError(
      "expected bools, integers, floats of 16 to 64 bits, complex64 or complex128, got DLPack type "
      "code " +
      std::to_string(tensor.type_code) + " of " + std::to_string(tensor.bits) + " bits");
}

Device decode_device(const DlTensor& tensor) {
  switch (tensor.device_type) {
    case Cpu:
    case CudaHost: return Device::cpu();
    case Cuda:
    case CudaManaged: return Device::cuda(tensor.device_id);
    default:
      throw DeviceError("expected a tensor on the host or on CUDA, got DLPack device type " +
                        std::to_string(tensor.device_type));
  }
}

DeviceType encode_device(Device device) {
  if (device.kind == DeviceKind::Cpu) return Cpu;
  if (device.kind == DeviceKind::Cuda) return Cuda;
  if (device.kind == DeviceKind::Vulkan) return Vulkan;
  if (device.kind == DeviceKind::WebGpu) return WebGpu;
  throw nb::buffer_error("DLPack has no name for this array's device");
}

template <class Managed>
Managed* unused_tensor(PyObject* capsule) {
  if (PyCapsule_IsValid(capsule, Managed::kName) == 0) return nullptr;
  return static_cast<Managed*>(PyCapsule_GetPointer(capsule, Managed::kName));
}

template <class Managed>
Array consume(nb::handle capsule, Managed* managed) {
  const DlTensor& source = managed->tensor;
  ForeignTensor tensor{
      .type = {Shape(source.shape, source.shape + source.rank), decode_dtype(source)},
      .first = static_cast<std::byte*>(source.data) + source.byte_offset,
      .device = decode_device(source)};
  if (source.strides != nullptr) {
    tensor.byte_strides.assign(source.strides, source.strides + source.rank);
    for (std::int64_t& stride : tensor.byte_strides) stride *= size_bytes(tensor.type.dtype);
  }
  // Renaming the capsule makes the tensor ours to delete.
  PyCapsule_SetName(capsule.ptr(), Managed::kUsedName);
  tensor.owner = std::shared_ptr<Managed>(managed, [](Managed* self) {
    if (self->deleter != nullptr) release_with_gil([self] { self->deleter(self); });
  });
  return to_array(std::move(tensor));
}

Array from_capsule(nb::handle capsule, bool writable) {
  if (auto* const legacy = unused_tensor<LegacyTensor>(capsule.ptr())) {
    return consume(capsule, legacy);
  }
  auto* const versioned = unused_tensor<VersionedTensor>(capsule.ptr());
  if (versioned == nullptr) throw ArgumentError("expected a DLPack capsule that is not yet used");
  if (versioned->major != 1) {
    throw UnsupportedError("expected DLPack 1, got version " + std::to_string(versioned->major));
  }
  if (writable && (versioned->flags & (kReadOnly | kCopied)) != 0) {
    throw ArgumentError("expected a tensor that can be written to, got a read-only one");
  }
  return consume(capsule, versioned);
}

template <class Managed>
nb::object to_capsule(const Array& array, bool copied) {
  struct Export {
    Managed managed;
    Array array;
    Shape strides;
  };
  if (array.device().kind != DeviceKind::Cpu && array.device().kind != DeviceKind::Cuda) {
    throw nb::buffer_error("only arrays on the host or on CUDA can be shared through DLPack");
  }
  if (is_quantized(array.dtype())) {
    throw DTypeError("DLPack has no type for " + to_string(array.type()) +
                     "; apply dequantize or to_blocks first");
  }
  auto exported = std::make_unique<Export>(Export{.array = array, .strides = array.shape()});
  std::int64_t stride = 1;
  for (std::size_t axis = exported->strides.size(); axis-- > 0;) {
    stride *= std::max<std::int64_t>(std::exchange(exported->strides[axis], stride), 1);
  }

  Managed& managed = exported->managed;
  managed.tensor = {
      .data = array.size() == 0 ? nullptr : array.data(),
      .device_type = encode_device(array.device()),
      .device_id = array.device().index,
      .rank = static_cast<std::int32_t>(array.shape().size()),
      .type_code = std::ranges::find(kEncodings, array.dtype(), &Encoding::dtype)->code,
      .bits = static_cast<std::uint8_t>(8 * size_bytes(array.dtype())),
      .lanes = 1,
      .shape = exported->array.shape().data(),
      .strides = exported->strides.data()};
  managed.context = exported.get();
  managed.deleter = [](Managed* self) { delete static_cast<Export*>(self->context); };
  if constexpr (std::is_same_v<Managed, VersionedTensor>) {
    managed.major = 1;
    managed.flags = copied ? kCopied : kReadOnly;
  }
  nb::object capsule = checked(PyCapsule_New(&managed, Managed::kName, [](PyObject* self) {
    if (auto* const unused = unused_tensor<Managed>(self)) unused->deleter(unused);
  }));
  static_cast<void>(exported.release());
  return capsule;
}

}  // namespace

void bind_dlpack(nb::module_& module) {
  module.def("from_capsule", from_capsule);
  module.def("to_capsule", [](const Array& array, bool versioned, bool copied) {
    return versioned ? to_capsule<VersionedTensor>(array, copied)
                     : to_capsule<LegacyTensor>(array, copied);
  });
  module.def("dlpack_device", [](const Array& array) {
    return nb::make_tuple(static_cast<int>(encode_device(array.device())), array.device().index);
  });
}

}  // namespace adjoin::python
