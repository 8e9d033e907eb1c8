#include "backends/vulkan/printer.hpp"

#include <algorithm>
#include <array>

#include "backends/vulkan/arithmetic.hpp"
#include "backends/vulkan/buffers.hpp"
#include "base/fail.hpp"

namespace adjoin::vulkan {
namespace {

using kernel::Instruction;
using kernel::Opcode;

/// A GPU's thread has no vector arithmetic, so each lane becomes a scalar of its own. Lanes meet
/// again only in wide loads and stores.
class Printer {
 public:
  Printer(const kernel::Kernel& kernel, const Abilities& abilities)
      : kernel_(kernel),
        module_(abilities),
        arithmetic_(module_),
        buffers_(module_, kernel),
        lanes_(kernel.instructions.size()) {
    shader_.grid = gpu::grid_for(kernel.tasks, abilities.workgroups);
    for (const Instruction& instruction : kernel.instructions) {
      shader_.uses_tiles |= instruction.type.is_tile();
      shader_.needs_subgroups |= instruction.type.is_tile() ||
                                 instruction.opcode == Opcode::SubgroupExchange ||
                                 instruction.opcode == Opcode::SubgroupBarrier;
    }
    shader_.needs_subgroups &= kernel.threads % abilities.target.subgroup_threads == 0;
  }

  Shader print() {
    const auto [x, y, z] = shader_.grid;
    task_type_ = x * y * z > INT32_MAX ? DType::I64 : DType::I32;
    task_ = find_task();
    thread_ = find_thread();
    const bool has_spares = x * y * z > kernel_.tasks;
    const Id after =
        has_spares
            ? module_.open_if(arithmetic_.apply(
                  Opcode::Less, task_type_, {task_, module_.constant(task_type_, kernel_.tasks)}))
            : 0;
    for (int id = 0; id < std::ssize(lanes_); ++id) print(kernel_.instructions[id], lanes_[id]);
    if (has_spares) module_.close_if(after);
    shader_.words = module_.finish(kernel_.threads);
    return std::move(shader_);
  }

 private:
  /// The labels of an open If, which has only `after`, or of an open Loop.
  struct Block {
    Id after = 0;
    Id header = 0;
    Id next = 0;
    Id counter = 0;
    DType dtype = DType::I32;
  };

  Id built_in(spv::BuiltIn which, int components = 1) {
    const Id type = module_.vector(module_.type(DType::U32), components);
    const Id variable = module_.variable(spv::StorageClassInput, type);
    module_.decorate(variable, spv::DecorationBuiltIn, {which});
    return module_.value(spv::OpLoad, type, {variable});
  }

  Id multiply_add(DType dtype, Id x, int64_t factor, Id addend) {
    const Id product = module_.value(spv::OpIMul, dtype, {x, module_.constant(dtype, factor)});
    return module_.value(spv::OpIAdd, dtype, {product, addend});
  }

  Id find_task() {
    const Id workgroup = built_in(spv::BuiltInWorkgroupId, 3);
    Id task = 0;
    for (Word axis = 3; axis-- > 0;) {
      const int64_t extent = shader_.grid.at(axis);
      if (extent == 1 && axis > 0) continue;
      const Id place =
          arithmetic_.convert(module_.value(spv::OpCompositeExtract, DType::U32, {workgroup, axis}),
                              DType::U32, task_type_);
      task = task == 0 ? place : multiply_add(task_type_, task, extent, place);
    }
    return task;
  }

  /// Vulkan does not promise that a subgroup's threads have neighbouring local indices.
  Id find_thread() {
    if (!shader_.needs_subgroups) return built_in(spv::BuiltInLocalInvocationIndex);
    module_.require(spv::CapabilityGroupNonUniform);
    const Id subgroup = built_in(spv::BuiltInSubgroupId);
    return multiply_add(DType::U32, subgroup, module_.abilities().target.subgroup_threads,
                        built_in(spv::BuiltInSubgroupLocalInvocationId));
  }

  const Instruction& source(const Instruction& instruction, int position) const {
    return kernel_.instructions[instruction.operands.at(position)];
  }

  /// A scalar stands for every lane.
  Id operand(const Instruction& instruction, int position, int lane = 0) const {
    const Words& lanes = lanes_[instruction.operands.at(position)];
    return lanes[lanes.size() == 1 ? 0 : lane];
  }

