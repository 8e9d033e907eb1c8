// The numbers that a saved program's description is made of: see docs/saved-programs.md.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "formats/source.hpp"

namespace adjoin::formats::saved {

class Encoder {
 public:
  void natural(std::uint64_t number);
  void integer(std::int64_t number);
  void real(double number);
  /// With their count first.
  void bytes(std::string_view bytes);
  void append(const Encoder& other) { encoded_ += other.encoded_; }

  const std::string& encoded() const { return encoded_; }

 private:
  std::string encoded_;
};

/// Throws FormatError, with the offset, for whatever it cannot read. `what` is for that message.
class Decoder {
 public:
  /// `encoded` starts at `offset` in `source`. Both outlive the decoder.
  Decoder(const Source& source, std::string_view encoded, std::int64_t offset)
      : source_(source), encoded_(encoded), offset_(offset) {}

  std::uint64_t natural();
  std::int64_t integer();
  double real();
  std::string_view bytes();

  /// The length of a list. Each item takes a byte at least, which bounds what a caller allocates.
  std::size_t count(std::string_view what);
  /// A position in a list of `size` items.
  std::size_t index(std::size_t size, std::string_view what);

  bool is_at_end() const { return position_ == encoded_.size(); }
  [[noreturn]] void fail(std::string_view problem) const;

 private:
  std::string_view take(std::size_t count);

  const Source& source_;
  std::string_view encoded_;
  std::int64_t offset_;
  std::size_t position_ = 0;
};

}  // namespace adjoin::formats::saved
