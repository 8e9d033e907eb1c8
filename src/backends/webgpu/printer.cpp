#include "backends/webgpu/printer.hpp"

#include <algorithm>
#include <bit>

#include "backends/webgpu/arithmetic.hpp"
#include "base/fail.hpp"

namespace adjoin::webgpu {
namespace {

using kernel::Instruction;
using kernel::Opcode;
using std::string;
using Lanes = std::vector<string>;

/// WGSL lets a driver contract and reassociate floats, and has no way to forbid it. So a rounded
/// result is hidden from whatever computes with it, except along a chain of fused sums.
std::vector<bool> find_hidden(const kernel::Kernel& kernel) {
  using enum Opcode;
  std::vector<bool> is_hidden(kernel.instructions.size());
  for (const Instruction& user : kernel.instructions) {
    if (user.opcode == Store || user.opcode == Write || user.opcode == Bitcast) continue;
    for (int position = 0; position < 3 && user.operands.at(position) >= 0; ++position) {
      const int id = user.operands.at(position);
      const Instruction& source = kernel.instructions[id];
      const bool is_chain = source.opcode == Fma && user.opcode == Fma && position == 2;
      const bool rounds = source.opcode == Sqrt || source.opcode == Fma ||
                          (source.opcode >= Add && source.opcode <= Divide);
      if (source.type.element == DType::F32 && rounds && !is_chain) is_hidden[id] = true;
    }
  }
  return is_hidden;
}

/// A GPU's thread has no vector arithmetic, so each lane becomes a scalar of its own. Lanes meet
/// again only in wide loads and stores.
class Printer {
 public:
  Printer(const kernel::Kernel& kernel, const Abilities& abilities)
      : kernel_(kernel),
        abilities_(abilities),
        buffers_(kernel, abilities, body_),
        is_hidden_(find_hidden(kernel)),
        lanes_(kernel.instructions.size()) {}

  Shader print() {
    const int64_t limit = abilities_.workgroups;
    const gpu::Grid grid = gpu::grid_for(kernel_.tasks, {limit, limit, limit});
    const auto [x, y, z] = grid;
    if (x * y * z > INT32_MAX) {
      fail<UnsupportedError>("webgpu: a kernel needs {} workgroups, and may have {}", kernel_.tasks,
                             INT32_MAX);
    }
    body_.add(fmt::format("let zero = groups.x - {}u;", x));
    body_.add(y * z == 1
                  ? "let task = group.x;"
                  : fmt::format("let task = group.x + {}u * (group.y + {}u * group.z);", x, y));
    if (x * y * z > kernel_.tasks)
      body_.add(fmt::format("if (task >= {}u) {{ return; }}", kernel_.tasks));
    for (int id = 0; id < std::ssize(lanes_); ++id)
      lanes_[id] = print(kernel_.instructions[id], is_hidden_[id]);

    string source = buffers_.declarations();
    int64_t shared_bytes = buffers_.shared_bytes();
    if (has_mailboxes_) {
      source += fmt::format("var<workgroup> mailboxes: array<u32, {}>;\n", kernel_.threads);
      shared_bytes += kExchangeBytes * kernel_.threads;
    }
    if (shared_bytes > abilities_.shared_bytes) {
      fail<UnsupportedError>("webgpu: a kernel needs {} bytes of shared memory, and {} has {}",
                             shared_bytes, abilities_.name, abilities_.shared_bytes);
    }
    source += fmt::format(
        "@compute @workgroup_size({})\n"
        "fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(num_workgroups) groups: "
        "vec3<u32>,\n"
        "        @builtin(local_invocation_index) thread: u32) {{\n{}}}\n",
        kernel_.threads, body_.text());
    return {std::move(source), buffers_.bindings(), grid, kernel_.tasks, kernel_.threads};
  }

 private:
  const Instruction& source(const Instruction& instruction, int position) const {
    return kernel_.instructions[instruction.operands.at(position)];
  }

