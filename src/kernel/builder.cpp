#include "kernel/builder.hpp"

#include <algorithm>
#include <bit>
#include <tuple>
#include <utility>

#include "base/fail.hpp"

namespace adjoin::kernel {
namespace {

constexpr int kMostAlignment = 64;
/// The depth of an instruction whose block is closed.
constexpr std::size_t kClosed = SIZE_MAX;

std::size_t hash_of(const Instruction& instruction) {
  std::size_t hash = 0;
  for (const int64_t part :
       {static_cast<int64_t>(instruction.opcode), static_cast<int64_t>(instruction.type.element),
        int64_t{instruction.type.lanes}, int64_t{instruction.operands[0]},
        int64_t{instruction.operands[1]}, int64_t{instruction.operands[2]}, instruction.immediate,
        int64_t{instruction.buffer}}) {
    hash = (hash + static_cast<std::size_t>(part)) * 0x9E3779B97F4A7C15U;
  }
  return hash;
}

bool has_effect(Opcode opcode) {
  using enum Opcode;
  return opcode == Store || opcode == Prefetch || opcode == Write || opcode == Loop ||
         opcode == If || opcode == End || opcode == Fault || opcode == Barrier ||
         opcode == SubgroupBarrier || opcode == StoreTile || opcode == Poll ||
         opcode == MultiplyBlocks;
}

std::uint64_t bits_of(DType dtype, const Argument& number) {
  const double real = number.is_integer ? static_cast<double>(number.integer) : number.real;
  switch (dtype) {
    case DType::Bool: return real != 0 ? 1 : 0;
    case DType::F16: return Float16::from(real).bits;
    case DType::BF16: return BFloat16::from(real).bits;
    case DType::F32: return std::bit_cast<std::uint32_t>(static_cast<float>(real));
    case DType::F64: return std::bit_cast<std::uint64_t>(real);
    default:
      return static_cast<std::uint64_t>(number.is_integer ? number.integer
                                                          : static_cast<int64_t>(real));
  }
}

}  // namespace

Builder::Builder(std::vector<Buffer> arguments, DType index_type) : index_type_(index_type) {
  kernel_.buffers = std::move(arguments);
}

int Builder::allocate(Buffer::Space space, DType dtype, int64_t elements) {
  kernel_.buffers.push_back({space, dtype, elements});
  return static_cast<int>(kernel_.buffers.size()) - 1;
}

Index Builder::tasks(int64_t count) {
  kernel_.tasks = count;
  return index(emit({Opcode::Task, {index_type_}}), {0, count - 1});
}

Index Builder::threads(int count) {
  kernel_.threads = count;
  return index(emit({Opcode::Thread, {index_type_}}), {0, count - 1});
}

Kernel Builder::finish() {
  ensure(blocks_.size() == 1, "a finished kernel has no open block");
  const std::vector<int>& order = blocks_.front();
  std::vector<bool> used(kernel_.instructions.size());
  for (auto id = order.rbegin(); id != order.rend(); ++id) {
    if (has_effect(instruction(*id).opcode)) used[*id] = true;
    if (!used[*id]) continue;
    for (const int operand : instruction(*id).operands) {
      if (operand >= 0) used[operand] = true;
    }
  }

  Kernel kernel{kernel_.buffers, {}, kernel_.tasks, kernel_.threads};
  std::vector<int> positions(kernel_.instructions.size(), -1);
  for (const int id : order) {
    if (!used[id]) continue;
    positions[id] = static_cast<int>(kernel.instructions.size());
    for (int& operand : kernel.instructions.emplace_back(instruction(id)).operands) {
      if (operand >= 0) operand = positions[operand];
    }
    if (instruction(id).opcode == Opcode::Size) {
      kernel.instructions.back().immediate = std::ssize(kernel.sizes);
      kernel.sizes.push_back(kernel_.sizes[instruction(id).immediate]);
    }
  }
  return kernel;
}

Expr Builder::constant(Type type, Argument number) {
  return constant_bits(type, bits_of(type.element, number));
}

Expr Builder::constant_bits(Type type, std::uint64_t bits) {
  const int64_t width = 8 * size_bytes(type.element);
  if (width < 64) bits &= (std::uint64_t{1} << width) - 1;
  return emit({.opcode = Opcode::Constant, .type = type, .immediate = static_cast<int64_t>(bits)});
}

Expr Builder::size(DType dtype, int64_t bits, int meaning) {
  std::size_t number = meaning < 0 ? meanings_.size() : 0;
  while (number < meanings_.size() &&
         (meanings_[number] != meaning || kernel_.sizes[number] != bits)) {
    ++number;
  }
  if (number == meanings_.size()) {
    meanings_.push_back(meaning);
    kernel_.sizes.push_back(bits);
  }
  return emit({.opcode = Opcode::Size, .type = {dtype}, .immediate = static_cast<int64_t>(number)});
}

Index Builder::lanes(int lanes) {
  if (lanes == 1) return 0;
  return index(emit({Opcode::Lanes, {index_type_, lanes}}), {0, lanes - 1});
}

Expr Builder::value(const Atom& atom) {
  if (atom.kind == Atom::Kind::Variable) return {*this, static_cast<int>(atom.number)};
  const Range range = atom.operand.range();
  const int64_t number = atom.number;
  if (atom.kind == Atom::Kind::Confined) {
    Expr result = value(atom.operand);
    if (range.low < 0) result = kernel::max(result, 0);
    return range.high < number ? result : kernel::min(result, number - 1);
  }

  const bool is_quotient = atom.kind == Atom::Kind::Quotient;
  if (const auto bits = static_cast<std::uint64_t>(number); std::has_single_bit(bits)) {
    const Expr operand = value(atom.operand);
    return is_quotient ? operand >> std::countr_zero(bits) : operand & (number - 1);
  }
  // Lifted above zero, the operand divides as an unsigned number: cheaper, and it rounds down.
  const int64_t lift = divide_up(std::max<int64_t>(-range.low, 0), number);
  const DType natural = index_type_ == DType::I64 ? DType::U64 : DType::U32;
  const Expr operand = bitcast(value(atom.operand + (lift * number)), natural);
  const Expr result = bitcast(is_quotient ? operand / number : operand % number, index_type_);
  return is_quotient && lift != 0 ? result - lift : result;
}

Expr Builder::value(const Index& index) {
  SmallVector<Expr, 8> parts;
  for (const auto& [atom, coefficient] : index.summands()) {
    parts.push_back(coefficient == 1 ? value(*atom) : value(*atom) * coefficient);
  }
  if (parts.empty()) return constant({index_type_}, index.constant());
  // Outer loops' parts first, so that their sum leaves the inner loops; the constant last, so that
  // it can become part of an address.
  std::sort(parts.begin(), parts.end(), [&](Expr a, Expr b) {
    return std::tuple(a.lanes(), depths_[a.id()], a.id()) <
           std::tuple(b.lanes(), depths_[b.id()], b.id());
  });
  Expr sum = parts.front();
  for (std::size_t i = 1; i < parts.size(); ++i) sum = sum + parts[i];
  return index.constant() == 0 ? sum : sum + index.constant();
}

Index Builder::index(Expr value, Range range) {
  return Index::variable(convert(value, index_type_).id(), range);
}

Index Builder::min(const Index& a, const Index& b) {
  const Range difference = (a - b).range();
  if (difference.high <= 0) return a;
  if (difference.low >= 0) return b;
  return index(kernel::min(value(a), value(b)),
               {std::min(a.range().low, b.range().low), std::min(a.range().high, b.range().high)});
}

Index Builder::max(const Index& a, const Index& b) {
  const Range difference = (a - b).range();
  if (difference.low >= 0) return a;
  if (difference.high <= 0) return b;
  return index(kernel::max(value(a), value(b)),
               {std::max(a.range().low, b.range().low), std::max(a.range().high, b.range().high)});
}

Expr Builder::inside(const Index& index, int64_t extent) {
  if (extent <= 0) return constant({DType::Bool}, 0);
  const auto [tested, limit] = index.bounds_test(extent);
  const Range range = tested.range();
  if (range.high < 0 || range.low >= limit) return constant({DType::Bool}, 0);
  if (range.low >= 0 && range.high < limit) return constant({DType::Bool}, 1);
  const Expr number = value(tested);
  if (range.low >= 0) return number < limit;
  return range.high < limit ? number >= 0 : (number >= 0) & (number < limit);
}

Instruction Builder::access(Opcode opcode, int buffer, const Index& offset) {
  Instruction result{.opcode = opcode, .type = {kernel_.buffers[buffer].dtype}, .buffer = buffer};
  int lane = -1;
  bool is_scattered = false;
  offset.for_each_variable([&](int id, Range) {
    if (instruction(id).type.lanes == 1) return;
    result.type.lanes = instruction(id).type.lanes;
    if (instruction(id).opcode == Opcode::Lanes) {
      lane = id;
    } else {
      is_scattered = true;
    }
  });
  const std::optional<int64_t> stride = offset.stride(lane);
  if (is_scattered || !stride) {
    result.operands[0] = value(offset).id();
    return result;
  }
  const Index first = offset - (Index::variable(lane, {0, result.type.lanes - 1}) * *stride);
  result.operands[0] = value(first).id();
  result.immediate = *stride;
  result.alignment = 1 << std::countr_zero(static_cast<std::uint64_t>(first.divisor()) |
                                           std::uint64_t{kMostAlignment});
  return result;
}

Expr Builder::load(int buffer, const Index& offset) {
  return emit(access(Opcode::Load, buffer, offset));
}

void Builder::store(int buffer, const Index& offset, Expr value) {
  Instruction store = access(Opcode::Store, buffer, offset);
  ensure(value.dtype() == store.type.element, "a stored value has its buffer's dtype");
  store.operands[1] = splat(value, store.type.lanes).id();
  emit(store);
}

void Builder::prefetch(int buffer, const Index& offset) {
  emit(access(Opcode::Prefetch, buffer, offset));
}

void Builder::loop(const Index& begin, const Index& end,
                   const std::function<void(const Index&)>& body) {
  const Range count = (end - begin).range();
  if (count.high <= 0) return;
  if (count == Range{1, 1}) {
    body(begin);
    return;
  }
  block({Opcode::Loop, {index_type_}, {value(begin).id(), value(end).id(), -1}},
        [&](Expr counter) { body(index(counter, {begin.range().low, end.range().high - 1})); });
}

void Builder::loop_while(int64_t count, const std::function<Expr(const Index&)>& body) {
  const Instruction opening{Opcode::Loop, {index_type_}, {value(0).id(), value(count).id(), -1}};
  close_block(body(index(open_block(opening), {0, count - 1})));
}

void Builder::when(Expr condition, const std::function<void()>& body) {
  ensure(condition.type() == Type{DType::Bool}, "a condition is a scalar bool");
  if (instruction(condition.id()).opcode != Opcode::Constant) {
    block({Opcode::If, {DType::Bool}, {condition.id(), -1, -1}}, [&](Expr) { body(); });
  } else if (instruction(condition.id()).immediate != 0) {
    body();
  }
}

void Builder::fault(Expr condition, Expr index, Expr extent) {
  const int lanes = std::max({condition.lanes(), index.lanes(), extent.lanes()});
  emit({Opcode::Fault,
        {DType::Bool, lanes},
        {splat(condition, lanes).id(), splat(index, lanes).id(), splat(extent, lanes).id()}});
}

void Builder::barrier() { emit({Opcode::Barrier}); }

void Builder::block(const Instruction& opening, const std::function<void(Expr)>& body) {
  body(open_block(opening));
  close_block({});
}

Expr Builder::open_block(const Instruction& opening) {
  blocks_.emplace_back();
  return emit(opening);
}

void Builder::close_block(Expr repeats) {
  emit({.opcode = Opcode::End, .operands = {repeats.id(), -1, -1}});
  const std::vector<int> closed = std::move(blocks_.back());
  blocks_.pop_back();
  for (const int id : closed) depths_[id] = kClosed;
  blocks_.back().insert(blocks_.back().end(), closed.begin(), closed.end());
}

bool Builder::is_pure(const Instruction& instruction) const {
  if (instruction.opcode == Opcode::Load || instruction.opcode == Opcode::LoadTile ||
      instruction.opcode == Opcode::LoadTileTransposed) {
    return kernel_.buffers[instruction.buffer].space == Buffer::Space::Input;
  }
  return !has_effect(instruction.opcode) && instruction.opcode != Opcode::Variable &&
         instruction.opcode != Opcode::Read && instruction.opcode != Opcode::SubgroupExchange;
}

std::size_t Builder::depth_for(const Instruction& instruction) const {
  using enum Opcode;
  std::size_t depth = 0;
  for (const int operand : instruction.operands) {
    if (operand >= 0) depth = std::max(depth, depths_[operand]);
  }
  ensure(depth < blocks_.size(), "a kernel uses no value of a closed block");

  const Opcode opcode = instruction.opcode;
  if (opcode == Constant || opcode == Lanes || opcode == Task || opcode == Thread ||
      opcode == Size) {
    return 0;
  }
  const auto is_positive = [&](const Instruction& divisor) {
    return (divisor.opcode == Constant && divisor.immediate > 0) ||
           (divisor.opcode == Size && kernel_.sizes[divisor.immediate] > 0);
  };
  const bool may_trap = (opcode == Divide || opcode == Remainder) &&
                        !is_positive(kernel_.instructions[instruction.operands[1]]);
  const bool is_index_arithmetic = is_integer(instruction.type.element) &&
                                   instruction.type.lanes == 1 && opcode != Load &&
                                   is_pure(instruction) && !may_trap;
  return is_index_arithmetic ? depth : blocks_.size() - 1;
}

Expr Builder::emit(const Instruction& instruction) {
  const int id = static_cast<int>(kernel_.instructions.size());
  if (is_pure(instruction)) {
    const std::size_t hash = hash_of(instruction);
    const auto is_available = [&](std::uint32_t other) {
      return depths_[other] != kClosed && kernel_.instructions[other] == instruction;
    };
    if (const auto known = emitted_.find(hash, is_available))
      return {*this, static_cast<int>(*known)};
    emitted_.insert(hash, id);
  }
  depths_.push_back(depth_for(instruction));
  blocks_[depths_.back()].push_back(id);
  kernel_.instructions.push_back(instruction);
  return {*this, id};
}

}  // namespace adjoin::kernel
