// Sums of products over labelled axes, lowered to matrix products.

#include <algorithm>
#include <limits>
#include <map>
#include <numeric>

#include "adjoin/arrays.hpp"
#include "ops/operands.hpp"
#include "ops/sequences.hpp"

namespace adjoin {
namespace {

using std::int64_t;

/// A letter's code, or for an axis under an ellipsis, its place counted from the end: -1, -2, ...
using Label = int64_t;
using Labels = std::vector<Label>;

struct Factor {
  Value value;
  Labels labels;
};

bool has(const Labels& labels, Label label) { return std::ranges::count(labels, label) > 0; }

int64_t axis_of(const Factor& factor, Label label) {
  return std::ranges::find(factor.labels, label) - factor.labels.begin();
}

Labels joined(Labels first, const Labels& second, const Labels& third = {}) {
  first.insert(first.end(), second.begin(), second.end());
  first.insert(first.end(), third.begin(), third.end());
  return first;
}

/// The factor with one axis for each label: the diagonal of those that share it.
Factor without_repeats(Factor factor) {
  for (int64_t axis = factor.value.rank() - 1; axis > 0; --axis) {
    const int64_t first = axis_of(factor, factor.labels[axis]);
    if (first == axis) continue;
    const Value square = moveaxis(factor.value, {axis}, {first + 1});
    const int64_t side = square.extent(first);
    const Value flat = reshape(square, ops::replace_axes(square.shape(), first, 2, {side * side}));
    factor.value = ops::slice_along(flat, first, {.step = side + 1});
    factor.labels.erase(factor.labels.begin() + axis);
  }
  return factor;
}

/// The sum, over the labels that the result lacks, of the product of some factors.
class Contraction {
 public:
  /// The extents of a label are equal, but for those of 1, which broadcast.
  Contraction(std::vector<Factor> factors, Labels result)
      : factors_(std::move(factors)), result_(std::move(result)) {
    for (Factor& factor : factors_) {
      factor = without_repeats(factor);
      for (const Label label : factor.labels) {
        int64_t& extent = extents_.try_emplace(label, 1).first->second;
        if (extent == 1) extent = factor.value.extent(axis_of(factor, label));
      }
    }
  }

  Value compute() && {
    std::vector<Value> values(factors_.size());
    std::ranges::transform(factors_, values.begin(), &Factor::value);
    const DType dtype = ops::common_dtype(values);
    for (Factor& factor : factors_) {
      factor.value = astype(factor.value, dtype);
      drop_broadcast_axes(factor);
    }
    for (std::size_t i = 0; i < factors_.size(); ++i) sum_private_axes(i);
    while (factors_.size() > 1) {
      const auto [first, second] = cheapest_pair();
      factors_[first] = product(first, second);
      factors_.erase(factors_.begin() + static_cast<int64_t>(second));
    }
    return arranged(factors_[0], result_, shape_of(result_));
  }

 private:
  Shape shape_of(const Labels& labels) const {
    Shape shape;
    for (const Label label : labels) shape.push_back(extents_.at(label));
    return shape;
  }

  static Value arranged(const Factor& factor, const Labels& order, const Shape& shape) {
    Axes axes;
    for (const Label label : order) axes.push_back(axis_of(factor, label));
    return reshape(permute_dims(factor.value, axes), shape);
  }

  /// Whether the result, or a factor other than these two, has the label.
  bool outlives(Label label, std::size_t first, std::size_t second) const {
    for (std::size_t i = 0; i < factors_.size(); ++i) {
      if (i != first && i != second && has(factors_[i].labels, label)) return true;
    }
    return has(result_, label);
  }

  void drop_broadcast_axes(Factor& factor) const {
    for (int64_t axis = factor.value.rank() - 1; axis >= 0; --axis) {
      if (factor.value.extent(axis) == extents_.at(factor.labels[axis])) continue;
      factor.value = squeeze(factor.value, {axis});
      factor.labels.erase(factor.labels.begin() + axis);
    }
  }

  void sum_private_axes(std::size_t number) {
    Factor& factor = factors_[number];
    Axes axes;
    for (int64_t axis = factor.value.rank() - 1; axis >= 0; --axis) {
      if (outlives(factor.labels[axis], number, number)) continue;
      axes.push_back(axis);
      factor.labels.erase(factor.labels.begin() + axis);
    }
    factor.value = astype(sum(factor.value, {.axes = axes}), factor.value.dtype());
  }

