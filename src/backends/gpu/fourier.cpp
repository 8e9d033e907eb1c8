// Passes whose radices multiply to n act as one pass of radix n. So they fall apart into *lines* of
// n numbers, one for each batch, last group and place in the first width, which a workgroup
// transforms alone.
#include "backends/gpu/fourier.hpp"

#include <algorithm>
#include <vector>

#include "backends/gpu/staging.hpp"
#include "backends/gpu/threads.hpp"
#include "compiler/butterflies.hpp"
#include "compiler/passes/inspect.hpp"
#include "compiler/region_emitter.hpp"
#include "ir/graph.hpp"
#include "signal/butterflies.hpp"

namespace adjoin::gpu {
namespace {

using kernel::Builder;
using kernel::Expr;
using kernel::Index;

/// Shared memory skips a number after so many, so that a butterfly's stride meets every bank.
constexpr int64_t kBanks = 16;
/// Where lines interleave in memory, a workgroup takes at least so many, to use whole transactions.
constexpr int64_t kFewestInterleaved = 4;
/// The numbers that a thread should hold between two passes.
constexpr int64_t kNumbersOfThread = 16;

struct Lines {
  /// `x` is the first pass's operand.
  Lines(const TensorType& x, const std::vector<int64_t>& radices, int64_t last_groups)
      : length(element_count(radices)),
        extents{x.shape[0], last_groups, x.shape[1] * x.shape[2] / 2 / length / last_groups},
        dtype(arithmetic_dtype(x.dtype)) {}

  int64_t count() const { return element_count(extents); }
  bool are_interleaved() const { return extents[1] * extents[2] > 1; }
  int64_t fewest() const { return are_interleaved() ? kFewestInterleaved : 1; }

  /// From one line to the next in shared memory, where `together` lines start in different banks.
  int64_t pitch(int64_t together) const {
    const int64_t padded = length + (length / kBanks);
    if (!are_interleaved()) return padded;
    return round_up(padded, kBanks) + std::max<int64_t>(kBanks / together, 1);
  }

  bool fit(int64_t together, const Target& target) const {
    return together * length <= kNumbersOfThread * target.workgroup_threads &&
           together * pitch(together) * 2 * size_bytes(dtype) <= target.shared_bytes;
  }

  int64_t length;
  /// The batch, the groups and the width.
  Shape extents;
  DType dtype;
};

std::vector<TensorType> infer_joined(const ir::OpDef& /*op*/, std::span<const TensorType> operands,
                                     const ir::Attributes& attributes) {
  const Shape& x = operands[0].shape;
  const int64_t groups = attributes.integer("groups");
  return {{{x[0], groups, x[1] * x[2] / groups}, operands[0].dtype}};
}

/// How many lines a workgroup takes: enough to occupy its threads, unless that idles a processor.
int64_t lines_together(const Lines& lines, const Target& target) {
  int64_t together = lines.fewest();
  while (together * lines.length < kNumbersOfThread * kUsualThreads &&
         lines.count() >= 2 * together * target.processors && lines.fit(2 * together, target)) {
    together *= 2;
  }
  return together;
}

class Emitter {
 public:
  Emitter(Builder& builder, const compiler::Fusion& fusion, const Target& target)
      : builder_(builder),
        fusion_(fusion),
        radices_(fusion.attributes.integers("radices")),
        lines_(fusion.operands[0].type, radices_, fusion.attributes.integer("groups")),
        together_(lines_together(lines_, target)),
        pitch_(lines_.pitch(together_)),
        threads_(std::min<int64_t>(round_up(together_ * lines_.length / std::ranges::max(radices_),
                                            target.subgroup_threads),
                                   target.workgroup_threads)),
        thread_(builder.threads(static_cast<int>(threads_))),
        first_line_(builder.tasks(divide_up(lines_.count(), together_)) * together_),
        shared_(
            builder.allocate(kernel::Buffer::Space::Shared, lines_.dtype, 2 * together_ * pitch_)),
        parts_(builder.lanes(2)) {}

  void emit() {
    for (std::size_t pass = 0; pass < radices_.size(); ++pass) {
      std::vector<Butterfly> own;
      for (int64_t taken = 0; taken < count(pass); taken += threads_) {
        own.push_back(compute(pass, thread_ + taken));
      }
      // Every thread has read its numbers before any is overwritten.
      if (pass > 0 && !is_last(pass)) builder_.barrier();
      for (const Butterfly& butterfly : own) {
        builder_.when(butterfly.is_real, [&] { store(pass, butterfly); });
      }
      if (!is_last(pass)) builder_.barrier();
      width_ *= radices_[pass];
    }
  }

 private:
  struct Butterfly {
    /// Among the workgroup's lines, and among all.
    Index slot;
    kernel::Position line;
    /// Among the line's butterflies.
    Index number;
    Expr is_real;
    std::vector<Expr> results = {};
  };

  bool is_last(std::size_t pass) const { return pass + 1 == radices_.size(); }
  int64_t count(std::size_t pass) const { return together_ * lines_.length / radices_[pass]; }

