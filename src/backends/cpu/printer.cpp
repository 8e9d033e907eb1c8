#include "backends/cpu/printer.hpp"

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "backends/cpu/abi.hpp"
#include "backends/cpu/byte_products.hpp"
#include "backends/cpu/llvm_builder.hpp"
#include "base/fail.hpp"

namespace adjoin::cpu {
namespace {

using kernel::Buffer;
using kernel::Instruction;
using kernel::Kernel;
using kernel::Opcode;
using kernel::Type;

/// The parameters of a KernelFunction.
enum class Parameter : std::uint8_t { Arguments, Scratch, Fault, Begin, End };

/// For each instruction that opens a block, the variables from outside that the block writes.
std::vector<std::vector<int>> find_written_variables(const Kernel& kernel) {
  std::vector<std::vector<int>> written(kernel.instructions.size());
  std::vector<int> open;
  for (int id = 0; id < kernel.instructions.size(); ++id) {
    const Instruction& instruction = kernel.instructions[id];
    if (instruction.opcode == Opcode::Loop || instruction.opcode == Opcode::If) {
      open.push_back(id);
    } else if (instruction.opcode == Opcode::Write) {
      const int variable = instruction.operands[0];
      for (const int block : open) {
        if (variable < block) written[block].push_back(variable);
      }
    } else if (instruction.opcode == Opcode::End) {
      std::vector<int>& variables = written[open.back()];
      std::sort(variables.begin(), variables.end());
      variables.erase(std::unique(variables.begin(), variables.end()), variables.end());
      open.pop_back();
    }
  }
  return written;
}

void add_incoming(LLVMValueRef phi, LLVMValueRef value, LLVMBasicBlockRef from) {
  LLVMAddIncoming(phi, &value, &from, 1);
}

/// A bool is a byte in memory.
Type stored(Type type) { return type.element == DType::Bool ? Type{DType::U8, type.lanes} : type; }

class Printer {
 public:
  Printer(const Kernel& kernel, const Target& target, LLVMModuleRef module)
      : kernel_(kernel),
        target_(target),
        builder_(module),
        function_(declare_function(module)),
        written_(find_written_variables(kernel)),
        values_(kernel.instructions.size()),
        frozen_(kernel.instructions.size()) {}

  LLVMValueRef print() {
    set_attributes();
    LLVMPositionBuilderAtEnd(builder_, new_block());
    locate_buffers();
    const bool has_tasks = kernel_.tasks > 1 || !kernel_.sizes.empty();
    if (has_tasks) {
      open_block({}, builder_.integer(1, DType::Bool));
      task_ = start_loop(DType::I64, parameter(Parameter::Begin), parameter(Parameter::End));
    } else {
      task_ = builder_.integer(0);
    }
    for (int id = 0; id < kernel_.instructions.size(); ++id) values_[id] = translate(id);
    if (has_tasks) close_block();
    LLVMBuildRetVoid(builder_);
    return function_;
  }

 private:
  /// A variable that a block writes.
  struct Carried {
    int variable = 0;
    LLVMValueRef before = nullptr;
    /// Its value at the top of a loop.
    LLVMValueRef phi = nullptr;
  };

  /// A loop is a conditional block that repeats, so that an iteration has one branch.
  struct Block {
    LLVMBasicBlockRef entry = nullptr;
    LLVMBasicBlockRef body = nullptr;
    LLVMBasicBlockRef exit = nullptr;
    bool may_be_skipped = true;
    std::vector<Carried> carried;
    /// The Loop instruction that is or encloses this block, or -1.
    int innermost_loop = -1;
    /// Null unless it is a loop.
    LLVMValueRef counter = nullptr;
    LLVMValueRef end = nullptr;
    DType counter_dtype = DType::I64;
  };

  struct Memory {
    LLVMValueRef start = nullptr;
    /// Each buffer is a type of its own to LLVM's alias analysis, so that no two seem to overlap.
    /// Inputs may really overlap, but nothing writes them.
    LLVMValueRef alias_tag = nullptr;
  };

