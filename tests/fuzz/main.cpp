// libFuzzer's entry point, for the parser that ADJOIN_FUZZ_PARSER names.
#include <cstdint>
#include <cstdio>
#include <cstdlib>

#include "parsers.hpp"

namespace {

const adjoin::test::Parser& chosen_parser() {
  const char* const name = std::getenv("ADJOIN_FUZZ_PARSER");
  for (const adjoin::test::Parser& parser : adjoin::test::parsers()) {
    if (name != nullptr && parser.name == name) return parser;
  }
  std::fputs("ADJOIN_FUZZ_PARSER must name a parser in tests/fuzz/parsers.cpp\n", stderr);
  std::_Exit(EXIT_FAILURE);
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer chooses the name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const adjoin::test::Parser& parser = chosen_parser();
  parser.try_reading({reinterpret_cast<const char*>(data), size});
  return 0;
}
