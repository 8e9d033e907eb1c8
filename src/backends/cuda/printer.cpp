#include "backends/cuda/printer.hpp"

#include <algorithm>
#include <string_view>
#include <vector>

#include "backends/cuda/block_product.hpp"
#include "backends/cuda/tile_source.hpp"
#include "base/fail.hpp"

namespace adjoin::cuda {
namespace {

using kernel::Buffer;
using kernel::Instruction;
using kernel::Opcode;

constexpr std::string_view kPrelude = R"(typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;
typedef u16 f16;
typedef u16 bf16;
typedef float f32;
typedef double f64;

static __device__ __forceinline__ f32 from_f16(f16 x) {
  f32 y;
  asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x));
  return y;
}

static __device__ __forceinline__ f16 to_f16(f32 x) {
  f16 y;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x));
  return y;
}

static __device__ __forceinline__ f32 power_of_two(f32 x) {
  f32 y;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

// Correctly rounded for a moderate divisor, without the usual branch for the others. An infinite
// dividend leaves an excess of NaN, which the minimum drops.
static __device__ __forceinline__ f32 moderate_quotient(f32 a, f32 b) {
  f32 r;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(r) : "f"(b));
  r = fmaf(r, fmaf(-b, r, 1.0f), r);
  const f32 q = a * r;
  return fmaf(-r, fminf(fmaf(b, q, -a), 3e38f), q);
}

static __device__ __forceinline__ void report(u64* fault, i64 index, i64 extent) {
  if (*(volatile u64*)fault != 0 || atomicExch(fault, 1ull) != 0) return;
  fault[1] = index;
  fault[2] = extent;
}

)";

constexpr std::string_view kTensorMaps =
    ", const __grid_constant__ tensor_map left, const __grid_constant__ tensor_map right";
constexpr int kWidestAccessBytes = 16;
constexpr std::string_view kComponents = "xyzw";

/// The type of an element in memory.
std::string_view stored(DType dtype) { return to_string(dtype == DType::Bool ? DType::U8 : dtype); }

/// CUDA's vector types are named by this and a count.
std::string_view vector_stem(DType dtype) {
  switch (dtype) {
    case DType::I8: return "char";
    case DType::I32: return "int";
    case DType::I64: return "longlong";
    case DType::Bool:
    case DType::U8: return "uchar";
    case DType::U64: return "ulonglong";
    case DType::F32: return "float";
    case DType::F64: return "double";
    default: return "uint";
  }
}

/// The vector type that moves `width` elements at once. Those of 16 bits go two to a component.
struct Packing {
  Packing(DType dtype, int width)
      : lanes(size_bytes(dtype) == 2 ? 2 : 1),
        type(fmt::format("{}{}", vector_stem(dtype), width / lanes)) {}

  int lanes;
  std::string type;
};

/// The type of one lane of a value.
std::string_view lane_type(const kernel::Type& type) {
  if (!type.is_tile()) return to_string(type.element);
  return type.tile.role == kernel::Tile::Role::Sum ? "sum_tile" : "factor_tile";
}

std::string from_bits(DType dtype, const std::string& bits) {
  if (dtype == DType::F32) return fmt::format("__uint_as_float({})", bits);
  if (dtype == DType::F64) return fmt::format("__longlong_as_double({})", bits);
  return fmt::format("({}){}", to_string(dtype), bits);
}

std::string to_bits(DType dtype, const std::string& value) {
  if (dtype == DType::F32) return fmt::format("__float_as_uint({})", value);
  if (dtype == DType::F64) return fmt::format("__double_as_longlong({})", value);
  return value;
}

std::string converted(DType from, DType to, const std::string& value) {
  if (from == DType::F16) return fmt::format("from_f16({})", value);
  if (to == DType::F16) return fmt::format("to_f16({})", value);
  return fmt::format("({}){}", to_string(to), value);
}

/// Signed overflow is undefined in C++, so integers wrap as unsigned ones.
std::string wrapping(DType dtype, const std::string& a, std::string_view sign,
                     const std::string& b) {
  if (is_float(dtype)) return fmt::format("{} {} {}", a, sign, b);
  return fmt::format("({0})(({1}){2} {3} ({1}){4})", to_string(dtype),
                     size_bytes(dtype) == 8 ? "u64" : "u32", a, sign, b);
}

