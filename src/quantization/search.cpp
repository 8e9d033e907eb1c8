// The search for a K-quant's block. Each group's numbers are rounded to an evenly spaced grid, and
// the grids' steps and origins are themselves rounded to multiples of two halves. So the best grid
// of each group is found first, and then the best of those near it that the block can hold.
#include <algorithm>
#include <cmath>

#include "quantization/block.hpp"

namespace adjoin::quantization {
namespace {

/// A lane for each of several groups, which are searched at once.
constexpr int kLanes = 4;
using Lanes = float __attribute__((vector_size(kLanes * sizeof(float))));
constexpr int kLargestGroup = 32;

Lanes all(float number) { return Lanes{} + number; }
Lanes least(Lanes a, Lanes b) { return a < b ? a : b; }
Lanes greatest(Lanes a, Lanes b) { return a > b ? a : b; }
/// 0 where the divisor is.
Lanes ratio(Lanes dividend, Lanes divisor) { return divisor != 0 ? dividend / divisor : Lanes{}; }

/// The integers that a field can hold.
class Integers {
 public:
  explicit Integers(const PackedIntegers& field)
      : lowest_(all(static_cast<float>(lowest_of(field)))),
        highest_(all(static_cast<float>(highest_of(field)))) {}

  Lanes lowest() const { return lowest_; }
  Lanes highest() const { return highest_; }

  /// NaN gives the lowest.
  Lanes nearest(Lanes x) const {
    // A sum of this size has no bits left for a fraction.
    constexpr float kRounder = 0x1.8p23F;
    const Lanes raised = x > lowest_ ? x : lowest_;
    return ((raised < highest_ ? raised : highest_) + kRounder) - kRounder;
  }

 private:
  Lanes lowest_;
  Lanes highest_;
};

/// The numbers `step * code + origin`.
struct Grid {
  Lanes step{};
  Lanes origin{};
};

/// Keeps in each lane the pair of numbers that has been offered with the least error.
struct Best {
  Lanes first{};
  Lanes second{};
  Lanes error = all(INFINITY);

  void offer(Lanes other_first, Lanes other_second, Lanes other_error) {
    first = other_error < error ? other_first : first;
    second = other_error < error ? other_second : second;
    error = least(other_error, error);
  }
};

class Groups {
 public:
  Groups(const BlockFormat& format, std::span<const float> numbers)
      : size_(format.group), has_origin_(format.has_minimum), codes_(format.codes) {
    for (int i = 0; i < size_; ++i) {
      for (int lane = 0; lane < kLanes; ++lane) numbers_[i][lane] = numbers[(lane * size_) + i];
    }
  }

  /// Starts from grids a little wider and narrower than the numbers' range, and fits each to the
  /// codes that it gives.
  Grid best_grid() const {
    Lanes low{};
    Lanes high = has_origin_ ? numbers_[0] : Lanes{};
    for (int i = 0; i < size_; ++i) {
      low = least(low, numbers_[i]);
      high = greatest(high, numbers_[i]);
    }
    constexpr int kStarts = 12;
    constexpr float kFirstExcess = -1.0F;
    constexpr float kExcessStep = 0.2F;
    Best best;
    for (int start = 0; start < kStarts; ++start) {
      // By how many steps the range exceeds the grid.
      const float excess = kFirstExcess + (kExcessStep * static_cast<float>(start));
      Grid grid;
      if (has_origin_) {
        grid.step = (high - low) / (codes_.highest() + excess);
        grid.origin = low + (grid.step * (excess / 2));
      } else {
        // The lowest code is the furthest from 0, so it takes the number that is.
        grid.step = (high > -low ? high : low) / (codes_.lowest() - excess);
      }
      offer_fit(grid, best);
    }
    offer_fit({best.first, best.second}, best);
    return {best.first, best.second};
  }

  Lanes error_on(const Grid& grid) const {
    const Lanes inverse = ratio(all(1), grid.step);
    Lanes error{};
    for (const Lanes number : numbers()) {
      const Lanes rest = number - grid.origin;
      const Lanes miss = rest - (grid.step * codes_.nearest(rest * inverse));
      error += miss * miss;
    }
    return error;
  }

  void write_codes(const Grid& grid, std::span<int> codes) const {
    const Lanes inverse = ratio(all(1), grid.step);
    for (int i = 0; i < size_; ++i) {
      const Lanes code = codes_.nearest((numbers_[i] - grid.origin) * inverse);
      for (int lane = 0; lane < kLanes; ++lane) {
        codes[(lane * size_) + i] = static_cast<int>(code[lane]);
      }
    }
  }

