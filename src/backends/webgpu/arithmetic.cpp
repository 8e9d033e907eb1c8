#include "backends/webgpu/arithmetic.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/fail.hpp"

namespace adjoin::webgpu {
namespace {

using kernel::Opcode;
using std::string;

constexpr auto kSymbols = std::to_array<std::pair<Opcode, std::string_view>>({
    {Opcode::Add, "+"},
    {Opcode::Subtract, "-"},
    {Opcode::Multiply, "*"},
    {Opcode::Divide, "/"},
    {Opcode::Remainder, "%"},
    {Opcode::And, "&"},
    {Opcode::Or, "|"},
    {Opcode::Xor, "^"},
    {Opcode::ShiftLeft, "<<"},
    {Opcode::ShiftRight, ">>"},
    {Opcode::Equal, "=="},
    {Opcode::NotEqual, "!="},
    {Opcode::Less, "<"},
    {Opcode::LessEqual, "<="},
});

string infix(Opcode opcode, const string& a, const string& b) {
  const auto* const symbol =
      std::ranges::find(kSymbols, opcode, &decltype(kSymbols)::value_type::first);
  ensure(symbol != kSymbols.end(), "a kernel has only opcodes that WebGPU can print");
  return fmt::format("({} {} {})", a, symbol->second, b);
}

int width_of(DType dtype) { return 8 * static_cast<int>(size_bytes(dtype)); }
/// The width of what holds an integer.
int held_width(DType dtype) { return std::max(width_of(dtype), 32); }

string bits_of(const string& x) { return fmt::format("bitcast<u32>({})", x); }

/// An integer as WGSL's type of the same sign, and back.
string natural(const string& x, DType dtype) {
  return is_signed_integer(dtype) ? fmt::format("bitcast<i{}>({})", held_width(dtype), x) : x;
}
string held(const string& x, DType dtype) {
  return is_signed_integer(dtype) ? fmt::format("bitcast<u{}>({})", held_width(dtype), x) : x;
}

/// By way of a bit cast, since wgpu refuses to narrow a 64-bit literal.
string low_word(const string& x, DType dtype) {
  return width_of(dtype) == 64 ? fmt::format("u32(bitcast<i64>({}))", x) : x;
}

/// Cuts a u32 down to a narrow dtype.
string wrapped(const string& x, DType dtype) {
  const int spare = held_width(dtype) - width_of(dtype);
  if (spare == 0) return x;
  if (!is_signed_integer(dtype)) return fmt::format("({} & {}u)", x, UINT32_MAX >> spare);
  return fmt::format("bitcast<u32>(bitcast<i32>({0} << {1}u) >> {1}u)", x, spare);
}

/// WGSL lets a driver give any answer for NaN, so the bits decide that. Hiding an
/// operand keeps a choice between the two from becoming the driver's own minimum or maximum.
string compare_floats(Opcode opcode, const string& a, const string& b) {
  const auto size = [](const string& x) { return fmt::format("{} & 0x7fffffffu", bits_of(x)); };
  return fmt::format("({} & (max({}, {}) <= 0x7f800000u))", infix(opcode, hidden(a, DType::F32), b),
                     size(a), size(b));
}

string apply_to_floats(Opcode opcode, std::span<const string> x) {
  using enum Opcode;
  switch (opcode) {
    case Negate: return fmt::format("bitcast<f32>({} ^ 0x80000000u)", bits_of(x[0]));
    case Abs: return fmt::format("bitcast<f32>({} & 0x7fffffffu)", bits_of(x[0]));
    case Sqrt: return fmt::format("sqrt({})", x[0]);
    case Floor: return fmt::format("floor({})", x[0]);
    case Round: return fmt::format("round({})", x[0]);
    case Fma: return fmt::format("fma({}, {}, {})", x[0], x[1], x[2]);
    case Min:
      return fmt::format("select({}, {}, {})", x[1], x[0], compare_floats(Less, x[0], x[1]));
    case Max:
      return fmt::format("select({}, {}, {})", x[1], x[0], compare_floats(Less, x[1], x[0]));
    case NotEqual: return fmt::format("(!{})", compare_floats(Equal, x[0], x[1]));
    case Equal:
    case Less:
    case LessEqual: return compare_floats(opcode, x[0], x[1]);
    default: ensure(opcode != Remainder, "remainders of floats are spelled out before printing");
  }
  // Without NaN and infinity, `x - x` would be 0 and `x / x` 1.
  const bool may_fold = x[0] == x[1] && (opcode == Subtract || opcode == Divide);
  return infix(opcode, x[0], may_fold ? hidden(x[1], DType::F32) : x[1]);
}

string apply_to_integers(Opcode opcode, DType dtype, std::span<const string> x) {
  using enum Opcode;
  if (opcode == Negate) return wrapped(infix(Subtract, constant(dtype, 0), x[0]), dtype);
  const string a = natural(x[0], dtype);
  const string b = natural(x[1], dtype);
  const auto count = [&] {
    return fmt::format("({} & {}u)", low_word(x[1], dtype), held_width(dtype) - 1);
  };
  switch (opcode) {
    case Min: return held(fmt::format("min({}, {})", a, b), dtype);
    case Max: return held(fmt::format("max({}, {})", a, b), dtype);
    case ShiftLeft: return wrapped(infix(opcode, x[0], count()), dtype);
    case ShiftRight: return held(infix(opcode, a, count()), dtype);
    case Divide:
    case Remainder: return held(infix(opcode, a, b), dtype);
    case Less:
    case LessEqual: return infix(opcode, a, b);
    case Add:
    case Subtract:
    case Multiply: return wrapped(infix(opcode, x[0], x[1]), dtype);
    default: return infix(opcode, x[0], x[1]);
  }
}

string apply_to_bools(Opcode opcode, std::span<const string> x) {
  using enum Opcode;
  if (opcode == Xor) opcode = NotEqual;
  if (opcode == And || opcode == Or || opcode == Equal || opcode == NotEqual)
    return infix(opcode, x[0], x[1]);
  std::vector<string> numbers;
  for (const string& each : x) numbers.push_back(fmt::format("u32({})", each));
  return fmt::format("bool({})", apply_to_integers(opcode, DType::U32, numbers));
}

}  // namespace

string constant(DType dtype, std::uint64_t bits) {
  if (dtype == DType::Bool) return bits != 0 ? "true" : "false";
  if (width_of(dtype) == 64) return fmt::format("{}lu", bits);
  auto word = static_cast<std::uint32_t>(bits);
  if (dtype == DType::F32) {
    // WGSL has no literal for NaN or infinity, and a driver may take any zero to change nothing.
    const auto number = std::bit_cast<float>(word);
    return std::isnormal(number) ? fmt::format("({:.8e}f)", number)
                                 : fmt::format("bitcast<f32>({:#x}u ^ zero)", word);
  }
  if (is_signed_integer(dtype) && (word >> (width_of(dtype) - 1)) != 0) {
    word |= UINT32_MAX << (width_of(dtype) - 1);
  }
  return fmt::format("{}u", word);
}

string hidden(const string& x, DType dtype) {
  if (dtype == DType::Bool) return x;
  if (dtype == DType::F32) return fmt::format("bitcast<f32>({} ^ zero)", bits_of(x));
  return fmt::format("({} ^ u{}(zero))", x, held_width(dtype));
}

string apply(Opcode opcode, DType dtype, std::span<const string> x) {
  if (dtype == DType::F32) return apply_to_floats(opcode, x);
  return dtype == DType::Bool ? apply_to_bools(opcode, x) : apply_to_integers(opcode, dtype, x);
}

string convert(const string& x, DType from, DType to) {
  if (from == DType::F16) return fmt::format("unpack2x16float({}).x", x);
  if (to == DType::F16) return hidden(fmt::format("pack2x16float(vec2({}, 0f))", x), to);
  if (from == DType::Bool) return convert(fmt::format("u32({})", x), DType::U32, to);
  if (to == DType::F32) return fmt::format("f32({})", natural(x, from));
  if (from == DType::F32) {
    return wrapped(
        held(fmt::format("{}{}({})", is_signed_integer(to) ? 'i' : 'u', held_width(to), x), to),
        to);
  }
  if (held_width(from) == held_width(to)) return wrapped(x, to);
  if (held_width(to) == 32) return wrapped(low_word(x, from), to);
  return is_signed_integer(from) ? fmt::format("bitcast<u64>(i64({}))", natural(x, from))
                                 : fmt::format("u64({})", x);
}

std::vector<string> to_words(const string& x, DType dtype) {
  if (dtype == DType::Bool) return {fmt::format("u32({})", x)};
  if (width_of(dtype) == 64)
    return {low_word(x, dtype), low_word(fmt::format("{} >> 32u", x), dtype)};
  return {dtype == DType::F32 ? bits_of(x) : x};
}

string from_words(std::span<const string> words, DType dtype) {
  if (dtype == DType::Bool) return fmt::format("({} != 0u)", words[0]);
  if (dtype == DType::F32) return fmt::format("bitcast<f32>({})", words[0]);
  if (width_of(dtype) == 64) return fmt::format("(u64({}) | (u64({}) << 32u))", words[0], words[1]);
  return wrapped(words[0], dtype);
}

}  // namespace adjoin::webgpu
