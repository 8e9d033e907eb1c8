// The kernel IR: structured, typed code with explicit vectors, which every back end prints in its
// own language. It has only operations that every target does exactly, so a kernel's results
// depend on its schedule alone. Nothing is contracted or reassociated behind its back.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "adjoin/dtype.hpp"
#include "base/integers.hpp"

namespace adjoin::kernel {

/// A small matrix that a whole subgroup holds, in registers whose layout the device may keep to
/// itself.
struct Tile {
  /// Its place in `left * right + sum`. Factors are f16 or bf16, and sums are f32.
  enum class Role : std::uint8_t { None, Left, Right, Sum };

  Role role = Role::None;
  std::uint8_t rows = 0;
  std::uint8_t columns = 0;

  bool operator==(const Tile&) const = default;
};

/// A scalar if `lanes` is 1, and otherwise a vector of any length. Or a tile, with one lane, which
/// only Constant, Variable, Read, Write and the opcodes of tiles handle.
struct Type {
  DType element = DType::F32;
  int lanes = 1;
  Tile tile = {};

  bool is_tile() const { return tile.role != Tile::Role::None; }
  bool operator==(const Type&) const = default;
};

/// Operands have the result's type unless a comment says otherwise. Integers wrap. f16 and bf16
/// values are only loaded, stored, selected and bit-cast, and f16 converted to and from f32.
enum class Opcode : std::uint8_t {
  Constant,  ///< Every lane has the bits in `immediate`.
  Task,      ///< Which task (CPU) or workgroup (GPU) this is.
  Thread,    ///< Which thread of its workgroup this is.
  Size,      ///< Number `immediate` of the kernel's `sizes`. Only for the CPU.
  Lanes,     ///< 0, 1, 2, ...
  Splat,     ///< (scalar)
  Extract,   ///< (vector): lane `immediate`.
  Exchange,  ///< (vector of 2^n lanes): lane i takes lane `i ^ immediate`.

  Negate,
  Abs,   ///< Floats only, as are the next four.
  Sqrt,  ///< Correctly rounded.
  Floor,
  Round,  ///< Ties to even.
  Fma,    ///< a * b + c, rounded once.
  /// 2^x in f32, within 2 units in the last place, and 0 in place of a subnormal. The one opcode
  /// that is not exact: only for a GPU whose Target has it.
  Exp2,
  /// (2 bf16, 2n bf16, n f32): lane i is c[i] + a[1] * b[2i + 1] + a[0] * b[2i], rounded after each
  /// sum, with subnormal numbers taken for 0. Only for a CPU that has the instruction.
  PairFma,
  /// (n u32, n u32, sums): multiplies the bytes of the first by those of the second, which are from
  /// -127 to 127, and adds neighbouring products to the sums: four to each of n i32, or two to each
  /// of 2n i16. The first's bytes are any i8 if `immediate` is 1, and otherwise from 0 to 127.
  /// Only for the CPU, as is the next.
  ByteDot,
  AddPairs,  ///< (2n i16, n i32): lane i is b[i] + a[2i] + a[2i + 1].
  Add,
  Subtract,
  Multiply,
  /// Integers truncate; the divisor is not 0, nor -1 under the least value. An `immediate` of 1
  /// promises a float divisor that is NaN or from 1 to 2^32, and 1 under a dividend below 2^-64.
  Divide,
  Remainder,  ///< C's `%` under the same contract, or C's `fmod`.
  Min,        ///< a < b ? a : b, so b if either is NaN.
  Max,        ///< a > b ? a : b, likewise.
  And,        ///< Bools and integers, as are the next two.
  Or,
  Xor,
  ShiftLeft,   ///< By less than the type's width.
  ShiftRight,  ///< Arithmetic for signed types.
  Equal,       ///< Comparisons give bools. Only NotEqual holds for NaN.
  NotEqual,
  Less,
  LessEqual,
  Select,   ///< (bools, a, b)
  Convert,  ///< C's conversion, but not to bool. A float out of an integer's range gives any value.
  Bitcast,

  /// (offset) in `buffer`, counted in elements. With a scalar offset, lane i is `immediate * i`
  /// further on; with a vector, each lane has its own. A bool is a byte, true unless it is 0.
  Load,
  Store,     ///< (offset, value), addressed like Load.
  Prefetch,  ///< (offset), which may be out of range.

