// Ownership for LLVM's C interface. The back end uses that one because it is stable across releases
// and its headers compile many times faster.
#pragma once

#include <memory>
#include <string>
#include <type_traits>

#include "backends/cpu/target.hpp"

namespace adjoin::cpu {

template <auto Dispose>
struct Disposer {
  void operator()(auto* handle) const { Dispose(handle); }
};

template <class Handle, auto Dispose>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Disposer<Dispose>>;

/// Registers that architecture's code generator with LLVM, once.
void initialize_llvm(Architecture architecture);

/// Copies and frees a string that LLVM allocated. Null gives an empty string.
std::string take_message(char* message);

}  // namespace adjoin::cpu
