#include "adjoin/array.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/elements.hpp"
#include "base/fail.hpp"
#include "base/host_memory.hpp"
#include "base/integers.hpp"
#include "base/strided.hpp"

namespace adjoin {

struct Array::State {
  State(TensorType tensor_type, void* first, std::shared_ptr<void> keeper, Device location,
        bool borrowed)
      : type(std::move(tensor_type)),
        size(element_count(type.shape)),
        size_bytes(adjoin::size_bytes(type)),
        data(first),
        owner(std::move(keeper)),
        device(location),
        is_borrowed(borrowed) {}

  TensorType type;
  int64_t size;
  int64_t size_bytes;
  void* data;
  std::shared_ptr<void> owner;
  Device device;
  bool is_borrowed;
};

namespace {

void require_address(std::string_view operation, const TensorType& type, const void* data) {
  if (element_count(type.shape) == 0) return;
  if (data == nullptr) {
    fail<ArgumentError>("{}: expected the elements of {}, got null", operation, to_string(type));
  }
  if (reinterpret_cast<std::uintptr_t>(data) % size_bytes(type.dtype) != 0) {
    fail<ArgumentError>("{}: {} elements must start at a multiple of {} bytes, got address {}",
                        operation, to_string(type.dtype), size_bytes(type.dtype), data);
  }
}

/// As in NumPy, an integer that its new type cannot hold is refused, not wrapped.
template <Element To, class From>
To convert_scalar(From number) {
  if constexpr (std::is_integral_v<To> && !std::is_same_v<To, bool> && std::is_integral_v<From> &&
                !std::is_same_v<From, bool>) {
    if (!std::in_range<To>(number)) {
      fail<DTypeError>("the integer {} does not fit in {}", number, to_string(dtype_of<To>()));
    }
  }
  return convert_element<To>(number);
}

}  // namespace

Array::Array() {
  static const Array nothing = empty({0});
  state_ = nothing.state_;
}

Array::Array(std::shared_ptr<const State> state) : state_(std::move(state)) {}

Array Array::empty(Shape shape, DType dtype) {
  TensorType type{std::move(shape), dtype};
  std::shared_ptr<void> memory = allocate_host(adjoin::size_bytes(type));
  void* const data = memory.get();
  return Array(
      std::make_shared<State>(std::move(type), data, std::move(memory), Device::cpu(), false));
}

Array Array::full(Shape shape, Scalar value, DType dtype) {
  Array array = empty(std::move(shape), dtype);
  dispatch(dtype, [&]<class T>(T) {
    const auto convert = [](auto number) { return convert_scalar<T>(number); };
    std::fill_n(static_cast<T*>(array.data()), array.size(), std::visit(convert, value.number()));
  });
  return array;
}

Array Array::copy(TensorType type, std::span<const std::byte> bytes) {
  require_size(type, bytes.size());
  Array array = empty(std::move(type.shape), type.dtype);
  if (!bytes.empty()) std::memcpy(array.data(), bytes.data(), bytes.size());
  return array;
}

Array Array::copy_strided(TensorType type, const void* first,
                          std::span<const int64_t> byte_strides) {
  if (byte_strides.size() != type.shape.size()) {
    fail<ShapeError>("Array::copy_strided: expected a stride for each axis of {}, got {}",
                     to_string(type), byte_strides.size());
  }
  if (first == nullptr && element_count(type.shape) > 0) {
    fail<ArgumentError>("Array::copy_strided: expected the elements of {}, got null",
                        to_string(type));
  }
  Array array = empty(std::move(type.shape), type.dtype);
  copy_elements(array.type(), first, byte_strides, array.data(), dense_byte_strides(array.type()));
  return array;
}

Array Array::borrow(TensorType type, void* data, Device device, std::shared_ptr<void> owner) {
  require_address("Array::borrow", type, data);
  return Array(std::make_shared<State>(std::move(type), data, std::move(owner), device, true));
}

Array Array::adopt(TensorType type, std::shared_ptr<void> memory, Device device) {
  void* const data = memory.get();
  require_address("Array::adopt", type, data);
  return Array(std::make_shared<State>(std::move(type), data, std::move(memory), device, false));
}

const TensorType& Array::type() const { return state_->type; }

int64_t Array::size() const { return state_->size; }

int64_t Array::size_bytes() const { return state_->size_bytes; }

Device Array::device() const { return state_->device; }

bool Array::is_borrowed() const { return state_->is_borrowed; }

void* Array::data() const { return state_->data; }

void Array::require_size(const TensorType& type, std::size_t bytes) {
  if (std::cmp_equal(adjoin::size_bytes(type), bytes)) return;
  fail<ShapeError>("Array: {} has {} elements in {} bytes, which does not match {} bytes",
                   to_string(type), element_count(type.shape), adjoin::size_bytes(type), bytes);
}

void* Array::host_data(DType expected) const {
  if (dtype() != expected) {
    fail<DTypeError>("Array: cannot read {} as {}", to_string(type()), to_string(expected));
  }
  if (device().kind != DeviceKind::Cpu) {
    fail<DeviceError>("Array: expected elements on the host, got {} on {}; use device_put",
                      to_string(type()), to_string(device()));
  }
  return data();
}

}  // namespace adjoin