  Index in_shared_memory(const Index& slot, const Index& element) const {
    return (((slot * pitch_) + element + (element / kBanks)) * 2) + parts_;
  }

  /// Neighbouring threads take what is adjacent in the pass's argument: lines, or butterflies.
  Butterfly locate(std::size_t pass, const Index& item) const {
    const Share share(builder_, item, count(pass));
    const bool is_across = is_last(pass) ? lines_.extents[2] > 1 : lines_.are_interleaved();
    const kernel::Position place =
        position_in({together_, lines_.length / radices_[pass]}, is_across ? 0 : 1, share.item);
    const Share line(builder_, first_line_ + place[0], lines_.count());
    return {place[0], kernel::unflatten(line.item, lines_.extents), place[1],
            is_last(pass) ? share.is_real & line.is_real : share.is_real};
  }

  Butterfly compute(std::size_t pass, const Index& item) const {
    Butterfly butterfly = locate(pass, item);
    const int64_t radix = radices_[pass];
    const kernel::Position& line = butterfly.line;
    const Index group = (butterfly.number / width_ * lines_.extents[1]) + line[1];
    const auto load = [&](std::size_t operand, kernel::Position position, const Index& number) {
      const compiler::StridedView& view = fusion_.operands[operand];
      position.push_back((number * 2) + parts_);
      return splat(converted(builder_.load(view.buffer, view.at(position)), lines_.dtype), 2);
    };
    std::vector<Expr> numbers;
    std::vector<Expr> twiddles;
    for (int64_t r = 0; r < radix; ++r) {
      const Index element = butterfly.number + (r * (lines_.length / radix));
      numbers.push_back(pass == 0
                            ? load(0, {line[0], r}, (group * lines_.extents[2]) + line[2])
                            : builder_.load(shared_, in_shared_memory(butterfly.slot, element)));
      if (r > 0 && pass + 1 < fusion_.operands.size()) {
        twiddles.push_back(load(pass + 1, {r - 1}, group));
      }
    }
    butterfly.results = compiler::butterfly(numbers, twiddles, fusion_.attributes.integer("sign"));
    return butterfly;
  }

  void store(std::size_t pass, const Butterfly& butterfly) const {
    const kernel::Position& line = butterfly.line;
    const Index first =
        (butterfly.number / width_ * (radices_[pass] * width_)) + (butterfly.number % width_);
    for (int64_t k = 0; k < radices_[pass]; ++k) {
      const Index element = first + (k * width_);
      if (is_last(pass)) {
        const Index column = (((element * lines_.extents[2]) + line[2]) * 2) + parts_;
        compiler::emit_epilogue(builder_, fusion_.region, {line[0], line[1], column},
                                butterfly.results[k]);
      } else {
        builder_.store(shared_, in_shared_memory(butterfly.slot, element), butterfly.results[k]);
      }
    }
  }

  Builder& builder_;
  const compiler::Fusion& fusion_;
  const std::vector<int64_t>& radices_;
  Lines lines_;
  int64_t together_;
  int64_t pitch_;
  int64_t threads_;
  Index thread_;
  Index first_line_;
  int shared_;
  /// The lanes of a complex number.
  Index parts_;
  /// The product of the radices so far.
  int64_t width_ = 1;
};

}  // namespace

constexpr ir::OpDef kJoinedPasses{.name = "joined_butterflies", .infer = infer_joined};

Value with_earlier_passes(const ir::Call& call, const Target& target) {
  if (&call.op != &signal::kButterflies) return {};
  const Value& x = call.operands[0];
  const Value earlier = compiler::without_reshapes(x);
  const ir::Node& node = ir::node_of(earlier);
  const int64_t radix = x.extent(1);
  const int64_t groups = call.operands.size() > 1 ? call.operands[1].extent(1) / 2 : 1;
  // Another transform's last pass would leave a single group.
  if ((node.op != &signal::kButterflies && node.op != &kJoinedPasses) ||
      earlier.extent(1) != radix * groups) {
    return {};
  }

  std::vector<Value> operands;
  for (std::size_t i = 0; i < node.operands.size(); ++i) {
    operands.push_back(ir::operand_of(earlier, i));
  }
  operands.insert(operands.end(), call.operands.begin() + 1, call.operands.end());
  std::vector<int64_t> radices = {operands[0].extent(1)};
  if (node.op == &kJoinedPasses) radices = node.attributes.integers("radices");
  radices.push_back(radix);
  const Lines lines(operands[0].type(), radices, groups);
  if (!lines.fit(lines.fewest(), target)) return {};
  return ir::apply(
      kJoinedPasses, operands,
      {{"sign", call.attributes.integer("sign")}, {"radices", radices}, {"groups", groups}});
}

void emit_joined_passes(Builder& builder, const compiler::Fusion& fusion, const Target& target) {
  Emitter(builder, fusion, target).emit();
}

}  // namespace adjoin::gpu
