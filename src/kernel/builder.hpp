// Writing kernel IR as if it were arithmetic.
#pragma once

#include <cstdint>
#include <functional>
#include <unordered_map>
#include <vector>

#include "base/hash_index.hpp"
#include "kernel/index.hpp"
#include "kernel/kernel.hpp"

namespace adjoin::kernel {

class Builder;

/// A value in the kernel under construction.
class Expr {
 public:
  Expr() = default;
  Expr(Builder& builder, int id) : builder_(&builder), id_(id) {}

  explicit operator bool() const { return builder_ != nullptr; }
  Builder& builder() const { return *builder_; }
  int id() const { return id_; }
  Type type() const;
  DType dtype() const { return type().element; }
  int lanes() const { return type().lanes; }

 private:
  Builder* builder_ = nullptr;
  int id_ = -1;
};

/// An Expr, or a number that takes the type of the Expr beside it.
struct Argument {
  Argument(Expr expr) : expr(expr) {}
  Argument(double number) : real(number) {}
  Argument(int64_t number) : integer(number), is_integer(true) {}
  Argument(int number) : integer(number), is_integer(true) {}

  Expr expr;
  double real = 0;
  int64_t integer = 0;
  bool is_integer = false;
};

/// A mutable value, such as an accumulator. Its type is its initial value's.
class Variable {
 public:
  explicit Variable(Expr initial);

  Expr get() const;
  /// A scalar is spread over the variable's lanes.
  void set(Expr value) const;

 private:
  Expr declaration_;
};

/// Builds one kernel. Equal pure instructions, loads of inputs included, are emitted once for as
/// long as the first is in scope. Constants and index arithmetic move out of the blocks that they
/// do not depend on. In the Index of a builder, a variable's id is an Expr's.
class Builder {
 public:
  /// `index_type` is I64, or I32 if every offset fits.
  explicit Builder(std::vector<Buffer> arguments, DType index_type = DType::I64);
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  /// Adds scratch memory, and returns its buffer's number.
  int allocate(Buffer::Space space, DType dtype, int64_t elements);
  /// Sets how many tasks run the kernel, and returns the number of the running one.
  Index tasks(int64_t count);
  /// Sets how many threads a workgroup has, and returns the number of the running one.
  Index threads(int count);
  /// Leaves out the values that nothing uses.
  Kernel finish();

  Expr constant(Type type, Argument number);
  Expr constant_bits(Type type, std::uint64_t bits);

  /// A scalar with these bits, which are given at launch and so are no part of the code: see
  /// kernel/extent.hpp. Those with one `meaning` and equal bits are one, unless `meaning` is
  /// negative.
  Expr size(DType dtype, int64_t bits, int meaning = -1);

  /// 0, 1, ..., lanes - 1: add it to an index to address a vector's worth of elements.
  Index lanes(int lanes);
  /// The value of `index`: a vector if any of its variables is.
  Expr value(const Index& index);
  /// An integer Expr as an index. The caller promises its range.
  Index index(Expr value, Range range);
  Index min(const Index& a, const Index& b);
  Index max(const Index& a, const Index& b);
  /// Whether `index` is in [0, extent).
  Expr inside(const Index& index, int64_t extent);

  /// A vector if `offset` differs between lanes, and otherwise a scalar.
  Expr load(int buffer, const Index& offset);
  /// A scalar `value` is spread over the lanes of `offset`.
  void store(int buffer, const Index& offset, Expr value);
  void prefetch(int buffer, const Index& offset);

  /// Runs `body` for each index in [begin, end). No loop is emitted for a known count of 0 or 1.
  void loop(const Index& begin, const Index& end, const std::function<void(const Index&)>& body);
  /// As `loop` from 0 to `count`, but ends once `body` returns false. Only for the CPU.
  void loop_while(int64_t count, const std::function<Expr(const Index&)>& body);
  /// Runs `body` if the scalar `condition` holds. A constant condition is decided now.
  void when(Expr condition, const std::function<void()>& body);
  void fault(Expr condition, Expr index, Expr extent);
  void barrier();

  /// The general form, which checks nothing.
  Expr emit(const Instruction& instruction);
  /// The general form of a Loop or an If, and of its End, whose operand may be null.
  Expr open_block(const Instruction& opening);
  void close_block(Expr repeats);
  const Instruction& instruction(int id) const { return kernel_.instructions[id]; }
  const Buffer& buffer(int number) const { return kernel_.buffers[number]; }

 private:
  Expr value(const Atom& atom);
  Instruction access(Opcode opcode, int buffer, const Index& offset);
  void block(const Instruction& opening, const std::function<void(Expr)>& body);
  bool is_pure(const Instruction& instruction) const;
  std::size_t depth_for(const Instruction& instruction) const;

  Kernel kernel_;
  DType index_type_;
  /// For each of the kernel's sizes.
  std::vector<int> meanings_;
  /// The pure instructions, those of closed blocks too.
  HashIndex emitted_;
  /// The instructions of each open block, outermost first, and each instruction's block.
  std::vector<std::vector<int>> blocks_ = {{}};
  std::vector<std::size_t> depths_;
};

// Operands must have one dtype. A scalar beside a vector is spread over its lanes.

Expr operator-(Expr x);
/// Not `operator!`, which asks whether an Expr is null.
Expr logical_not(Expr x);
Expr operator+(Argument a, Argument b);
Expr operator-(Argument a, Argument b);
Expr operator*(Argument a, Argument b);
Expr operator/(Argument a, Argument b);
Expr operator%(Argument a, Argument b);
Expr operator&(Argument a, Argument b);
Expr operator|(Argument a, Argument b);
Expr operator^(Argument a, Argument b);
Expr operator<<(Argument a, Argument b);
Expr operator>>(Argument a, Argument b);
Expr operator<(Argument a, Argument b);
Expr operator<=(Argument a, Argument b);
Expr operator>(Argument a, Argument b);
Expr operator>=(Argument a, Argument b);
Expr equal(Argument a, Argument b);
Expr not_equal(Argument a, Argument b);
/// Both give `b` if either operand is NaN.
Expr min(Argument a, Argument b);
Expr max(Argument a, Argument b);
Expr fma(Argument a, Argument b, Argument c);
/// `a` or `b` must be an Expr.
Expr select(Expr condition, Argument a, Argument b);
Expr abs(Expr x);
Expr sqrt(Expr x);
Expr floor(Expr x);
Expr round(Expr x);
Expr convert(Expr x, DType dtype);
Expr bitcast(Expr x, DType dtype);
/// A constant with the dtype of `like`.
Expr constant_like(Expr like, Argument number);
/// `x` itself if it has that many lanes already.
Expr splat(Expr x, int lanes);
Expr extract(Expr x, int lane);
Expr subgroup_exchange(Expr x, int mask);

/// Combines the lanes of `x` into a scalar, in an order that depends on their number alone.
Expr reduce_lanes(Expr x, const std::function<Expr(Expr, Expr)>& combine);

}  // namespace adjoin::kernel
