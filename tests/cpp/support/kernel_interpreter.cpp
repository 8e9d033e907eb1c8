#include "support/kernel_interpreter.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <map>
#include <span>

#include "base/fail.hpp"
#include "kernel/tiles.hpp"

namespace adjoin::test {
namespace {

using kernel::Buffer;
using kernel::Instruction;
using kernel::Kernel;
using kernel::Opcode;

/// One lane. A signed integer is extended to 64 bits with its sign, and all else with zeros.
using Bits = std::uint64_t;

Bits normalized(DType dtype, Bits bits) {
  const int64_t spare = 64 - (8 * size_bytes(dtype));
  if (is_signed_integer(dtype)) return static_cast<int64_t>(bits << spare) >> spare;
  bits = (bits << spare) >> spare;
  return dtype == DType::Bool ? static_cast<Bits>(bits != 0) : bits;
}

Bits bits_of(float value) { return std::bit_cast<std::uint32_t>(value); }
Bits bits_of(double value) { return std::bit_cast<Bits>(value); }
float as_float(Bits bits) { return std::bit_cast<float>(static_cast<std::uint32_t>(bits)); }

template <class Number>
Bits convert(Number value, DType to) {
  if (to == DType::F16) return Float16::from(static_cast<double>(value)).bits;
  if (to == DType::F32) return bits_of(static_cast<float>(value));
  if (to == DType::F64) return bits_of(static_cast<double>(value));
  if constexpr (std::is_floating_point_v<Number>) {
    if (!(value >= -0x1p63 && value < 0x1p64)) return 0;
  }
  return value < 0 ? static_cast<Bits>(static_cast<int64_t>(value)) : static_cast<Bits>(value);
}

template <class Number>
Bits compare(Opcode opcode, Number a, Number b) {
  switch (opcode) {
    case Opcode::Equal: return a == b;
    case Opcode::NotEqual: return a != b;
    case Opcode::Less: return a < b;
    case Opcode::LessEqual: return a <= b;
    default: throw InternalError("the interpreter has no such operation for this dtype");
  }
}

template <class Real>
Bits apply_real(const Instruction& instruction, Real a, Real b, Real c) {
  switch (instruction.opcode) {
    case Opcode::Negate: return bits_of(-a);
    case Opcode::Abs: return bits_of(std::abs(a));
    case Opcode::Sqrt: return bits_of(std::sqrt(a));
    case Opcode::Floor: return bits_of(std::floor(a));
    case Opcode::Round: return bits_of(std::nearbyint(a));
    case Opcode::Fma: return bits_of(std::fma(a, b, c));
    case Opcode::Exp2: return bits_of(a < -126 ? 0 : std::exp2(a));
    case Opcode::Add: return bits_of(a + b);
    case Opcode::Subtract: return bits_of(a - b);
    case Opcode::Multiply: return bits_of(a * b);
    case Opcode::Divide: return bits_of(a / b);
    case Opcode::Remainder: return bits_of(std::fmod(a, b));
    case Opcode::Min: return bits_of(a < b ? a : b);
    case Opcode::Max: return bits_of(a > b ? a : b);
    case Opcode::Convert: return convert(a, instruction.type.element);
    default: return compare(instruction.opcode, a, b);
  }
}

template <class Integer>
Bits apply_integer(const Instruction& instruction, Bits x, Bits y) {
  const auto a = static_cast<Integer>(x);
  const auto b = static_cast<Integer>(y);
  switch (instruction.opcode) {
    case Opcode::Negate: return -x;
    case Opcode::Add: return x + y;
    case Opcode::Subtract: return x - y;
    case Opcode::Multiply: return x * y;
    case Opcode::Divide: return a / b;
    case Opcode::Remainder: return a % b;
    case Opcode::Min: return a < b ? x : y;
    case Opcode::Max: return a > b ? x : y;
    case Opcode::And: return x & y;
    case Opcode::Or: return x | y;
    case Opcode::Xor: return x ^ y;
    case Opcode::ShiftLeft: return x << y;
    case Opcode::ShiftRight: return a >> y;
    case Opcode::Convert: return convert(a, instruction.type.element);
    default: return compare(instruction.opcode, a, b);
  }
}

/// Arithmetic on operands of `dtype`.
Bits apply(const Instruction& instruction, DType dtype, Bits a, Bits b, Bits c) {
  if (dtype == DType::F16) {
    return apply_real(instruction, static_cast<float>(Float16{static_cast<std::uint16_t>(a)}), 0.0F,
                      0.0F);
  }
  if (dtype == DType::F32) return apply_real(instruction, as_float(a), as_float(b), as_float(c));
  if (dtype == DType::F64) {
    return apply_real(instruction, std::bit_cast<double>(a), std::bit_cast<double>(b),
                      std::bit_cast<double>(c));
  }
  return is_signed_integer(dtype) ? apply_integer<int64_t>(instruction, a, b)
                                  : apply_integer<Bits>(instruction, a, b);
}

float widened(DType dtype, Bits bits) {
  if (dtype == DType::F16) return static_cast<float>(Float16{static_cast<std::uint16_t>(bits)});
  return as_float(dtype == DType::BF16 ? bits << 16U : bits);
}

void add_product(std::span<float> sums, std::span<const float> left, std::span<const float> right,
                 std::size_t columns) {
  const std::size_t depth = right.size() / columns;
  for (std::size_t i = 0; i < sums.size(); ++i) {
    for (std::size_t k = 0; k < depth; ++k) {
      sums[i] += left[(i / columns * depth) + k] * right[(k * columns) + (i % columns)];
    }
  }
}

class Interpreter {
 public:
  Interpreter(const Kernel& kernel, std::vector<std::byte*> arguments, int subgroup_threads)
      : kernel_(kernel),
        arguments_(std::move(arguments)),
        subgroup_threads_(subgroup_threads),
        end_(static_cast<int>(kernel.instructions.size())),
        partners_(end_) {
    std::vector<int> open;
    for (int id = 0; id < end_; ++id) {
      const Instruction& instruction = kernel.instructions[id];
      first_lanes_.push_back(lane_count_);
      lane_count_ += instruction.type.lanes;
      if (instruction.opcode == Opcode::Loop || instruction.opcode == Opcode::If)
        open.push_back(id);
      if (instruction.opcode != Opcode::End) continue;
      partners_[id] = open.back();
      partners_[open.back()] = id;
      open.pop_back();
    }
  }

