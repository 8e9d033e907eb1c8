#include "backends/gpu/word_pairs.hpp"

#include <algorithm>
#include <vector>

#include "backends/gpu/rewrite.hpp"
#include "base/fail.hpp"

namespace adjoin::gpu {
namespace {

using kernel::Builder;
using kernel::Expr;
using kernel::Instruction;
using kernel::Opcode;

bool is_split(DType dtype) { return dtype == DType::I64 || dtype == DType::U64; }

/// Both are u32.
struct Pair {
  Expr low;
  Expr high;
};

Expr as_signed(Expr x) { return bitcast(x, DType::I32); }
Expr as_word(Expr x) { return convert(x, DType::U32); }
Expr zero_like(Expr x) { return x.builder().constant(x.type(), 0); }
/// All ones where the top bit is set.
Expr sign_of(Expr x) { return bitcast(as_signed(x) >> 31, DType::U32); }

Pair choose(Expr condition, Pair a, Pair b) {
  return {select(condition, a.low, b.low), select(condition, a.high, b.high)};
}

Pair add(Pair a, Pair b) {
  const Expr low = a.low + b.low;
  return {low, a.high + b.high + as_word(low < a.low)};
}

Pair subtract(Pair a, Pair b) { return {a.low - b.low, a.high - b.high - as_word(a.low < b.low)}; }
Pair negate(Pair x) { return subtract({zero_like(x.low), zero_like(x.low)}, x); }
Pair negate_if(Expr condition, Pair x) { return choose(condition, negate(x), x); }
Expr is_negative(Pair x) { return as_signed(x.high) < 0; }

Pair multiply(Pair a, Pair b) {
  const Expr lower =
      ((a.low >> 16) * (b.low & 0xffff)) + (((a.low & 0xffff) * (b.low & 0xffff)) >> 16);
  const Expr middle = ((a.low & 0xffff) * (b.low >> 16)) + (lower & 0xffff);
  const Expr carry = ((a.low >> 16) * (b.low >> 16)) + (lower >> 16) + (middle >> 16);
  return {a.low * b.low, carry + (a.low * b.high) + (a.high * b.low)};
}

Expr are_equal(Pair a, Pair b) { return equal(a.low, b.low) & equal(a.high, b.high); }

Expr is_less(Pair a, Pair b, bool is_signed) {
  const Expr by_high = is_signed ? as_signed(a.high) < as_signed(b.high) : a.high < b.high;
  return by_high | (equal(a.high, b.high) & (a.low < b.low));
}

Pair shift_left(Pair x, Expr count) {
  const Expr part = count & 31;
  const Expr low = x.low << part;
  return choose(count < 32, {low, (x.high << part) | (x.low >> 1 >> (31 - part))},
                {zero_like(low), low});
}

Pair shift_right(Pair x, Expr count, bool is_signed) {
  const Expr part = count & 31;
  const Expr high = is_signed ? as_word(as_signed(x.high) >> as_signed(part)) : x.high >> part;
  return choose(count < 32, {(x.low >> part) | (x.high << 1 << (31 - part)), high},
                {high, is_signed ? sign_of(x.high) : zero_like(high)});
}

class PairVariable {
 public:
  explicit PairVariable(Pair initial) : low_(initial.low), high_(initial.high) {}

  Pair get() const { return {low_.get(), high_.get()}; }

  void set(Pair value) const {
    low_.set(value.low);
    high_.set(value.high);
  }

