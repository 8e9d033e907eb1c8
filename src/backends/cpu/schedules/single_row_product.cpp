// A product with one row uses each weight once, so it runs at the speed of memory. A core reads
// several streams much faster than one, and software prefetching only slows them.
#include <algorithm>

#include "backends/cpu/schedules/product.hpp"
#include "backends/cpu/schedules/tile.hpp"
#include "compiler/elementwise.hpp"
#include "compiler/region_emitter.hpp"
#include "ops/halves.hpp"

namespace adjoin::cpu {
namespace {

constexpr int64_t kMostStreams = 4;

/// A task walks a block of panels side by side. Each sum is added in the order that it has in a
/// product of more rows.
class SingleRowProduct {
 public:
  SingleRowProduct(Builder& builder, const compiler::Fusion& fusion)
      : builder_(builder),
        region_(fusion.region),
        left_(fusion.operands[0]),
        right_(fusion.operands[1]),
        dtype_(ops::working_dtype(left_.type.dtype)),
        depth_(left_.type.shape.back()),
        panels_(right_.type.shape.end()[-3]),
        lanes_(static_cast<int>(right_.type.shape.back())),
        // An even number of blocks, which threads can share equally.
        streams_(divide_up(panels_, round_up(divide_up(panels_, kMostStreams), 2))),
        sums_(builder.allocate(kernel::Buffer::Space::Private, dtype_, streams_ * lanes_)) {
    if (is_half(left_.type.dtype)) {
      wide_row_ = builder.allocate(kernel::Buffer::Space::Private, dtype_, depth_);
    }
  }

  void emit() {
    Shape grid(region_.extents.begin(), region_.extents.end() - 2);
    grid.push_back(divide_up(panels_, streams_));
    parallel_loop(builder_, element_count(grid), 1, [&](const Index& item) {
      batch_ = kernel::unflatten(item, grid);
      const Index first_panel = batch_.back() * streams_;
      batch_.pop_back();
      widen_row();
      multiply(first_panel);
      finish(first_panel);
    });
  }

 private:
  Index slot(const Index& stream, int lanes) const {
    return (stream * lanes_) + builder_.lanes(lanes);
  }

  Expr load_left(const Index& depth) const {
    return compiler::widen(builder_.load(left_.buffer, left_.at(within(batch_, {0, depth}))));
  }

  void widen_row() {
    if (!wide_row_) return;
    for_each_vector(builder_, depth_, lanes_, [&](const Index& depth) {
      builder_.store(*wide_row_, depth, load_left(depth));
    });
  }

  void multiply(const Index& first_panel) {
    const Expr zero = builder_.constant({dtype_, lanes_}, 0);
    std::vector<Index> starts;
    for (int stream = 0; stream < streams_; ++stream) {
      // The last block fills up with repeats of the last panel.
      starts.push_back(
          right_.at(within(batch_, {builder_.min(first_panel + stream, panels_ - 1), 0, 0})));
      builder_.store(sums_, slot(stream, lanes_), zero);
    }
    builder_.loop(0, divide_up(depth_, kLongestRun), [&](const Index& run) {
      std::vector<kernel::Variable> sums;
      for (int stream = 0; stream < streams_; ++stream) sums.emplace_back(zero);
      const Index first = run * kLongestRun;
      builder_.loop(first, builder_.min(first + kLongestRun, depth_), [&](const Index& depth) {
        const Expr left = wide_row_ ? builder_.load(*wide_row_, depth) : load_left(depth);
        for (int stream = 0; stream < streams_; ++stream) {
          const Expr right = builder_.load(right_.buffer, starts[stream] + slot(depth, lanes_));
          sums[stream].set(fma(left, compiler::widen(right), sums[stream].get()));
        }
      });
      for (int stream = 0; stream < streams_; ++stream) {
        const Index place = slot(stream, lanes_);
        builder_.store(sums_, place, builder_.load(sums_, place) + sums[stream].get());
      }
    });
  }

  void finish(const Index& first_panel) {
    const int64_t whole_panels = region_.extents.back() / lanes_;
    const auto store = [&](const Index& panel, int lanes) {
      emit_vector(builder_, region_, region_.row_axis(), within(batch_, {0, panel * lanes_}), lanes,
                  [&](const Region& version, const Position& at) {
                    compiler::emit_epilogue(builder_, version, at,
                                            builder_.load(sums_, slot(panel - first_panel, lanes)));
                  });
    };
    builder_.loop(first_panel, builder_.min(first_panel + streams_, whole_panels),
                  [&](const Index& panel) { store(panel, lanes_); });
    if (const int rest = static_cast<int>(region_.extents.back() % lanes_); rest > 0) {
      when_equal(builder_, first_panel, round_down(whole_panels, streams_),
                 [&] { store(whole_panels, rest); });
    }
  }

  Builder& builder_;
  const Region& region_;
  const compiler::StridedView& left_;
  const compiler::StridedView& right_;
  DType dtype_;
  int64_t depth_;
  int64_t panels_;
  int lanes_;
  int64_t streams_;
  /// Scratch for a block's results, and for the row if it holds halves.
  int sums_;
  std::optional<int> wide_row_;
  Position batch_;
};

}  // namespace

bool schedule_single_row_product(Builder& builder, const compiler::Fusion& fusion) {
  if (fusion.anchor != &kPackedDot || fusion.region.extents.end()[-2] != 1 ||
      fusion.attributes.integer("group") != 1 ||
      DynamicIndices(builder, fusion.region).is_dynamic()) {
    return false;
  }
  SingleRowProduct(builder, fusion).emit();
  return true;
}

}  // namespace adjoin::cpu
