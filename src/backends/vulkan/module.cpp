#include "backends/vulkan/module.hpp"

#include <cstring>

#include "base/fail.hpp"

namespace adjoin::vulkan {
namespace {

constexpr Word kVersion = 0x0001'0500;

void append(Words& words, spv::Op op, const Words& head, const Words& tail = {}) {
  const std::size_t count = 1 + head.size() + tail.size();
  words.push_back((static_cast<Word>(count) << spv::WordCountShift) | op);
  words.insert(words.end(), head.begin(), head.end());
  words.insert(words.end(), tail.begin(), tail.end());
}

/// With a null after it, and as many more as fill the last word.
Words literal(std::string_view text) {
  Words words((text.size() / sizeof(Word)) + 1);
  std::memcpy(words.data(), text.data(), text.size());
  return words;
}

}  // namespace

Module::Module(const Abilities& abilities)
    : abilities_(abilities),
      capabilities_{spv::CapabilityShader, spv::CapabilityPhysicalStorageBufferAddresses,
                    spv::CapabilityVulkanMemoryModel} {}

void Module::decorate(Id target, spv::Decoration decoration, const Words& operands) {
  append(decorations_, spv::OpDecorate, {target, decoration}, operands);
}

Id Module::intern(spv::Op op, Id type, const Words& operands) {
  Words key = operands;
  key.insert(key.end(), {type, op});
  const auto [entry, is_new] = interned_.try_emplace(std::move(key), next_);
  if (is_new) append(globals_, op, type == 0 ? Words{fresh()} : Words{type, fresh()}, operands);
  return entry->second;
}

Id Module::declare(spv::Op op, const Words& operands) { return intern(op, 0, operands); }

Id Module::type(DType dtype) {
  if (dtype == DType::Bool) return declare(spv::OpTypeBool, {});
  if (dtype == DType::F32) return declare(spv::OpTypeFloat, {32});
  if (size_bytes(dtype) <= 4) return declare(spv::OpTypeInt, {32, 0});
  const bool is_real = dtype == DType::F64;
  ensure(is_real || is_integer(dtype), "a kernel computes with real numbers");
  if (!(is_real ? abilities_.f64 : abilities_.i64)) {
    fail<UnsupportedError>("vulkan: this graph computes in {}, which {} does not have",
                           to_string(dtype), abilities_.name);
  }
  require(is_real ? spv::CapabilityFloat64 : spv::CapabilityInt64);
  return is_real ? declare(spv::OpTypeFloat, {64}) : declare(spv::OpTypeInt, {64, 0});
}

Id Module::factor_type(DType dtype) {
  if (dtype == DType::F16) {
    require(spv::CapabilityFloat16);
    return declare(spv::OpTypeFloat, {16});
  }
  require(newer::kBFloat16Capability);
  require(newer::kBFloat16MatrixCapability);
  extend("SPV_KHR_bfloat16");
  return declare(spv::OpTypeFloat, {16, newer::kBFloat16Encoding});
}

Id Module::type(const kernel::Type& type) {
  if (!type.is_tile()) return this->type(type.element);
  using Role = kernel::Tile::Role;
  require(newer::kMatrixCapability);
  extend("SPV_KHR_cooperative_matrix");
  const auto [role, rows, columns] = type.tile;
  const Id component = role == Role::Sum ? this->type(type.element) : factor_type(type.element);
  // SPIR-V numbers the uses of a matrix in the order of the roles.
  const int use = static_cast<int>(role) - static_cast<int>(Role::Left);
  return declare(newer::kTypeMatrix,
                 {component, word(spv::ScopeSubgroup), word(rows), word(columns), word(use)});
}

Id Module::vector(Id component, int count) {
  return count == 1 ? component : declare(spv::OpTypeVector, {component, static_cast<Word>(count)});
}

Id Module::pointer(spv::StorageClass storage, Id pointee) {
  return declare(spv::OpTypePointer, {storage, pointee});
}

Id Module::block(Id member, bool is_writable) {
  const auto [entry, is_new] = blocks_.try_emplace({member, is_writable}, next_);
  if (!is_new) return entry->second;
  const Id block = fresh();
  append(globals_, spv::OpTypeStruct, {block, member});
  decorate(block, spv::DecorationBlock);
  append(decorations_, spv::OpMemberDecorate, {block, 0, spv::DecorationOffset, 0});
  if (!is_writable)
    append(decorations_, spv::OpMemberDecorate, {block, 0, spv::DecorationNonWritable});
  return block;
}

Id Module::constant(DType dtype, std::uint64_t bits) {
  if (dtype == DType::Bool) {
    return intern(bits != 0 ? spv::OpConstantTrue : spv::OpConstantFalse, type(dtype), {});
  }
  const int64_t unused = 64 - (8 * size_bytes(dtype));
  if (is_signed_integer(dtype)) bits = static_cast<int64_t>(bits << unused) >> unused;
  Words words = {static_cast<Word>(bits)};
  if (unused == 0) words.push_back(static_cast<Word>(bits >> 32));
  return intern(spv::OpConstant, type(dtype), words);
}

Id Module::constant(const kernel::Type& type, std::uint64_t bits) {
  const Id element = constant(type.element, bits);
  return type.is_tile() ? intern(spv::OpConstantComposite, this->type(type), {element}) : element;
}

Id Module::variable(spv::StorageClass storage, Id type) {
  const Words operands = {pointer(storage, type), fresh(), storage};
  const bool is_local = storage == spv::StorageClassFunction;
  append(is_local ? locals_ : globals_, spv::OpVariable, operands);
  if (!is_local) interface_.push_back(operands[1]);
  return operands[1];
}

Id Module::value(spv::Op op, Id type, const Words& operands) {
  const Id result = fresh();
  append(body_, op, {type, result}, operands);
  return result;
}

Id Module::standard(Word function, Id type, Words operands) {
  operands.insert(operands.begin(), {standard_, function});
  return value(spv::OpExtInst, type, operands);
}

void Module::statement(spv::Op op, const Words& operands) { append(body_, op, operands); }

Id Module::open_if(Id condition) {
  const Id inside = fresh();
  const Id after = fresh();
  statement(spv::OpSelectionMerge, {after, spv::SelectionControlMaskNone});
  statement(spv::OpBranchConditional, {condition, inside, after});
  statement(spv::OpLabel, {inside});
  return after;
}

void Module::close_if(Id after) {
  statement(spv::OpBranch, {after});
  statement(spv::OpLabel, {after});
}

Id Module::from_bool(Id value, DType dtype) {
  return this->value(spv::OpSelect, dtype, {value, constant(dtype, 1), constant(dtype, 0)});
}

Id Module::to_bool(Id value) {
  return this->value(spv::OpINotEqual, DType::Bool, {value, word(0)});
}

Id Module::field(Id word, DType dtype, Id first) {
  return value(is_signed_integer(dtype) ? spv::OpBitFieldSExtract : spv::OpBitFieldUExtract,
               DType::U32, {word, first, this->word(8 * size_bytes(dtype))});
}

Words Module::finish(int threads) {
  const Id function = fresh();
  Words modes;
  append(modes, spv::OpExecutionMode,
         {function, spv::ExecutionModeLocalSize, static_cast<Word>(threads), 1, 1});
  Word width = 16;
  for (const FloatControls& controls : abilities_.float_controls) {
    const auto ask = [&](bool can, spv::Capability capability, spv::ExecutionMode mode) {
      if (!can) return;
      require(capability);
      append(modes, spv::OpExecutionMode, {function, mode, width});
    };
    ask(controls.special_values, spv::CapabilitySignedZeroInfNanPreserve,
        spv::ExecutionModeSignedZeroInfNanPreserve);
    ask(controls.subnormals, spv::CapabilityDenormPreserve, spv::ExecutionModeDenormPreserve);
    ask(controls.nearest_even, spv::CapabilityRoundingModeRTE, spv::ExecutionModeRoundingModeRTE);
    width *= 2;
  }
  const Id nothing = declare(spv::OpTypeVoid, {});
  const Id signature = declare(spv::OpTypeFunction, {nothing});
  const Id start = fresh();

  Words words = {spv::MagicNumber, kVersion, 0, next_, 0};
  for (const spv::Capability capability : capabilities_)
    append(words, spv::OpCapability, {capability});
  for (const std::string_view name : extensions_) append(words, spv::OpExtension, literal(name));
  append(words, spv::OpExtInstImport, {standard_}, literal("GLSL.std.450"));
  append(words, spv::OpMemoryModel,
         {spv::AddressingModelPhysicalStorageBuffer64, spv::MemoryModelVulkan});
  Words entry = literal("main");
  entry.insert(entry.end(), interface_.begin(), interface_.end());
  append(words, spv::OpEntryPoint, {spv::ExecutionModelGLCompute, function}, entry);
  for (const Words* part : {&modes, &decorations_, &globals_}) {
    words.insert(words.end(), part->begin(), part->end());
  }
  append(words, spv::OpFunction, {nothing, function, spv::FunctionControlMaskNone, signature});
  append(words, spv::OpLabel, {start});
  for (const Words* part : {&locals_, &body_})
    words.insert(words.end(), part->begin(), part->end());
  append(words, spv::OpReturn, {});
  append(words, spv::OpFunctionEnd, {});
  return words;
}

}  // namespace adjoin::vulkan
