// A kernel's buffers in WGSL: their declarations, loads and stores.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "backends/webgpu/abilities.hpp"
#include "kernel/kernel.hpp"

namespace adjoin::webgpu {

/// What a shader's bindings hold, in order: the `bound` arguments, then the spill if there is one,
/// then an exec::IndexFault if it reports any. All are writable, since WebGPU forbids a read-only
/// and a writable binding of one buffer.
struct Bindings {
  struct Argument {
    /// Among the kernel's arguments.
    int position = 0;
    /// A multiple of 16.
    int64_t bytes = 0;
    bool is_written = false;
  };

  std::vector<Argument> bound;
  /// Those past the device's limit on bindings. The spill holds copies of them, end to end.
  std::vector<Argument> spilled;
  int64_t spill_bytes = 0;
  bool reports_faults = false;
};

/// A function's statements.
class Body {
 public:
  void add(std::string_view statement) { text_.append(statement).append("\n"); }
  /// Evaluates `expression` here, and returns a name for its value.
  std::string bind(std::string_view expression, std::string_view keyword = "let");
  const std::string& text() const { return text_; }

 private:
  std::string text_;
  int names_ = 0;
};

/// An element of a buffer: `index + constant`, apart so that the constant can join an address.
struct Offset {
  /// An i32.
  std::string index;
  int64_t constant = 0;
};

/// Every buffer is an array of words, or of vectors of them. Narrow elements share the words of an
/// argument, and have one each in scratch memory.
class Buffers {
 public:
  Buffers(const kernel::Kernel& kernel, const Abilities& abilities, Body& body);

  const Bindings& bindings() const { return bindings_; }
  std::string declarations() const;
  int64_t shared_bytes() const;
  /// Whether the kernel reads an argument that it writes.
  bool rereads_results() const { return rereads_results_; }

  /// How many lanes of a Load or a Store move together.
  int width(const kernel::Instruction& access) const;
  /// The bits of `width` lanes, zero-extended: a u32 for each, or two for 64 bits.
  std::vector<std::string> load(int buffer, const Offset& offset, int width);
  /// Takes bits as `load` gives them, but ignores those above a narrow element's.
  void store(int buffer, const Offset& offset, std::span<const std::string> bits);

 private:
  struct View {
    std::string name;
    int element_bytes = 4;
    /// The size of the array's elements: 4, 8 or 16. It is 0 if the kernel ignores the buffer.
    int unit_bytes = 0;
    /// Whether threads may write parts of one word.
    bool is_atomic = false;
    /// Where the buffer starts in the array.
    int64_t first_unit = 0;
  };

  void choose_views();
  void choose_bindings(int64_t limit);
  int64_t units_of(int buffer) const;
  /// The word or vector that is `further` after the one that holds an element.
  std::string unit_at(const View& view, const Offset& offset, int further) const;
  std::vector<std::string> load_words(const View& view, const Offset& offset, int count);

  const kernel::Kernel& kernel_;
  Body& body_;
  std::vector<View> views_;
  Bindings bindings_;
  bool rereads_results_ = false;
};

}  // namespace adjoin::webgpu
