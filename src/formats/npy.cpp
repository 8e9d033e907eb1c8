// An .npy file is a magic string, a version, the length of a header, the header, which is a Python
// dict literal, and then the elements.
#include "adjoin/npy.hpp"

#include <algorithm>
#include <charconv>
#include <optional>

#include "adjoin/session.hpp"
#include "base/array_bytes.hpp"
#include "base/dtype_info.hpp"
#include "base/fail.hpp"
#include "base/files.hpp"
#include "base/integers.hpp"
#include "base/strided.hpp"
#include "formats/npy.hpp"
#include "formats/zip.hpp"

namespace adjoin {
namespace formats {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr int64_t kVersionOffset = std::ssize(kMagic);
constexpr int64_t kLengthOffset = kVersionOffset + 2;
/// The most that version 1 can hold. Only record types, which we do not read, need more.
constexpr int64_t kMostHeaderBytes = 65535;
constexpr int64_t kHeaderAlignment = 64;

/// NumPy's name for a dtype without its byte order, such as "f4". It has none for bf16.
std::optional<std::string> type_code(const DTypeInfo& info) {
  if (info.dtype == DType::BF16) return std::nullopt;
  switch (info.kind) {
    case DTypeKind::Bool: return "b1";
    case DTypeKind::Unsigned: return fmt::format("u{}", info.block_bytes);
    case DTypeKind::Signed: return fmt::format("i{}", info.block_bytes);
    case DTypeKind::Float: return fmt::format("f{}", info.block_bytes);
    case DTypeKind::Complex: return fmt::format("c{}", info.block_bytes);
    case DTypeKind::Quantized: break;
  }
  return std::nullopt;
}

struct Header {
  TensorType type;
  bool is_big_endian = false;
  bool is_fortran_order = false;
};

class HeaderParser {
 public:
  HeaderParser(Source& source, Extent extent)
      : source_(source), rest_(source.view(extent)), end_(extent.end()) {}

  Header parse() {
    std::optional<std::string_view> descr;
    std::optional<bool> fortran_order;
    std::optional<Shape> shape;
    expect("{");
    while (!accept("}")) {
      const std::string_view key = quoted();
      expect(":");
      if (key == "descr") {
        if (accept("[")) refuse("records");
        descr = quoted();
      } else if (key == "fortran_order") {
        fortran_order = truth();
      } else if (key == "shape") {
        shape = tuple();
      } else {
        fail_here(fmt::format("the header has an unknown key {:?}", key));
      }
      separate("}");
    }
    if (!descr || !fortran_order || !shape) {
      fail_here("expected the keys 'descr', 'fortran_order' and 'shape'");
    }
    return {{std::move(*shape), dtype(*descr)}, descr->starts_with('>'), *fortran_order};
  }

 private:
  DType dtype(std::string_view descr) const {
    const std::string_view code = descr.substr(descr.find_first_of("<>|=") == 0 ? 1 : 0);
    for (const DTypeInfo& info : all_dtypes()) {
      if (type_code(info) == code) return info.dtype;
    }
    refuse(fmt::format("elements of type '{}'", descr));
  }

  std::string_view quoted() {
    const char quote = accept("\"") ? '"' : '\'';
    if (quote == '\'') expect("'");
    const std::size_t length = rest_.find(quote);
    if (length == std::string_view::npos) fail_here("expected a closing quote");
    const std::string_view text = rest_.substr(0, length);
    rest_.remove_prefix(length + 1);
    return text;
  }

  bool truth() {
    if (accept("True")) return true;
    expect("False");
    return false;
  }

  Shape tuple() {
    Shape shape;
    expect("(");
    while (!accept(")")) {
      int64_t extent = 0;
      const auto [next, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), extent);
      if (error != std::errc() || extent < 0) fail_here("expected an extent");
      rest_.remove_prefix(next - rest_.data());
      accept("L");  // Python 2 marked long integers.
      shape.push_back(extent);
      separate(")");
    }
    return shape;
  }

  /// Passes the comma after an item, which the last may omit.
  void separate(std::string_view bracket) {
    if (!accept(",") && !rest_.starts_with(bracket)) expect(",");
  }

  bool accept(std::string_view token) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) fail_here(fmt::format("expected \"{}\" in the header", token));
  }

  [[noreturn]] void fail_here(std::string_view problem) const {
    source_.fail_at(end_ - std::ssize(rest_), problem);
  }

  [[noreturn]] void refuse(std::string_view contents) const {
    fail<UnsupportedError>("{} holds {}; expected bools, integers or floats of up to 64 bits",
                           source_.name(), contents);
  }

  const Source& source_;
  std::string_view rest_;
  int64_t end_;
};

