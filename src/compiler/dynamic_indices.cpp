#include "compiler/dynamic_indices.hpp"

#include <algorithm>

#include "ops/primitives.hpp"

namespace adjoin::compiler {
namespace {

using kernel::Atom;

/// A fixed coefficient multiplies the bound of a dynamic extent, and that must not overflow.
constexpr int64_t kLargestFixedNumber = int64_t{1} << 22;

// What a size stands for. Numbers that are equal by chance must stay apart, or the kernel would be
// another one for just that shape.
constexpr int kKindsOfMeaning = 4;
constexpr int kDivisorMeaning = 0;
int stride_meaning(int buffer) { return ((buffer + 1) * kKindsOfMeaning) + 1; }
int offset_meaning(int buffer) { return ((buffer + 1) * kKindsOfMeaning) + 2; }
int constant_meaning(int term) { return (term * kKindsOfMeaning) + 3; }

/// Of two spans, of which 0 is no limit.
int64_t narrower(int64_t a, int64_t b) { return a == 0 || b == 0 ? a + b : std::min(a, b); }

/// The span of an axis that walks a buffer with this stride.
int64_t span_along(int64_t stride, int64_t extent, int64_t buffer_span) {
  stride = std::abs(stride);
  if (buffer_span == 0 || extent == 1 || stride * extent <= buffer_span) return 0;
  return std::max<int64_t>(buffer_span / stride, 1);
}

/// Whether the summands that depend on `axis` reach beyond `span`.
bool leaves_span(const Index& index, int axis, int64_t span) {
  int64_t reach = 0;
  for (const auto& [atom, coefficient] : index.summands()) {
    if (atom->operand.depends_on(axis)) reach += std::abs(coefficient) * atom->range.high;
  }
  return span > 0 && reach >= span;
}

int64_t span_of_axis(const Fusion& fusion, int axis) {
  int64_t span = 0;
  bool leaves = false;
  const auto note = [&](const Index& index, int64_t buffer) {
    const int64_t buffer_span = fusion.buffers[buffer].fixed_span;
    if (const std::optional<int64_t> stride = index.stride(axis)) {
      span = narrower(span, span_along(*stride, fusion.region.extents[axis], buffer_span));
    } else {
      leaves = leaves || leaves_span(index, axis, buffer_span);
    }
  };
  for (const Term& term : fusion.region.terms) {
    if (term.kind == Term::Kind::Load) note(term.index, term.number);
  }
  for (const Store& store : fusion.region.stores) note(store.index, store.buffer);
  return span == 0 && leaves ? 1 : span;
}

}  // namespace

std::optional<Fusion> with_dynamic_axes(const Fusion& fusion) {
  const auto is_dynamic = [](const kernel::Buffer& buffer) { return buffer.fixed_span > 0; };
  const auto is_too_large = [](const kernel::Buffer& buffer) {
    return buffer.elements >= kernel::kMostDynamicElements ||
           buffer.fixed_span > kLargestFixedNumber;
  };
  const auto strides_too_far = [&](const StridedView& view) {
    const auto is_far = [](int64_t stride) { return std::abs(stride) > kLargestFixedNumber; };
    return !is_dynamic(fusion.buffers[view.buffer]) && std::ranges::any_of(view.strides, is_far);
  };
  if (fusion.region.extents.empty() || std::ranges::none_of(fusion.buffers, is_dynamic) ||
      std::ranges::any_of(fusion.buffers, is_too_large) ||
      std::ranges::any_of(fusion.operands, strides_too_far) ||
      element_count(fusion.region.extents) >= kernel::kMostDynamicElements) {
    return std::nullopt;
  }
  Fusion result = fusion;
  for (int axis = 0; axis < std::ssize(fusion.region.extents); ++axis) {
    result.region.fixed_spans.push_back(span_of_axis(fusion, axis));
  }
  return result;
}

int64_t DynamicIndices::span_of(const Atom& atom) const {
  if (atom.kind == Atom::Kind::Variable) {
    return atom.number < std::ssize(region_.fixed_spans) ? region_.fixed_spans[atom.number] : 0;
  }
  const int64_t span = span_of(atom.operand);
  if (span == 0 || atom.kind == Atom::Kind::Confined) return span;
  if (atom.kind == Atom::Kind::Quotient) return std::max<int64_t>(span / atom.number, 1);
  return atom.number <= span ? 0 : span;
}

int64_t DynamicIndices::span_of(const Index& index) const {
  int64_t span = 0;
  for (const auto& [atom, coefficient] : index.summands()) {
    span = narrower(span, std::abs(coefficient) * span_of(*atom));
  }
  return std::min(span, kLargestFixedNumber);
}

bool DynamicIndices::grows(const Index& index, int buffer) const {
  return is_dynamic() && (builder_.buffer(buffer).fixed_span > 0 || span_of(index) > 0);
}

Extent DynamicIndices::number(int64_t value, int64_t span, int meaning) const {
  return span > 0 && std::abs(value) > span ? Extent::dynamic(builder_, value, meaning) : value;
}

Extent DynamicIndices::extent(int axis) const {
  const int64_t value = region_.extents[axis];
  return is_dynamic() && region_.fixed_spans[axis] > 0 ? Extent::dynamic(builder_, value) : value;
}

std::vector<Extent> DynamicIndices::extents(int end) const {
  std::vector<Extent> result;
  result.reserve(end);
  for (int axis = 0; axis < end; ++axis) result.push_back(extent(axis));
  return result;
}

Extent DynamicIndices::extent(const StridedView& view, int axis) const {
  const int64_t value = view.type.shape[axis];
  const int64_t span = is_dynamic() ? builder_.buffer(view.buffer).fixed_span : 0;
  return span_along(view.strides[axis], value, span) > 0 ? Extent::dynamic(builder_, value) : value;
}

Index DynamicIndices::resolve(const Atom& atom, const Variables& variables) const {
  if (atom.kind == Atom::Kind::Variable)
    return variables(static_cast<int>(atom.number), atom.range);
  const Index operand = resolve(atom.operand, -1, variables);
  const Extent limit = number(atom.number, span_of(atom.operand), kDivisorMeaning);
  if (atom.kind == Atom::Kind::Quotient) return operand / limit;
  return atom.kind == Atom::Kind::Remainder ? operand % limit : confined(builder_, operand, limit);
}

Index DynamicIndices::resolve(const Index& index, int buffer, const Variables& variables) const {
  if (!is_dynamic()) return index.substitute(variables);
  const int64_t span =
      narrower(span_of(index), buffer < 0 ? 0 : builder_.buffer(buffer).fixed_span);
  // An offset of one span is already a step along a dynamic axis, as the end of a reversal is.
  const bool moves = span > 0 && std::abs(index.constant()) >= span;
  Index sum = moves ? Extent::dynamic(builder_, index.constant(), offset_meaning(buffer)).index()
                    : index.constant();
  for (const auto& [atom, coefficient] : index.summands()) {
    sum = sum + (resolve(*atom, variables) * number(coefficient, span, stride_meaning(buffer)));
  }
  return sum;
}

kernel::Expr DynamicIndices::inside(const Index& index, int64_t extent,
                                    const Variables& variables) const {
  const bool varies = extent > 0 && span_of(index) > 0;
  return kernel::inside(builder_, resolve(index, -1, variables),
                        varies ? Extent::dynamic(builder_, extent) : extent);
}

Index DynamicIndices::at(const StridedView& view, const Position& position) const {
  if (!is_dynamic()) return view.at(position);
  const int64_t span = builder_.buffer(view.buffer).fixed_span;
  Index sum = number(view.offset, span, offset_meaning(view.buffer)).index();
  for (std::size_t axis = 0; axis < view.strides.size(); ++axis) {
    if (view.strides[axis] == 0) continue;
    sum = sum + (position[axis] * number(view.strides[axis], span, stride_meaning(view.buffer)));
  }
  return sum;
}

kernel::Expr DynamicIndices::constant_operand(const Term& term, std::size_t position) const {
  if (!is_dynamic()) return {};
  const Term& operand = region_.terms[term.operands[position]];
  if (operand.kind != Term::Kind::Constant) return {};
  // Other operations have cheaper forms for a known operand.
  const bool is_sum_or_product =
      term.op == &ops::kAdd || term.op == &ops::kSubtract || term.op == &ops::kMultiply;
  const bool is_float = operand.dtype == DType::F32 || operand.dtype == DType::F64;
  const bool is_index = operand.dtype == DType::I32 || operand.dtype == DType::I64;
  const bool is_bound = term.op == &ops::kCheckIndex || term.op == &ops::kMinimum;
  if (is_float ? !is_sum_or_product && term.op != &ops::kDivide
               : !is_index || (!is_sum_or_product && !is_bound)) {
    return {};
  }
  return builder_.size(operand.dtype, operand.number, constant_meaning(term.operands[position]));
}

}  // namespace adjoin::compiler
