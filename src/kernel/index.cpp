#include "kernel/index.hpp"

#include <algorithm>
#include <compare>
#include <numeric>
#include <utility>

#include "base/fail.hpp"

namespace adjoin::kernel {
namespace {

using Kind = Atom::Kind;

/// Joining nested quotients scales the numbers in them. Along a chain of reshapes and transposes
/// they would grow until they overflow, so past this the quotients stay nested.
constexpr int64_t kLargestScaled = int64_t{1} << 36;

std::strong_ordering compare(const Index& a, const Index& b);

std::strong_ordering compare(const Atom& a, const Atom& b) {
  if (&a == &b) return std::strong_ordering::equal;
  if (a.kind != b.kind) return a.kind <=> b.kind;
  if (a.number != b.number) return a.number <=> b.number;
  return compare(a.operand, b.operand);
}

std::strong_ordering compare(const Index& a, const Index& b) {
  if (a.constant() != b.constant()) return a.constant() <=> b.constant();
  if (a.summands().size() != b.summands().size()) {
    return a.summands().size() <=> b.summands().size();
  }
  for (std::size_t i = 0; i < a.summands().size(); ++i) {
    const Index::Summand& left = a.summands()[i];
    const Index::Summand& right = b.summands()[i];
    if (left.coefficient != right.coefficient) return left.coefficient <=> right.coefficient;
    if (const auto order = compare(*left.atom, *right.atom); std::is_neq(order)) return order;
  }
  return std::strong_ordering::equal;
}

/// The index's only atom, if the index is that atom itself and it is of this kind.
const Atom* sole_atom(const Index& index, Kind kind) {
  if (index.constant() != 0 || index.summands().size() != 1) return nullptr;
  const auto& [atom, coefficient] = index.summands().front();
  return coefficient == 1 && atom->kind == kind ? atom.get() : nullptr;
}

}  // namespace

struct IndexAlgebra {
  /// An index as `unit * high + low`.
  struct Digits {
    int64_t unit = 1;
    Index high;
    Index low;
  };

  static Index of(const Index::Summand& summand) {
    Index index;
    index.summands_.push_back(summand);
    return index;
  }

  static Index atom(Kind kind, int64_t number, Index operand, Range range) {
    if (range.low == range.high) return range.low;
    const int64_t size = 1 + operand.size();
    return of({std::make_shared<const Atom>(Atom{kind, number, std::move(operand), range, size})});
  }

  /// The sum with like atoms collected, and nothing else simplified.
  static Index collect(Index sum, const Index& b) {
    sum.constant_ += b.constant_;
    for (const Index::Summand& summand : b.summands_) {
      const auto place =
          std::find_if(sum.summands_.begin(), sum.summands_.end(), [&](const Index::Summand& own) {
            return std::is_gteq(compare(*own.atom, *summand.atom));
          });
      if (place == sum.summands_.end() || std::is_neq(compare(*place->atom, *summand.atom))) {
        sum.summands_.insert(place, summand);
      } else if ((place->coefficient += summand.coefficient) == 0) {
        sum.summands_.erase(place);
      }
    }
    return sum;
  }

  static bool contains(const Index& sum, const Index::Summand& summand) {
    return std::any_of(sum.summands_.begin(), sum.summands_.end(), [&](const Index::Summand& own) {
      return own.coefficient == summand.coefficient &&
             std::is_eq(compare(*own.atom, *summand.atom));
    });
  }

  /// Joins two neighbouring digits of one number, which is how a reshape undoes another:
  /// c (e / c) + e % c is e, and c ((a + e / c) % d) + e % c is (c a + e) % (c d).
  static std::optional<Index> join_digits(const Index& sum) {
    for (const Index::Summand& low : sum.summands_) {
      if (low.atom->kind != Kind::Remainder) continue;
      const Index& number = low.atom->operand;
      const int64_t base = low.atom->number;
      // Dividing is slow, and most sums have nothing that could be the higher digit.
      const auto may_be_high = [&](const Index::Summand& other) {
        return &other != &low && other.coefficient % (low.coefficient * base) == 0;
      };
      if (std::none_of(sum.summands_.begin(), sum.summands_.end(), may_be_high)) continue;
      const Index quotient = number / base;
      if (quotient.summands_.size() != 1) continue;
      const Index::Summand& digit = quotient.summands_.front();
      const int64_t weight = low.coefficient * base;
      const Index rest = collect(sum, of(low) * -1);
      if (contains(rest, {digit.atom, digit.coefficient * weight})) {
        return collect(rest, quotient * -weight) + (number * low.coefficient);
      }
      for (const Index::Summand& high : rest.summands_) {
        if (high.coefficient != weight || high.atom->kind != Kind::Remainder ||
            !contains(high.atom->operand, digit)) {
          continue;
        }
        const Index joined = collect(collect(high.atom->operand, quotient * -1) * base, number);
        const Index both = joined % (base * high.atom->number);
        const Index result = collect(collect(rest, of(high) * -1), both * low.coefficient);
        if (result.size() < sum.size()) return result + 0;
      }
    }
    return std::nullopt;
  }