  LLVMValueRef declare_function(LLVMModuleRef module) const {
    LLVMTypeRef pointer = builder_.pointer_type();
    LLVMTypeRef integer = builder_.type({DType::I64});
    std::array parameters = {pointer, pointer, pointer, integer, integer};
    LLVMTypeRef nothing = LLVMVoidTypeInContext(builder_.context());
    return LLVMAddFunction(module, kKernelSymbol,
                           LLVMFunctionType(nothing, parameters.data(), parameters.size(), 0));
  }

  void set_attributes() const {
    LLVMAddTargetDependentFunctionAttr(function_, "target-cpu", target_.processor.c_str());
    LLVMAddTargetDependentFunctionAttr(function_, "target-features", target_.features.c_str());
    LLVMAddTargetDependentFunctionAttr(function_, "prefer-vector-width",
                                       std::to_string(8 * target_.vector_bytes).c_str());
    constexpr std::string_view kNoUnwind = "nounwind";
    const unsigned kind = LLVMGetEnumAttributeKindForName(kNoUnwind.data(), kNoUnwind.size());
    LLVMAddAttributeAtIndex(function_, LLVMAttributeFunctionIndex,
                            LLVMCreateEnumAttribute(builder_.context(), kind, 0));
  }

  LLVMValueRef parameter(Parameter which) const {
    return LLVMGetParam(function_, static_cast<unsigned>(which));
  }

  LLVMBasicBlockRef new_block() const {
    return LLVMAppendBasicBlockInContext(builder_.context(), function_, "");
  }

  Type operand_type(const Instruction& instruction, int position) const {
    return kernel_.instructions[instruction.operands[position]].type;
  }

  /// Null if there is none.
  LLVMValueRef operand(const Instruction& instruction, int position) const {
    const int id = instruction.operands[position];
    return id < 0 ? nullptr : values_[id];
  }

  /// The instruction's value, or null if it has none.
  LLVMValueRef translate(int id) {
    const Instruction& instruction = kernel_.instructions[id];
    const Type type = instruction.type;
    const auto immediate = static_cast<int>(instruction.immediate);
    LLVMValueRef a = operand(instruction, 0);
    LLVMValueRef b = operand(instruction, 1);
    LLVMValueRef c = operand(instruction, 2);
    switch (instruction.opcode) {
      case Opcode::Constant: return builder_.constant(type, instruction.immediate);
      case Opcode::Task: return builder_.convert(task_, DType::I64, type);
      case Opcode::Size: return size(instruction);
      case Opcode::Lanes: {
        LLVMValueRef lanes = builder_.integers({DType::I32, type.lanes}, [](int i) { return i; });
        return builder_.convert(lanes, DType::I32, type);
      }
      case Opcode::Splat: return builder_.splat(a, type.lanes);
      case Opcode::Extract: return builder_.extract(a, immediate);
      case Opcode::Exchange:
        return builder_.shuffle(a, type.lanes, [&](int lane) { return lane ^ immediate; });
      case Opcode::ByteDot: return byte_dot(builder_, target_, type, immediate != 0, a, b, c);
      case Opcode::AddPairs: return add_pairs(builder_, target_, type, a, b);
      case Opcode::Load: return load(instruction);
      case Opcode::Store: store(instruction); return nullptr;
      case Opcode::Prefetch: prefetch(instruction); return nullptr;
      // A variable's entry in `values_` is its current value.
      case Opcode::Variable:
      case Opcode::Read: return a;
      case Opcode::Write: values_[instruction.operands[0]] = b; return nullptr;
      case Opcode::Loop: {
        const DType dtype = operand_type(instruction, 0).element;
        open_block(written_[id], builder_.less(dtype, a, b));
        blocks_.back().innermost_loop = id;
        return start_loop(dtype, a, b);
      }
      case Opcode::If: open_block(written_[id], a); return nullptr;
      case Opcode::End: close_block(a); return nullptr;
      case Opcode::Fault: fault(a, operand_type(instruction, 0).lanes, b, c); return nullptr;
      case Opcode::Poll: return poll(a);
      case Opcode::Add:
        if (is_integer(type.element) && type.lanes == 1) {
          return LLVMBuildAdd(builder_, summand(instruction, 0), summand(instruction, 1), "");
        }
        [[fallthrough]];
      default: {
        const DType from = a == nullptr ? type.element : operand_type(instruction, 0).element;
        return builder_.arithmetic(instruction.opcode, type, from, a, b, c);
      }
    }
  }