  /// The labels of two factors, by their part in a matrix product.
  struct Roles {
    Labels batch;
    Labels rows;
    Labels depth;
    Labels columns;
  };

  Roles roles_in(std::size_t first, std::size_t second) const {
    Roles roles;
    for (const Label label : factors_[first].labels) {
      if (!has(factors_[second].labels, label)) {
        roles.rows.push_back(label);
      } else {
        (outlives(label, first, second) ? roles.batch : roles.depth).push_back(label);
      }
    }
    for (const Label label : factors_[second].labels) {
      if (!has(factors_[first].labels, label)) roles.columns.push_back(label);
    }
    return roles;
  }

  /// In a double, since a pair that is not chosen may be too large to be a tensor.
  double size_of(const Labels& labels) const {
    double size = 1;
    for (const int64_t extent : shape_of(labels)) size *= static_cast<double>(extent);
    return size;
  }

  /// The pair whose product leaves the fewest elements, and of those the quickest.
  std::pair<std::size_t, std::size_t> cheapest_pair() const {
    std::pair<std::size_t, std::size_t> best = {0, 1};
    std::pair<double, double> least = {std::numeric_limits<double>::infinity(), 0};
    for (std::size_t second = 1; second < factors_.size(); ++second) {
      for (std::size_t first = 0; first < second; ++first) {
        const Roles roles = roles_in(first, second);
        const double size = size_of(joined(roles.batch, roles.rows, roles.columns));
        const std::pair cost(
            size - size_of(factors_[first].labels) - size_of(factors_[second].labels),
            size * size_of(roles.depth));
        if (cost < least) std::tie(least, best) = std::pair(cost, std::pair(first, second));
      }
    }
    return best;
  }

  Factor product(std::size_t first, std::size_t second) const {
    const Roles roles = roles_in(first, second);
    const auto matrices = [&](const Factor& factor, const Labels& down, const Labels& across) {
      const Shape shape = joined(shape_of(roles.batch),
                                 {element_count(shape_of(down)), element_count(shape_of(across))});
      return arranged(factor, joined(roles.batch, down, across), shape);
    };
    const Value left = matrices(factors_[first], roles.rows, roles.depth);
    const Value right = matrices(factors_[second], roles.depth, roles.columns);
    const Labels labels = joined(roles.batch, roles.rows, roles.columns);
    return {reshape(roles.depth.empty() ? left * right : matmul(left, right), shape_of(labels)),
            labels};
  }

  std::vector<Factor> factors_;
  Labels result_;
  std::map<Label, int64_t> extents_;
};

/// The labels of `count` axes under an ellipsis.
Labels ellipsis(int64_t count) {
  Labels labels(count);
  std::iota(labels.begin(), labels.end(), -count);
  return labels;
}

/// Reads einsum's subscripts, and checks them against its operands.
class Subscripts {
 public:
  Subscripts(std::string_view text, const std::vector<Value>& operands)
      : text_(text), operands_(operands) {}

  Contraction read() && {
    std::string compact(text_);
    std::erase(compact, ' ');
    const std::size_t arrow = compact.find("->");
    std::string_view inputs = std::string_view(compact).substr(0, arrow);
    require(std::ranges::count(inputs, ',') + 1 == std::ssize(operands_),
            "a term for each operand");
    for (const Value& operand : operands_) {
      const std::string_view term = inputs.substr(0, inputs.find(','));
      inputs.remove_prefix(std::min(term.size() + 1, inputs.size()));
      add_factor(term, operand);
    }
    Labels result = arrow == std::string::npos
                        ? implicit_result()
                        : explicit_result(std::string_view(compact).substr(arrow + 2));
    return {std::move(factors_), std::move(result)};
  }

 private:
  static constexpr std::string_view kEllipsis = "...";

  void require(bool holds, std::string_view expected) const {
    if (holds) return;
    std::string types;
    for (const Value& operand : operands_) types += ", " + to_string(operand.type());
    ops::reject<ShapeError>(operands_[0], "einsum: expected {}, got {:?}{}", expected, text_,
                            types);
  }