  static Index add(Index a, const Index& b) {
    Index sum = collect(std::move(a), b);
    if (sum.summands_.size() < 2) return sum;
    std::optional<Index> joined = join_digits(sum);
    return joined ? *std::move(joined) : std::move(sum);
  }

  static Index scaled(Index index, int64_t factor) {
    if (factor == 0) return 0;
    index.constant_ *= factor;
    for (Index::Summand& summand : index.summands_) summand.coefficient *= factor;
    return index;
  }

  /// `high` takes the summands that are multiples of `unit`.
  static Digits multiples(const Index& index, int64_t unit) {
    Digits digits{unit, divide_down(index.constant_, unit),
                  index.constant_ - round_down(index.constant_, unit)};
    for (const auto& [atom, coefficient] : index.summands_) {
      if (coefficient % unit == 0) {
        digits.high.summands_.push_back({atom, coefficient / unit});
      } else {
        digits.low.summands_.push_back({atom, coefficient});
      }
    }
    return digits;
  }

  /// Digits whose `low` is in [0, unit), for the largest proper unit found that divides `number`.
  static std::optional<Digits> split(const Index& index, int64_t number) {
    SmallVector<int64_t, 8> magnitudes;
    magnitudes.push_back(0);
    for (const auto& summand : index.summands_) magnitudes.push_back(std::abs(summand.coefficient));
    std::sort(magnitudes.begin() + 1, magnitudes.end(), std::greater<>());
    int64_t unit = number;
    for (const int64_t magnitude : magnitudes) {
      unit = std::gcd(unit, magnitude);
      if (unit == 1) break;
      const Digits digits = multiples(index, unit);
      const Range range = digits.low.range();
      const int64_t carry = divide_down(range.low, unit);
      if (carry == divide_down(range.high, unit)) {
        return Digits{unit, collect(digits.high, carry), collect(digits.low, -carry * unit)};
      }
    }
    return std::nullopt;
  }

  static Index quotient(const Index& index, int64_t divisor) {
    if (divisor == 1) return index;
    if (const auto digits = split(index, divisor)) return digits->high / (divisor / digits->unit);
    const auto [unit, whole, rest] = multiples(index, divisor);
    for (const Index::Summand& summand : rest.summands_) {
      const Atom& inner = *summand.atom;
      if (inner.kind == Kind::Quotient && summand.coefficient == 1) {
        const Index others = collect(rest, of(summand) * -1);
        const Range reach = others.range();
        if (std::max({-reach.low, reach.high, divisor}) > kLargestScaled / inner.number) continue;
        return whole + (collect(others * inner.number, inner.operand) / (inner.number * divisor));
      }
    }
    if (const Atom* inner = sole_atom(rest, Kind::Remainder);
        inner != nullptr && inner->number % divisor == 0) {
      return whole + ((inner->operand / divisor) % (inner->number / divisor));
    }
    const Range range = rest.range();
    return whole + atom(Kind::Quotient, divisor, rest,
                        {divide_down(range.low, divisor), divide_down(range.high, divisor)});
  }