  Variable,  ///< (initial value): declares a mutable value for the rest of its block.
  Read,      ///< (variable)
  Write,     ///< (variable, value)

  Loop,  ///< (begin, end): opens a block, run with this value at begin, begin + 1, ... below end.
  If,    ///< (scalar bool): opens a block.
  /// Closes the innermost block. Its values are not visible afterwards. On the CPU, that of a loop
  /// may take (scalar bool), and then also ends the loop where that is false.
  End,

  /// (bools, i64 index, i64 extent): where a lane is true, records an index fault for the run.
  Fault,
  /// (scalar bool): false if the operand holds and the run is cancelled, which takes a call to find
  /// out. Only for the CPU.
  Poll,

  Barrier,           ///< Waits for the workgroup, and orders its shared memory.
  SubgroupExchange,  ///< (scalar): the value in thread `this ^ immediate` of the subgroup.
  SubgroupBarrier,   ///< Waits for the subgroup, and orders its accesses to shared memory.

  /// (matrix, row, column), which the whole workgroup runs together: fills the shared `buffer` with
  /// the block of the kernel's `block_product` that starts there, and waits for it.
  MultiplyBlocks,

  // Only where tiles are 16 x 16 and their layout is open. Quarter `immediate` is 8 x 8, counted
  // down and then across, and thread t has lanes 2 (t % 4) and the next of its row t / 4.

  TileQuarter,      ///< (tile): this thread's two lanes.
  WithTileQuarter,  ///< (tile, two lanes): the tile with those in their place.

  // A subgroup's threads run these together, with equal operands. `buffer` is shared memory of the
  // tile's dtype, and the offset and `immediate` count elements that make a multiple of 16 bytes.

  LoadTile,            ///< (offset): rows are contiguous, and `immediate` apart.
  LoadTileTransposed,  ///< (offset): columns are contiguous, and `immediate` apart.
  StoreTile,           ///< (offset, sum), addressed like LoadTile. Only factors are loaded.
  MultiplyTiles,       ///< (left, right, sum): left * right + sum, added in the device's own order.
};

/// An instruction's value is named by its position in the kernel.
struct Instruction {
  Opcode opcode = Opcode::Constant;
  Type type;
  /// -1 where there is none.
  std::array<int, 3> operands = {-1, -1, -1};
  int64_t immediate = 0;
  int buffer = -1;
  /// For a Load or Store with a scalar offset: a power of two that divides the offset.
  int alignment = 1;

  bool operator==(const Instruction&) const = default;
};

struct Buffer {
  enum class Space : std::uint8_t {
    Input,    ///< An argument that the kernel only reads.
    Output,   ///< An argument that it writes, and may read. It overlaps no other argument.
    Private,  ///< Scratch memory of one task (CPU) or thread (GPU).
    Shared,   ///< Scratch memory of one workgroup.
  };

  Space space = Space::Input;
  DType dtype = DType::F32;
  int64_t elements = 0;
  /// If its tensor has dynamic axes, the elements of the axes after the last of them; otherwise 0.
  /// A stride or an offset up to this is the same for every extent of those axes.
  int64_t fixed_span = 0;

  bool is_argument() const { return space == Space::Input || space == Space::Output; }
};

/// See kernel/tiles.hpp.
struct BlockProduct;

struct Kernel {
  /// The arguments in order, then scratch buffers.
  std::vector<Buffer> buffers;
  std::vector<Instruction> instructions;
  /// How many times the body runs, in any order or at once.
  int64_t tasks = 1;
  /// Threads in a workgroup; 1 on the CPU.
  int threads = 1;
  /// The bits of the numbers that its code is given at each launch. The code of a kernel that has
  /// any depends neither on them, nor on `tasks`, nor on the sizes of the arguments.
  std::vector<int64_t> sizes = {};
  /// Null unless the kernel has a MultiplyBlocks.
  std::shared_ptr<const BlockProduct> block_product = nullptr;
};

/// All that the kernel's code depends on, as text, so it serves as a cache key.
std::string to_string(const Kernel& kernel);

}  // namespace adjoin::kernel