std::string constant(const Instruction& instruction) {
  if (instruction.type.is_tile()) {
    ensure(instruction.immediate == 0, "a constant tile is 0");
    return "{}";
  }
  return from_bits(instruction.type.element,
                   fmt::format("{:#x}ull", static_cast<std::uint64_t>(instruction.immediate)));
}

/// A GPU's thread has no vector arithmetic, so each lane becomes a scalar of its own. Lanes meet
/// again only in wide loads and stores.
class Printer {
 public:
  explicit Printer(const kernel::Kernel& kernel)
      : kernel_(kernel), lanes_(kernel.instructions.size()) {}

  std::string print(const std::optional<EarlyWork>& early) {
    text_ = kPrelude;
    if (has_tiles()) text_ += kTilePrelude;
    if (kernel_.block_product) text_ += block_product_source(kernel_);
    print_head();
    if (early) print_until_wait(*early);
    if (kernel_.block_product) print_corner_of_task();
    if (is_resident()) {
      line("const i32 warp = multiplying_warp();");
      line("if (warp >= 0) return multiply_blocks(left, right, warp, corner_of);");
      line("for (i32 task = blockIdx.x; task < TASKS; task += WORKGROUPS) {{");
    } else if (kernel_.block_product) {
      line("const i32 task = blockIdx.x;");
    }
    for (int id = 0; id < std::ssize(kernel_.instructions); ++id) {
      if (!early || !(*early)[id]) print(id);
    }
    if (is_resident()) line("if (task + WORKGROUPS < TASKS) PASS(SUMS_FREE, THREADS); }}");
    text_ += "}\n";
    return std::move(text_);
  }

 private:
  template <class... Arguments>
  void line(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
    text_.append(static_cast<std::size_t>(depth_) * 2, ' ');
    text_ += fmt::format(format, std::forward<Arguments>(arguments)...);
    text_ += '\n';
  }

  bool has_tiles() const {
    return std::any_of(kernel_.instructions.begin(), kernel_.instructions.end(),
                       [](const Instruction& each) { return each.type.is_tile(); });
  }

  bool is_resident() const {
    return kernel_.block_product && kernel_.block_product->resident_workgroups > 0;
  }

  /// The position of the kernel's MultiplyBlocks.
  int multiplication() const {
    return static_cast<int>(
        std::ranges::find(kernel_.instructions, Opcode::MultiplyBlocks, &Instruction::opcode) -
        kernel_.instructions.begin());
  }

  /// The factors of later tasks are fetched ahead. Nothing before a multiplication has an effect,
  /// so it can all be printed twice.
  void print_corner_of_task() {
    const int end = multiplication();
    line("const auto corner_of = [&](i32 task) {{");
    for (int id = 0; id < end; ++id) print(id);
    const Instruction& instruction = kernel_.instructions[end];
    line("return corner{{(i32){}, (i32){}, (i32){}}}; }};", operand(instruction, 0),
         operand(instruction, 1), operand(instruction, 2));
    std::ranges::fill(lanes_, std::vector<std::string>());
  }

  void print_head() {
    // Unless told that one workgroup to a processor will do, the assembler saves registers by
    // delaying the loads that a product's arithmetic was meant to hide.
    text_ += fmt::format("extern \"C\" __global__ void __launch_bounds__({}{}) {}(\n",
                         footprint_of(kernel_).threads,
                         has_tiles() || kernel_.block_product ? ", 1" : "", kKernelName);
    for (std::size_t i = 0; i < kernel_.buffers.size(); ++i) {
      const Buffer& buffer = kernel_.buffers[i];
      if (!buffer.is_argument()) continue;
      line("  {}{}* __restrict__ b{},", buffer.space == Buffer::Space::Input ? "const " : "",
           stored(buffer.dtype), i);
    }
    line("  u64* __restrict__ fault{}) {{", kernel_.block_product ? kTensorMaps : "");
    if (kernel_.block_product) line("prepare_blocks(left, right);");
    for (std::size_t i = 0; i < kernel_.buffers.size(); ++i) {
      const Buffer& buffer = kernel_.buffers[i];
      if (buffer.is_argument()) continue;
      if (kernel_.block_product && kernel_.instructions[multiplication()].buffer == i) {
        line("f32* const b{} = block_sums();", i);
        continue;
      }
      line("{}__align__({}) {} b{}[{}];",
           buffer.space == Buffer::Space::Shared ? "__shared__ " : "", kWidestAccessBytes,
           stored(buffer.dtype), i, buffer.elements);
    }
  }