  void run() {
    std::vector<Thread> threads(kernel_.threads);
    for (task_ = 0; task_ < kernel_.tasks; ++task_) {
      scratch_.clear();
      for (const Buffer& buffer : kernel_.buffers) {
        const int copies = buffer.space == Buffer::Space::Private ? kernel_.threads : 1;
        const int64_t elements = buffer.is_argument() ? 0 : buffer.elements * copies;
        scratch_.emplace_back(elements * size_bytes(buffer.dtype), std::byte{kPoison});
      }
      for (int i = 0; i < kernel_.threads; ++i) threads[i] = {i, 0, std::vector<Bits>(lane_count_)};
      run_workgroup(threads);
    }
  }

 private:
  struct Thread {
    int number = 0;
    int next = 0;
    std::vector<Bits> lanes;
    /// By instruction, in the first thread of each subgroup.
    std::map<int, std::vector<float>> tiles = {};
  };

  bool is_at(int id, Opcode opcode) const {
    return id < end_ && kernel_.instructions[id].opcode == opcode;
  }

  static int meeting_point(std::span<const Thread> threads) {
    for (const Thread& thread : threads) {
      ensure(thread.next == threads.front().next, "threads wait at the same instruction");
    }
    return threads.front().next;
  }

  void run_workgroup(std::span<Thread> threads) {
    while (true) {
      for (int first = 0; first < kernel_.threads; first += subgroup_threads_) {
        run_subgroup(threads.subspan(first, std::min(subgroup_threads_, kernel_.threads - first)));
      }
      const int id = meeting_point(threads);
      if (id == end_) return;
      if (is_at(id, Opcode::MultiplyBlocks)) multiply_blocks(threads.back(), id);
      for (Thread& thread : threads) ++thread.next;
    }
  }

