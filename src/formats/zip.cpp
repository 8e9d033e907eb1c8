// An archive is its members, each after a header, then a directory of them, and then a record that
// locates the directory. A field too small for its number is all ones, and ZIP64 adds a wider one.
// Offsets are those of PKWARE's APPNOTE, section 4.3.
#include "formats/zip.hpp"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <memory>

#include "base/fail.hpp"
#include "base/text.hpp"

namespace adjoin::formats {
namespace {

struct RecordKind {
  std::string_view name;
  std::string_view signature;
  int64_t bytes = 0;
};

constexpr RecordKind kHeader{"member's header", "PK\3\4", 30};
constexpr RecordKind kEntry{"directory entry", "PK\1\2", 46};
constexpr RecordKind kEnd{"end record", "PK\5\6", 22};
constexpr RecordKind kWideEnd{"ZIP64 end record", "PK\6\6", 56};
constexpr RecordKind kLocator{"ZIP64 locator", "PK\6\7", 20};

constexpr int64_t kMostCommentBytes = 0xffff;
constexpr int64_t kSeeWideField = 0xffffffff;
constexpr int64_t kWideFieldsTag = 1;
constexpr int64_t kEncrypted = 1;
constexpr int64_t kStored = 0;
/// Deflate spends at least two bits on a run of 258 bytes.
constexpr int64_t kMostExpansion = 1032;
constexpr int64_t kPieceBytes = 1 << 20;

int64_t number_at(Source& source, int64_t offset, int64_t width) {
  int64_t number = 0;
  source.copy({offset, width}, &number);
  if (number < 0) source.fail_at(offset, "a size or an offset is out of range");
  return number;
}

bool starts_at(Source& source, int64_t offset, const RecordKind& kind) {
  return offset >= 0 && kind.bytes <= source.size() - offset &&
         source.view({offset, kind.bytes}).starts_with(kind.signature);
}

void expect(Source& source, int64_t offset, const RecordKind& kind) {
  if (!starts_at(source, offset, kind))
    source.fail_at(offset, fmt::format("expected a {}", kind.name));
}

struct Directory {
  Extent extent;
  int64_t entries = 0;
};

Directory find_directory(Source& source) {
  const int64_t first = std::max<int64_t>(0, source.size() - kEnd.bytes - kMostCommentBytes);
  const std::size_t found = source.view({first, source.size() - first}).rfind(kEnd.signature);
  const int64_t end = first + static_cast<int64_t>(found);
  if (found == std::string_view::npos || !starts_at(source, end, kEnd)) {
    fail<FormatError>("{} is truncated at byte {}: the archive has no end record", source.name(),
                      source.size());
  }
  if (!starts_at(source, end - kLocator.bytes, kLocator)) {
    return {{number_at(source, end + 16, 4), number_at(source, end + 12, 4)},
            number_at(source, end + 10, 2)};
  }
  const int64_t wide_end = number_at(source, end - kLocator.bytes + 8, 8);
  expect(source, wide_end, kWideEnd);
  return {{number_at(source, wide_end + 48, 8), number_at(source, wide_end + 40, 8)},
          number_at(source, wide_end + 32, 8)};
}

/// Replaces each of `fields` that is all ones by the next of the wide ones among `extras`.
void widen(Source& source, Extent extras, std::initializer_list<int64_t*> fields) {
  int64_t at = extras.offset;
  while (at + 4 <= extras.end() && number_at(source, at, 2) != kWideFieldsTag) {
    at += 4 + number_at(source, at + 2, 2);
  }
  at += 4;
  for (int64_t* field : fields) {
    if (*field != kSeeWideField || at + 8 > extras.end()) continue;
    *field = number_at(source, at, 8);
    at += 8;
  }
}

/// Moves `at` to the next entry.
ZipMember read_entry(Source& source, int64_t& at) {
  expect(source, at, kEntry);
  const auto field = [&](int64_t offset, int64_t width) {
    return number_at(source, at + offset, width);
  };
  const Extent name{at + kEntry.bytes, field(28, 2)};
  const Extent extras{name.end(), field(30, 2)};
  const int64_t method = field(10, 2);
  ZipMember member{.name = std::string(source.view(name)),
                   .stored = {0, field(20, 4)},
                   .bytes = field(24, 4),
                   .is_deflated = method == Z_DEFLATED,
                   .checksum = static_cast<std::uint32_t>(field(16, 4))};
  if ((field(8, 2) & kEncrypted) != 0 || (method != kStored && !member.is_deflated)) {
    fail<UnsupportedError>("{} holds {:?} encrypted, or compressed by another method than deflate",
                           source.name(), member.name);
  }
  int64_t header = field(42, 4);
  widen(source, extras, {&member.bytes, &member.stored.bytes, &header});

  expect(source, header, kHeader);
  const Extent header_name{header + kHeader.bytes, number_at(source, header + 26, 2)};
  if (source.view(header_name) != member.name || !is_utf8(member.name)) {
    source.fail_at(name.offset, "expected the name in the member's header, in UTF-8");
  }
  member.stored.offset = header_name.end() + number_at(source, header + 28, 2);
  source.require(member.stored, fmt::format("{:?}", member.name));
  if (member.is_deflated ? member.bytes / kMostExpansion > member.stored.bytes
                         : member.bytes != member.stored.bytes) {
    source.fail_at(at, fmt::format("{} bytes cannot hold the {} of {:?}", member.stored.bytes,
                                   member.bytes, member.name));
  }
  at = extras.end() + field(32, 2);
  return member;
}

/// Whether the member's stream gives exactly its stated bytes.
bool inflate_into(Source& source, const ZipMember& member, Bytef* target) {
  z_stream stream{};
  if (inflateInit2(&stream, -MAX_WBITS) != Z_OK) fail<MemoryError>("cannot start to decompress");
  const std::unique_ptr<z_stream, int (*)(z_stream*)> closer(&stream, inflateEnd);
  int64_t consumed = 0;
  stream.next_out = target;
  int status = Z_OK;
  while (status == Z_OK) {
    if (stream.avail_in == 0) {
      const std::string_view piece = source.view(
          {member.stored.offset + consumed, std::min(kPieceBytes, member.stored.bytes - consumed)});
      stream.next_in = reinterpret_cast<const Bytef*>(piece.data());
      stream.avail_in = piece.size();
      consumed += std::ssize(piece);
    }
    stream.avail_out = std::min(kPieceBytes, member.bytes - (stream.next_out - target));
    status = inflate(&stream, Z_NO_FLUSH);
  }
  return status == Z_STREAM_END && stream.next_out - target == member.bytes;
}

}  // namespace

bool is_zip(Source& source) {
  const std::string_view start =
      source.view({0, std::min(std::ssize(kEnd.signature), source.size())});
  return start == kHeader.signature || start == kEnd.signature;
}

std::vector<ZipMember> list_members(Source& source) {
  const auto [directory, entries] = find_directory(source);
  source.require(directory, "directory");
  std::vector<ZipMember> members;
  for (int64_t at = directory.offset; at < directory.end();) {
    members.push_back(read_entry(source, at));
  }
  if (std::ssize(members) != entries) {
    source.fail_at(directory.offset, fmt::format("expected a directory of {} members, got {}",
                                                 entries, members.size()));
  }
  std::ranges::sort(members, {}, [](const ZipMember& member) { return member.stored.offset; });
  for (std::size_t i = 1; i < members.size(); ++i) {
    if (members[i].stored.offset < members[i - 1].stored.end()) {
      source.fail_at(members[i].stored.offset,
                     fmt::format("{:?} overlaps {:?}", members[i].name, members[i - 1].name));
    }
  }
  return members;
}

Array extract(Source& source, const ZipMember& member) {
  Array contents = Array::empty({member.bytes}, DType::U8);
  auto* const bytes = static_cast<Bytef*>(contents.data());
  if (!member.is_deflated) source.copy(member.stored, bytes);
  if ((member.is_deflated && !inflate_into(source, member, bytes)) ||
      crc32_z(0, bytes, member.bytes) != member.checksum) {
    source.fail_at(member.stored.offset, fmt::format("{:?} is corrupt", member.name));
  }
  return contents;
}

}  // namespace adjoin::formats
