#include "kernel/extent.hpp"

#include <algorithm>

namespace adjoin::kernel {
namespace {

/// The bound that is promised for whatever depends on a dynamic extent. It is the same for every
/// shape, so the builder decides no test by it, and it leaves room for prefetching past the end.
constexpr int64_t kFarthest = 8 * kMostDynamicElements;

Range unbounded(bool may_be_negative) { return {may_be_negative ? -kFarthest : 0, kFarthest}; }

}  // namespace

Extent Extent::dynamic(Builder& builder, int64_t value, int meaning) {
  Extent extent(value);
  extent.size_ = builder.size(DType::I64, value, meaning);
  return extent;
}

Extent Extent::derived(int64_t value, std::initializer_list<Extent> sources) {
  const Extent* const source = std::ranges::find_if(sources, &Extent::is_dynamic);
  return source == sources.end() ? value : dynamic(source->size_.builder(), value);
}

int64_t Extent::least() const {
  if (!is_dynamic()) return value_;
  return value_ >= kLeastLarge ? kLeastLarge : std::min<int64_t>(value_, 2);
}

Index Extent::index() const {
  if (!is_dynamic()) return value_;
  const auto [low, high] = unbounded(value_ < 0);
  return size_.builder().index(size_, {std::min(low, value_), std::max(high, value_)});
}

Index operator*(const Index& a, const Extent& factor) {
  if (!factor.is_dynamic()) return a * factor.value();
  Builder& builder = factor.size_.builder();
  const auto times = [&](const Index& part) {
    return builder.index(builder.value(part) * factor.size_,
                         unbounded(part.range().low < 0 || factor.value() < 0));
  };
  const auto is_variable = [](const Index::Summand& summand) {
    return summand.atom->kind == Atom::Kind::Variable;
  };
  if (!std::ranges::all_of(a.summands(), is_variable)) return times(a);
  // Apart, each product can leave the loops that it does not depend on.
  Index sum = factor.index() * a.constant();
  for (const auto& [atom, coefficient] : a.summands()) {
    sum = sum + (times(Index::variable(static_cast<int>(atom->number), atom->range)) * coefficient);
  }
  return sum;
}

Index operator/(const Index& a, const Extent& divisor) {
  if (!divisor.is_dynamic()) return a / divisor.value();
  if (a == 0) return 0;
  Builder& builder = divisor.size_.builder();
  const bool may_be_negative = a.range().low < 0;
  Expr dividend = builder.value(a);
  // Division truncates, and an index rounds down.
  if (may_be_negative) dividend = select(dividend < 0, dividend - divisor.size_ + 1, dividend);
  return builder.index(dividend / divisor.size_, unbounded(may_be_negative));
}

Index operator%(const Index& a, const Extent& divisor) {
  if (!divisor.is_dynamic()) return a % divisor.value();
  if (a == 0) return 0;
  Builder& builder = divisor.size_.builder();
  return builder.index(builder.value(a - ((a / divisor) * divisor)), unbounded(false));
}

Extent operator+(const Extent& a, const Extent& b) {
  return Extent::derived(a.value() + b.value(), {a, b});
}

Extent operator-(const Extent& a, const Extent& b) {
  return Extent::derived(a.value() - b.value(), {a, b});
}

Extent operator*(const Extent& a, const Extent& b) {
  return Extent::derived(a.value() * b.value(), {a, b});
}

Extent operator/(const Extent& a, const Extent& b) {
  return Extent::derived(divide_down(a.value(), b.value()), {a, b});
}

Extent operator%(const Extent& a, const Extent& b) {
  return Extent::derived(a.value() - round_down(a.value(), b.value()), {a, b});
}

Extent divide_up(const Extent& a, const Extent& b) {
  return Extent::derived(adjoin::divide_up(a.value(), b.value()), {a, b});
}

Extent greater_of(const Extent& a, const Extent& b) {
  return Extent::derived(std::max(a.value(), b.value()), {a, b});
}

Extent product_of(std::span<const Extent> extents) {
  Extent product = 1;
  for (const Extent& extent : extents) product = product * extent;
  return product;
}

Index confined(Builder& builder, const Index& index, const Extent& extent) {
  if (!extent.is_dynamic()) return index.confined(extent.value());
  return builder.min(builder.max(index, 0), (extent - 1).index());
}

Expr inside(Builder& builder, const Index& index, const Extent& extent) {
  if (!extent.is_dynamic()) return builder.inside(index, extent.value());
  const Expr number = builder.value(index);
  const Expr is_below = number < builder.value(extent.index());
  return index.range().low >= 0 ? is_below : (number >= 0) & is_below;
}

Index tasks(Builder& builder, const Extent& count) {
  Index task = builder.tasks(count.value());
  if (!count.is_dynamic()) return task;
  return builder.index(builder.emit({Opcode::Task, {DType::I64}}), unbounded(false));
}

Position unflatten(const Index& offset, const std::vector<Extent>& extents) {
  if (std::ranges::none_of(extents, &Extent::is_dynamic)) {
    Shape shape;
    for (const Extent& extent : extents) shape.push_back(extent.value());
    return unflatten(offset, shape);
  }
  const auto is_unit = [](const Extent& extent) { return extent.is_surely(1); };
  const std::size_t outermost = std::ranges::find_if_not(extents, is_unit) - extents.begin();
  Position position(extents.size());
  Index rest = offset;
  for (std::size_t axis = extents.size() - 1; axis > outermost; --axis) {
    position[axis] = rest % extents[axis];
    rest = rest / extents[axis];
  }
  // The remainder changes no value, but tells the range.
  position[outermost] = extents[outermost].is_dynamic() ? rest : rest % extents[outermost];
  return position;
}

}  // namespace adjoin::kernel