  /// A scalar stands for every lane.
  const string& operand(const Instruction& instruction, int position, int lane = 0) const {
    const Lanes& lanes = lanes_[instruction.operands.at(position)];
    return lanes[lanes.size() == 1 ? 0 : lane];
  }

  /// Values have names that start so. Anything else is a constant.
  static bool is_literal(const string& value) { return !value.starts_with('v'); }

  Lanes print(const Instruction& instruction, bool hides) {
    const DType dtype = instruction.type.element;
    switch (instruction.opcode) {
      case Opcode::Constant: return {constant(dtype, instruction.immediate)};
      case Opcode::Splat: return {operand(instruction, 0)};
      case Opcode::Extract:
        return {operand(instruction, 0, static_cast<int>(instruction.immediate))};
      case Opcode::Load: return load(instruction);
      case Opcode::Store: store(instruction); break;
      case Opcode::Prefetch: break;
      case Opcode::Write:
        for (int lane = 0; lane < source(instruction, 0).type.lanes; ++lane) {
          body_.add(fmt::format("{} = {};", operand(instruction, 0, lane),
                                operand(instruction, 1, lane)));
        }
        break;
      case Opcode::Fault:
        for (int lane = 0; lane < instruction.type.lanes; ++lane) report_fault(instruction, lane);
        break;
      case Opcode::Loop: return {open_loop(instruction)};
      case Opcode::If: body_.add(fmt::format("if ({}) {{", operand(instruction, 0))); break;
      case Opcode::End:
        ensure(instruction.operands[0] < 0, "only the CPU's loops end early");
        body_.add("}");
        break;
      case Opcode::Barrier:
        if (buffers_.rereads_results()) body_.add("storageBarrier();");
        body_.add("workgroupBarrier();");
        break;
      default: {
        Lanes lanes;
        for (int lane = 0; lane < instruction.type.lanes; ++lane)
          lanes.push_back(value(instruction, lane, hides));
        return lanes;
      }
    }
    return {};
  }

  string value(const Instruction& instruction, int lane, bool hides) {
    const DType dtype = instruction.type.element;
    switch (instruction.opcode) {
      case Opcode::Lanes: return constant(dtype, lane);
      case Opcode::Exchange:
        return operand(instruction, 0, lane ^ static_cast<int>(instruction.immediate));
      case Opcode::Variable: return body_.bind(operand(instruction, 0, lane), "var");
      default: {
        const string text = expression(instruction, lane);
        return body_.bind(hides ? hidden(text, dtype) : text);
      }
    }
  }

  string expression(const Instruction& instruction, int lane) {
    const DType dtype = instruction.type.element;
    if (instruction.opcode == Opcode::Task) return convert("task", DType::U32, dtype);
    if (instruction.opcode == Opcode::Thread) {
      // The mask changes nothing, but lets a driver drop the bounds checks on shared memory.
      const unsigned mask = std::bit_ceil(static_cast<unsigned>(kernel_.threads)) - 1;
      return convert(fmt::format("(thread & {}u)", mask), DType::U32, dtype);
    }
    Lanes x;
    for (int position = 0; position < 3 && instruction.operands.at(position) >= 0; ++position) {
      x.push_back(operand(instruction, position, lane));
    }
    const DType from = source(instruction, 0).type.element;
    // WGSL evaluates an expression of constants itself, by stricter rules.
    if (std::ranges::all_of(x, is_literal)) {
      x[0] = from == DType::Bool ? fmt::format("({} != (zero != 0u))", x[0]) : hidden(x[0], from);
    }
    switch (instruction.opcode) {
      case Opcode::Read: return x[0];
      case Opcode::Select: return fmt::format("select({}, {}, {})", x[2], x[1], x[0]);
      case Opcode::Convert: return convert(x[0], from, dtype);
      case Opcode::Bitcast:
        return size_bytes(dtype) == 8 ? x[0] : from_words(to_words(x[0], from), dtype);
      case Opcode::SubgroupExchange: return exchange(x[0], dtype, instruction.immediate);
      default: return apply(instruction.opcode, from, x);
    }
  }