 private:
  std::span<const Lanes> numbers() const { return std::span(numbers_).first(size_); }

  /// Offers the least-squares grid for the codes that `start` gives. An origin cannot be positive.
  void offer_fit(const Grid& start, Best& best) const {
    const Lanes inverse = ratio(all(1), start.step);
    Lanes sum{};
    Lanes code_sum{};
    Lanes code_squares{};
    Lanes products{};
    for (const Lanes number : numbers()) {
      const Lanes code = codes_.nearest((number - start.origin) * inverse);
      sum += number;
      code_sum += code;
      code_squares += code * code;
      products += code * number;
    }
    const auto count = static_cast<float>(size_);
    Grid fit;
    if (has_origin_) {
      const Lanes slope = ratio((count * products) - (code_sum * sum),
                                (count * code_squares) - (code_sum * code_sum));
      fit.origin = least((sum - (slope * code_sum)) / count, Lanes{});
    }
    fit.step = ratio(products - (fit.origin * code_sum), code_squares);
    // The sum of squared errors, less that of the numbers' squares, which no grid changes.
    best.offer(fit.step, fit.origin, -(fit.step * products) - (fit.origin * sum));
  }

  int size_;
  bool has_origin_;
  Integers codes_;
  std::array<Lanes, kLargestGroup> numbers_{};
};

/// The half of which `field` can hold the multiples up to `extreme`.
Float16 unit_for(float extreme, const PackedIntegers& field) {
  const int furthest = lowest_of(field) < 0 ? lowest_of(field) : highest_of(field);
  const float unit = extreme / static_cast<float>(furthest);
  Float16 half = Float16::from(unit);
  // Subnormal halves are far apart, so the one below may leave `extreme` well out of reach.
  constexpr float kLeastNormal = 0x1p-14F;
  if (std::abs(unit) < kLeastNormal && std::abs(static_cast<float>(half)) < std::abs(unit)) {
    ++half.bits;
  }
  return half;
}

}  // namespace

void search_block(const BlockFormat& format, std::span<const float> numbers, Block& block) {
  const int span = kLanes * format.group;
  const int spans = format.elements() / span;
  std::array<Grid, kMostGroups / kLanes> grids;
  float widest_step = 0;
  float lowest_origin = 0;
  for (int part = 0; part < spans; ++part) {
    const Grid& grid = grids[part] = Groups(format, numbers.subspan(part * span)).best_grid();
    for (int lane = 0; lane < kLanes; ++lane) {
      if (std::abs(grid.step[lane]) > std::abs(widest_step)) widest_step = grid.step[lane];
      lowest_origin = std::min(lowest_origin, static_cast<float>(grid.origin[lane]));
    }
  }
  block.scale = unit_for(widest_step, format.multipliers);
  block.minimum = format.has_minimum ? unit_for(-lowest_origin, format.minimums) : Float16();

  const Lanes scale = all(static_cast<float>(block.scale));
  const Lanes minimum = all(static_cast<float>(block.minimum));
  const auto grid_of = [&](Lanes multiplier, Lanes minimums) {
    return Grid{scale * multiplier, -(minimum * minimums)};
  };
  const Integers multipliers(format.multipliers);
  const Integers minimums(format.minimums);
  constexpr std::array<float, 3> kNeighbours = {0, -1, 1};
  for (int part = 0; part < spans; ++part) {
    const Groups groups(format, numbers.subspan(part * span));
    Best best;
    for (const float wider : kNeighbours) {
      const Lanes first = multipliers.nearest(ratio(grids[part].step, scale) + wider);
      for (const float lower : std::span(kNeighbours).first(format.has_minimum ? 3 : 1)) {
        const Lanes second = minimums.nearest(ratio(-grids[part].origin, minimum) + lower);
        best.offer(first, second, groups.error_on(grid_of(first, second)));
      }
    }
    groups.write_codes(grid_of(best.first, best.second),
                       std::span(block.codes).subspan(part * span));
    for (int lane = 0; lane < kLanes; ++lane) {
      block.multipliers[(part * kLanes) + lane] = static_cast<int>(best.first[lane]);
      block.minimums[(part * kLanes) + lane] = static_cast<int>(best.second[lane]);
    }
  }
}

}  // namespace adjoin::quantization
