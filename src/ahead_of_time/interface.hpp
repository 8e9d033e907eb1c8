// A model as its C program sees it.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "adjoin/session.hpp"

namespace adjoin::aot {

struct Interface {
  /// Has passed `check_name`. The names of ports may hold anything, and so are only ever data.
  std::string name;
  std::vector<Port> inputs;
  std::vector<Port> outputs = {};
};

/// Throws ArgumentError unless identifiers and file names can start with `name`.
void check_name(const std::string& name);

/// The object's one global symbol. It holds a hash of the ports, so that a program cannot link if
/// its header is that of an object with other shapes.
std::string symbol_of(const Interface& interface);

/// `donors` has, for each output, the input whose buffer it may be, or -1.
std::string header_of(const Interface& interface, std::span<const std::int64_t> donors);

/// What a buffer's address must be a multiple of.
std::int64_t alignment_of(DType dtype);

}  // namespace adjoin::aot
