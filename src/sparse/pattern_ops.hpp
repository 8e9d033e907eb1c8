// Operations on sparse patterns. They move out of loops, and to `set_param` if they can.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "adjoin/extension.hpp"
#include "sparse/patterns.hpp"

namespace adjoin::sparse {

/// Patterns that kernels may trust: `col_idx` [patterns, entries] and `row_ptr` [patterns, rows +
/// 1]. There is one pattern, or one for each member of a batch.
struct Structure {
  Value col_idx;
  Value row_ptr;
  int64_t columns = 0;

  int64_t rows() const { return row_ptr.extent(1) - 1; }
  int64_t entries() const { return col_idx.extent(1); }
};

/// The pattern of `a`, in `index_dtype`. Whatever uses its `row_ptr` runs after it was checked.
Structure checked(const CSR& a);

struct TransposedStructure {
  Structure structure;
  /// For each entry, that of the original: [patterns, entries].
  Value sources;
};

/// `expected` is empty, or the `col_idx` and `row_ptr` that the caller takes the result to have.
TransposedStructure transposed(const Structure& structure, const std::vector<Value>& expected = {});

/// The elements of `value`, if it is a constant of its graph or of one around that.
std::optional<Array> constant_of(const Value& value);

/// The batch rule of an operation all of whose operands and results start with a batch axis.
std::vector<Value> batch_all(const CustomCall& call, const std::vector<bool>& is_batched);

/// A kernel for one member of a batch, given views of its operands and results.
using MemberKernel = std::function<void(const KernelCall& member)>;

/// Member `index` of a batch, or the only one, without its batch axis.
Array member_of(const Array& batch, int64_t index);

/// An operation on integers that runs on the host, and whose operands and results start with a
/// batch axis. `infer` gives the results' types.
OpDefinition pattern_operation(std::string name, decltype(OpDefinition::infer) infer,
                               MemberKernel kernel);

}  // namespace adjoin::sparse
