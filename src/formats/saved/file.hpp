// A saved program's file: a header, the description, and the tensors.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "adjoin/saved_program.hpp"
#include "formats/source.hpp"

namespace adjoin::formats::saved {

bool has_magic(Source& source);

/// Throws UnsupportedError, and writes nothing, unless `read_file` would accept the result.
void write_file(const std::string& path, const SavedProgram& program);

/// A fuzzer ignores the checksum. Nothing else in the reader relies on it.
enum class Checksum : std::uint8_t { Verify, Ignore };

SavedProgram read_file(Source& source, const std::vector<CustomOp>& custom_ops = {},
                       Checksum checksum = Checksum::Verify);

}  // namespace adjoin::formats::saved
