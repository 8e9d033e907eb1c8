// From floats to quantised blocks, on the host.
#include "adjoin/quantize.hpp"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>

#include "adjoin/session.hpp"
#include "base/elements.hpp"
#include "base/fail.hpp"
#include "base/integers.hpp"
#include "exec/available_threads.hpp"
#include "exec/thread_pool.hpp"
#include "quantization/block.hpp"

namespace adjoin {
namespace quantization {
namespace {

/// For a format without multipliers. Each step rounds as ggml's does, and so the bits are the same.
void round_block(const BlockFormat& format, std::span<const float> numbers, Block& block) {
  const auto lowest = static_cast<float>(lowest_of(format.codes));
  const auto highest = static_cast<float>(highest_of(format.codes));
  float low = numbers[0];
  float high = numbers[0];
  float extreme = numbers[0];
  for (const float number : numbers) {
    low = std::min(low, number);
    high = std::max(high, number);
    if (std::abs(number) > std::abs(extreme)) extreme = number;
  }
  float step = extreme / lowest;
  if (format.has_minimum) step = (high - low) / highest;
  if (format.codes.is_signed) step = std::abs(extreme) / highest;
  const float origin = format.has_minimum ? low : 0;
  block.scale = Float16::from(step);
  block.minimum = Float16::from(origin);

  const float inverse = std::isfinite(1 / step) ? 1 / step : 0;
  const float half_above_zero = static_cast<float>(format.codes.zero) + 0.5F;
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    const float steps = (numbers[i] - origin) * inverse;
    const int code = format.codes.is_signed
                         ? static_cast<int>(std::round(steps))
                         : static_cast<int>(steps + half_above_zero) - format.codes.zero;
    block.codes[i] = std::min(code, static_cast<int>(highest));
  }
}

/// Writes a list of integers into blocks whose bytes start as zeros.
class Packer {
 public:
  Packer(const PackedIntegers& integers, int count) : zero_(integers.zero) {
    int dropped = 0;
    for (const BitField& field : {integers.low, integers.high}) {
      for (int index = 0; index < count && field.width > 0; ++index) {
        pieces_.push_back({index, dropped, (1 << field.width) - 1, field.position(index)});
      }
      dropped += field.width;
    }
  }

  void pack(const int* integers, std::uint8_t* bytes) const {
    for (const Piece& piece : pieces_) {
      const int bits = ((integers[piece.index] + zero_) >> piece.dropped) & piece.mask;
      // No field straddles two bytes.
      bytes[piece.position / 8] |= bits << (piece.position % 8);
    }
  }

 private:
  struct Piece {
    int index = 0;
    int dropped = 0;
    int mask = 0;
    int position = 0;
  };

  int zero_;
  std::vector<Piece> pieces_;
};

class Encoder {
 public:
  explicit Encoder(const BlockFormat& format)
      : format_(format),
        codes_(format.codes, format.elements()),
        multipliers_(format.multipliers, format.elements() / format.group),
        minimums_(format.minimums, format.elements() / format.group) {}

  /// Whether the format can hold the numbers.
  bool encode(std::span<const float> numbers, std::uint8_t* bytes) const {
    // Beyond every format's range, yet with squares that are finite.
    constexpr float kHuge = 1e12F;
    if (!std::ranges::all_of(numbers, [](float x) { return std::abs(x) < kHuge; })) return false;
    Block block;
    (format_.multipliers.exists() ? search_block : round_block)(format_, numbers, block);

    std::memset(bytes, 0, format_.bytes());
    const std::array halves = {block.scale, block.minimum};
    std::memcpy(bytes + format_.scale_byte, halves.data(), format_.halves() * sizeof(Float16));
    codes_.pack(block.codes.data(), bytes);
    multipliers_.pack(block.multipliers.data(), bytes);
    minimums_.pack(block.minimums.data(), bytes);
    return std::isfinite(static_cast<float>(block.scale) + static_cast<float>(block.minimum));
  }

 private:
  const BlockFormat& format_;
  Packer codes_;
  Packer multipliers_;
  Packer minimums_;
};

void read_floats(const Array& array, int64_t first, std::span<float> numbers) {
  dispatch(array.dtype(), [&]<class T>(T) {
    const T* element = static_cast<const T*>(array.data()) + first;
    for (float& number : numbers) number = convert_element<float>(*element++);
  });
}

}  // namespace
}  // namespace quantization

Array quantize(const Array& numbers, DType dtype) {
  if (!is_float(numbers.dtype()) || !is_quantized(dtype)) {
    fail<DTypeError>("quantize: expected floats and a quantised dtype, got {} and {}",
                     to_string(numbers.type()), to_string(dtype));
  }
  const int64_t elements = block_size(dtype);
  if (numbers.shape().empty() || numbers.shape().back() % elements != 0) {
    fail<ShapeError>("quantize: {} needs a last extent that is a multiple of {}, got {}",
                     to_string(dtype), elements, to_string(numbers.type()));
  }
  const Array host = device_put(numbers, Device::cpu());
  host.data();  // A donated array is refused here, since a task may not throw.
  Array blocks = Array::empty(host.shape(), dtype);
  auto* const bytes = static_cast<std::uint8_t*>(blocks.data());
  const int64_t block_bytes = size_bytes(dtype);
  const quantization::Encoder encoder(format_of(dtype));

  const int64_t count = host.size() / elements;
  std::atomic<int64_t> first_failure = count;
  const auto encode = [&](int /*thread*/, int64_t begin, int64_t end) {
    std::array<float, quantization::kLargestBlock> room{};
    const std::span<float> floats = std::span(room).first(elements);
    for (int64_t index = begin; index < end; ++index) {
      quantization::read_floats(host, index * elements, floats);
      if (encoder.encode(floats, bytes + (index * block_bytes))) continue;
      int64_t known = first_failure;
      while (index < known && !first_failure.compare_exchange_weak(known, index)) {
      }
      return;
    }
  };
  exec::ThreadPool::shared(exec::available_threads())->for_ranges(count, encode);
  if (first_failure < count) {
    fail<FloatingPointError>(
        "quantize: the {} elements from number {} of {} hold NaN, or a number too large for {}",
        elements, first_failure * elements, to_string(host.type()), to_string(dtype));
  }
  return blocks;
}

}  // namespace adjoin
