// For the tests of the Vulkan and WebGPU drivers.
#pragma once

#include <type_traits>
#include <utility>

namespace adjoin::test {

/// Gives `variable` another value for as long as this lives.
template <class T>
class Replaced {
 public:
  Replaced(T& variable, std::type_identity_t<T> value)
      : variable_(variable), before_(std::exchange(variable, value)) {}
  Replaced(const Replaced&) = delete;
  Replaced& operator=(const Replaced&) = delete;
  ~Replaced() { variable_ = before_; }

 private:
  T& variable_;
  T before_;
};

}  // namespace adjoin::test
