#include "backends/gpu/soft_doubles.hpp"

#include <algorithm>

#include "backends/gpu/rewrite.hpp"

namespace adjoin::gpu {
namespace {

using kernel::Expr;
using kernel::Opcode;

constexpr int64_t kSign = INT64_MIN;
constexpr int64_t kLowHalf = 0xffff'ffff;

struct Format {
  int fraction_bits;
  int bias;

  constexpr int64_t infinity() const { return int64_t{(2 * bias) + 1} << fraction_bits; }
  constexpr int64_t not_a_number() const { return infinity() | (infinity() >> 1); }
};

constexpr Format kSingle{23, 127};
constexpr Format kDouble{52, 1023};

Expr wide(Expr x) { return convert(x, DType::U64); }
Expr size_of(Expr bits) { return bits & INT64_MAX; }
Expr is_nan(Expr bits) { return size_of(bits) > kDouble.infinity(); }

/// `digits * 2^exponent`: a u64 below 2^63, and an i32. Where a result has more digits than fit,
/// the last one is set.
struct Number {
  Expr digits;
  Expr exponent;
};

/// With bit 62 set, unless it is zero.
Number normalized(Number x) {
  for (int step = 32; step > 0; step /= 2) {
    const Expr has_room = x.digits < (int64_t{1} << (63 - step));
    x = {select(has_room, x.digits << step, x.digits),
         select(has_room, x.exponent - step, x.exponent)};
  }
  return x;
}

/// Of the bits of a float without its sign.
Number unpacked(Expr size, Format format) {
  const Expr biased = max(size >> format.fraction_bits, 1);
  return {size - ((biased - 1) << format.fraction_bits),
          convert(biased, DType::I32) - (format.bias + format.fraction_bits)};
}

/// The bits of the nearest float, with ties to even.
Expr packed(Number number, Format format) {
  const auto [digits, exponent] = normalized(number);
  const Expr biased = min(exponent + (62 + format.bias), (2 * format.bias) + 1);
  const Expr spare = max(1 - biased, 0) + (62 - format.fraction_bits);
  const Expr shift = wide(min(spare, 63));
  const Expr below_half = (constant_like(digits, 1) << (shift - 1)) - 1;
  const Expr rounded = (digits + below_half + ((digits >> shift) & 1)) >> shift;
  // The leading digit adds the last 1 to the exponent.
  const Expr bits =
      min((wide(max(biased, 1) - 1) << format.fraction_bits) + rounded, format.infinity());
  return select(equal(digits, 0) | (spare > 63), 0, bits);
}

Expr reformatted(Expr size, Format from, Format to) {
  return select(
      size < from.infinity(), packed(unpacked(size, from), to),
      select(equal(size, from.infinity()), constant_like(size, to.infinity()), to.not_a_number()));
}

Expr to_single(Expr x) {
  const Expr bits = reformatted(size_of(x), kDouble, kSingle) | ((x & kSign) >> 32);
  return bitcast(convert(bits, DType::U32), DType::F32);
}

Expr to_double(Expr x) {
  if (x.dtype() == DType::F32) {
    const Expr bits = wide(bitcast(x, DType::U32));
    return reformatted(bits & INT32_MAX, kSingle, kDouble) | ((bits >> 31) << 63);
  }
  const Expr sign = wide(x) & (is_signed_integer(x.dtype()) ? kSign : 0);
  const Expr size = select(equal(sign, 0), wide(x), -wide(x));
  const Expr excess = size >> 63;
  return packed({(size >> excess) | (size & excess), convert(excess, DType::I32)}, kDouble) | sign;
}

Expr add(Expr a, Expr b) {
  // Digits get this many more places, which is enough for any rounding.
  constexpr int kGuard = 9;
  const Expr larger = select(size_of(a) < size_of(b), b, a);
  const Expr smaller = select(size_of(a) < size_of(b), a, b);
  const Number first = unpacked(size_of(larger), kDouble);
  const Number second = unpacked(size_of(smaller), kDouble);
  const Expr gap = wide(min(first.exponent - second.exponent, 63));
  const Expr kept = second.digits << kGuard >> gap;
  const Expr aligned = kept | wide(not_equal(kept << gap, second.digits << kGuard));
  const Expr subtracts = not_equal((a ^ b) & kSign, 0);
  const Expr digits = (first.digits << kGuard) + select(subtracts, -aligned, aligned);
  const Expr sum = packed({digits, first.exponent - kGuard}, kDouble) |
                   (select(equal(digits, 0), a & b, larger) & kSign);
  return select(size_of(larger) < kDouble.infinity(), sum,
                select(equal(a ^ b, kSign), kDouble.not_a_number(), larger));
}

Number product(Number a, Number b) {
  const auto part = [](Expr x, int shift) { return (x >> shift) & kLowHalf; };
  const Expr middle = (part(a.digits, 32) * part(b.digits, 0)) +
                      (part(a.digits, 0) * part(b.digits, 32)) +
                      ((part(a.digits, 0) * part(b.digits, 0)) >> 32);
  const Expr high = (part(a.digits, 32) * part(b.digits, 32)) + (middle >> 32);
  return {high | wide(not_equal(a.digits * b.digits, 0)), a.exponent + b.exponent + 64};
}

Number quotient(Number a, Number b) {
  constexpr int kDigits = 58;
  kernel::Builder& builder = a.digits.builder();
  const kernel::Variable rest(a.digits);
  const kernel::Variable digits(builder.constant(a.digits.type(), 0));
  builder.loop(0, kDigits, [&](const kernel::Index&) {
    const Expr before = rest.get();
    const Expr fits = before >= b.digits;
    digits.set((digits.get() << 1) | wide(fits));
    rest.set(select(fits, before - b.digits, before) << 1);
  });
  return {digits.get() | wide(not_equal(rest.get(), 0)), a.exponent - b.exponent - (kDigits - 1)};
}

/// A product, or else a quotient.
Expr scale(Expr a, Expr b, bool divides) {
  const auto is = [](Expr x, int64_t size) { return equal(size_of(x), size); };
  const Expr grows = is(a, kDouble.infinity()) | is(b, divides ? 0 : kDouble.infinity());
  const Expr shrinks = is(a, 0) | is(b, divides ? kDouble.infinity() : 0);
  const Expr size =
      packed((divides ? quotient : product)(normalized(unpacked(size_of(a), kDouble)),
                                            normalized(unpacked(size_of(b), kDouble))),
             kDouble);
  return select(is_nan(a) | is_nan(b) | (grows & shrinks), kDouble.not_a_number(),
                select(grows, kDouble.infinity(), select(shrinks, 0, size)) | ((a ^ b) & kSign));
}

/// Null for what is not provided.
Expr combine(Opcode opcode, Expr a, Expr b) {
  // An i64 in the same order, which is 0 for either zero.
  const auto rank = [](Expr x) {
    return bitcast(select(equal(x & kSign, 0), x, -size_of(x)), DType::I64);
  };
  const Expr is_ordered = logical_not(is_nan(a) | is_nan(b));
  switch (opcode) {
    case Opcode::Add: return add(a, b);
    case Opcode::Subtract: return add(a, b ^ kSign);
    case Opcode::Multiply: return scale(a, b, false);
    case Opcode::Divide: return scale(a, b, true);
    case Opcode::Min: return select(is_ordered & (rank(a) < rank(b)), a, b);
    case Opcode::Max: return select(is_ordered & (rank(a) > rank(b)), a, b);
    case Opcode::Equal: return is_ordered & equal(rank(a), rank(b));
    case Opcode::NotEqual: return logical_not(is_ordered & equal(rank(a), rank(b)));
    case Opcode::Less: return is_ordered & (rank(a) < rank(b));
    case Opcode::LessEqual: return is_ordered & (rank(a) <= rank(b));
    default: return {};
  }
}

/// For an instruction that computes with f64. Null for what is not provided.
Expr compute(const Rewriting& old) {
  const DType dtype = old.instruction.type.element;
  const Expr x = old.operand(0);
  switch (old.instruction.opcode) {
    case Opcode::Negate: return x ^ kSign;
    case Opcode::Abs: return size_of(x);
    case Opcode::Bitcast: return bitcast(x, dtype == DType::F64 ? DType::U64 : dtype);
    case Opcode::Convert:
      if (dtype == DType::F64) return to_double(x);
      return dtype == DType::F32 ? to_single(x) : Expr();
    default:
      return old.instruction.operands[1] < 0 ? Expr()
                                             : combine(old.instruction.opcode, x, old.operand(1));
  }
}

}  // namespace

std::optional<kernel::Kernel> with_soft_doubles(const kernel::Kernel& kernel) {
  const auto is_double = [&](int id) {
    return id >= 0 && kernel.instructions[id].type.element == DType::F64;
  };
  std::vector<kernel::Buffer> buffers = kernel.buffers;
  for (kernel::Buffer& buffer : buffers) {
    if (buffer.dtype == DType::F64) buffer.dtype = DType::U64;
  }
  bool is_whole = true;
  kernel::Kernel result = rewrite(kernel, std::move(buffers), [&](Rewriting old) {
    const Opcode opcode = old.instruction.opcode;
    const bool computes =
        opcode >= Opcode::Negate && opcode <= Opcode::Bitcast && opcode != Opcode::Select;
    if (computes && (is_double(old.id) || is_double(kernel.instructions[old.id].operands[0]))) {
      if (const Expr value = compute(old)) return value;
      is_whole = false;
    }
    if (is_double(old.id)) old.instruction.type.element = DType::U64;
    return old.keep();
  });
  if (!is_whole) return std::nullopt;
  return result;
}

}  // namespace adjoin::gpu