  /// Without subgroups, the whole workgroup must take part.
  string exchange(const string& x, DType dtype, int64_t mask) {
    Lanes words = to_words(x, dtype);
    for (string& word : words) {
      if (abilities_.subgroups) {
        word = body_.bind(fmt::format("subgroupShuffleXor({}, {}u)", word, mask));
        continue;
      }
      has_mailboxes_ = true;
      body_.add(fmt::format("mailboxes[thread] = {};\nworkgroupBarrier();", word));
      word = body_.bind(fmt::format("mailboxes[thread ^ {}u]", mask));
      body_.add("workgroupBarrier();");
    }
    return from_words(words, dtype);
  }

  Offset offset_of(const Instruction& access, int lane) const {
    const Instruction& offset = source(access, 0);
    const auto index = [&](const string& value) {
      return fmt::format("bitcast<i32>({})", to_words(value, offset.type.element)[0]);
    };
    if (offset.type.lanes > 1) return {index(operand(access, 0, lane))};
    const int64_t step = access.immediate * lane;
    if (offset.opcode != Opcode::Add || source(offset, 1).opcode != Opcode::Constant) {
      return {index(operand(access, 0)), step};
    }
    return {index(operand(offset, 0)),
            step + static_cast<std::int32_t>(source(offset, 1).immediate)};
  }

  Lanes load(const Instruction& access) {
    const int width = buffers_.width(access);
    Lanes lanes;
    for (int lane = 0; lane < access.type.lanes; lane += width) {
      const Lanes words = buffers_.load(access.buffer, offset_of(access, lane), width);
      for (std::size_t i = 0; i < words.size(); i += words.size() / width) {
        lanes.push_back(body_.bind(from_words(std::span(words).subspan(i), access.type.element)));
      }
    }
    return lanes;
  }

  void store(const Instruction& access) {
    const int width = buffers_.width(access);
    for (int lane = 0; lane < access.type.lanes; lane += width) {
      Lanes words;
      for (int i = 0; i < width; ++i) {
        for (string& word : to_words(operand(access, 1, lane + i), access.type.element)) {
          words.push_back(std::move(word));
        }
      }
      buffers_.store(access.buffer, offset_of(access, lane), words);
    }
  }

  /// Fills the run's exec::IndexFault, if this is the first.
  void report_fault(const Instruction& fault, int lane) {
    body_.add(fmt::format("if ({}) {{ if (atomicExchange(&fault[0], 1u) == 0u) {{",
                          operand(fault, 0, lane)));
    for (int field = 1; field <= 2; ++field) {
      Lanes words = to_words(operand(fault, field, lane), source(fault, field).type.element);
      if (words.size() == 1)
        words.push_back(fmt::format("select(0u, 0xffffffffu, {} > 0x7fffffffu)", words[0]));
      for (int i = 0; i < 2; ++i)
        body_.add(fmt::format("atomicStore(&fault[{}], {});", (2 * field) + i, words[i]));
    }
    body_.add("} }");
  }

  /// Returns the counter.
  string open_loop(const Instruction& loop) {
    const DType dtype = loop.type.element;
    const string counter = body_.bind(operand(loop, 0), "var");
    body_.add(fmt::format("for (; {}; {} += {}) {{",
                          apply(Opcode::Less, dtype, std::array{counter, operand(loop, 1)}),
                          counter, constant(dtype, 1)));
    return body_.bind(counter);
  }

  const kernel::Kernel& kernel_;
  const Abilities& abilities_;
  Body body_;
  Buffers buffers_;
  std::vector<bool> is_hidden_;
  /// For each instruction, the value of each lane, or one value for them all.
  std::vector<Lanes> lanes_;
  bool has_mailboxes_ = false;
};

}  // namespace

Shader print(const kernel::Kernel& kernel, const Abilities& abilities) {
  return Printer(kernel, abilities).print();
}

}  // namespace adjoin::webgpu
