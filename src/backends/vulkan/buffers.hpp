// A kernel's buffers in SPIR-V: their declarations, loads and stores.
#pragma once

#include <span>
#include <unordered_map>
#include <vector>

#include "backends/vulkan/module.hpp"

namespace adjoin::vulkan {

/// An element of a buffer: `index + constant`, apart so that the constant can join an address.
struct Offset {
  Id index = 0;
  DType dtype = DType::I32;
  int64_t constant = 0;
};

/// Arguments are reached by their addresses, so neither descriptors nor their range limit them.
class Buffers {
 public:
  /// Prints the start of the function. Throws UnsupportedError if shared memory is too small.
  Buffers(Module& module, const kernel::Kernel& kernel);

  /// How many lanes of a Load or a Store move together.
  int width(const kernel::Instruction& access) const;
  /// `width` lanes, as `width` allows.
  Words load(int buffer, const Offset& offset, int width);
  void store(int buffer, const Offset& offset, std::span<const Id> lanes);

  /// The pointer and the stride that a tile's access takes.
  std::pair<Id, Id> tile_operands(const kernel::Instruction& access, const Offset& offset);

  /// Fills the run's exec::IndexFault, if this is the first. The numbers are of `dtype`.
  void report_fault(DType dtype, Id index, Id extent);

  /// Whether the kernel reads an argument that it writes.
  bool rereads_results() const { return rereads_results_; }

 private:
  /// What one instruction moves: `count` components of `packed` elements each.
  struct Unit {
    Id component = 0;
    int component_bytes = 4;
    int packed = 1;
    int count = 1;

    int elements() const { return packed * count; }
  };

  struct Base {
    /// An argument's address, or an array of `unit`.
    Id id = 0;
    Unit unit;
  };

  Unit unit_for(DType dtype, int width);
  Unit scratch_unit(int buffer);
  int widest(const kernel::Instruction& access) const;
  bool has_storage_for(DType dtype) const;

  Id address_type();
  Id advance(Id address, const Offset& offset, int64_t element_bytes);
  Id pointer_at(Id address, Id type, bool is_writable);
  Id read_address(int position);
  Id whole(const Offset& offset);
  Id scratch_pointer(int buffer, const Offset& offset, bool is_component);
  /// For memory that can be reached only by the word: a pointer to it, and the element's first bit.
  std::pair<Id, Id> word_around(int buffer, const Offset& offset);
  Words access_operands(int buffer, const Unit& unit) const;

  void unpack(Id value, const Unit& unit, DType dtype, Words& lanes);
  Id pack(std::span<const Id> lanes, const Unit& unit, DType dtype);
  Id pack_word(std::span<const Id> lanes, DType dtype);

  Module& module_;
  const kernel::Kernel& kernel_;
  Id arguments_ = 0;
  int argument_count_ = 0;
  std::vector<Base> bases_;
  /// The word that each narrow lane was taken from, and its place there.
  std::unordered_map<Id, std::pair<Id, int>> origins_;
  bool rereads_results_ = false;
};

}  // namespace adjoin::vulkan