  void print_until_wait(const EarlyWork& early) {
    for (int id = 0; id < std::ssize(early); ++id) {
      if (early[id]) print(id);
    }
    // The compiler would move the loads of a restricted pointer across a wait that did not name it.
    std::string pointers;
    for (std::size_t i = 0; i < kernel_.buffers.size(); ++i) {
      if (kernel_.buffers[i].is_argument()) pointers += fmt::format(R"("l"(b{}), )", i);
    }
    line(R"(asm volatile("griddepcontrol.wait;" :: {}"l"(fault) : "memory");)", pointers);
    // Tiles take so many registers that the next kernel would crowd onto the idle processors.
    if (!has_tiles() && !kernel_.block_product)
      line(R"(asm volatile("griddepcontrol.launch_dependents;");)");
  }

  const kernel::Type& type_of(int id) const { return kernel_.instructions[id].type; }

  /// A scalar stands for every lane.
  const std::string& operand(const Instruction& instruction, int position, int lane = 0) const {
    const std::vector<std::string>& lanes = lanes_[instruction.operands[position]];
    return lanes[lanes.size() == 1 ? 0 : lane];
  }

  /// Names the next lane of instruction `id`.
  void define(int id, const std::string& value, std::string_view qualifier = "const ") {
    std::string name = fmt::format("v{}_{}", id, lanes_[id].size());
    line("{}{} {} = {};", qualifier, lane_type(type_of(id)), name, value);
    lanes_[id].push_back(std::move(name));
  }

  void print(int id) {
    const Instruction& instruction = kernel_.instructions[id];
    switch (instruction.opcode) {
      case Opcode::Load: print_load(id); break;
      case Opcode::Store: print_store(instruction); break;
      case Opcode::Prefetch:
        line(R"(asm volatile("prefetch.global.L2 [%0];" :: "l"(&{}));)", element(instruction, 0));
        break;
      case Opcode::Barrier: line("__syncthreads();"); break;
      case Opcode::SubgroupBarrier: line("__syncwarp();"); break;
      case Opcode::StoreTile:
        line("store_tile(&{}, {}, {});", element(instruction, 0), instruction.immediate,
             operand(instruction, 1));
        break;
      case Opcode::MultiplyBlocks:
        if (!is_resident()) line("multiply_blocks(left, right, multiplying_warp(), corner_of);");
        line("WAIT_AT(SUMS_FULL, THREADS);");
        break;
      case Opcode::Constant: define(id, constant(instruction)); break;
      case Opcode::Splat: lanes_[id] = {operand(instruction, 0)}; break;
      case Opcode::Extract:
        lanes_[id] = {operand(instruction, 0, static_cast<int>(instruction.immediate))};
        break;
      case Opcode::Variable:
        for (int lane = 0; lane < instruction.type.lanes; ++lane) {
          define(id, operand(instruction, 0, lane), "");
        }
        break;
      case Opcode::Write:
        for (int lane = 0; lane < type_of(instruction.operands[0]).lanes; ++lane) {
          line("{} = {};", operand(instruction, 0, lane), operand(instruction, 1, lane));
        }
        break;
      case Opcode::Fault:
        for (int lane = 0; lane < type_of(instruction.operands[0]).lanes; ++lane) {
          line("if ({}) report(fault, {}, {});", operand(instruction, 0, lane),
               operand(instruction, 1, lane), operand(instruction, 2, lane));
        }
        break;
      case Opcode::Loop:
        lanes_[id] = {fmt::format("v{}", id)};
        line("for ({0} v{1} = {2}; v{1} < {3}; ++v{1}) {{", to_string(instruction.type.element), id,
             operand(instruction, 0), operand(instruction, 1));
        ++depth_;
        break;
      case Opcode::If:
        line("if ({}) {{", operand(instruction, 0));
        ++depth_;
        break;
      case Opcode::End:
        --depth_;
        line("}}");
        break;
      default:
        for (int lane = 0; lane < instruction.type.lanes; ++lane) {
          define(id, expression(instruction, lane));
        }
    }
  }

