#include "kernel/kernel.hpp"

#include <fmt/core.h>

#include <array>
#include <string_view>

#include "base/append.hpp"

namespace adjoin::kernel {
namespace {

constexpr auto kOpcodeNames = std::to_array<std::string_view>({"constant",
                                                               "task",
                                                               "thread",
                                                               "size",
                                                               "lanes",
                                                               "splat",
                                                               "extract",
                                                               "exchange",
                                                               "negate",
                                                               "abs",
                                                               "sqrt",
                                                               "floor",
                                                               "round",
                                                               "fma",
                                                               "exp2",
                                                               "pair_fma",
                                                               "byte_dot",
                                                               "add_pairs",
                                                               "add",
                                                               "subtract",
                                                               "multiply",
                                                               "divide",
                                                               "remainder",
                                                               "min",
                                                               "max",
                                                               "and",
                                                               "or",
                                                               "xor",
                                                               "shift_left",
                                                               "shift_right",
                                                               "equal",
                                                               "not_equal",
                                                               "less",
                                                               "less_equal",
                                                               "select",
                                                               "convert",
                                                               "bitcast",
                                                               "load",
                                                               "store",
                                                               "prefetch",
                                                               "variable",
                                                               "read",
                                                               "write",
                                                               "loop",
                                                               "if",
                                                               "end",
                                                               "fault",
                                                               "poll",
                                                               "barrier",
                                                               "subgroup_exchange",
                                                               "subgroup_barrier",
                                                               "multiply_blocks",
                                                               "tile_quarter",
                                                               "with_tile_quarter",
                                                               "load_tile",
                                                               "load_tile_transposed",
                                                               "store_tile",
                                                               "multiply_tiles"});
static_assert(kOpcodeNames.size() == static_cast<std::size_t>(Opcode::MultiplyTiles) + 1);

constexpr auto kSpaceNames =
    std::to_array<std::string_view>({"input", "output", "private", "shared"});
constexpr auto kRoleNames = std::to_array<std::string_view>({"", "left", "right", "sum"});

}  // namespace

std::string to_string(const Kernel& kernel) {
  const bool is_dynamic = !kernel.sizes.empty();
  const auto unless = [](bool varies, int64_t count) {
    return varies ? std::string("?") : std::to_string(count);
  };
  std::string text =
      fmt::format("{} tasks of {} threads\n", unless(is_dynamic, kernel.tasks), kernel.threads);
  for (std::size_t number = 0; number < kernel.buffers.size(); ++number) {
    const Buffer& buffer = kernel.buffers[number];
    text += fmt::format(
        "b{}: {} {}[{}]\n", number, kSpaceNames.at(static_cast<std::size_t>(buffer.space)),
        to_string(buffer.dtype), unless(is_dynamic && buffer.is_argument(), buffer.elements));
  }
  std::size_t indent = 0;
  for (int64_t id = 0; id < std::ssize(kernel.instructions); ++id) {
    const auto& [opcode, type, operands, immediate, buffer, alignment] = kernel.instructions[id];
    if (opcode == Opcode::End) indent -= 2;
    text.append(indent, ' ');
    if (opcode == Opcode::Loop || opcode == Opcode::If) indent += 2;
    append(text, "%", id, " = ", kOpcodeNames.at(static_cast<std::size_t>(opcode)), " ",
           to_string(type.element), "x", type.lanes);
    if (type.is_tile()) {
      text += fmt::format(" {} {}x{}", kRoleNames.at(static_cast<std::size_t>(type.tile.role)),
                          type.tile.rows, type.tile.columns);
    }
    if (buffer >= 0) append(text, " b", buffer, " align ", alignment);
    for (const int operand : operands) {
      if (operand >= 0) append(text, " %", operand);
    }
    if (immediate != 0) append(text, " #", immediate);
    text += '\n';
  }
  return text;
}

}  // namespace adjoin::kernel