  /// An operand of an integer sum. One from outside the innermost loop is frozen, which changes no
  /// value but hides its origin. Strength reduction then sees `base + stride * counter`, and does
  /// not try every regrouping of the outer loops' terms, which takes as long as all other passes.
  LLVMValueRef summand(const Instruction& sum, int position) {
    const int id = sum.operands[position];
    LLVMValueRef value = values_[id];
    if (blocks_.empty() || id >= blocks_.back().innermost_loop ||
        LLVMIsAInstruction(value) == nullptr) {
      return value;
    }
    if (frozen_[id] == nullptr) {
      LLVMBasicBlockRef here = LLVMGetInsertBlock(builder_);
      LLVMPositionBuilderBefore(builder_,
                                LLVMGetBasicBlockTerminator(LLVMGetInstructionParent(value)));
      frozen_[id] = LLVMBuildFreeze(builder_, value, "");
      LLVMPositionBuilderAtEnd(builder_, here);
    }
    return frozen_[id];
  }

  // Control flow. It is structured, so the places that need a phi are known without analysis.

  void open_block(const std::vector<int>& written, LLVMValueRef condition) {
    Block block{.entry = LLVMGetInsertBlock(builder_), .body = new_block(), .exit = new_block()};
    if (!blocks_.empty()) block.innermost_loop = blocks_.back().innermost_loop;
    block.may_be_skipped = condition != builder_.integer(1, DType::Bool);
    if (block.may_be_skipped) {
      LLVMBuildCondBr(builder_, condition, block.body, block.exit);
    } else {
      LLVMBuildBr(builder_, block.body);
    }
    LLVMPositionBuilderAtEnd(builder_, block.body);
    for (const int variable : written) block.carried.push_back({variable, values_[variable]});
    blocks_.push_back(std::move(block));
  }

  LLVMValueRef new_phi(LLVMValueRef value, LLVMBasicBlockRef from) const {
    LLVMValueRef phi = LLVMBuildPhi(builder_, LLVMTypeOf(value), "");
    add_incoming(phi, value, from);
    return phi;
  }

  /// Makes the block that was just opened repeat, and returns its counter.
  LLVMValueRef start_loop(DType dtype, LLVMValueRef begin, LLVMValueRef end) {
    Block& block = blocks_.back();
    block.counter = new_phi(begin, block.entry);
    block.counter_dtype = dtype;
    block.end = end;
    for (Carried& carried : block.carried) {
      values_[carried.variable] = carried.phi = new_phi(carried.before, block.entry);
    }
    return block.counter;
  }

  /// A loop also ends where `may_repeat`, unless it is null, is false.
  void close_block(LLVMValueRef may_repeat = nullptr) {
    const Block block = std::move(blocks_.back());
    blocks_.pop_back();
    LLVMBasicBlockRef last = LLVMGetInsertBlock(builder_);
    if (block.counter == nullptr) {
      LLVMBuildBr(builder_, block.exit);
    } else {
      const auto add = is_signed_integer(block.counter_dtype) ? LLVMBuildNSWAdd : LLVMBuildNUWAdd;
      LLVMValueRef next =
          add(builder_, block.counter, builder_.integer(1, block.counter_dtype), "");
      add_incoming(block.counter, next, last);
      for (const Carried& carried : block.carried) {
        add_incoming(carried.phi, values_[carried.variable], last);
      }
      // Strength reduction can drop the counter only from a test for equality.
      LLVMValueRef repeats = LLVMBuildICmp(builder_, LLVMIntNE, next, block.end, "");
      if (may_repeat != nullptr) repeats = LLVMBuildAnd(builder_, repeats, may_repeat, "");
      LLVMBuildCondBr(builder_, repeats, block.body, block.exit);
    }
    LLVMMoveBasicBlockAfter(block.exit, last);
    LLVMPositionBuilderAtEnd(builder_, block.exit);
    if (!block.may_be_skipped) return;
    for (const Carried& carried : block.carried) {
      LLVMValueRef& value = values_[carried.variable];
      value = new_phi(value, last);
      add_incoming(value, carried.before, block.entry);
    }
  }

