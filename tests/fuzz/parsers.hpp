// Every reader of outside bytes, behind one signature, for the fuzzer.
#pragma once

#include <span>
#include <string_view>

namespace adjoin::test {

struct Parser {
  std::string_view name;
  /// Reads the bytes, and uses the result as a caller would.
  void (*read)(std::string_view bytes);

  /// Catches a refusal, which is an Error other than InternalError. Anything else is a fault.
  void try_reading(std::string_view bytes) const;
};

std::span<const Parser> parsers();

}  // namespace adjoin::test