  Offset offset_of(const Instruction& access, int lane) const {
    const Instruction& offset = source(access, 0);
    const DType dtype = offset.type.element;
    if (offset.type.lanes > 1) return {operand(access, 0, lane), dtype};
    const int64_t step = access.immediate * lane;
    if (offset.opcode != Opcode::Add || source(offset, 1).opcode != Opcode::Constant) {
      return {operand(access, 0), dtype, step};
    }
    const int64_t bits = source(offset, 1).immediate;
    return {operand(offset, 0), dtype,
            step + (dtype == DType::I32 ? static_cast<std::int32_t>(bits) : bits)};
  }

  void print(const Instruction& instruction, Words& result) {
    const int lanes = instruction.type.lanes;
    switch (instruction.opcode) {
      case Opcode::Constant:
        result = {module_.constant(instruction.type, instruction.immediate)};
        break;
      case Opcode::Splat: result = {operand(instruction, 0)}; break;
      case Opcode::Extract:
        result = {operand(instruction, 0, static_cast<int>(instruction.immediate))};
        break;
      case Opcode::Load: result = load(instruction); break;
      case Opcode::Store: store(instruction); break;
      case Opcode::Prefetch: break;
      case Opcode::Variable:
        for (int lane = 0; lane < lanes; ++lane) {
          result.push_back(
              module_.variable(spv::StorageClassFunction, module_.type(instruction.type)));
          module_.statement(spv::OpStore, {result.back(), operand(instruction, 0, lane)});
        }
        break;
      case Opcode::Write:
        for (int lane = 0; lane < source(instruction, 0).type.lanes; ++lane) {
          module_.statement(spv::OpStore,
                            {operand(instruction, 0, lane), operand(instruction, 1, lane)});
        }
        break;
      case Opcode::Fault:
        for (int lane = 0; lane < lanes; ++lane) {
          const Id after = module_.open_if(operand(instruction, 0, lane));
          buffers_.report_fault(source(instruction, 1).type.element, operand(instruction, 1, lane),
                                operand(instruction, 2, lane));
          module_.close_if(after);
        }
        break;
      case Opcode::Loop: result = {open_loop(instruction)}; break;
      case Opcode::If: blocks_.push_back({module_.open_if(operand(instruction, 0))}); break;
      case Opcode::End: close_block(instruction); break;
      case Opcode::Barrier: barrier(spv::ScopeWorkgroup); break;
      case Opcode::SubgroupBarrier: barrier(spv::ScopeSubgroup); break;
      case Opcode::LoadTile:
      case Opcode::LoadTileTransposed:
      case Opcode::StoreTile: result = {move_tile(instruction)}; break;
      default:
        for (int lane = 0; lane < lanes; ++lane) result.push_back(expression(instruction, lane));
    }
  }

  Id expression(const Instruction& instruction, int lane) {
    const DType dtype = instruction.type.element;
    Words x;
    for (int position = 0; position < 3 && instruction.operands.at(position) >= 0; ++position) {
      x.push_back(operand(instruction, position, lane));
    }
    const DType from = x.empty() ? dtype : source(instruction, 0).type.element;
    switch (instruction.opcode) {
      case Opcode::Task: return arithmetic_.convert(task_, task_type_, dtype);
      case Opcode::Thread: return arithmetic_.convert(thread_, DType::U32, dtype);
      case Opcode::Lanes: return module_.constant(dtype, lane);
      case Opcode::Exchange:
        return operand(instruction, 0, lane ^ static_cast<int>(instruction.immediate));
      case Opcode::Read: return module_.value(spv::OpLoad, module_.type(instruction.type), x);
      case Opcode::Select: return module_.value(spv::OpSelect, dtype, x);
      case Opcode::Convert: return arithmetic_.convert(x[0], from, dtype);
      case Opcode::Bitcast: return arithmetic_.bitcast(x[0], from, dtype);
      case Opcode::SubgroupExchange:
        return arithmetic_.exchange(x[0], dtype, instruction.immediate);
      case Opcode::MultiplyTiles:
        return module_.value(newer::kMatrixMultiplyAdd, module_.type(instruction.type), x);
      default: return arithmetic_.apply(instruction.opcode, from, x);
    }
  }

