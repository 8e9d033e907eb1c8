// ONNX's operators on packed integers.
#include "formats/onnx/packing.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <climits>

#include "adjoin/arrays.hpp"
#include "adjoin/elementwise.hpp"
#include "adjoin/quantize.hpp"
#include "base/dtype_info.hpp"
#include "base/fail.hpp"
#include "formats/onnx/building_blocks.hpp"
#include "formats/onnx/fold.hpp"
#include "formats/onnx/operator.hpp"
#include "formats/onnx/tensor.hpp"

namespace adjoin::onnx {
namespace {

/// Codes are the digits of numbers, and each number fills a field of `width` bits.
struct Grouping {
  int64_t radix = 2;
  int64_t digits = 1;
  int64_t width = 1;
};

Grouping read_grouping(const Call& call) {
  if (call.has("bits") == (call.has("radix") || call.has("group_size")))
    throw FormatError("expected either 'bits', or 'radix' and 'group_size'");
  if (call.has("bits")) {
    const int64_t bits = bounded("bits", call.integer("bits"), 1, CHAR_BIT);
    return {int64_t{1} << bits, 1, bits};
  }
  const int64_t radix = bounded("radix", call.integer("radix"), 2, 1 << CHAR_BIT);
  const int64_t digits = bounded("group_size", call.integer("group_size"));
  int64_t numbers = 1;
  for (int64_t digit = 0; digit < digits; ++digit) {
    if (numbers > kAnyNumber / radix)
      fail<FormatError>("{} digits in radix {} do not fit 63 bits", digits, radix);
    numbers *= radix;
  }
  return {radix, digits, static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(numbers - 1)))};
}

int64_t word_bits(DType dtype) {
  if (dtype == DType::U8 || dtype == DType::U32) return CHAR_BIT * size_bytes(dtype);
  fail<DTypeError>("expected words of u8 or u32, got {}", to_string(dtype));
}

DType holder_of(int64_t bits) {
  if (bits <= CHAR_BIT) return DType::U8;
  return bits <= 32 ? DType::U32 : DType::U64;
}

/// 1, radix, radix², ...
Value place_values(const Value& like, int64_t radix, int64_t digits) {
  std::vector<uint64_t> powers = {1};
  while (std::ssize(powers) < digits) powers.push_back(powers.back() * radix);
  return fold(astype(like.graph().constant(vector_of(powers)), like.dtype()));
}

/// The first `count` digits along the last axis, if each number has `digits` of them.
Value split_digits(const Value& numbers, int64_t radix, int64_t digits, int64_t count) {
  if (digits == 1) return window_along(numbers, numbers.rank() - 1, 0, count);
  const Value each = expand_dims(numbers, -1);
  const int64_t bits = std::countr_zero(static_cast<uint64_t>(radix));
  const Value all = radix == int64_t{1} << bits
                        ? bitwise_and(bitwise_right_shift(
                                          each, arange(each.graph(), digits, each.dtype()) * bits),
                                      radix - 1)
                        : floor_divide(each, place_values(each, radix, digits)) % radix;
  return window_along(flatten_from(all, numbers.rank() - 1), numbers.rank() - 1, 0, count);
}

/// The `count` numbers whose digits are along the last axis of `x`, with zeros for those it lacks.
Value join_digits(const Value& x, int64_t radix, int64_t digits, int64_t count, DType dtype) {
  Shape shape = x.shape();
  shape.back() = count;
  shape.push_back(digits);
  const Value groups =
      reshape(window_along(astype(x, dtype), x.rank() - 1, 0, count * digits), shape);
  return astype(sum(groups * place_values(groups, radix, digits), {Axes{-1}}), dtype);
}

Results pack(const Call& call) {
  const auto [radix, digits, width] = read_grouping(call);
  const Axes axis = {call.integer("axis", -1)};
  const Value codes = moveaxis(call.input(0), axis, {-1});
  const DType word =
      call.has("output_type") ? dtype_from_code(call.integer("output_type")) : DType::U8;
  const int64_t count = divide_up(bounded("extent", codes.extent(-1), 0), digits);
  const Value fields = join_digits(codes, radix, digits, count, holder_of(width));
  const Value bits = split_digits(fields, 2, width, count * width);
  const int64_t words = divide_up(count * width, word_bits(word));
  return moveaxis(join_digits(bits, 2, word_bits(word), words, word), {-1}, axis);
}

Results unpack(const Call& call) {
  const auto [radix, digits, width] = read_grouping(call);
  const Axes axis = {call.integer("axis", -1)};
  const int64_t count = bounded("count", call.known_scalar<int64_t>(call.input(1)), 0);
  const Value fields =
      unpack_fields(moveaxis(call.input(0), axis, {-1}), width, divide_up(count, digits));
  return moveaxis(astype(split_digits(fields, radix, digits, count), DType::U8), {-1}, axis);
}

/// The bytes become a constant of one of our quantised dtypes, which products read as it is.
Results dequantize_packed(const Call& call) {
  constexpr std::string_view kPrefix = "gguf:";
  const std::string format = call.text("format", "");
  const std::string name = format.starts_with(kPrefix) ? format.substr(kPrefix.size()) : "";
  if (std::ranges::count(quantized_dtypes(), std::string_view(name), &DTypeInfo::name) == 0)
    fail<UnsupportedError>("the format '{}'", format);
  const TensorType type{call.integers("shape", {}), parse_dtype(name)};
  require_shape(call.input(0), {size_bytes(type)});
  const std::vector<uint8_t> bytes = call.known<uint8_t>(call.input(0));
  const Array blocks = Array::empty(type.shape, type.dtype);
  std::ranges::copy(bytes, static_cast<uint8_t*>(blocks.data()));
  return astype(dequantize(call.graph().constant(blocks)),
                dtype_from_code(call.integer("output_dtype", 1)));
}

constexpr auto kOperators = std::to_array<Operator>({
    {"DequantizePacked", 29, dequantize_packed, {1, 1, "format output_dtype shape"}},
    {"Pack", 29, pack, {1, 1, "axis bits group_size output_type radix"}},
    {"Unpack", 29, unpack, {2, 2, "axis bits group_size radix"}},
});

}  // namespace

Value unpack_fields(const Value& words, int64_t width, int64_t count) {
  const int64_t word = word_bits(words.dtype());
  if (words.extent(-1) != divide_up(count * width, word)) {
    fail<ShapeError>("expected {} fields of {} bits along the last axis, got {}", count, width,
                     to_string(words.type()));
  }
  if (word % width == 0)
    return astype(split_digits(words, int64_t{1} << width, word / width, count), holder_of(width));
  return join_digits(split_digits(words, 2, word, count * width), 2, width, count,
                     holder_of(width));
}

std::span<const Operator> packing_operators() { return kOperators; }

}  // namespace adjoin::onnx