  /// Records the first of the lanes that are true.
  void fault(LLVMValueRef condition, int lanes, LLVMValueRef index, LLVMValueRef extent) {
    LLVMTypeRef bits = LLVMIntTypeInContext(builder_.context(), lanes);
    LLVMValueRef mask = LLVMBuildBitCast(builder_, condition, bits, "");
    open_block({}, LLVMBuildIsNotNull(builder_, mask, ""));
    LLVMValueRef lane = builder_.intrinsic("llvm.cttz", {mask, builder_.integer(1, DType::Bool)});
    const auto set = [&](std::size_t offset, LLVMValueRef value) {
      LLVMBuildStore(builder_, value, advance_bytes(parameter(Parameter::Fault), offset));
    };
    set(offsetof(exec::IndexFault, occurred), builder_.integer(1));
    set(offsetof(exec::IndexFault, index), builder_.extract(index, lane));
    set(offsetof(exec::IndexFault, extent), builder_.extract(extent, lane));
    close_block();
  }

  LLVMValueRef poll(LLVMValueRef is_due) {
    LLVMTypeRef type = LLVMFunctionType(builder_.type({DType::Bool}), nullptr, 0, 0);
    LLVMValueRef is_cancelled = LLVMGetNamedFunction(builder_.module(), kIsCancelledSymbol);
    if (is_cancelled == nullptr) {
      is_cancelled = LLVMAddFunction(builder_.module(), kIsCancelledSymbol, type);
      LLVMSetLinkage(is_cancelled, LLVMExternalWeakLinkage);
    }
    LLVMValueRef yes = builder_.integer(1, DType::Bool);
    LLVMBasicBlockRef before = LLVMGetInsertBlock(builder_);
    LLVMBasicBlockRef due = new_block();
    LLVMBasicBlockRef call = new_block();
    LLVMBasicBlockRef after = new_block();
    // The weights keep the saving of registers around the call out of the loop's usual path.
    const auto weight = [&](int64_t share) {
      return LLVMValueAsMetadata(builder_.integer(share, DType::I32));
    };
    LLVMMetadataRef weights =
        metadata({metadata_text("branch_weights"), weight(1), weight(1 << 20)});
    constexpr std::string_view kKind = "prof";
    LLVMSetMetadata(LLVMBuildCondBr(builder_, is_due, due, after),
                    LLVMGetMDKindIDInContext(builder_.context(), kKind.data(), kKind.size()),
                    LLVMMetadataAsValue(builder_.context(), weights));
    LLVMPositionBuilderAtEnd(builder_, due);
    LLVMBuildCondBr(builder_, LLVMBuildIsNotNull(builder_, is_cancelled, ""), call, after);
    LLVMPositionBuilderAtEnd(builder_, call);
    LLVMValueRef answer = LLVMBuildCall2(builder_, type, is_cancelled, nullptr, 0, "");
    answer = LLVMBuildNot(builder_, answer, "");
    LLVMBuildBr(builder_, after);
    LLVMPositionBuilderAtEnd(builder_, after);
    LLVMValueRef goes_on = new_phi(yes, before);
    add_incoming(goes_on, yes, due);
    add_incoming(goes_on, answer, call);
    return goes_on;
  }

  // Memory

  LLVMValueRef advance(LLVMValueRef pointer, DType dtype, LLVMValueRef elements) const {
    return LLVMBuildGEP2(builder_, builder_.type(stored({dtype})), pointer, &elements, 1, "");
  }

