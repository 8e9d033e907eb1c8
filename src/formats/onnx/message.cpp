#include "formats/onnx/message.hpp"

#include <algorithm>
#include <protozero/pbf_reader.hpp>

#include "base/fail.hpp"
#include "base/integers.hpp"
#include "base/text.hpp"

namespace adjoin::onnx {

using formats::Extent;

bool Message::next() {
  field_offset_ = payload_.end();
  if (field_offset_ == extent_.end()) return false;

  // A field starts with at most two varints: its key, then its value or its length.
  const int64_t room = extent_.end() - field_offset_;
  const std::string_view start =
      source_->view({field_offset_, std::min<int64_t>(room, 2 * protozero::max_varint_length)});
  protozero::pbf_reader reader(start.data(), start.size());
  const auto position = [&] { return field_offset_ + (reader.data().data() - start.data()); };
  int64_t begin = 0;
  std::uint64_t length = 0;
  try {
    reader.next();
    number_ = reader.tag();
    encoding_ = static_cast<Encoding>(reader.wire_type());
    begin = position();
    if (encoding_ == Encoding::Varint) {
      varint_ = reader.get_uint64();
      length = position() - begin;
    } else if (encoding_ == Encoding::Delimited) {
      // protozero would read the length only together with the bytes, which are not in view.
      const char* next = reader.data().data();
      length = protozero::decode_varint(&next, start.data() + start.size());
      begin = field_offset_ + (next - start.data());
    } else {
      length = encoding_ == Encoding::Fixed32 ? 4 : 8;
    }
  } catch (const protozero::end_of_buffer_exception&) {
    fail_overrun();
  } catch (const protozero::exception&) {
    source_->fail_at(field_offset_, "expected a protocol buffer field; is this an ONNX model?");
  }
  if (length > static_cast<std::uint64_t>(extent_.end() - begin)) fail_overrun();
  payload_ = {begin, static_cast<int64_t>(length)};
  return true;
}

int64_t Message::integer() const {
  require(Encoding::Varint, "an integer");
  return static_cast<int64_t>(varint_);
}

float Message::real() const {
  require(Encoding::Fixed32, "a float");
  float value = 0;
  source_->copy(payload_, &value);
  return value;
}

std::string Message::text() const {
  const std::string_view text = source_->view(bytes());
  if (!is_utf8(text)) source_->fail_at(payload_.offset, "expected text in UTF-8");
  return std::string(text);
}

Message Message::message() const { return {*source_, bytes()}; }

Extent Message::bytes() const {
  require(Encoding::Delimited, "text, bytes or a message");
  return payload_;
}

void Message::append_to(std::vector<int64_t>& integers) const {
  if (encoding_ != Encoding::Delimited) {
    integers.push_back(integer());
    return;
  }
  const std::string_view packed = source_->view(payload_);
  const char* const end = packed.data() + packed.size();
  try {
    for (const char* next = packed.data(); next != end;) {
      integers.push_back(static_cast<int64_t>(protozero::decode_varint(&next, end)));
    }
  } catch (const protozero::exception&) {
    source_->fail_at(field_offset_, "expected whole integers in a packed field");
  }
}

void Message::append_to(std::vector<float>& reals) const {
  const Extent numbers = fixed_numbers(sizeof(float));
  const std::size_t count = reals.size();
  reals.resize(count + (numbers.bytes / sizeof(float)));
  source_->copy(numbers, reals.data() + count);
}

Extent Message::fixed_numbers(int64_t width) const {
  if (encoding_ != Encoding::Delimited || payload_.bytes % width != 0) {
    require(width == 4 ? Encoding::Fixed32 : Encoding::Fixed64, "floating-point numbers");
  }
  return payload_;
}

void Message::require(Encoding encoding, std::string_view contents) const {
  if (encoding_ == encoding) return;
  source_->fail_at(field_offset_, fmt::format("expected {} in field {}", contents, number_));
}

void Message::fail_overrun() const {
  if (extent_.offset > 0) {
    source_->fail_at(field_offset_, "a field runs past the end of its message");
  }
  adjoin::fail<FormatError>(
      "{} is truncated at byte {}, or is not an ONNX model: the field at byte {} is incomplete",
      source_->name(), source_->size(), field_offset_);
}

}  // namespace adjoin::onnx