  /// Runs to the next barrier, or to the end.
  void run_subgroup(std::span<Thread> threads) {
    while (true) {
      for (Thread& thread : threads) {
        while (thread.next < end_ && !is_collective(kernel_.instructions[thread.next])) {
          thread.next = step(thread, thread.next);
        }
      }
      const int id = meeting_point(threads);
      if (id == end_ || is_at(id, Opcode::Barrier) || is_at(id, Opcode::MultiplyBlocks)) return;
      if (is_at(id, Opcode::SubgroupExchange)) exchange(threads, id);
      if (is_at(id, Opcode::TileQuarter)) read_quarter(threads, id);
      if (type_of(id).is_tile()) step_tile(threads, id);
      for (Thread& thread : threads) ++thread.next;
    }
  }

  static bool is_collective(const Instruction& instruction) {
    return instruction.opcode == Opcode::Barrier || instruction.opcode == Opcode::SubgroupBarrier ||
           instruction.opcode == Opcode::SubgroupExchange ||
           instruction.opcode == Opcode::MultiplyBlocks ||
           instruction.opcode == Opcode::TileQuarter || instruction.type.is_tile();
  }

  /// 0 outside the matrix.
  float element_of(const kernel::Matrices& matrices, int64_t matrix, int64_t line,
                   int64_t along) const {
    if (matrices.is_transposed) std::swap(line, along);
    if (line >= matrices.lines || along >= matrices.line_length) return 0;
    const int64_t first =
        matrices.offset + (matrix * matrices.batch_stride) + (line * matrices.pitch);
    const Buffer& buffer = kernel_.buffers[matrices.buffer];
    ensure(first % 8 == 0 && first + along < buffer.elements, "a line is aligned in its buffer");
    std::uint16_t bits = 0;
    std::memcpy(&bits, arguments_[matrices.buffer] + ((first + along) * 2), sizeof(bits));
    return widened(buffer.dtype, bits);
  }

  void multiply_blocks(Thread& thread, int id) {
    const Instruction& instruction = kernel_.instructions[id];
    const kernel::BlockProduct& product = *kernel_.block_product;
    const auto at = [&](int position) {
      return static_cast<int64_t>(*value(thread, instruction.operands[position]));
    };
    std::vector<float> left;
    std::vector<float> right;
    const int64_t depth = product.depth();
    for (int64_t i = 0; i < product.rows * depth; ++i) {
      left.push_back(element_of(product.left, at(0), at(1) + (i / depth), i % depth));
    }
    for (int64_t i = 0; i < depth * product.columns; ++i) {
      right.push_back(
          element_of(product.right, at(0), i / product.columns, at(2) + (i % product.columns)));
    }
    for (int64_t row = 0; row < product.rows; ++row) {
      std::vector<float> sums(product.columns);
      add_product(sums, std::span(left).subspan(row * depth, depth), right, product.columns);
      std::memcpy(&scratch_[instruction.buffer][row * product.pitch * sizeof(float)], sums.data(),
                  sums.size() * sizeof(float));
    }
  }

  /// Where a lane of a thread's quarter is in an open tile, counted along its rows.
  static int64_t in_quarter(const Thread& thread, const Instruction& access, int64_t lane) {
    const int64_t row = (access.immediate % 2 * 8) + (thread.number % 32 / 4);
    return (row * 16) + (access.immediate / 2 * 8) + (int64_t{thread.number} % 4 * 2) + lane;
  }

  void read_quarter(std::span<Thread> threads, int id) const {
    const Instruction& access = kernel_.instructions[id];
    const std::vector<float>& tile = threads.front().tiles.at(access.operands[0]);
    for (Thread& thread : threads) {
      for (const int lane : {0, 1}) {
        value(thread, id)[lane] = bits_of(tile[in_quarter(thread, access, lane)]);
      }
    }
  }