  LLVMValueRef advance_bytes(LLVMValueRef pointer, int64_t bytes) const {
    return advance(pointer, DType::U8, builder_.integer(bytes));
  }

  LLVMMetadataRef metadata(std::vector<LLVMMetadataRef> parts) const {
    return LLVMMDNodeInContext2(builder_.context(), parts.data(), parts.size());
  }

  LLVMMetadataRef metadata_text(const std::string& text) const {
    return LLVMMDStringInContext2(builder_.context(), text.data(), text.size());
  }

  void locate_buffers() {
    constexpr std::string_view kAliasKind = "tbaa";
    alias_kind_ =
        LLVMGetMDKindIDInContext(builder_.context(), kAliasKind.data(), kAliasKind.size());
    LLVMMetadataRef root = metadata({metadata_text("buffers")});
    LLVMMetadataRef zero = LLVMValueAsMetadata(builder_.integer(0));
    int64_t scratch_offset = 0;
    for (const Buffer& buffer : kernel_.buffers) {
      ensure(buffer.space != Buffer::Space::Shared, "a CPU kernel has no shared memory");
      const std::size_t number = memories_.size();
      Memory& memory = memories_.emplace_back();
      if (buffer.is_argument()) {
        LLVMValueRef entry = advance_bytes(parameter(Parameter::Arguments), number * sizeof(void*));
        memory.start = LLVMBuildLoad2(builder_, builder_.pointer_type(), entry, "");
      } else {
        memory.start = advance_bytes(parameter(Parameter::Scratch), scratch_offset);
        scratch_offset += scratch_bytes(buffer);
      }
      LLVMMetadataRef type = metadata({metadata_text(std::to_string(number)), root, zero});
      memory.alias_tag = LLVMMetadataAsValue(builder_.context(), metadata({type, type, zero}));
    }
  }

  /// A narrower dtype has the first bytes of its word, which are the low ones.
  LLVMValueRef size(const Instruction& instruction) const {
    const int64_t buffers = std::ranges::count_if(kernel_.buffers, &Buffer::is_argument);
    LLVMValueRef entry =
        advance_bytes(parameter(Parameter::Arguments), buffers * int64_t{sizeof(void*)});
    LLVMValueRef sizes = LLVMBuildLoad2(builder_, builder_.pointer_type(), entry, "");
    LLVMValueRef word = advance(sizes, DType::I64, builder_.integer(instruction.immediate));
    return LLVMBuildLoad2(builder_, builder_.type(instruction.type), word, "");
  }

  /// Where one lane of a Load, a Store or a Prefetch is.
  LLVMValueRef address(const Instruction& access, int lane) const {
    const Type type = operand_type(access, 0);
    const DType dtype = kernel_.buffers[access.buffer].dtype;
    LLVMValueRef offset = builder_.extract(operand(access, 0), lane);
    LLVMValueRef pointer = advance(memories_[access.buffer].start, dtype,
                                   builder_.convert(offset, type.element, {DType::I64}));
    if (type.lanes > 1 || lane == 0) return pointer;
    return advance(pointer, dtype, builder_.integer(access.immediate * lane));
  }

  /// Claiming no more than an element's alignment also keeps LLVM from widening an odd vector.
  LLVMValueRef annotate(const Instruction& access, LLVMValueRef load_or_store) const {
    LLVMSetAlignment(load_or_store, size_bytes(kernel_.buffers[access.buffer].dtype));
    LLVMSetMetadata(load_or_store, alias_kind_, memories_[access.buffer].alias_tag);
    return load_or_store;
  }

  bool has_stride(const Instruction& access, int64_t stride) const {
    return operand_type(access, 0).lanes == 1 && access.immediate == stride;
  }

  LLVMValueRef reversed(LLVMValueRef vector, int lanes) const {
    return builder_.shuffle(vector, lanes, [&](int lane) { return lanes - 1 - lane; });
  }

