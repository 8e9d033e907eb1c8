#include "formats/saved/file.hpp"

#include <zlib.h>

#include <algorithm>
#include <array>
#include <cstddef>

#include "base/array_bytes.hpp"
#include "base/fail.hpp"
#include "base/files.hpp"
#include "base/integers.hpp"
#include "formats/saved/description.hpp"

namespace adjoin::formats::saved {
namespace {

/// A transfer that drops high bits or changes line endings spoils it.
constexpr std::array<char, 8> kMagic = {'\x89', 'A', 'D', 'J', 'O', 'I', 'N', '\n'};
constexpr std::uint32_t kVersion = 1;

struct Header {
  std::array<char, 8> magic = kMagic;
  std::uint32_t version = kVersion;
  /// Of all that follows it in the file.
  std::uint32_t checksum = 0;
  std::uint64_t file_bytes = 0;
  std::uint64_t description_bytes = 0;
};

constexpr int64_t kHeaderBytes = 32;
constexpr int64_t kFirstSummedByte = 16;
static_assert(sizeof(Header) == kHeaderBytes && offsetof(Header, file_bytes) == kFirstSummedByte);

std::string_view bytes_at(const void* first, int64_t count) {
  return {static_cast<const char*>(first), static_cast<std::size_t>(count)};
}

std::uint32_t extend_checksum(std::uint32_t checksum, std::string_view bytes) {
  // Given a null pointer, zlib would start again.
  if (bytes.empty()) return checksum;
  return crc32_z(checksum, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

/// A piece at a time, so that the file's pages do not become the process's.
std::uint32_t checksum_of(Source& source) {
  constexpr int64_t kPieceBytes = 256 << 10;
  std::uint32_t checksum = 0;
  for (int64_t offset = kFirstSummedByte; offset < source.size(); offset += kPieceBytes) {
    checksum = extend_checksum(
        checksum, source.view({offset, std::min(kPieceBytes, source.size() - offset)}));
  }
  return checksum;
}

Header read_header(Source& source) {
  if (!has_magic(source)) {
    refuse_placeholder(source);
    fail<FormatError>("{} is not a saved program", source.name());
  }
  Header header;
  source.require({0, kHeaderBytes}, "the header");
  source.copy({0, kHeaderBytes}, &header);
  if (header.version != kVersion) {
    fail<UnsupportedError>("{} is a saved program of version {}, and this release reads version {}",
                           source.name(), header.version, kVersion);
  }
  const auto size = static_cast<std::uint64_t>(source.size());
  if (header.file_bytes != size) {
    fail<FormatError>("{} is {}: it has {} bytes, and its header says {}", source.name(),
                      header.file_bytes > size ? "truncated" : "too long", size, header.file_bytes);
  }
  if (header.description_bytes > size - kHeaderBytes) {
    source.fail_at(offsetof(Header, description_bytes), "the description is longer than the file");
  }
  return header;
}

/// A file that no release could load is worse than an error now.
void require_readable(const Description& description) {
  const Source source(std::as_bytes(std::span(description.encoded)), "its description");
  Decoder decoder(source, description.encoded, 0);
  auto next = description.tensors.begin();
  const auto next_tensor = [&](const TensorType& /*type*/) { return *next++; };
  try {
    rebuild(decoder, next_tensor, description.custom_ops);
  } catch (const MemoryError&) {
    throw;
  } catch (const Error& error) {
    fail<UnsupportedError>("save: the program could not be loaded again, since {}", error.what());
  }
}

}  // namespace

bool has_magic(Source& source) {
  return source.size() >= std::ssize(kMagic) &&
         std::ranges::equal(source.view({0, std::ssize(kMagic)}), kMagic);
}

void write_file(const std::string& path, const SavedProgram& program) {
  static constexpr std::array<char, kAlignment> kZeros = {};
  const Description description = describe(program);
  require_readable(description);

  Header header{.description_bytes = description.encoded.size()};
  const std::string_view header_bytes = bytes_at(&header, kHeaderBytes);
  std::vector<std::string_view> parts = {header_bytes.substr(0, kFirstSummedByte),
                                         header_bytes.substr(kFirstSummedByte),
                                         description.encoded};
  int64_t end = kHeaderBytes + std::ssize(description.encoded);
  for (const Array& tensor : description.tensors) {
    const int64_t start = round_up(end, kAlignment);
    parts.push_back(bytes_at(kZeros.data(), start - end));
    parts.push_back(bytes_of(tensor));
    end = start + tensor.size_bytes();
  }
  header.file_bytes = end;
  for (const std::string_view part : std::span(parts).subspan(1)) {
    header.checksum = extend_checksum(header.checksum, part);
  }
  replace_file(path, parts);
}

SavedProgram read_file(Source& source, const std::vector<CustomOp>& custom_ops, Checksum checksum) {
  const Header header = read_header(source);
  if (checksum == Checksum::Verify && checksum_of(source) != header.checksum) {
    fail<FormatError>("{} is damaged: its checksum does not match", source.name());
  }
  const Extent extent{kHeaderBytes, static_cast<int64_t>(header.description_bytes)};
  std::string description(header.description_bytes, '\0');
  source.copy(extent, description.data());

  int64_t end = extent.end();
  const auto next_tensor = [&](const TensorType& type) {
    const int64_t start = round_up(end, kAlignment);
    Array tensor = source.map(start, type);
    end = start + tensor.size_bytes();
    return tensor;
  };
  Decoder decoder(source, description, extent.offset);
  SavedProgram program = rebuild(decoder, next_tensor, custom_ops);
  if (end != source.size()) source.fail_at(end, "the file goes on after its last tensor");
  return program;
}

}  // namespace adjoin::formats::saved
