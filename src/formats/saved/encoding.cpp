#include "formats/saved/encoding.hpp"

#include <cstring>

#include "base/fail.hpp"

namespace adjoin::formats::saved {
namespace {

constexpr unsigned kDigitBits = 7;
/// Set in each byte of a number but its last.
constexpr std::uint64_t kMore = 1U << kDigitBits;

}  // namespace

void Encoder::natural(std::uint64_t number) {
  for (; number >= kMore; number >>= kDigitBits) encoded_ += static_cast<char>(number | kMore);
  encoded_ += static_cast<char>(number);
}

void Encoder::integer(std::int64_t number) {
  const std::uint64_t doubled = static_cast<std::uint64_t>(number) << 1U;
  natural(number < 0 ? ~doubled : doubled);
}

void Encoder::real(double number) {
  encoded_.append(reinterpret_cast<const char*>(&number), sizeof number);
}

void Encoder::bytes(std::string_view bytes) {
  natural(bytes.size());
  encoded_ += bytes;
}

std::uint64_t Decoder::natural() {
  std::uint64_t number = 0;
  for (unsigned shift = 0; shift < 64; shift += kDigitBits) {
    const auto byte = static_cast<std::uint8_t>(take(1).front());
    const std::uint64_t digit = byte % kMore;
    if (digit << shift >> shift != digit) break;
    number |= digit << shift;
    if (byte < kMore) return number;
  }
  fail("a number has more than 64 bits");
}

std::int64_t Decoder::integer() {
  const std::uint64_t folded = natural();
  return static_cast<std::int64_t>(folded % 2 == 0 ? folded / 2 : ~(folded / 2));
}

double Decoder::real() {
  double number = 0;
  std::memcpy(&number, take(sizeof number).data(), sizeof number);
  return number;
}

std::string_view Decoder::bytes() { return take(count("bytes")); }

std::size_t Decoder::count(std::string_view what) {
  const std::uint64_t number = natural();
  if (number <= encoded_.size() - position_) return number;
  fail(fmt::format("the description is too short for {} {}", number, what));
}

std::size_t Decoder::index(std::size_t size, std::string_view what) {
  const std::uint64_t number = natural();
  if (number < size) return number;
  fail(fmt::format("expected {} below {}, got {}", what, size, number));
}

void Decoder::fail(std::string_view problem) const {
  source_.fail_at(offset_ + static_cast<std::int64_t>(position_), problem);
}

std::string_view Decoder::take(std::size_t count) {
  if (count > encoded_.size() - position_) fail("the description ends early");
  position_ += count;
  return encoded_.substr(position_ - count, count);
}

}  // namespace adjoin::formats::saved
