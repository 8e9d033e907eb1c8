// A list that allocates only when it is longer than usual.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

namespace adjoin {

/// For a `T` that is copied and moved without throwing.
template <class T, std::uint32_t kUsual>
class SmallVector {
 public:
  SmallVector() {}  // NOLINT(modernize-use-equals-default): that would let `{}` zero the room.
  SmallVector(const SmallVector& other) {
    for (const T& item : other) push_back(item);
  }
  SmallVector(SmallVector&& other) noexcept { take(other); }
  SmallVector& operator=(const SmallVector& other) {
    if (this != &other) *this = SmallVector(other);
    return *this;
  }
  SmallVector& operator=(SmallVector&& other) noexcept {
    if (this == &other) return *this;
    reset();
    take(other);
    return *this;
  }
  ~SmallVector() { reset(); }

  std::size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T* begin() { return items_; }
  T* end() { return items_ + size_; }
  const T* begin() const { return items_; }
  const T* end() const { return items_ + size_; }
  const T& operator[](std::size_t position) const { return items_[position]; }
  const T& front() const { return *items_; }

  void push_back(T item) {
    if (size_ == capacity_) grow();
    std::construct_at(items_ + size_++, std::move(item));
  }

  void insert(const T* place, T item) {
    const std::ptrdiff_t position = place - items_;
    push_back(std::move(item));
    for (T* last = end() - 1; last != items_ + position; --last) std::swap(*last, last[-1]);
  }

  void erase(T* place) {
    std::destroy_at(std::move(place + 1, end(), place));
    --size_;
  }

 private:
  T* room() { return reinterpret_cast<T*>(room_.data()); }

  void reset() {
    std::destroy_n(items_, std::exchange(size_, 0));
    if (capacity_ == kUsual) return;
    std::allocator<T>().deallocate(std::exchange(items_, room()), std::exchange(capacity_, kUsual));
  }

  /// This list is as `reset` leaves it, and so is `other` afterwards.
  void take(SmallVector& other) {
    size_ = other.size_;
    if (other.capacity_ == kUsual) {
      std::uninitialized_move_n(other.items_, size_, items_);
      other.reset();
    } else {
      items_ = std::exchange(other.items_, other.room());
      capacity_ = std::exchange(other.capacity_, kUsual);
      other.size_ = 0;
    }
  }

  void grow() {
    const std::uint32_t size = size_;
    const std::uint32_t capacity = 2 * size;
    T* const items = std::allocator<T>().allocate(capacity);
    std::uninitialized_move_n(items_, size, items);
    reset();
    items_ = items;
    size_ = size;
    capacity_ = capacity;
  }

  alignas(T) std::array<std::byte, kUsual * sizeof(T)> room_;
  T* items_ = room();
  std::uint32_t size_ = 0;
  std::uint32_t capacity_ = kUsual;
};

}  // namespace adjoin
