#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "adjoin/device.hpp"
#include "adjoin/dtype.hpp"
#include "adjoin/export.hpp"
#include "adjoin/scalar.hpp"
#include "adjoin/shape.hpp"

namespace adjoin {

/// A dense, row-major tensor in one device's memory. Copies of an Array share its elements.
class ADJOIN_API Array {
 public:
  /// An empty f32 vector.
  Array();

  /// Copies `values` to a new host array. Throws ShapeError if their count is not the shape's.
  template <Element T>
  Array(Shape shape, std::span<const T> values)
      : Array(copy({std::move(shape), dtype_of<T>()}, std::as_bytes(values))) {}
  template <Element T>
  Array(Shape shape, const std::vector<T>& values)
      : Array(std::move(shape), std::span<const T>(values)) {}
  template <Element T>
  Array(Shape shape, std::initializer_list<T> values)
      : Array(std::move(shape), std::span<const T>(values.begin(), values.size())) {}

  /// A host array whose elements are not yet set.
  static Array empty(Shape shape, DType dtype = DType::F32);
  static Array full(Shape shape, Scalar value, DType dtype = DType::F32);
  static Array copy(TensorType type, std::span<const std::byte> bytes);
  /// Copies host elements laid out with any strides, given in bytes; they may be 0 or negative.
  static Array copy_strided(TensorType type, const void* first,
                            std::span<const std::int64_t> byte_strides);

  /// Views the caller's memory, which must be aligned for the dtype and outlive the view, unless
  /// `owner` keeps it alive. The caller may change it between runs: whatever keeps a borrowed
  /// array beyond a call (a constant, a parameter) keeps a copy.
  static Array borrow(TensorType type, void* data, Device device = Device::cpu(),
                      std::shared_ptr<void> owner = nullptr);
  template <Element T>
  static Array borrow(Shape shape, std::span<T> values) {
    TensorType type{std::move(shape), dtype_of<T>()};
    require_size(type, values.size_bytes());
    return borrow(std::move(type), values.data());
  }

  /// Takes over `memory`, which nobody may change afterwards, so that it can be shared uncopied.
  static Array adopt(TensorType type, std::shared_ptr<void> memory, Device device = Device::cpu());

  const TensorType& type() const;
  const Shape& shape() const { return type().shape; }
  DType dtype() const { return type().dtype; }
  std::int64_t size() const;
  std::int64_t size_bytes() const;
  Device device() const;
  bool is_borrowed() const;

  /// Moves the elements to the array that is returned, and leaves this handle donated.
  Array donate();
  /// A donated array keeps its type and device, but has no elements: see `CompileOptions::donate`.
  bool is_donated() const;

  /// The first element, as an address on `device()`. Throws ArgumentError if the array is donated.
  void* data() const;

  /// The elements of a host array. Throws DTypeError if they are not `T`, and DeviceError if the
  /// array is on another device: see `device_put`.
  template <Element T>
  std::span<const T> span() const {
    return {static_cast<const T*>(host_data(dtype_of<T>())), static_cast<std::size_t>(size())};
  }

  /// For filling a new array. Do not write to one that a graph or a program already holds.
  template <Element T>
  std::span<T> mutable_span() {
    return {static_cast<T*>(writable_data(dtype_of<T>())), static_cast<std::size_t>(size())};
  }

  template <Element T>
  std::vector<T> to_vector() const {
    const std::span<const T> values = span<T>();
    return {values.begin(), values.end()};
  }

  /// The only element. Throws ShapeError unless there is exactly one.
  template <Element T>
  T item() const {
    require_size(type(), static_cast<std::size_t>(adjoin::size_bytes(dtype())));
    return span<T>().front();
  }

 private:
  friend struct ArrayAccess;
  struct State;

  explicit Array(std::shared_ptr<const State> state);
  static void require_size(const TensorType& type, std::size_t bytes);
  void* host_data(DType expected) const;
  void* writable_data(DType expected) const;

  std::shared_ptr<const State> state_;
};

/// Arrays by name: a run's inputs, or a model's weights.
using NamedArrays = std::map<std::string, Array, std::less<>>;

}  // namespace adjoin
