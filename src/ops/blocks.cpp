#include "ops/blocks.hpp"

#include <algorithm>
#include <cstring>

#include "adjoin/elementwise.hpp"
#include "adjoin/ops.hpp"
#include "adjoin/quantize.hpp"
#include "base/block_formats.hpp"
#include "base/fail.hpp"
#include "ir/graph.hpp"
#include "ops/batching.hpp"
#include "ops/evaluator.hpp"
#include "ops/operands.hpp"

namespace adjoin::ops {
namespace {

using Types = std::span<const TensorType>;

void require_quantized(const TensorType& type) {
  if (is_quantized(type.dtype)) return;
  fail<DTypeError>("dequantize: expected a quantised dtype, such as q4_0, got {}", to_string(type));
}

std::vector<TensorType> infer_as_bytes(const ir::OpDef& /*op*/, Types operands,
                                       const ir::Attributes& /*attributes*/) {
  require_quantized(operands[0]);
  return {type_as_bytes(operands[0])};
}

std::vector<TensorType> infer_dequantize(const ir::OpDef& /*op*/, Types operands,
                                         const ir::Attributes& attributes) {
  const BlockFormat& format = format_of(attributes.dtype("format"));
  Shape shape = operands[0].shape;
  ensure(operands[0].dtype == DType::U8 && !shape.empty() && shape.back() % format.bytes() == 0,
         "rows of bytes hold whole blocks");
  shape.back() = shape.back() / format.bytes() * format.elements();
  return {{shape, DType::F32}};
}

// Decoding in a graph. `blocks` is u8 [blocks, bytes of a block].

Value bytes_at(const Value& blocks, int64_t first, int64_t count) {
  return slice_along(blocks, 1, {first, first + count});
}

/// The field of `count` numbers, as i32 [blocks, count].
Value field_of(const Value& blocks, const BitField& field, int count) {
  const int64_t rows = blocks.extent(0);
  const int chunks = count / (field.run * field.steps);
  const auto runs_from = [&](int bit) {
    const Value bytes = bytes_at(blocks, bit / 8, int64_t{chunks} * field.run);
    return astype(reshape(bytes, {rows, chunks, 1, field.run}), DType::I32);
  };
  Value shifted;
  if (field.step < 8) {
    const Value steps = expand_dims(arange(blocks.graph(), field.steps, DType::I32), 1);
    shifted = bitwise_right_shift(runs_from(field.first), (steps * field.step) + (field.first % 8));
  } else {
    std::vector<Value> runs;
    for (int step = 0; step < field.steps; ++step) {
      const int bit = field.first + (step * field.step);
      runs.push_back(bitwise_right_shift(runs_from(bit), bit % 8));
    }
    shifted = concat(runs, 2);
  }
  return reshape(shifted & ((1 << field.width) - 1), {rows, count});
}

/// As f32 [blocks, groups, count / groups].
Value numbers_of(const Value& blocks, const PackedIntegers& packed, int count, int groups) {
  Value numbers = field_of(blocks, packed.low, count);
  if (packed.high.width > 0) {
    numbers = numbers | bitwise_left_shift(field_of(blocks, packed.high, count), packed.low.width);
  }
  numbers = packed.is_signed ? (numbers ^ 128) - 128 : numbers - packed.zero;
  return reshape(astype(numbers, DType::F32), {blocks.extent(0), groups, count / groups});
}

/// As f32 [blocks, 1, 1].
Value half_at(const Value& blocks, int byte) {
  const Value bits = joined_bytes(bytes_at(blocks, byte, 2), DType::U16);
  return expand_dims(astype(bitcast(bits, DType::F16), DType::F32), -1);
}

std::vector<Value> decompose_dequantize(const ir::Call& call) {
  const BlockFormat& format = format_of(call.attributes.dtype("format"));
  const Value& bytes = call.operands[0];
  const Value blocks = reshape(bytes, {bytes.size() / format.bytes(), format.bytes()});
  const int groups = format.elements() / format.group;

  Value scale = half_at(blocks, format.scale_byte);
  if (format.multipliers.exists()) {
    scale = scale * numbers_of(blocks, format.multipliers, groups, groups);
  }
  Value result = scale * numbers_of(blocks, format.codes, format.elements(), groups);
  if (format.has_minimum) {
    const Value minimum = half_at(blocks, format.scale_byte + 2);
    result = format.minimums.exists()
                 ? result - (minimum * numbers_of(blocks, format.minimums, groups, groups))
                 : result + minimum;
  }
  return {reshape(result, infer_dequantize(call.op, {&bytes.type(), 1}, call.attributes)[0].shape)};
}

// Decoding on the host

/// Reads a list of integers from one block after another.
class IntegerReader {
 public:
  IntegerReader(const PackedIntegers& packed, int count) : packed_(packed) {
    for (int i = 0; i < count; ++i) {
      // A field of no bits is read too, so it must lie in the block.
      const int high = packed.high.width == 0 ? 0 : packed.high.position(i);
      positions_.push_back({packed.low.position(i), high});
    }
  }

