// Protocol buffers, read field by field from a Source.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "formats/source.hpp"

namespace adjoin::onnx {

/// A cursor over one message's fields. Each accessor reads the current field, and throws a
/// FormatError with its offset if it is encoded in another way. Unread fields cost nothing.
class Message {
 public:
  Message(formats::Source& source, formats::Extent extent)
      : source_(&source), extent_(extent), payload_{extent.offset, 0} {}

  /// Moves to the next field, if there is one.
  bool next();
  /// The field's number, as one of the message's enumeration of them.
  template <class Field>
  Field field() const {
    return static_cast<Field>(number_);
  }

  std::int64_t integer() const;
  float real() const;
  /// A `string` field, which must be UTF-8.
  std::string text() const;
  Message message() const;
  formats::Extent bytes() const;

  // A repeated number may come packed, as a field to each element, or in a mixture of the two.

  void append_to(std::vector<std::int64_t>& integers) const;
  void append_to(std::vector<float>& reals) const;
  /// Where this field's little-endian numbers lie, each of `width` bytes: 4 or 8.
  formats::Extent fixed_numbers(std::int64_t width) const;

  formats::Source& source() const { return *source_; }
  /// Where the message starts.
  std::int64_t offset() const { return extent_.offset; }
  /// Throws a FormatError that gives `offset()`.
  [[noreturn]] void fail(std::string_view problem) const { source_->fail_at(offset(), problem); }

 private:
  enum class Encoding : std::uint8_t { Varint = 0, Fixed64 = 1, Delimited = 2, Fixed32 = 5 };

  void require(Encoding encoding, std::string_view contents) const;
  [[noreturn]] void fail_overrun() const;

  formats::Source* source_;
  formats::Extent extent_;
  std::int64_t field_offset_ = 0;
  std::uint32_t number_ = 0;
  Encoding encoding_ = Encoding::Varint;
  formats::Extent payload_;
  std::uint64_t varint_ = 0;
};

}  // namespace adjoin::onnx
