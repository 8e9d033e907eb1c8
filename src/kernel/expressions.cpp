// The operators and functions of Expr.
#include <algorithm>
#include <bit>
#include <initializer_list>
#include <optional>

#include "base/fail.hpp"
#include "kernel/builder.hpp"

namespace adjoin::kernel {
namespace {

Expr as_expr(const Argument& argument, Builder& builder, Type type) {
  if (!argument.expr) return builder.constant(type, argument);
  ensure(argument.expr.dtype() == type.element, "a kernel operation's operands have one dtype");
  return splat(argument.expr, type.lanes);
}

/// The argument with the most lanes.
Expr widest(std::initializer_list<Argument> arguments) {
  Expr found;
  for (const Argument& argument : arguments) {
    if (argument.expr && (!found || argument.expr.lanes() > found.lanes())) found = argument.expr;
  }
  ensure(static_cast<bool>(found), "a kernel operation has an operand that is not a number");
  return found;
}

Expr operation(Opcode opcode, std::initializer_list<Argument> arguments) {
  const Expr like = widest(arguments);
  Instruction instruction{opcode, like.type()};
  std::size_t position = 0;
  for (const Argument& argument : arguments) {
    instruction.operands.at(position++) = as_expr(argument, like.builder(), like.type()).id();
  }
  if (opcode == Opcode::Equal || opcode == Opcode::NotEqual || opcode == Opcode::Less ||
      opcode == Opcode::LessEqual) {
    instruction.type.element = DType::Bool;
  }
  return like.builder().emit(instruction);
}

Expr unary(Opcode opcode, Expr x, Type type, int64_t immediate = 0) {
  return x.builder().emit({opcode, type, {x.id(), -1, -1}, immediate});
}

std::optional<std::uint64_t> constant_bits(Expr x) {
  if (!x || x.builder().instruction(x.id()).opcode != Opcode::Constant) return std::nullopt;
  return static_cast<std::uint64_t>(x.builder().instruction(x.id()).immediate);
}

bool is_true(Expr x) { return constant_bits(x) == 1 && x.dtype() == DType::Bool; }
bool is_false(Expr x) { return constant_bits(x) == 0 && x.dtype() == DType::Bool; }

}  // namespace

Type Expr::type() const { return builder_->instruction(id_).type; }

Variable::Variable(Expr initial) : declaration_(unary(Opcode::Variable, initial, initial.type())) {}

Expr Variable::get() const { return unary(Opcode::Read, declaration_, declaration_.type()); }

void Variable::set(Expr value) const {
  Builder& builder = declaration_.builder();
  const Type type = declaration_.type();
  builder.emit({Opcode::Write, type, {declaration_.id(), as_expr(value, builder, type).id(), -1}});
}

Expr operator-(Expr x) { return operation(Opcode::Negate, {x}); }
Expr operator+(Argument a, Argument b) { return operation(Opcode::Add, {a, b}); }
Expr operator-(Argument a, Argument b) { return operation(Opcode::Subtract, {a, b}); }
Expr operator*(Argument a, Argument b) { return operation(Opcode::Multiply, {a, b}); }
Expr operator/(Argument a, Argument b) { return operation(Opcode::Divide, {a, b}); }
Expr operator%(Argument a, Argument b) { return operation(Opcode::Remainder, {a, b}); }
Expr operator|(Argument a, Argument b) { return operation(Opcode::Or, {a, b}); }
Expr operator^(Argument a, Argument b) { return operation(Opcode::Xor, {a, b}); }
Expr operator<<(Argument a, Argument b) { return operation(Opcode::ShiftLeft, {a, b}); }
Expr operator>>(Argument a, Argument b) { return operation(Opcode::ShiftRight, {a, b}); }
Expr operator<(Argument a, Argument b) { return operation(Opcode::Less, {a, b}); }
Expr operator<=(Argument a, Argument b) { return operation(Opcode::LessEqual, {a, b}); }
Expr operator>(Argument a, Argument b) { return operation(Opcode::Less, {b, a}); }
Expr operator>=(Argument a, Argument b) { return operation(Opcode::LessEqual, {b, a}); }
Expr equal(Argument a, Argument b) { return operation(Opcode::Equal, {a, b}); }
Expr not_equal(Argument a, Argument b) { return operation(Opcode::NotEqual, {a, b}); }
Expr min(Argument a, Argument b) { return operation(Opcode::Min, {a, b}); }
Expr max(Argument a, Argument b) { return operation(Opcode::Max, {a, b}); }
Expr fma(Argument a, Argument b, Argument c) { return operation(Opcode::Fma, {a, b, c}); }
Expr abs(Expr x) { return operation(Opcode::Abs, {x}); }
Expr sqrt(Expr x) { return operation(Opcode::Sqrt, {x}); }
Expr floor(Expr x) { return operation(Opcode::Floor, {x}); }
Expr round(Expr x) { return operation(Opcode::Round, {x}); }

// Bounds tests are often decided by ranges alone, so the logic on them folds.

Expr logical_not(Expr x) {
  if (const auto bits = constant_bits(x)) return x.builder().constant_bits(x.type(), *bits ^ 1U);
  return operation(Opcode::Xor, {x, 1});
}

Expr operator&(Argument a, Argument b) {
  const Expr like = widest({a, b});
  if (is_true(a.expr) || is_false(b.expr)) return as_expr(b, like.builder(), like.type());
  if (is_true(b.expr) || is_false(a.expr)) return as_expr(a, like.builder(), like.type());
  return operation(Opcode::And, {a, b});
}

Expr select(Expr condition, Argument a, Argument b) {
  Builder& builder = condition.builder();
  Type type = widest({a, b}).type();
  type.lanes = std::max(type.lanes, condition.lanes());
  if (is_true(condition)) return as_expr(a, builder, type);
  if (is_false(condition)) return as_expr(b, builder, type);
  return builder.emit({Opcode::Select,
                       type,
                       {as_expr(condition, builder, {DType::Bool, type.lanes}).id(),
                        as_expr(a, builder, type).id(), as_expr(b, builder, type).id()}});
}

Expr convert(Expr x, DType dtype) {
  return x.dtype() == dtype ? x : unary(Opcode::Convert, x, {dtype, x.lanes()});
}

Expr bitcast(Expr x, DType dtype) {
  ensure(size_bytes(x.dtype()) == size_bytes(dtype), "a bit cast keeps the width");
  if (const auto bits = constant_bits(x))
    return x.builder().constant_bits({dtype, x.lanes()}, *bits);
  return x.dtype() == dtype ? x : unary(Opcode::Bitcast, x, {dtype, x.lanes()});
}

Expr constant_like(Expr like, Argument number) {
  return like.builder().constant({like.dtype()}, number);
}

Expr splat(Expr x, int lanes) {
  if (x.lanes() == lanes) return x;
  ensure(x.lanes() == 1, "the vectors of a kernel operation have one length");
  if (const auto bits = constant_bits(x))
    return x.builder().constant_bits({x.dtype(), lanes}, *bits);
  return unary(Opcode::Splat, x, {x.dtype(), lanes});
}

Expr extract(Expr x, int lane) {
  return x.lanes() == 1 ? x : unary(Opcode::Extract, x, {x.dtype()}, lane);
}

Expr subgroup_exchange(Expr x, int mask) {
  return unary(Opcode::SubgroupExchange, x, x.type(), mask);
}

Expr reduce_lanes(Expr x, const std::function<Expr(Expr, Expr)>& combine) {
  if (std::has_single_bit(static_cast<unsigned>(x.lanes()))) {
    for (int mask = x.lanes() / 2; mask > 0; mask /= 2) {
      x = combine(x, unary(Opcode::Exchange, x, x.type(), mask));
    }
    return extract(x, 0);
  }
  Expr result = extract(x, 0);
  for (int lane = 1; lane < x.lanes(); ++lane) result = combine(result, extract(x, lane));
  return result;
}

}  // namespace adjoin::kernel