  void exchange(std::span<Thread> threads, int id) const {
    const Instruction& exchange = kernel_.instructions[id];
    ensure(exchange.immediate < std::ssize(threads), "an exchange stays within its subgroup");
    for (std::size_t i = 0; i < threads.size(); ++i) {
      *value(threads[i], id) = *value(threads[i ^ exchange.immediate], exchange.operands[0]);
    }
  }

  void step_tile(std::span<Thread> threads, int id) {
    const Instruction& instruction = kernel_.instructions[id];
    const auto [role, rows, columns] = instruction.type.tile;
    auto& tiles = threads.front().tiles;
    const auto operand = [&](int position) -> std::vector<float>& {
      return tiles.at(instruction.operands[position]);
    };
    std::vector<float>& result = tiles[id];
    switch (instruction.opcode) {
      case Opcode::Constant:
        result.assign(std::size_t{rows} * columns,
                      widened(instruction.type.element, instruction.immediate));
        break;
      case Opcode::Variable:
      case Opcode::Read: result = operand(0); break;
      case Opcode::Write: operand(0) = operand(1); break;
      case Opcode::WithTileQuarter:
        result = operand(0);
        for (Thread& thread : threads) {
          for (const int lane : {0, 1}) {
            result[in_quarter(thread, instruction, lane)] =
                widened(instruction.type.element, value(thread, instruction.operands[1])[lane]);
          }
        }
        break;
      case Opcode::MultiplyTiles:
        result = operand(2);
        add_product(result, operand(0), operand(1), columns);
        break;
      case Opcode::StoreTile:
        for (const float& element : operand(1)) {
          std::memcpy(tile_address(threads, instruction, &element - operand(1).data()), &element,
                      sizeof(float));
        }
        break;
      default:
        ensure(is_at(id, Opcode::LoadTile) || is_at(id, Opcode::LoadTileTransposed),
               "a tile meets only the operations of tiles");
        result.clear();
        for (int element = 0; element < rows * columns; ++element) {
          std::uint16_t bits = 0;
          std::memcpy(&bits, tile_address(threads, instruction, element), sizeof(bits));
          result.push_back(widened(instruction.type.element, bits));
        }
    }
  }

  /// Of a tile's element, counted along its rows.
  std::byte* tile_address(std::span<Thread> threads, const Instruction& access, int64_t element) {
    const Buffer& buffer = kernel_.buffers[access.buffer];
    const int64_t bytes = size_bytes(buffer.dtype);
    const Bits first = *value(threads[element % std::ssize(threads)], access.operands[0]);
    ensure(first == *value(threads.front(), access.operands[0]), "a subgroup agrees on a tile");
    ensure(buffer.space == Buffer::Space::Shared && buffer.dtype == access.type.element &&
               first * bytes % 16 == 0 && access.immediate * bytes % 16 == 0,
           "a tile is aligned in shared memory of its dtype");
    int64_t line = element / access.type.tile.columns;
    int64_t along = element % access.type.tile.columns;
    if (access.opcode == Opcode::LoadTileTransposed) std::swap(line, along);
    const Bits offset = first + (line * access.immediate) + along;
    ensure(offset < static_cast<Bits>(buffer.elements), "a tile is within its buffer");
    return scratch_[access.buffer].data() + (offset * bytes);
  }

  Bits* value(Thread& thread, int id) const { return thread.lanes.data() + first_lanes_[id]; }
  const kernel::Type& type_of(int id) const { return kernel_.instructions[id].type; }