  float at(const std::uint8_t* block, int i) const {
    const auto field = [&](int position, int width) {
      return (block[position / 8] >> (position % 8)) & ((1 << width) - 1);
    };
    const int bits = field(positions_[i].low, packed_.low.width) |
                     (field(positions_[i].high, packed_.high.width) << packed_.low.width);
    return static_cast<float>(packed_.is_signed ? (bits ^ 128) - 128 : bits - packed_.zero);
  }

 private:
  struct Positions {
    int low = 0;
    int high = 0;
  };

  const PackedIntegers& packed_;
  std::vector<Positions> positions_;
};

void decode_blocks(const BlockFormat& format, const std::uint8_t* block, std::span<float> results) {
  const int groups = format.elements() / format.group;
  const IntegerReader codes(format.codes, format.elements());
  const IntegerReader multipliers(format.multipliers, groups);
  const IntegerReader minimums(format.minimums, groups);
  const auto half = [&](int byte) {
    Float16 number;
    std::memcpy(&number.bits, block + byte, sizeof number.bits);
    return static_cast<float>(number);
  };
  for (auto result = results.begin(); result != results.end(); block += format.bytes()) {
    for (int group = 0; group < groups; ++group) {
      float scale = half(format.scale_byte);
      if (format.multipliers.exists()) scale *= multipliers.at(block, group);
      // Adding -0 changes no number.
      float addend = format.has_minimum ? half(format.scale_byte + 2) : -0.0F;
      if (format.minimums.exists()) addend *= -minimums.at(block, group);
      for (int i = group * format.group; i < (group + 1) * format.group; ++i) {
        *result++ = (scale * codes.at(block, i)) + addend;
      }
    }
  }
}

}  // namespace

constexpr ir::OpDef kAsBytes{.name = "as_bytes",
                             .infer = infer_as_bytes,
                             .evaluate = copy_bytes,
                             .batch = batch_leading_axes,
                             .takes_quantized = true};

constexpr ir::OpDef kDequantize{.name = "dequantize",
                                .family = ir::Family::Composite,
                                .infer = infer_dequantize,
                                .decompose = decompose_dequantize,
                                .batch = batch_leading_axes};

TensorType type_as_bytes(TensorType type) {
  type.shape.back() = type.shape.back() / block_size(type.dtype) * size_bytes(type.dtype);
  return {std::move(type.shape), DType::U8};
}

Value dequantize_bytes(const Value& bytes, DType format) {
  return ir::apply(kDequantize, {bytes}, {{"format", format}});
}

Value joined_bytes(const Value& bytes, DType dtype) {
  const int64_t width = size_bytes(dtype);
  const auto byte = [&](int64_t place) {
    const Value every = slice_along(bytes, bytes.rank() - 1, {place, bytes.extent(-1), width});
    return bitwise_left_shift(astype(every, DType::U32), 8 * place);
  };
  Value joined = byte(0);
  for (int64_t place = 1; place < width; ++place) joined = joined | byte(place);
  return astype(joined, dtype);
}

}  // namespace adjoin::ops

namespace adjoin {

Value dequantize(const Value& blocks) {
  return ops::dequantize_bytes(ir::apply(ops::kAsBytes, {blocks}), blocks.dtype());
}

Array dequantize(const Array& blocks) {
  ops::require_quantized(blocks.type());
  if (blocks.device().kind != DeviceKind::Cpu) {
    fail<DeviceError>("dequantize: expected an array on the host, got {} on {}; use device_put",
                      to_string(blocks.type()), to_string(blocks.device()));
  }
  Array result = Array::empty(blocks.shape());
  ops::decode_blocks(format_of(blocks.dtype()), static_cast<const std::uint8_t*>(blocks.data()),
                     result.mutable_span<float>());
  return result;
}

}  // namespace adjoin
