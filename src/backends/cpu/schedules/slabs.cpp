#include "backends/cpu/schedules/slabs.hpp"

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "adjoin/ops.hpp"
#include "backends/cpu/schedules/product.hpp"
#include "base/divisors.hpp"
#include "ir/graph.hpp"
#include "ops/primitives.hpp"

namespace adjoin::cpu {
namespace {

int64_t slabs_for(const Value& left, const Value& right, bool is_left_transposed) {
  constexpr int64_t kThinnestSlab = 256;
  // A task copies its rows of a transposed matrix, which only pays for many columns.
  const int64_t results_per_task = is_left_transposed ? 1 << 14 : 1 << 9;
  const int64_t depth = left.extent(-1);
  const int64_t tasks = divide_up(left.size() / depth * right.extent(-1), results_per_task);
  const int64_t wanted =
      std::clamp<int64_t>(depth / kThinnestSlab, 1, divide_up(kEnoughProductTasks, tasks));
  // A divisor saves a product for the rest.
  const int64_t divisor = largest_divisor(depth, wanted);
  return 2 * divisor > wanted ? divisor : wanted;
}

}  // namespace

Value by_slabs(const Value& left, const Value& right, bool is_left_transposed) {
  const int64_t slabs = slabs_for(left, right, is_left_transposed);
  const auto dot = [](const Value& a, const Value& b) { return ir::apply(ops::kDot, {a, b}); };
  if (slabs == 1) return dot(left, right);
  const int64_t depth = left.extent(-1);
  const int64_t whole = round_down(depth, slabs);
  const auto part = [](const Value& matrix, int64_t axis, int64_t start, int64_t stop) {
    std::vector<Slice> slices(matrix.rank());
    slices.end()[axis] = {start, stop};
    return slice(matrix, slices);
  };
  const auto stacked = [&](const Value& matrix, int64_t axis) {
    Shape shape = matrix.shape();
    shape.end()[axis] = whole / slabs;
    shape.insert(shape.end() + axis, slabs);
    return reshape(part(matrix, axis, 0, whole), shape);
  };
  Axes order(left.rank() + 1);
  std::iota(order.begin(), order.end(), 0);
  std::swap(order.end()[-3], order.end()[-2]);
  Value total =
      sum(dot(permute_dims(stacked(left, -1), order), stacked(right, -2)), {.axes = Axes{-3}});
  if (whole == depth) return total;
  return total + dot(part(left, -1, whole, depth), part(right, -2, whole, depth));
}

}  // namespace adjoin::cpu
