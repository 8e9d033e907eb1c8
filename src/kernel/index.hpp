// Symbolic index arithmetic. Views compose by substituting into an Index, and its ranges let
// divisions and bounds checks cancel, which is what lets fused loads stay contiguous.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "adjoin/shape.hpp"
#include "base/integers.hpp"
#include "base/small_vector.hpp"

namespace adjoin::kernel {

/// The least and the greatest value that an integer can take.
struct Range {
  int64_t low = 0;
  int64_t high = 0;

  bool operator==(const Range&) const = default;
};

struct Atom;

/// A constant plus a sum of multiples of atoms, kept in a canonical form: equal forms mean equal
/// values. Division rounds down, and divisors are positive.
class Index {
 public:
  struct Summand {
    std::shared_ptr<const Atom> atom;
    int64_t coefficient = 1;
  };

  Index(int64_t constant = 0) : constant_(constant) {}
  /// An unknown integer. What `id` refers to is up to the index's owner.
  static Index variable(int id, Range range);

  int64_t constant() const { return constant_; }
  std::span<const Summand> summands() const { return {summands_.begin(), summands_.size()}; }
  bool is_constant() const { return summands_.empty(); }
  Range range() const;
  /// A number that divides every value of the index; 0 if the index is 0.
  int64_t divisor() const;
  /// How many atoms it takes to write the index out.
  int64_t size() const;

  /// The change for a step of the variable: 0 if it is absent, nothing if it is inside a quotient,
  /// a remainder or a confinement.
  std::optional<int64_t> stride(int variable) const;
  bool depends_on(int variable) const { return stride(variable) != 0; }
  void for_each_variable(const std::function<void(int id, Range range)>& visit) const;
  /// The index with each variable replaced, and simplified again.
  Index substitute(const std::function<Index(int id, Range range)>& replacement) const;

  /// The index itself where it is in [0, extent), and elsewhere some number in that range: an
  /// address that is safe to read, for a value that is not used.
  Index confined(int64_t extent) const;
  /// An index and an extent, as simple as possible, that are in range exactly when these are.
  std::pair<Index, int64_t> bounds_test(int64_t extent) const;

  friend Index operator+(const Index& a, const Index& b);
  friend Index operator-(const Index& a, const Index& b);
  friend Index operator*(const Index& a, int64_t factor);
  friend Index operator/(const Index& a, int64_t divisor);
  friend Index operator%(const Index& a, int64_t divisor);
  friend bool operator==(const Index& a, const Index& b);

 private:
  friend struct IndexAlgebra;

  int64_t constant_ = 0;
  SmallVector<Summand, 3> summands_;
};

/// The part of an index that is not linear.
struct Atom {
  enum class Kind : std::uint8_t { Variable, Quotient, Remainder, Confined };

  Kind kind = Kind::Variable;
  /// A variable's id, a divisor, or the extent that confines.
  int64_t number = 0;
  Index operand;
  Range range;
  int64_t size = 1;
};

/// An index for each axis of a tensor.
using Position = std::vector<Index>;

/// The row-major offset of `position` in a tensor of `shape`.
Index flatten(std::span<const Index> position, std::span<const int64_t> shape);
/// The inverse of `flatten`, for an offset that is within the tensor.
Position unflatten(const Index& offset, std::span<const int64_t> shape);
/// Variables 0, 1, ... that range over `shape`.
Position variables_over(std::span<const int64_t> shape);

std::string to_string(const Index& index);

}  // namespace adjoin::kernel
