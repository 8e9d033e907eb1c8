// Assembling the words of a SPIR-V module that has one function.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <spirv/unified1/spirv.hpp>
#include <string_view>
#include <vector>

#include "backends/vulkan/abilities.hpp"
#include "kernel/kernel.hpp"

namespace adjoin::vulkan {

using Word = std::uint32_t;
using Words = std::vector<Word>;
/// Names a type, a constant or a value.
using Id = Word;

/// From SPV_KHR_cooperative_matrix and SPV_KHR_bfloat16, which Debian 12's headers predate.
namespace newer {
inline constexpr auto kTypeMatrix = static_cast<spv::Op>(4456);
inline constexpr auto kMatrixLoad = static_cast<spv::Op>(4457);
inline constexpr auto kMatrixStore = static_cast<spv::Op>(4458);
inline constexpr auto kMatrixMultiplyAdd = static_cast<spv::Op>(4459);
inline constexpr auto kMatrixCapability = static_cast<spv::Capability>(6022);
inline constexpr auto kBFloat16Capability = static_cast<spv::Capability>(5116);
inline constexpr auto kBFloat16MatrixCapability = static_cast<spv::Capability>(5118);
inline constexpr Word kBFloat16Encoding = 0;
inline constexpr Word kRowMajor = 0;
inline constexpr Word kColumnMajor = 1;
}  // namespace newer

/// Every integer type is unsigned, since instructions say how to read it. A value of less than 32
/// bits is held in 32, extended as its dtype's sign asks, and a half as its bits. So arithmetic
/// needs no narrow types of the device.
class Module {
 public:
  explicit Module(const Abilities& abilities);

  const Abilities& abilities() const { return abilities_; }

  Id fresh() { return next_++; }
  void require(spv::Capability capability) { capabilities_.insert(capability); }
  void decorate(Id target, spv::Decoration decoration, const Words& operands = {});

  /// Equal declarations give one type.
  Id declare(spv::Op op, const Words& operands);
  /// What holds a value of `dtype`. Throws UnsupportedError if the device has no such type.
  Id type(DType dtype);
  Id type(const kernel::Type& type);
  /// `component` itself if `count` is 1.
  Id vector(Id component, int count);
  Id pointer(spv::StorageClass storage, Id pointee);
  /// A structure with the one member, which is how a shader sees memory that is not its own.
  Id block(Id member, bool is_writable);

  Id constant(DType dtype, std::uint64_t bits);
  Id constant(const kernel::Type& type, std::uint64_t bits);
  Id word(std::int64_t value) { return constant(DType::U32, static_cast<std::uint64_t>(value)); }
  Id variable(spv::StorageClass storage, Id type);

  /// Appends an instruction to the function, and returns its result.
  Id value(spv::Op op, Id type, const Words& operands);
  Id value(spv::Op op, DType dtype, const Words& operands) {
    return value(op, type(dtype), operands);
  }
  /// One of GLSL.std.450.
  Id standard(Word function, Id type, Words operands);
  void statement(spv::Op op, const Words& operands);
  /// Opens a block that runs if `condition` holds. Returns the label that `close_if` takes.
  Id open_if(Id condition);
  void close_if(Id after);

  /// A bool as 0 or 1 in `dtype`, and the way back.
  Id from_bool(Id value, DType dtype = DType::U32);
  Id to_bool(Id value);
  /// The value of a narrow `dtype` that starts at bit `first` of a word.
  Id field(Id word, DType dtype, Id first);

  Words finish(int threads);

 private:
  Id intern(spv::Op op, Id type, const Words& operands);
  void extend(std::string_view extension) { extensions_.insert(extension); }
  Id factor_type(DType dtype);

  const Abilities& abilities_;
  Id next_ = 1;
  Id standard_ = fresh();
  std::set<spv::Capability> capabilities_;
  std::set<std::string_view> extensions_;
  std::map<Words, Id> interned_;
  std::map<std::pair<Id, bool>, Id> blocks_;
  Words interface_;
  Words decorations_;
  Words globals_;
  Words locals_;
  Words body_;
};

}  // namespace adjoin::vulkan
