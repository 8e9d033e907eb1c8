// Arrays that one program has made and others can use, such as packed weights.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "adjoin/array.hpp"

namespace adjoin::exec {

struct SharedArrays {
  std::vector<Array> arrays;
  /// Whatever else their maker found out.
  std::shared_ptr<const void> note = nullptr;
};

// A key says in full how the arrays were made, where, and from what. They are remembered only while
// some program holds them, and nothing writes to them. These functions are thread-safe.

std::optional<SharedArrays> find_shared(const std::string& key);
void share(const std::string& key, const SharedArrays& made);

/// For a key: what stands for the array's elements. Nothing if they may change unseen.
std::optional<std::string> identity_of(const Array& array);

/// What `copy` makes of `array` on `device`, unless a program holds such a copy already.
Array shared_copy(const Array& array, Device device, const std::function<Array()>& copy);

}  // namespace adjoin::exec
