#include "backends/vulkan/buffers.hpp"

#include <algorithm>
#include <bit>

#include "base/fail.hpp"
#include "exec/runtime.hpp"

namespace adjoin::vulkan {
namespace {

using kernel::Buffer;
using kernel::Instruction;
using kernel::Opcode;

constexpr int kWordBytes = 4;
constexpr int kAddressBytes = 8;
constexpr int kWidestBytes = 16;

int bytes_of(DType dtype) { return static_cast<int>(size_bytes(dtype)); }
int log2_of(int power) { return std::countr_zero(static_cast<unsigned>(power)); }

spv::StorageClass storage_of(const Buffer& buffer) {
  return buffer.space == Buffer::Space::Shared ? spv::StorageClassWorkgroup
                                               : spv::StorageClassFunction;
}

}  // namespace

Buffers::Buffers(Module& module, const kernel::Kernel& kernel) : module_(module), kernel_(kernel) {
  const Id constants =
      module.variable(spv::StorageClassPushConstant, module.block(address_type(), true));
  const Id member = module.value(spv::OpAccessChain,
                                 module.pointer(spv::StorageClassPushConstant, address_type()),
                                 {constants, module.word(0)});
  arguments_ = module.value(spv::OpLoad, address_type(), {member});

  int64_t shared_bytes = 0;
  for (const Buffer& buffer : kernel.buffers) {
    if (buffer.is_argument()) {
      bases_.push_back({read_address(argument_count_++)});
      continue;
    }
    const Unit unit = scratch_unit(static_cast<int>(bases_.size()));
    const int64_t length = std::max<int64_t>(divide_up(buffer.elements, unit.elements()), 1);
    const Id array = module.declare(
        spv::OpTypeArray, {module.vector(unit.component, unit.count), module.word(length)});
    bases_.push_back({module.variable(storage_of(buffer), array), unit});
    const int unit_bytes = unit.component_bytes * unit.count;
    if (buffer.space == Buffer::Space::Shared) {
      shared_bytes = round_up(shared_bytes, unit_bytes) + (length * unit_bytes);
    }
  }
  if (const Abilities& device = module.abilities(); shared_bytes > device.target.shared_bytes) {
    fail<UnsupportedError>("vulkan: a kernel needs {} bytes of shared memory, and {} has {}",
                           shared_bytes, device.name, device.target.shared_bytes);
  }
  rereads_results_ = std::ranges::any_of(kernel.instructions, [&](const Instruction& each) {
    return each.opcode == Opcode::Load &&
           kernel.buffers[each.buffer].space == Buffer::Space::Output;
  });
}

// Units

/// The most that the offset's alignment allows. Narrow elements move by the word or one by one.
int Buffers::widest(const Instruction& access) const {
  const Buffer& buffer = kernel_.buffers[access.buffer];
  const bool is_contiguous =
      kernel_.instructions[access.operands[0]].type.lanes == 1 && access.immediate == 1;
  // A private array stays in registers only if it is accessed by element.
  if (!is_contiguous || buffer.space == Buffer::Space::Private) return 1;
  const int lanes = access.type.lanes;
  const int bytes = bytes_of(buffer.dtype);
  const int width = std::min({access.alignment, lanes & -lanes, kWidestBytes / bytes});
  return width * bytes < kWordBytes ? 1 : width;
}

int Buffers::width(const Instruction& access) const {
  if (kernel_.buffers[access.buffer].is_argument()) return widest(access);
  const Unit& unit = bases_[access.buffer].unit;
  return widest(access) >= unit.elements() ? unit.elements() : unit.packed;
}

Buffers::Unit Buffers::unit_for(DType dtype, int width) {
  const int bytes = bytes_of(dtype);
  if (bytes >= kWordBytes) return {module_.type(dtype), bytes, 1, width};
  if (width > 1) {
    return {module_.type(DType::U32), kWordBytes, kWordBytes / bytes, width * bytes / kWordBytes};
  }
  return {module_.declare(spv::OpTypeInt, {static_cast<Word>(8 * bytes), 0}), bytes};
}

/// Scratch memory has one type, so its unit is the widest that every access can move.
Buffers::Unit Buffers::scratch_unit(int buffer) {
  const DType dtype = kernel_.buffers[buffer].dtype;
  int width = kWidestBytes / bytes_of(dtype);
  for (const Instruction& access : kernel_.instructions) {
    const bool moves_lanes = access.opcode == Opcode::Load || access.opcode == Opcode::Store;
    if (moves_lanes && access.buffer == buffer) width = std::min(width, widest(access));
  }
  if (width > 1 || bytes_of(dtype) >= kWordBytes) return unit_for(dtype, width);
  if (bytes_of(dtype) == 1 || !module_.abilities().i16 ||
      kernel_.buffers[buffer].space == Buffer::Space::Private) {
    return {module_.type(DType::U32)};
  }
  module_.require(spv::CapabilityInt16);
  return unit_for(dtype, 1);
}

bool Buffers::has_storage_for(DType dtype) const {
  const int bytes = bytes_of(dtype);
  if (bytes >= kWordBytes) return true;
  const bool has = bytes == 1 ? module_.abilities().storage8 : module_.abilities().storage16;
  if (has) {
    module_.require(bytes == 1 ? spv::CapabilityStorageBuffer8BitAccess
                               : spv::CapabilityStorageBuffer16BitAccess);
  }
  return has;
}

// Addresses

Id Buffers::address_type() {
  return module_.abilities().i64 ? module_.type(DType::U64)
                                 : module_.vector(module_.type(DType::U32), 2);
}

Id Buffers::advance(Id address, const Offset& offset, int64_t element_bytes) {
  const auto bytes = static_cast<std::uint64_t>(element_bytes);
  if (module_.abilities().i64) {
    const Id index = offset.dtype == DType::I32
                         ? module_.value(spv::OpSConvert, DType::U64, {offset.index})
                         : offset.index;
    const Id distance =
        module_.value(spv::OpIMul, DType::U64, {index, module_.constant(DType::U64, bytes)});
    address = module_.value(spv::OpIAdd, DType::U64, {address, distance});
    if (offset.constant == 0) return address;
    return module_.value(spv::OpIAdd, DType::U64,
                         {address, module_.constant(DType::U64, offset.constant * bytes)});
  }
  // Such a device's buffers hold at most 2 GiB.
  const Id distance =
      module_.value(spv::OpIMul, DType::U32, {whole(offset), module_.word(element_bytes)});
  const auto half = [&](Word which) {
    return module_.value(spv::OpCompositeExtract, DType::U32, {address, which});
  };
  const Id low = module_.value(spv::OpIAdd, DType::U32, {half(0), distance});
  const Id carry = module_.from_bool(module_.value(spv::OpULessThan, DType::Bool, {low, distance}));
  return module_.value(spv::OpCompositeConstruct, address_type(),
                       {low, module_.value(spv::OpIAdd, DType::U32, {half(1), carry})});
}

Id Buffers::pointer_at(Id address, Id type, bool is_writable) {
  constexpr spv::StorageClass kStorage = spv::StorageClassPhysicalStorageBuffer;
  const Id block =
      module_.value(module_.abilities().i64 ? spv::OpConvertUToPtr : spv::OpBitcast,
                    module_.pointer(kStorage, module_.block(type, is_writable)), {address});
  return module_.value(spv::OpAccessChain, module_.pointer(kStorage, type),
                       {block, module_.word(0)});
}

Id Buffers::read_address(int position) {
  const Id place = advance(arguments_, {module_.word(position)}, kAddressBytes);
  return module_.value(
      spv::OpLoad, address_type(),
      {pointer_at(place, address_type(), false), spv::MemoryAccessAlignedMask, kAddressBytes});
}

Id Buffers::whole(const Offset& offset) {
  if (offset.constant == 0) return offset.index;
  return module_.value(spv::OpIAdd, offset.dtype,
                       {offset.index, module_.constant(offset.dtype, offset.constant)});
}

Id Buffers::scratch_pointer(int buffer, const Offset& offset, bool is_component) {
  const auto& [array, unit] = bases_[buffer];
  const auto narrow = [&](Id index) {
    return offset.dtype == DType::I32 ? index : module_.value(spv::OpUConvert, DType::U32, {index});
  };
  const auto shifted = [&](Id index, int divisor) {
    return divisor == 1 ? index
                        : module_.value(spv::OpShiftRightArithmetic, DType::U32,
                                        {index, module_.word(log2_of(divisor))});
  };
  // The constant is added last where it can be, so that it becomes part of the instruction.
  const int64_t units = divide_down(offset.constant, unit.elements());
  const Id rest =
      narrow(whole({offset.index, offset.dtype, offset.constant - (units * unit.elements())}));
  Words chain = {array, whole({shifted(rest, unit.elements()), DType::I32, units})};
  if (is_component) {
    chain.push_back(module_.value(spv::OpBitwiseAnd, DType::U32,
                                  {shifted(rest, unit.packed), module_.word(unit.count - 1)}));
  }
  const Id type = module_.vector(unit.component, is_component ? 1 : unit.count);
  return module_.value(spv::OpAccessChain,
                       module_.pointer(storage_of(kernel_.buffers[buffer]), type), chain);
}

std::pair<Id, Id> Buffers::word_around(int buffer, const Offset& offset) {
  const int bytes = bytes_of(kernel_.buffers[buffer].dtype);
  const int packed = kWordBytes / bytes;
  const Id index = whole(offset);
  const Id word =
      module_.value(spv::OpShiftRightLogical, offset.dtype, {index, module_.word(log2_of(packed))});
  const Id low =
      offset.dtype == DType::I32 ? index : module_.value(spv::OpUConvert, DType::U32, {index});
  const Id place = module_.value(spv::OpBitwiseAnd, DType::U32, {low, module_.word(packed - 1)});
  return {
      pointer_at(advance(bases_[buffer].id, {word, offset.dtype}, kWordBytes),
                 module_.type(DType::U32), kernel_.buffers[buffer].space == Buffer::Space::Output),
      module_.value(spv::OpIMul, DType::U32, {place, module_.word(int64_t{8} * bytes)})};
}

/// Barriers order only the accesses that are marked as not private.
Words Buffers::access_operands(int buffer, const Unit& unit) const {
  const auto bytes = static_cast<Word>(unit.component_bytes * unit.count);
  constexpr Word kAligned = spv::MemoryAccessAlignedMask;
  constexpr Word kOrdered = spv::MemoryAccessNonPrivatePointerMask;
  switch (kernel_.buffers[buffer].space) {
    case Buffer::Space::Input: return {kAligned, bytes};
    case Buffer::Space::Output: return {rereads_results_ ? kAligned | kOrdered : kAligned, bytes};
    case Buffer::Space::Shared: return {kOrdered};
    default: return {};
  }
}

// Lanes and components

void Buffers::unpack(Id value, const Unit& unit, DType dtype, Words& lanes) {
  for (int i = 0; i < unit.count; ++i) {
    Id component = unit.count == 1 ? value
                                   : module_.value(spv::OpCompositeExtract, unit.component,
                                                   {value, static_cast<Word>(i)});
    if (unit.component_bytes < kWordBytes) {
      component = module_.value(is_signed_integer(dtype) ? spv::OpSConvert : spv::OpUConvert,
                                DType::U32, {component});
    }
    for (int place = 0; place < unit.packed; ++place) {
      const Id lane = unit.packed == 1 ? component
                                       : module_.field(component, dtype,
                                                       module_.word(8 * size_bytes(dtype) * place));
      lanes.push_back(dtype == DType::Bool ? module_.to_bool(lane) : lane);
      if (unit.packed > 1) origins_[lane] = {component, place};
    }
  }
}

Id Buffers::pack_word(std::span<const Id> lanes, DType dtype) {
  const auto bits_of = [&](Id lane) {
    return dtype == DType::Bool ? module_.from_bool(lane) : lane;
  };
  const auto first = origins_.find(lanes[0]);
  bool is_as_loaded = lanes.size() > 1 && first != origins_.end();
  for (int place = 0; is_as_loaded && place < std::ssize(lanes); ++place) {
    const auto origin = origins_.find(lanes[place]);
    is_as_loaded =
        origin != origins_.end() && origin->second == std::pair(first->second.first, place);
  }
  if (is_as_loaded) return first->second.first;

  const int64_t bits = 8 * size_bytes(dtype);
  Id word = bits_of(lanes[0]);
  for (int place = 1; place < std::ssize(lanes); ++place) {
    word = module_.value(
        spv::OpBitFieldInsert, DType::U32,
        {word, bits_of(lanes[place]), module_.word(place * bits), module_.word(bits)});
  }
  return word;
}

Id Buffers::pack(std::span<const Id> lanes, const Unit& unit, DType dtype) {
  Words components;
  for (; !lanes.empty(); lanes = lanes.subspan(unit.packed)) {
    components.push_back(pack_word(lanes.first(unit.packed), dtype));
  }
  if (unit.component_bytes < kWordBytes)
    return module_.value(spv::OpUConvert, unit.component, components);
  if (unit.count == 1) return components[0];
  return module_.value(spv::OpCompositeConstruct, module_.vector(unit.component, unit.count),
                       components);
}

// Accesses

Words Buffers::load(int buffer, const Offset& offset, int width) {
  const auto& [space, dtype, elements, fixed_span] = kernel_.buffers[buffer];
  Unit unit = bases_[buffer].unit;
  Id pointer = 0;
  if (!kernel_.buffers[buffer].is_argument()) {
    pointer = scratch_pointer(buffer, offset, width < unit.elements());
    unit.count = width / unit.packed;
  } else if (width > 1 || has_storage_for(dtype)) {
    unit = unit_for(dtype, width);
    pointer =
        pointer_at(advance(bases_[buffer].id, offset, size_bytes(dtype)),
                   module_.vector(unit.component, unit.count), space == Buffer::Space::Output);
  } else {
    const auto [around, first] = word_around(buffer, offset);
    // Other threads may be writing the rest of the word.
    const Id word =
        space == Buffer::Space::Output
            ? module_.value(spv::OpAtomicLoad, DType::U32,
                            {around, module_.word(spv::ScopeQueueFamily), module_.word(0)})
            : module_.value(spv::OpLoad, DType::U32,
                            {around, spv::MemoryAccessAlignedMask, kWordBytes});
    const Id lane = module_.field(word, dtype, first);
    return {dtype == DType::Bool ? module_.to_bool(lane) : lane};
  }
  Words operands = access_operands(buffer, unit);
  operands.insert(operands.begin(), pointer);
  Words lanes;
  unpack(module_.value(spv::OpLoad, module_.vector(unit.component, unit.count), operands), unit,
         dtype, lanes);
  return lanes;
}

void Buffers::store(int buffer, const Offset& offset, std::span<const Id> lanes) {
  const DType dtype = kernel_.buffers[buffer].dtype;
  const auto width = static_cast<int>(lanes.size());
  Unit unit = bases_[buffer].unit;
  Id pointer = 0;
  if (!kernel_.buffers[buffer].is_argument()) {
    pointer = scratch_pointer(buffer, offset, width < unit.elements());
    unit.count = width / unit.packed;
  } else if (width > 1 || has_storage_for(dtype)) {
    unit = unit_for(dtype, width);
    pointer = pointer_at(advance(bases_[buffer].id, offset, size_bytes(dtype)),
                         module_.vector(unit.component, unit.count), true);
  } else {
    const auto [around, first] = word_around(buffer, offset);
    const auto update = [&, around = around, first = first](spv::Op op, Id others, Id own) {
      const Id word = module_.value(spv::OpBitFieldInsert, DType::U32,
                                    {others, own, first, module_.word(8 * size_bytes(dtype))});
      module_.value(op, DType::U32,
                    {around, module_.word(spv::ScopeQueueFamily), module_.word(0), word});
    };
    update(spv::OpAtomicAnd, module_.word(-1), module_.word(0));
    update(spv::OpAtomicOr, module_.word(0), pack_word(lanes, dtype));
    return;
  }
  Words operands = access_operands(buffer, unit);
  operands.insert(operands.begin(), {pointer, pack(lanes, unit, dtype)});
  module_.statement(spv::OpStore, operands);
}

std::pair<Id, Id> Buffers::tile_operands(const Instruction& access, const Offset& offset) {
  return {scratch_pointer(access.buffer, offset, false),
          module_.word(access.immediate / bases_[access.buffer].unit.elements())};
}

void Buffers::report_fault(DType dtype, Id index, Id extent) {
  const Id fault = read_address(argument_count_);
  const Id word = module_.type(DType::U32);
  const Id pair = module_.vector(word, 2);
  const Id before =
      module_.value(spv::OpAtomicExchange, word,
                    {pointer_at(fault, word, true), module_.word(spv::ScopeQueueFamily),
                     module_.word(0), module_.word(1)});
  const Id after =
      module_.open_if(module_.value(spv::OpIEqual, DType::Bool, {before, module_.word(0)}));
  for (const auto& [number, position] : {std::pair(index, offsetof(exec::IndexFault, index)),
                                         std::pair(extent, offsetof(exec::IndexFault, extent))}) {
    const Id halves = dtype == DType::I64
                          ? module_.value(spv::OpBitcast, pair, {number})
                          : module_.value(spv::OpCompositeConstruct, pair,
                                          {number, module_.value(spv::OpShiftRightArithmetic, word,
                                                                 {number, module_.word(31)})});
    const Id place = advance(fault, {module_.word(static_cast<int64_t>(position))}, 1);
    module_.statement(spv::OpStore, {pointer_at(place, pair, true), halves,
                                     spv::MemoryAccessAlignedMask, kAddressBytes});
  }
  module_.close_if(after);
}

}  // namespace adjoin::vulkan