 private:
  kernel::Variable low_;
  kernel::Variable high_;
};

/// The quotient or the remainder of long division. The dividend's bits leave `quotient` at the top
/// as the quotient's own come in.
Pair divide(Pair a, Pair b, bool is_signed, bool gives_remainder) {
  const Pair divisor = is_signed ? negate_if(is_negative(b), b) : b;
  const PairVariable quotient(is_signed ? negate_if(is_negative(a), a) : a);
  const PairVariable remainder({zero_like(a.low), zero_like(a.low)});
  const auto doubled = [](Pair x, Expr bit) {
    return Pair{(x.low << 1) | bit, (x.high << 1) | (x.low >> 31)};
  };
  a.low.builder().loop(0, 64, [&](const kernel::Index&) {
    const Pair before = remainder.get();
    const Pair rest = doubled(before, quotient.get().high >> 31);
    const Expr fits = is_negative(before) | logical_not(is_less(rest, divisor, false));
    remainder.set(choose(fits, subtract(rest, divisor), rest));
    quotient.set(doubled(quotient.get(), as_word(fits)));
  });
  const Pair size = gives_remainder ? remainder.get() : quotient.get();
  if (!is_signed) return size;
  return negate_if(gives_remainder ? is_negative(a) : is_negative(a) ^ is_negative(b), size);
}

/// Keeps the top 31 or 32 bits, with the last one set if any below it is, and so rounds once.
Expr to_f32(Pair x, bool is_signed) {
  const Pair size = is_signed ? negate_if(is_negative(x), x) : x;
  const Expr exponent = bitcast(convert(size.high, DType::F32), DType::U32) >> 23;
  const Expr shift = min(max(exponent, 126) - 126, 32);
  const Pair top = shift_right(size, shift, false);
  const Expr is_inexact = logical_not(are_equal(shift_left(top, shift), size));
  const Expr result =
      convert(top.low | as_word(is_inexact), DType::F32) * bitcast((shift + 127) << 23, DType::F32);
  return is_signed ? select(is_negative(x), -result, result) : result;
}

Pair from_f32(Expr x) {
  const Expr high = floor(abs(x) * 0x1p-32);
  return negate_if(x < 0, {as_word(abs(x) - (high * 0x1p32)), as_word(high)});
}

Expr saturated(Pair x) {
  return as_signed(select(equal(x.high, sign_of(x.low)), x.low, sign_of(x.high) ^ 0x7fff'ffff));
}

/// The low word of a split value stands for it in the rewriting, and the high one is kept here.
class Splitter {
 public:
  explicit Splitter(const kernel::Kernel& kernel)
      : kernel_(kernel), highs_(kernel.instructions.size()) {}

  Expr rewrite(const Rewriting& old) {
    const Instruction& instruction = old.instruction;
    const bool takes_pair =
        std::ranges::any_of(kernel_.instructions[old.id].operands,
                            [&](int operand) { return operand >= 0 && highs_[operand]; });
    if (!takes_pair && !is_split(instruction.type.element)) return old.keep();
    if (instruction.type.element == DType::F64 && instruction.buffer < 0) refuse_f64();
    const Pair result = instruction.buffer >= 0 ? access(old) : compute(old);
    highs_[old.id] = result.high;
    return result.low;
  }

 private:
  [[noreturn]] static void refuse_f64() {
    fail<UnsupportedError>("this graph computes in f64, which the device does not have");
  }

  Pair pair(const Rewriting& old, int position) const {
    return {old.operand(position), highs_[kernel_.instructions[old.id].operands.at(position)]};
  }

  DType operand_type(const Rewriting& old, int position) const {
    return kernel_.instructions[kernel_.instructions[old.id].operands.at(position)].type.element;
  }

  /// The instruction once for the low words, and once for the high ones.
  Pair for_each_word(Rewriting old) const {
    old.instruction.type.element = DType::U32;
    const Expr low = old.keep();
    for (int position = 0; position < 3 && old.instruction.operands.at(position) >= 0; ++position) {
      if (const Expr high = pair(old, position).high)
        old.instruction.operands.at(position) = high.id();
    }
    return {low, old.keep()};
  }

  Pair access(Rewriting old) const {
    Instruction& access = old.instruction;
    const Expr offset = as_signed(old.operand(0));
    access.operands[0] = offset.id();
    if (!is_split(access.type.element)) return {old.keep()};
    access.type.element = DType::U32;
    access.operands[0] = (offset * 2).id();
    access.immediate *= 2;
    access.alignment = 1;
    const Expr low = old.keep();
    access.operands[0] = ((offset * 2) + 1).id();
    if (access.opcode == Opcode::Store) access.operands[1] = pair(old, 1).high.id();
    return {low, old.keep()};
  }

  Pair converted(const Rewriting& old) const {
    const DType from = operand_type(old, 0);
    const DType to = old.instruction.type.element;
    const Pair x = pair(old, 0);
    if (from == DType::F64) refuse_f64();
    if (is_split(from) && is_split(to)) return x;
    if (is_split(from))
      return {to == DType::F32 ? to_f32(x, from == DType::I64) : convert(x.low, to)};
    if (from == DType::F32) return from_f32(x.low);
    const Expr low = as_word(x.low);
    return {low, is_signed_integer(from) ? sign_of(low) : zero_like(low)};
  }

  /// Task, Thread, Lanes and Loop, whose values are small.
  static Pair counted(Rewriting old) {
    old.instruction.type.element = DType::I32;
    for (int position = 0; position < 2 && old.instruction.operands.at(position) >= 0; ++position) {
      old.instruction.operands.at(position) = as_signed(old.operand(position)).id();
    }
    const Expr low = as_word(old.keep());
    return {low, sign_of(low)};
  }

  Pair compute(const Rewriting& old) const {
    using enum Opcode;
    Builder& builder = old.builder;
    switch (old.instruction.opcode) {
      case Constant: {
        const kernel::Type type{DType::U32, old.instruction.type.lanes};
        const auto bits = static_cast<std::uint64_t>(old.instruction.immediate);
        return {builder.constant_bits(type, bits), builder.constant_bits(type, bits >> 32)};
      }
      case Task:
      case Thread:
      case Lanes:
      case Loop: return counted(old);
      case Convert:
      case Bitcast: return converted(old);
      case Negate: return negate(pair(old, 0));
      case Fault:
        builder.fault(old.operand(0), saturated(pair(old, 1)), saturated(pair(old, 2)));
        return {};
      default: {
        const Opcode opcode = old.instruction.opcode;
        const bool is_bitwise = opcode == And || opcode == Or || opcode == Xor;
        return opcode >= Add && opcode <= LessEqual && !is_bitwise ? combine(old)
                                                                   : for_each_word(old);
      }
    }
  }

  Pair combine(const Rewriting& old) const {
    using enum Opcode;
    const Pair a = pair(old, 0);
    const Pair b = pair(old, 1);
    const bool is_signed = operand_type(old, 0) == DType::I64;
    switch (old.instruction.opcode) {
      case Add: return add(a, b);
      case Subtract: return subtract(a, b);
      case Multiply: return multiply(a, b);
      case Divide: return divide(a, b, is_signed, false);
      case Remainder: return divide(a, b, is_signed, true);
      case Min: return choose(is_less(a, b, is_signed), a, b);
      case Max: return choose(is_less(b, a, is_signed), a, b);
      case ShiftLeft: return shift_left(a, b.low);
      case ShiftRight: return shift_right(a, b.low, is_signed);
      case Equal: return {are_equal(a, b)};
      case NotEqual: return {logical_not(are_equal(a, b))};
      case Less: return {is_less(a, b, is_signed)};
      case LessEqual: return {logical_not(is_less(b, a, is_signed))};
      default: throw InternalError("internal error, expected an opcode of two integers");
    }
  }

  const kernel::Kernel& kernel_;
  std::vector<Expr> highs_;
};

}  // namespace

kernel::Kernel with_word_pairs(const kernel::Kernel& kernel) {
  std::vector<kernel::Buffer> buffers = kernel.buffers;
  for (kernel::Buffer& buffer : buffers) {
    if (is_split(buffer.dtype)) buffer = {buffer.space, DType::U32, 2 * buffer.elements};
  }
  Splitter splitter(kernel);
  return rewrite(kernel, std::move(buffers),
                 [&](const Rewriting& old) { return splitter.rewrite(old); });
}

}  // namespace adjoin::gpu
