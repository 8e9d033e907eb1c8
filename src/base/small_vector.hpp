// A list that allocates only when it is longer than usual.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <iterator>
#include <utility>
#include <vector>

namespace adjoin {

/// For a `T` that is cheap to make empty and to move.
template <class T, std::size_t kUsual>
class SmallVector {
 public:
  SmallVector() = default;
  SmallVector(const SmallVector&) = default;
  SmallVector& operator=(const SmallVector&) = default;
  SmallVector(SmallVector&& other) noexcept { *this = std::move(other); }
  SmallVector& operator=(SmallVector&& other) noexcept {
    few_ = std::move(other.few_);
    many_ = std::exchange(other.many_, {});
    size_ = std::exchange(other.size_, 0);
    return *this;
  }
  ~SmallVector() = default;

  std::size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T* begin() { return many_.empty() ? few_.data() : many_.data(); }
  T* end() { return begin() + size_; }
  const T* begin() const { return many_.empty() ? few_.data() : many_.data(); }
  const T* end() const { return begin() + size_; }
  const T& operator[](std::size_t position) const { return begin()[position]; }
  const T& front() const { return *begin(); }

  void push_back(T item) {
    if (many_.empty() && size_ == kUsual) std::ranges::move(few_, std::back_inserter(many_));
    if (many_.empty()) {
      few_[size_] = std::move(item);
    } else {
      many_.push_back(std::move(item));
    }
    ++size_;
  }

  void insert(const T* place, T item) {
    const std::ptrdiff_t position = place - begin();
    push_back(std::move(item));
    for (T* last = end() - 1; last != begin() + position; --last) std::swap(*last, last[-1]);
  }

  void erase(T* place) {
    *std::move(place + 1, end(), place) = T();
    if (!many_.empty()) many_.pop_back();
    --size_;
  }

 private:
  /// The items are all in `many_` unless that is empty.
  std::array<T, kUsual> few_ = {};
  std::vector<T> many_;
  std::size_t size_ = 0;
};

}  // namespace adjoin