  /// Picks from two vectors, which overlap so that neither reaches past the lanes' elements.
  LLVMValueRef load_every_other(const Instruction& access, Type type) const {
    const bool is_rising = access.immediate > 0;
    const int last = type.lanes - 1;
    LLVMValueRef lowest = address(access, is_rising ? 0 : last);
    const auto read = [&](int offset) {
      LLVMValueRef pointer = advance(lowest, type.element, builder_.integer(offset));
      return annotate(access, LLVMBuildLoad2(builder_, builder_.type(type), pointer, ""));
    };
    LLVMValueRef choices = builder_.integers({DType::I32, type.lanes}, [&](int lane) {
      const int offset = 2 * (is_rising ? lane : last - lane);
      return offset <= last ? offset : offset + 1;
    });
    LLVMValueRef low = read(0);
    return LLVMBuildShuffleVector(builder_, low, read(last), choices, "");
  }

  LLVMValueRef load(const Instruction& access) const {
    const Type type = stored(access.type);
    const auto read = [&](int first_lane, int lanes) {
      LLVMValueRef pointer = address(access, first_lane);
      LLVMTypeRef piece = builder_.type({type.element, lanes});
      return annotate(access, LLVMBuildLoad2(builder_, piece, pointer, ""));
    };
    LLVMValueRef value = nullptr;
    if (type.lanes == 1 || has_stride(access, 1)) {
      value = read(0, type.lanes);
    } else if (has_stride(access, -1)) {
      value = reversed(read(type.lanes - 1, type.lanes), type.lanes);
    } else if (has_stride(access, 0)) {
      value = builder_.splat(read(0, 1), type.lanes);
    } else if (has_stride(access, 2) || has_stride(access, -2)) {
      value = load_every_other(access, type);
    } else {
      value = LLVMGetPoison(builder_.type(type));
      for (int lane = 0; lane < type.lanes; ++lane) {
        value = LLVMBuildInsertElement(builder_, value, read(lane, 1), builder_.integer(lane), "");
      }
    }
    return access.type.element == DType::Bool ? LLVMBuildIsNotNull(builder_, value, "") : value;
  }

  void store(const Instruction& access) const {
    const Type type = operand_type(access, 1);
    LLVMValueRef value = builder_.convert(operand(access, 1), type.element, stored(type));
    const auto write = [&](int first_lane, LLVMValueRef piece) {
      annotate(access, LLVMBuildStore(builder_, piece, address(access, first_lane)));
    };
    if (type.lanes == 1 || has_stride(access, 1)) {
      write(0, value);
    } else if (has_stride(access, -1)) {
      write(type.lanes - 1, reversed(value, type.lanes));
    } else {
      for (int lane = 0; lane < type.lanes; ++lane) write(lane, builder_.extract(value, lane));
    }
  }

  void prefetch(const Instruction& access) const {
    // A line that another core has read must be taken from it before it can be written.
    const bool is_written = kernel_.buffers[access.buffer].space == kernel::Buffer::Space::Output;
    LLVMValueRef intent = builder_.integer(is_written ? 1 : 0, DType::I32);
    LLVMValueRef into_every_level = builder_.integer(3, DType::I32);
    LLVMValueRef data_cache = builder_.integer(1, DType::I32);
    builder_.intrinsic("llvm.prefetch", {address(access, 0), intent, into_every_level, data_cache});
  }

  const Kernel& kernel_;
  const Target& target_;
  LlvmBuilder builder_;
  LLVMValueRef function_;
  std::vector<std::vector<int>> written_;
  std::vector<LLVMValueRef> values_;
  std::vector<LLVMValueRef> frozen_;
  std::vector<Block> blocks_;
  std::vector<Memory> memories_;
  LLVMValueRef task_ = nullptr;
  unsigned alias_kind_ = 0;
};

}  // namespace

LLVMValueRef print_kernel(const Kernel& kernel, const Target& target, LLVMModuleRef module) {
  return Printer(kernel, target, module).print();
}

}  // namespace adjoin::cpu