  std::string expression(const Instruction& instruction, int lane) const {
    const DType dtype = instruction.type.element;
    const auto at = [&](int position) -> const std::string& {
      return operand(instruction, position, lane);
    };
    const auto infix = [&](std::string_view sign) {
      return fmt::format("{} {} {}", at(0), sign, at(1));
    };
    const std::string_view suffix = dtype == DType::F32 ? "f" : "";
    switch (instruction.opcode) {
      case Opcode::Task: return kernel_.block_product ? "task" : "blockIdx.x";
      case Opcode::Thread: return "threadIdx.x";
      case Opcode::Lanes: return std::to_string(lane);
      case Opcode::Exchange:
        return operand(instruction, 0, lane ^ static_cast<int>(instruction.immediate));
      case Opcode::Read: return at(0);
      case Opcode::Negate: return is_float(dtype) ? "-" + at(0) : wrapping(dtype, "0", "-", at(0));
      case Opcode::Abs: return fmt::format("fabs{}({})", suffix, at(0));
      case Opcode::Sqrt: return fmt::format("sqrt{}({})", suffix, at(0));
      case Opcode::Floor: return fmt::format("floor{}({})", suffix, at(0));
      case Opcode::Round: return fmt::format("rint{}({})", suffix, at(0));
      case Opcode::Fma: return fmt::format("fma{}({}, {}, {})", suffix, at(0), at(1), at(2));
      case Opcode::Exp2: return fmt::format("power_of_two({})", at(0));
      case Opcode::Add: return wrapping(dtype, at(0), "+", at(1));
      case Opcode::Subtract: return wrapping(dtype, at(0), "-", at(1));
      case Opcode::Multiply: return wrapping(dtype, at(0), "*", at(1));
      case Opcode::ShiftLeft: return wrapping(dtype, at(0), "<<", at(1));
      case Opcode::Divide:
        if (dtype != DType::F32 || instruction.immediate == 0) return infix("/");
        return fmt::format("moderate_quotient({}, {})", at(0), at(1));
      case Opcode::Remainder:
        return is_float(dtype) ? fmt::format("fmod{}({}, {})", suffix, at(0), at(1)) : infix("%");
      case Opcode::Min: return fmt::format("{0} < {1} ? {0} : {1}", at(0), at(1));
      case Opcode::Max:
        if (instruction.immediate != 0) return fmt::format("fmax{}({}, {})", suffix, at(0), at(1));
        return fmt::format("{0} > {1} ? {0} : {1}", at(0), at(1));
      case Opcode::And: return infix("&");
      case Opcode::Or: return byte_insertion(instruction, lane).value_or(infix("|"));
      case Opcode::Xor: return infix("^");
      case Opcode::ShiftRight: return infix(">>");
      case Opcode::Equal: return infix("==");
      case Opcode::NotEqual: return infix("!=");
      case Opcode::Less: return infix("<");
      case Opcode::LessEqual: return infix("<=");
      case Opcode::Select: return fmt::format("{} ? {} : {}", at(0), at(1), at(2));
      case Opcode::Convert:
        return converted(type_of(instruction.operands[0]).element, dtype, at(0));
      case Opcode::Bitcast:
        return from_bits(dtype, to_bits(type_of(instruction.operands[0]).element, at(0)));
      case Opcode::SubgroupExchange:
        return fmt::format("__shfl_xor_sync(0xffffffffu, {}{}, {})",
                           size_bytes(dtype) < 4 ? "(i32)" : "", at(0), instruction.immediate);
      case Opcode::LoadTile:
      case Opcode::LoadTileTransposed: {
        const bool by_columns = instruction.opcode == Opcode::LoadTileTransposed;
        const bool is_right = instruction.type.tile.role == kernel::Tile::Role::Right;
        return fmt::format("load_{}_depth(&{}, {}, {})",
                           by_columns == is_right ? "along" : "across", element(instruction, 0),
                           instruction.immediate, by_columns);
      }
      case Opcode::TileQuarter:
        return fmt::format("{}.x[{}]", at(0), (2 * instruction.immediate) + lane);
      case Opcode::WithTileQuarter:
        return fmt::format("with_quarter({}, {}, {}, {})", at(0), instruction.immediate,
                           operand(instruction, 1, 0), operand(instruction, 1, 1));
      case Opcode::MultiplyTiles:
        return fmt::format("multiply_{}({}, {}, {})",
                           to_string(type_of(instruction.operands[0]).element), at(0), at(1),
                           at(2));
      default: throw InternalError("internal error, expected an opcode that CUDA can print");
    }
  }

