// What the tests of the Vulkan and WebGPU drivers share.
#pragma once

#include <functional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "adjoin/adjoin.hpp"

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

inline Graph graph_of(
    const std::vector<Array>& inputs,
    const std::function<std::vector<Value>(const std::vector<Value>&)>& function) {
  Graph graph;
  std::vector<Value> values;
  for (const Array& input : inputs) {
    values.push_back(
        graph.input("x" + std::to_string(values.size()), input.shape(), input.dtype()));
  }
  graph.set_outputs(function(values));
  return graph;
}

}  // namespace adjoin::test