  /// Runs one instruction, and returns the next.
  int step(Thread& thread, int id) {
    const Instruction& instruction = kernel_.instructions[id];
    const auto operand = [&](int position) {
      return value(thread, instruction.operands[position]);
    };
    switch (instruction.opcode) {
      case Opcode::If: return *operand(0) != 0 ? id + 1 : partners_[id] + 1;
      case Opcode::Loop: *value(thread, id) = *operand(0); return continue_loop(thread, id);
      case Opcode::End:
        if (!is_at(partners_[id], Opcode::Loop)) break;
        ++*value(thread, partners_[id]);
        return continue_loop(thread, partners_[id]);
      case Opcode::Write:
        std::copy_n(operand(1), type_of(instruction.operands[0]).lanes, operand(0));
        break;
      case Opcode::Store:
        for (int lane = 0; lane < instruction.type.lanes; ++lane) {
          std::memcpy(address(thread, instruction, lane), operand(1) + lane,
                      size_bytes(instruction.type.element));
        }
        break;
      case Opcode::Fault:
        for (int lane = 0; lane < instruction.type.lanes; ++lane) {
          if (operand(0)[lane] != 0) throw IndexError("an index is out of range");
        }
        break;
      case Opcode::Prefetch: break;
      default:
        for (int lane = 0; lane < instruction.type.lanes; ++lane) {
          value(thread, id)[lane] =
              normalized(instruction.type.element, compute(thread, instruction, lane));
        }
    }
    return id + 1;
  }

  int continue_loop(Thread& thread, int loop) const {
    const auto end = static_cast<int64_t>(*value(thread, kernel_.instructions[loop].operands[1]));
    return (static_cast<int64_t>(*value(thread, loop)) < end ? loop : partners_[loop]) + 1;
  }

  Bits compute(Thread& thread, const Instruction& instruction, int lane) {
    const auto at = [&](int position, int64_t which) -> Bits {
      const int id = instruction.operands[position];
      return id < 0 ? 0 : value(thread, id)[type_of(id).lanes == 1 ? 0 : which];
    };
    switch (instruction.opcode) {
      case Opcode::Constant: return instruction.immediate;
      case Opcode::Task: return task_;
      case Opcode::Thread: return thread.number;
      case Opcode::Lanes: return lane;
      case Opcode::Extract: return at(0, instruction.immediate);
      case Opcode::Exchange: return at(0, lane ^ instruction.immediate);
      case Opcode::Splat:
      case Opcode::Bitcast:
      case Opcode::Variable:
      case Opcode::Read: return at(0, lane);
      case Opcode::Select: return at(at(0, lane) != 0 ? 1 : 2, lane);
      case Opcode::Load: {
        Bits bits = 0;
        std::memcpy(&bits, address(thread, instruction, lane),
                    size_bytes(instruction.type.element));
        return bits;
      }
      default:
        return apply(instruction, type_of(instruction.operands[0]).element, at(0, lane),
                     at(1, lane), at(2, lane));
    }
  }

  std::byte* address(Thread& thread, const Instruction& access, int lane) {
    const Bits* offsets = value(thread, access.operands[0]);
    const bool is_scattered = type_of(access.operands[0]).lanes > 1;
    ensure(is_scattered || offsets[0] % access.alignment == 0, "an access is aligned as it claims");
    Bits offset = is_scattered ? offsets[lane] : offsets[0] + (access.immediate * lane);
    const Buffer& buffer = kernel_.buffers[access.buffer];
    ensure(offset < static_cast<Bits>(buffer.elements), "an access is within its buffer");
    if (buffer.space == Buffer::Space::Private) offset += thread.number * buffer.elements;
    std::byte* first =
        buffer.is_argument() ? arguments_[access.buffer] : scratch_[access.buffer].data();
    return first + (offset * size_bytes(buffer.dtype));
  }

  const Kernel& kernel_;
  std::vector<std::byte*> arguments_;
  int subgroup_threads_;
  int end_;
  /// For the first and the last instruction of a block, the other one.
  std::vector<int> partners_;
  std::vector<int> first_lanes_;
  int lane_count_ = 0;
  int64_t task_ = 0;
  std::vector<std::vector<std::byte>> scratch_;
};

}  // namespace

void interpret(const Kernel& kernel, std::vector<std::byte*> arguments, int subgroup_threads) {
  Interpreter(kernel, std::move(arguments), subgroup_threads).run();
}

}  // namespace adjoin::test