  Labels letters(std::string_view text) const {
    const auto is_letter = [](char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); };
    require(std::ranges::all_of(text, is_letter), "terms of letters and at most one ellipsis");
    return {text.begin(), text.end()};
  }

  Labels labels_of(std::string_view term, int64_t ellipsis_rank) const {
    const std::size_t dots = term.find(kEllipsis);
    if (dots == std::string_view::npos) return letters(term);
    return joined(letters(term.substr(0, dots)), ellipsis(ellipsis_rank),
                  letters(term.substr(dots + kEllipsis.size())));
  }

  void add_factor(std::string_view term, const Value& operand) {
    const int64_t spare = std::max<int64_t>(operand.rank() - std::ssize(labels_of(term, 0)), 0);
    const Factor factor{operand, labels_of(term, spare)};
    require(std::ssize(factor.labels) == operand.rank(), "a label for each axis");
    for (int64_t axis = 0; axis < operand.rank(); ++axis) {
      const Label label = factor.labels[axis];
      const int64_t extent = operand.extent(axis);
      Use& use = uses_[label];
      if (use.extent == 1) use.extent = extent;
      require(
          extent == operand.extent(axis_of(factor, label)) && (extent == use.extent || extent == 1),
          "one extent for each label");
      ++use.count;
    }
    ellipsis_rank_ = std::max(ellipsis_rank_, spare);
    factors_.push_back(factor);
  }

  /// The axes under the ellipsis, then the letters that occur once, in the order of their codes.
  Labels implicit_result() const {
    Labels result;
    for (const auto& [label, use] : uses_) {
      if (label < 0 || use.count == 1) result.push_back(label);
    }
    return result;
  }

  Labels explicit_result(std::string_view term) const {
    Labels result = labels_of(term, ellipsis_rank_);
    for (const Label label : result) {
      require(uses_.contains(label) && std::ranges::count(result, label) == 1,
              "a result whose labels are distinct and occur in operands");
    }
    return result;
  }

  struct Use {
    int64_t extent = 1;
    int count = 0;
  };

  std::string_view text_;
  std::span<const Value> operands_;
  std::vector<Factor> factors_;
  std::map<Label, Use> uses_;
  int64_t ellipsis_rank_ = 0;
};

}  // namespace

Value einsum(std::string_view subscripts, const std::vector<Value>& operands) {
  if (operands.empty()) fail<ArgumentError>("einsum: expected at least one value, got none");
  return Subscripts(subscripts, operands).read().compute();
}

Value tensordot(const Value& a, const Value& b, const Axes& a_axes, const Axes& b_axes) {
  ops::select_axes("tensordot", a, a_axes);
  ops::select_axes("tensordot", b, b_axes);
  const auto agree = [&](int64_t left, int64_t right) { return a.extent(left) == b.extent(right); };
  if (!std::ranges::equal(a_axes, b_axes, agree)) {
    ops::reject<ShapeError>(a, "tensordot: expected axes {} of {} to match axes {} of {}",
                            to_string(a_axes), to_string(a.type()), to_string(b_axes),
                            to_string(b.type()));
  }
  Labels result = ellipsis(a.rank() + b.rank());
  const Factor left{a, {result.begin(), result.begin() + a.rank()}};
  Factor right{b, {result.begin() + a.rank(), result.end()}};
  for (std::size_t i = 0; i < a_axes.size(); ++i) {
    Label& label = right.labels[ops::resolve_axis("tensordot", b, b_axes[i], b.rank())];
    std::erase(result, label);
    label = left.labels[ops::resolve_axis("tensordot", a, a_axes[i], a.rank())];
    std::erase(result, label);
  }
  return Contraction({left, right}, result).compute();
}

Value vecdot(const Value& a, const Value& b, int64_t axis) {
  const Value left = moveaxis(a, {ops::resolve_axis("vecdot", a, axis, a.rank())}, {-1});
  const Value right = moveaxis(b, {ops::resolve_axis("vecdot", b, axis, b.rank())}, {-1});
  if (left.extent(-1) != right.extent(-1) || !ops::broadcast_shapes(left.shape(), right.shape())) {
    ops::reject<ShapeError>(
        a, "vecdot: expected equal vectors along axis {} that broadcast, got {} and {}", axis,
        to_string(a.type()), to_string(b.type()));
  }
  return einsum("...i,...i", {conj(left), right});
}

}  // namespace adjoin