  static Index remainder(const Index& index, int64_t divisor) {
    if (divisor == 1) return 0;
    if (const auto digits = split(index, divisor)) {
      return collect((digits->high % (divisor / digits->unit)) * digits->unit, digits->low);
    }
    const Index rest = multiples(index, divisor).low;
    if (const Atom* inner = sole_atom(rest, Kind::Remainder);
        inner != nullptr && inner->number % divisor == 0) {
      return inner->operand % divisor;
    }
    return atom(Kind::Remainder, divisor, rest, {0, divisor - 1});
  }
};

Index Index::variable(int id, Range range) {
  return IndexAlgebra::atom(Kind::Variable, id, 0, range);
}

Range Index::range() const {
  Range range{constant_, constant_};
  for (const auto& [atom, coefficient] : summands_) {
    range.low += coefficient * (coefficient > 0 ? atom->range.low : atom->range.high);
    range.high += coefficient * (coefficient > 0 ? atom->range.high : atom->range.low);
  }
  return range;
}

int64_t Index::divisor() const {
  int64_t divisor = std::abs(constant_);
  for (const Summand& summand : summands_) divisor = std::gcd(divisor, summand.coefficient);
  return divisor;
}

int64_t Index::size() const {
  int64_t size = 0;
  for (const Summand& summand : summands_) size += summand.atom->size;
  return size;
}

std::optional<int64_t> Index::stride(int variable) const {
  int64_t stride = 0;
  for (const auto& [atom, coefficient] : summands_) {
    if (atom->kind == Kind::Variable) {
      if (atom->number == variable) stride = coefficient;
    } else if (atom->operand.depends_on(variable)) {
      return std::nullopt;
    }
  }
  return stride;
}

void Index::for_each_variable(const std::function<void(int id, Range range)>& visit) const {
  for (const Summand& summand : summands_) {
    const Atom& atom = *summand.atom;
    if (atom.kind == Kind::Variable) visit(static_cast<int>(atom.number), atom.range);
    atom.operand.for_each_variable(visit);
  }
}

Index Index::substitute(const std::function<Index(int id, Range range)>& replacement) const {
  const auto substituted = [&](const Atom& atom) {
    if (atom.kind == Kind::Variable) return replacement(static_cast<int>(atom.number), atom.range);
    const Index operand = atom.operand.substitute(replacement);
    if (atom.kind == Kind::Quotient) return operand / atom.number;
    return atom.kind == Kind::Remainder ? operand % atom.number : operand.confined(atom.number);
  };
  Index sum = constant_;
  for (const auto& [atom, coefficient] : summands_) {
    sum = IndexAlgebra::add(std::move(sum), IndexAlgebra::scaled(substituted(*atom), coefficient));
  }
  return sum;
}

Index Index::confined(int64_t extent) const {
  const Range own = range();
  if (own.low >= 0 && own.high < extent) return *this;
  if (own.high < 0 || own.low >= extent) return 0;
  if (const auto digits = IndexAlgebra::split(*this, extent)) {
    return (digits->high.confined(extent / digits->unit) * digits->unit) + digits->low;
  }
  return IndexAlgebra::atom(Kind::Confined, extent, *this,
                            {std::max<int64_t>(own.low, 0), std::min(own.high, extent - 1)});
}

std::pair<Index, int64_t> Index::bounds_test(int64_t extent) const {
  if (const auto digits = IndexAlgebra::split(*this, extent)) {
    return digits->high.bounds_test(extent / digits->unit);
  }
  return {*this, extent};
}

Index operator+(const Index& a, const Index& b) { return IndexAlgebra::add(a, b); }

Index operator-(const Index& a, const Index& b) { return a + (b * -1); }

Index operator*(const Index& a, int64_t factor) { return IndexAlgebra::scaled(a, factor); }

Index operator/(const Index& a, int64_t divisor) {
  ensure(divisor > 0, "an index's divisor is positive");
  return IndexAlgebra::quotient(a, divisor);
}

Index operator%(const Index& a, int64_t divisor) {
  ensure(divisor > 0, "an index's divisor is positive");
  return IndexAlgebra::remainder(a, divisor);
}

bool operator==(const Index& a, const Index& b) { return std::is_eq(compare(a, b)); }

Index flatten(std::span<const Index> position, std::span<const int64_t> shape) {
  Index offset;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    offset =
        IndexAlgebra::add(IndexAlgebra::scaled(std::move(offset), shape[axis]), position[axis]);
  }
  return offset;
}

Position unflatten(const Index& offset, std::span<const int64_t> shape) {
  Position position(shape.size());
  int64_t total = 1;
  for (const int64_t extent : shape) total *= extent;
  int64_t stride = 1;
  for (std::size_t axis = shape.size(); axis-- > 0; stride *= shape[axis]) {
    if (shape[axis] == 1) continue;
    const bool is_outermost = stride * shape[axis] == total;
    position[axis] = is_outermost ? offset / stride : (offset / stride) % shape[axis];
  }
  return position;
}

Position variables_over(std::span<const int64_t> shape) {
  Position position;
  position.reserve(shape.size());
  for (const int64_t extent : shape) {
    position.push_back(Index::variable(static_cast<int>(position.size()), {0, extent - 1}));
  }
  return position;
}

std::string to_string(const Index& index) {
  std::string text;
  for (const auto& [atom, coefficient] : index.summands()) {
    if (!text.empty()) text += " + ";
    if (coefficient != 1) text.append(std::to_string(coefficient)).append("*");
    if (atom->kind == Kind::Variable) {
      text.append("v").append(std::to_string(atom->number));
    } else {
      const char* name = atom->kind == Kind::Quotient    ? "quotient"
                         : atom->kind == Kind::Remainder ? "remainder"
                                                         : "confined";
      text += fmt::format("{}({}, {})", name, to_string(atom->operand), atom->number);
    }
  }
  if (text.empty()) return std::to_string(index.constant());
  if (index.constant() != 0) text.append(" + ").append(std::to_string(index.constant()));
  return text;
}

}  // namespace adjoin::kernel
