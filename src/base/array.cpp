#include "adjoin/array.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstring>
#include <utility>

#include "base/array_access.hpp"
#include "base/dtype_info.hpp"
#include "base/elements.hpp"
#include "base/fail.hpp"
#include "base/host_memory.hpp"
#include "base/integers.hpp"
#include "base/strided.hpp"

namespace adjoin {

namespace {

enum class Tenure : std::uint8_t { Owned, Adopted, Borrowed, Donated };

}  // namespace

struct Array::State {
  State(TensorType tensor_type, void* first, std::shared_ptr<void> keeper, Device location,
        Tenure terms)
      : type(std::move(tensor_type)),
        size(element_count(type.shape)),
        size_bytes(adjoin::size_bytes(type)),
        data(first),
        owner(std::move(keeper)),
        tenure(terms),
        device(location) {}

  TensorType type;
  int64_t size;
  int64_t size_bytes;
  void* data;
  // These two change only while the state has a single handle.
  mutable std::shared_ptr<void> owner;
  mutable Tenure tenure;
  Device device;
  /// What the elements stand for: see exec/opaque.hpp.
  mutable std::shared_ptr<const void> kept;
  /// 0 until it is asked for.
  mutable std::atomic<std::uint64_t> stamp = 0;
};

namespace {

void require_address(std::string_view operation, const TensorType& type, const void* data) {
  if (element_count(type.shape) == 0) return;
  if (data == nullptr) {
    fail<ArgumentError>("{}: expected the elements of {}, got null", operation, to_string(type));
  }
  const int64_t alignment = is_quantized(type.dtype) ? 1 : size_bytes(part_dtype(type.dtype));
  if (reinterpret_cast<std::uintptr_t>(data) % alignment != 0) {
    fail<ArgumentError>("{}: {} elements must start at a multiple of {} bytes, got address {}",
                        operation, to_string(type.dtype), alignment, data);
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
  return ArrayAccess::own(std::move(type), std::move(memory), Device::cpu());
}

Array Array::full(Shape shape, Scalar value, DType dtype) {
  if (value.imaginary() && !is_complex(dtype)) {
    if (dtype != DType::Bool)
      fail<DTypeError>("a complex number does not fit in {}", to_string(dtype));
    value = std::get<double>(value.number()) != 0 || value.imaginary() != 0;
  }
  Array array = empty(std::move(shape), dtype);
  dispatch(part_dtype(dtype), [&]<class T>(T) {
    const auto convert = [](auto number) { return convert_scalar<T>(number); };
    const std::span parts(static_cast<T*>(array.data()), array.size_bytes() / sizeof(T));
    const T element = std::visit(convert, value.number());
    if (std::bit_cast<std::array<std::byte, sizeof(T)>>(element) ==
        std::array<std::byte, sizeof(T)>{}) {
      clear_host(parts.data(), array.size_bytes());
    } else {
      std::ranges::fill(parts, element);
    }
    if (!is_complex(dtype)) return;
    for (std::size_t i = 1; i < parts.size(); i += 2)
      parts[i] = convert(value.imaginary().value_or(0));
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
  return Array(
      std::make_shared<State>(std::move(type), data, std::move(owner), device, Tenure::Borrowed));
}

Array Array::adopt(TensorType type, std::shared_ptr<void> memory, Device device) {
  void* const data = memory.get();
  require_address("Array::adopt", type, data);
  return Array(
      std::make_shared<State>(std::move(type), data, std::move(memory), device, Tenure::Adopted));
}

const TensorType& Array::type() const { return state_->type; }

int64_t Array::size() const { return state_->size; }

int64_t Array::size_bytes() const { return state_->size_bytes; }

Device Array::device() const { return state_->device; }

bool Array::is_borrowed() const { return state_->tenure == Tenure::Borrowed; }

Array Array::donate() {
  auto husk = std::make_shared<State>(type(), nullptr, nullptr, device(), Tenure::Donated);
  return Array(std::exchange(state_, std::move(husk)));
}

bool Array::is_donated() const { return state_->tenure == Tenure::Donated; }

void* Array::data() const {
  if (is_donated()) {
    fail<ArgumentError>("this {} array was donated, and has no elements", to_string(type()));
  }
  return state_->data;
}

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

void* Array::writable_data(DType expected) const {
  ArrayAccess::restamp(*this);
  return host_data(expected);
}

Array ArrayAccess::own(TensorType type, std::shared_ptr<void> memory, Device device) {
  void* const data = memory.get();
  return Array(std::make_shared<Array::State>(std::move(type), data, std::move(memory), device,
                                              Tenure::Owned));
}

std::optional<Array> ArrayAccess::heir_of(const Array& array) {
  const Array::State& state = *array.state_;
  if (state.tenure != Tenure::Owned || array.state_.use_count() != 1) return std::nullopt;
  // Another thread may just have read the elements and dropped its handle.
  std::atomic_thread_fence(std::memory_order_acquire);
  return own(state.type, state.owner, state.device);
}

void ArrayAccess::expire(const Array& array) {
  array.state_->tenure = Tenure::Donated;
  array.state_->owner.reset();
}

std::uint64_t ArrayAccess::stamp_of(const Array& array) {
  static std::atomic<std::uint64_t> last = 0;
  if (array.is_borrowed()) return 0;
  // It is not read again, since another thread may have cleared it by then.
  std::uint64_t known = array.state_->stamp;
  if (known != 0) return known;
  const std::uint64_t fresh = ++last;
  return array.state_->stamp.compare_exchange_strong(known, fresh) ? fresh : known;
}

void ArrayAccess::restamp(const Array& array) {
  array.state_->stamp.store(0, std::memory_order_relaxed);
}

std::weak_ptr<const void> ArrayAccess::watch(const Array& array) { return array.state_; }

std::optional<Array> ArrayAccess::watched(const std::weak_ptr<const void>& handle) {
  auto state = std::static_pointer_cast<const Array::State>(handle.lock());
  return state ? std::optional(Array(std::move(state))) : std::nullopt;
}

void ArrayAccess::set_aside(const Array& array) {
  const Array::State& state = *array.state_;
  if (state.tenure != Tenure::Adopted || state.device != Device::cpu()) return;
  unmap_file_pages(state.data, state.size_bytes);
}

void ArrayAccess::trim(const Array& array) {
  const Array::State& state = *array.state_;
  if (state.tenure == Tenure::Owned) trim_host(state.owner, state.size_bytes);
}

void ArrayAccess::keep_alive(const Array& array, std::shared_ptr<const void> object) {
  array.state_->kept = std::move(object);
}

const std::shared_ptr<const void>& ArrayAccess::kept_by(const Array& array) {
  return array.state_->kept;
}

}  // namespace adjoin