Extent find_header(Source& source) {
  if (!kMagic.starts_with(source.view({0, std::min(kVersionOffset, source.size())}))) {
    source.fail_at(0, "expected the magic string of an .npy file");
  }
  source.require({0, kLengthOffset}, "magic string and version");
  const int version = static_cast<std::uint8_t>(source.view({kVersionOffset, 1}).front());
  if (version < 1 || version > 3) {
    source.fail_at(kVersionOffset, fmt::format("expected version 1, 2 or 3, got {}", version));
  }

  const Extent length{kLengthOffset, version == 1 ? 2 : 4};
  source.require(length, "header length");
  Extent header{length.end(), 0};
  source.copy(length, &header.bytes);
  if (header.bytes > kMostHeaderBytes) {
    source.fail_at(length.offset, fmt::format("expected a header of at most {} bytes, got {}",
                                              kMostHeaderBytes, header.bytes));
  }
  source.require(header, "header");
  return header;
}

void swap_bytes(const Array& array) {
  const int64_t width = size_bytes(part_dtype(array.dtype()));
  auto* element = static_cast<std::byte*>(array.data());
  for (int64_t index = 0; index < array.size_bytes() / width; ++index, element += width) {
    std::reverse(element, element + width);
  }
}

/// `stored` has the right shape, but its first axis varies fastest.
Array from_fortran_order(const Array& stored) {
  const Shape reversed(stored.shape().rbegin(), stored.shape().rend());
  std::vector<int64_t> strides = dense_byte_strides({reversed, stored.dtype()});
  std::ranges::reverse(strides);
  return Array::copy_strided(stored.type(), stored.data(), strides);
}

Array read_npy(Source& source) {
  refuse_placeholder(source);
  const Extent header_extent = find_header(source);
  const Header header = HeaderParser(source, header_extent).parse();
  const Extent elements{header_extent.end(),
                        stored_bytes(source, header_extent.offset, header.type)};
  source.require(elements, to_string(header.type));

  Array array = Array::empty(header.type.shape, header.type.dtype);
  source.copy(elements, array.data());
  if (header.is_big_endian) swap_bytes(array);
  normalize_bools(array);
  return header.is_fortran_order ? from_fortran_order(array) : array;
}

/// All that precedes the elements, in version 1.
std::string preamble(const std::string& path, const TensorType& type) {
  const std::optional<std::string> code = type_code(info_of(type.dtype));
  if (!code) {
    fail<DTypeError>("cannot write '{}': .npy has no type for {}; convert it to f32 first", path,
                     to_string(type.dtype));
  }
  const std::string listed = to_string(type.shape);
  std::string header =
      fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                  size_bytes(type.dtype) == 1 ? '|' : '<', *code,
                  listed.substr(1, listed.size() - 2), type.shape.size() == 1 ? "," : "");

  constexpr int64_t kHeaderOffset = kLengthOffset + 2;
  const int64_t length =
      round_up(kHeaderOffset + std::ssize(header) + 1, kHeaderAlignment) - kHeaderOffset;
  if (length > kMostHeaderBytes) {
    fail<ShapeError>("cannot write '{}': .npy has no room for {} axes", path, type.shape.size());
  }
  header.resize(length - 1, ' ');
  const std::string version_and_length{1, 0, static_cast<char>(length & 0xff),
                                       static_cast<char>(length >> 8)};
  return std::string(kMagic) + version_and_length + header + '\n';
}

}  // namespace

NamedArrays read_npz(Source& source) {
  constexpr std::string_view kEnding = ".npy";
  NamedArrays arrays;
  for (const ZipMember& member : list_members(source)) {
    if (!member.name.ends_with(kEnding)) {
      fail<UnsupportedError>("{} is an archive that holds {:?}; expected only .npy files",
                             source.name(), member.name);
    }
    const Array contents = extract(source, member);
    Source file(std::as_bytes(contents.span<std::uint8_t>()),
                fmt::format("{:?} in {}", member.name, source.name()));
    const std::string name = member.name.substr(0, member.name.size() - kEnding.size());
    if (!arrays.try_emplace(name, read_npy(file)).second) {
      source.fail_at(member.stored.offset, fmt::format("{:?} occurs twice", member.name));
    }
  }
  return arrays;
}

}  // namespace formats

Array load_npy(const std::string& path) {
  formats::Source source(path);
  return formats::read_npy(source);
}

Array load_npy(std::span<const std::byte> bytes) {
  formats::Source source(bytes);
  return formats::read_npy(source);
}

void save_npy(const std::string& path, const Array& array) {
  const Array host = device_put(array, Device::cpu());
  replace_file(path, {formats::preamble(path, host.type()), bytes_of(host)});
}

}  // namespace adjoin