  Words load(const Instruction& access) {
    const int width = buffers_.width(access);
    Words lanes;
    for (int lane = 0; lane < access.type.lanes; lane += width) {
      const Words piece = buffers_.load(access.buffer, offset_of(access, lane), width);
      lanes.insert(lanes.end(), piece.begin(), piece.end());
    }
    return lanes;
  }

  void store(const Instruction& access) {
    const int width = buffers_.width(access);
    for (int lane = 0; lane < access.type.lanes; lane += width) {
      Words piece;
      for (int i = 0; i < width; ++i) piece.push_back(operand(access, 1, lane + i));
      buffers_.store(access.buffer, offset_of(access, lane), piece);
    }
  }

  /// Returns the tile, unless it is stored.
  Id move_tile(const Instruction& access) {
    const auto [pointer, stride] = buffers_.tile_operands(access, offset_of(access, 0));
    const Id layout = module_.word(access.opcode == Opcode::LoadTileTransposed ? newer::kColumnMajor
                                                                               : newer::kRowMajor);
    constexpr Word kOrdered = spv::MemoryAccessNonPrivatePointerMask;
    if (access.opcode != Opcode::StoreTile) {
      return module_.value(newer::kMatrixLoad, module_.type(access.type),
                           {pointer, layout, stride, kOrdered});
    }
    module_.statement(newer::kMatrixStore, {pointer, operand(access, 1), layout, stride, kOrdered});
    return 0;
  }

  void barrier(spv::Scope scope) {
    Word semantics = Word{spv::MemorySemanticsAcquireReleaseMask} |
                     spv::MemorySemanticsMakeAvailableMask | spv::MemorySemanticsMakeVisibleMask |
                     spv::MemorySemanticsWorkgroupMemoryMask;
    if (buffers_.rereads_results()) semantics |= spv::MemorySemanticsUniformMemoryMask;
    module_.statement(spv::OpControlBarrier,
                      {module_.word(scope), module_.word(scope), module_.word(semantics)});
  }

  /// Returns the counter's value.
  Id open_loop(const Instruction& loop) {
    const DType dtype = loop.type.element;
    const Block block{module_.fresh(), module_.fresh(), module_.fresh(),
                      module_.variable(spv::StorageClassFunction, module_.type(dtype)), dtype};
    const Id body = module_.fresh();
    module_.statement(spv::OpStore, {block.counter, operand(loop, 0)});
    module_.statement(spv::OpBranch, {block.header});
    module_.statement(spv::OpLabel, {block.header});
    const Id counter = module_.value(spv::OpLoad, dtype, {block.counter});
    const Id goes_on = arithmetic_.apply(Opcode::Less, dtype, {counter, operand(loop, 1)});
    module_.statement(spv::OpLoopMerge, {block.after, block.next, spv::LoopControlMaskNone});
    module_.statement(spv::OpBranchConditional, {goes_on, body, block.after});
    module_.statement(spv::OpLabel, {body});
    blocks_.push_back(block);
    return counter;
  }

  void close_block(const Instruction& end) {
    const auto [after, header, next, counter, dtype] = blocks_.back();
    blocks_.pop_back();
    if (header == 0) {
      module_.close_if(after);
      return;
    }
    ensure(end.operands[0] < 0, "only the CPU's loops end early");
    module_.statement(spv::OpBranch, {next});
    module_.statement(spv::OpLabel, {next});
    const Id before = module_.value(spv::OpLoad, dtype, {counter});
    module_.statement(spv::OpStore, {counter, module_.value(spv::OpIAdd, dtype,
                                                            {before, module_.constant(dtype, 1)})});
    module_.statement(spv::OpBranch, {header});
    module_.statement(spv::OpLabel, {after});
  }

  const kernel::Kernel& kernel_;
  Module module_;
  Arithmetic arithmetic_;
  Buffers buffers_;
  /// For each instruction, the value of each lane, or one value for them all.
  std::vector<Words> lanes_;
  std::vector<Block> blocks_;
  Shader shader_;
  DType task_type_ = DType::I32;
  Id task_ = 0;
  Id thread_ = 0;
};

}  // namespace

Shader print(const kernel::Kernel& kernel, const Abilities& abilities) {
  return Printer(kernel, abilities).print();
}

}  // namespace adjoin::vulkan