  /// The u32 that an operand is, if it is a constant.
  std::optional<int64_t> constant_word(const Instruction& instruction, int position) const {
    const Instruction& source = kernel_.instructions[instruction.operands[position]];
    if (source.opcode != Opcode::Constant || source.type.element != DType::U32) return std::nullopt;
    return source.immediate;
  }

  /// `(x >> 8 * n) & 0xFF | constant` is one instruction, of which NVRTC would make three.
  std::optional<std::string> byte_insertion(const Instruction& either, int lane) const {
    const Instruction& mask = kernel_.instructions[either.operands[0]];
    if (constant_word(either, 1).value_or(1) % 256 != 0 || mask.opcode != Opcode::And ||
        constant_word(mask, 1) != 0xFF) {
      return std::nullopt;
    }
    const Instruction& shift = kernel_.instructions[mask.operands[0]];
    const int64_t bits =
        shift.opcode == Opcode::ShiftRight ? constant_word(shift, 1).value_or(1) : 1;
    const bool is_whole = bits % 8 == 0;
    return fmt::format("__byte_perm({}, {}, {:#x})", operand(either, 1, lane),
                       operand(is_whole ? shift : mask, 0, lane),
                       0x3214 + (is_whole ? bits / 8 : 0));
  }

  /// How many of an access's `lanes` one instruction can move.
  int access_width(const Instruction& access, int lanes) const {
    const Buffer& buffer = kernel_.buffers[access.buffer];
    const bool is_contiguous = type_of(access.operands[0]).lanes == 1 && access.immediate == 1;
    // A private array stays in registers only if it is accessed by element.
    if (!is_contiguous || buffer.space == Buffer::Space::Private) return 1;
    const int bytes = static_cast<int>(size_bytes(buffer.dtype));
    const int components = static_cast<int>(kComponents.size()) * (bytes == 2 ? 2 : 1);
    return std::min({access.alignment, lanes & -lanes, kWidestAccessBytes / bytes, components});
  }

  std::string element(const Instruction& access, int lane) const {
    if (type_of(access.operands[0]).lanes > 1 || lane == 0) {
      return fmt::format("b{}[{}]", access.buffer, operand(access, 0, lane));
    }
    return fmt::format("(b{} + {})[{}]", access.buffer, operand(access, 0),
                       access.immediate * lane);
  }

  void print_load(int id) {
    const Instruction& load = kernel_.instructions[id];
    const int width = access_width(load, load.type.lanes);
    for (int lane = 0; lane < load.type.lanes; lane += width) {
      if (width == 1) {
        define(id, element(load, lane));
        continue;
      }
      const Packing packing(load.type.element, width);
      line("const {0} w{1}_{2} = *(const {0}*)&{3};", packing.type, id, lane, element(load, lane));
      for (int i = 0; i < width; ++i) {
        const std::string word = fmt::format("w{}_{}.{}", id, lane, kComponents[i / packing.lanes]);
        define(id, i % packing.lanes == 0 ? word : word + " >> 16");
      }
    }
  }

  void print_store(const Instruction& store) {
    const kernel::Type& type = type_of(store.operands[1]);
    const int width = access_width(store, type.lanes);
    for (int lane = 0; lane < type.lanes; lane += width) {
      if (width == 1) {
        line("{} = {};", element(store, lane), operand(store, 1, lane));
        continue;
      }
      const Packing packing(type.element, width);
      std::string words;
      for (int i = lane; i < lane + width; i += packing.lanes) {
        if (i > lane) words += ", ";
        words += packing.lanes == 1 ? operand(store, 1, i)
                                    : fmt::format("(u16){} | (u32){} << 16", operand(store, 1, i),
                                                  operand(store, 1, i + 1));
      }
      line("*({0}*)&{1} = make_{0}({2});", packing.type, element(store, lane), words);
    }
  }

  const kernel::Kernel& kernel_;
  /// For each instruction, the name of each lane, or one name for them all.
  std::vector<std::vector<std::string>> lanes_;
  std::string text_;
  int depth_ = 1;
};

}  // namespace

std::string print(const kernel::Kernel& kernel, const std::optional<EarlyWork>& early) {
  return Printer(kernel).print(early);
}

}  // namespace adjoin::cuda
