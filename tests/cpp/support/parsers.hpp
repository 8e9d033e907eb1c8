// Every reader of outside bytes, behind one signature, for the fuzzers and for their findings.
#pragma once

#include <span>
#include <string_view>

namespace adjoin::test {

struct Parser {
  std::string_view name;
  /// Reads the bytes, and uses the result as a caller would.
  void (*read)(std::string_view bytes);

  /// Whether the bytes were read, and not refused. A refusal is an Error other than InternalError,
  /// and any other exception passes through.
  bool accepts(std::string_view bytes) const;
};

std::span<const Parser> parsers();

}  // namespace adjoin::test
