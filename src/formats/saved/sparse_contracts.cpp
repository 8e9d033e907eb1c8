// The contracts of sparse matrices. Kernels trust a pattern, so each that does not plainly come
// from a check gets one. Such a check moves out of loops, and to `set_param` if it can.
#include <algorithm>
#include <limits>

#include "adjoin/ops.hpp"
#include "compiler/substitution.hpp"
#include "formats/saved/contracts.hpp"
#include "formats/saved/vocabulary.hpp"
#include "ir/graph.hpp"
#include "ops/primitives.hpp"
#include "sparse/patterns.hpp"

namespace adjoin::formats::saved {
namespace {

using sparse::kLargestExtent;
using std::int64_t;

/// The shape of an operand that is a batch of vectors of indices.
const Shape& index_shape(const Candidate& node, std::size_t operand) {
  const DType dtype = node.operands[operand].dtype();
  node.require(dtype == DType::I32 || dtype == DType::I64, "i32 or i64 indices");
  return node.shape(operand, 2);
}

/// The extents of two operands, `col_idx` and `row_ptr`.
struct PatternExtents {
  PatternExtents(const Candidate& node, std::size_t first)
      : count(index_shape(node, first)[0]),
        entries(index_shape(node, first)[1]),
        rows(index_shape(node, first + 1)[1] - 1) {
    node.require(rows >= 0 && node.operands[first + 1].extent(0) == count, "a sparse pattern");
  }

  int64_t count;
  int64_t entries;
  int64_t rows;
};

bool is_named(const Value& value, std::string_view name) {
  return ir::node_of(value).op == find_operation(name)->op;
}

/// Whether `value` is `origin`, or a conversion of it.
bool comes_from(const Value& value, const Value& origin) {
  return value.is(origin) || (ir::is(value, ops::kConvert) && ir::operand_of(value, 0).is(origin));
}

/// The dtype of the pattern is wide enough for it, so a conversion to that has changed nothing.
bool is_known_sound(const Value& col_idx, Value row_ptr, int64_t columns) {
  if (ir::is(row_ptr, ops::kConvert)) row_ptr = ir::operand_of(row_ptr, 0);
  if (is_named(row_ptr, "csr_check")) {
    return comes_from(col_idx, ir::operand_of(row_ptr, 0)) &&
           ir::node_of(row_ptr).attributes.integers("shape")[1] <= columns;
  }
  const ir::NodeId node = ir::ref_of(row_ptr).node;
  return is_named(row_ptr, "csr_transpose_pattern") && ir::ref_of(row_ptr).result == 1 &&
         ir::ref_of(col_idx) == ir::Ref{node, 0} &&
         ir::operand_of(row_ptr, 1).extent(1) - 1 <= columns;
}

/// Sees to it that a run has checked the pattern before the node uses it.
void guard(Candidate& node, std::size_t first, int64_t columns) {
  const PatternExtents pattern(node, first);
  const Shape shape = {pattern.rows, columns};
  sparse::require_shape(node.name, shape);
  const Value& col_idx = node.operands[first];
  Value& row_ptr = node.operands[first + 1];
  const DType dtype = row_ptr.dtype();
  node.require(col_idx.dtype() == dtype &&
                   promote(dtype, sparse::index_dtype(shape, pattern.entries)) == dtype,
               "indices of one dtype that is wide enough");
  if (is_known_sound(col_idx, row_ptr, columns)) return;
  row_ptr = astype(
      ir::apply(*find_operation("csr_check")->op, {col_idx, row_ptr}, {{"shape", shape}}), dtype);
}

/// The node's first operands are one pattern, or one for each member of the batch.
PatternExtents guard_for_batch(Candidate& node, int64_t batch, int64_t columns) {
  const PatternExtents pattern(node, 0);
  node.require(pattern.count == 1 || pattern.count == batch, "a pattern for the batch");
  guard(node, 0, columns);
  return pattern;
}

/// For a node that starts with a square pattern and its values.
PatternExtents guard_square(Candidate& node) {
  const int64_t batch = node.shape(2, 2)[0];
  const PatternExtents pattern = guard_for_batch(node, batch, PatternExtents(node, 0).rows);
  node.require(pattern.rows > 0, "a matrix that is not empty");
  node.require_type(2, {{batch, pattern.entries}, node.real_dtype(2)});
  return pattern;
}

}  // namespace

void check_pattern_check(Candidate& node) {
  const Shape& shape = node.attributes.integers("shape");
  sparse::require_shape(node.name, shape);
  node.require(PatternExtents(node, 0).rows == shape[0], "an offset for each row");
}

void check_transposition(Candidate& node) {
  guard(node, 0, node.integer("columns", 0, kLargestExtent));
  if (node.operands.size() == 2) return;
  node.require(node.operands.size() == 4, "one pattern or two");
  node.require(PatternExtents(node, 2).count == PatternExtents(node, 0).count,
               "patterns of one batch");
}

void check_triplets(Candidate& node) {
  sparse::require_shape(node.name, node.attributes.integers("shape"));
  node.require(index_shape(node, 0) == index_shape(node, 1), "as many rows as columns");
}

void check_expansion(Candidate& node) {
  node.integer("size", 0, kLargestExtent);
  const PatternExtents right(node, 2);
  node.require(PatternExtents(node, 0).count == right.count, "patterns of one batch");
  guard(node, 0, right.rows);
  // The right factor's columns are only copied.
  const bool is_narrow = node.operands[2].dtype() == DType::I32;
  guard(node, 2, is_narrow ? std::numeric_limits<std::int32_t>::max() - 1 : kLargestExtent);
}

void check_sparse_product(Candidate& node) {
  const Shape& x = node.shape(3, 3);
  const PatternExtents pattern = guard_for_batch(node, x[0], x[1]);
  node.require_type(2, {{x[0], pattern.entries}, node.real_dtype(3)});
}

void check_sparse_sample(Candidate& node) {
  const Shape& right = node.shape(3, 3);
  const PatternExtents pattern = guard_for_batch(node, right[0], right[1]);
  const DType dtype = node.operands[3].dtype();
  if (dtype != DType::I32 && dtype != DType::I64) node.real_dtype(3);
  node.require_type(2, {{right[0], pattern.rows, right[2]}, dtype});
}

void check_take(Candidate& node) {
  const Shape& values = node.shape(0, 2);
  const int64_t count = index_shape(node, 1)[0];
  node.require(count == 1 || count == values[0], "indices for the batch");
  // The operation clamps them too, but its derivative does not.
  node.operands[1] = clamped(node.operands[1], std::max<int64_t>(values[1] - 1, 0));
}

void check_sparse_factorization(Candidate& node) { guard_square(node); }

void check_sparse_solve(Candidate& node) {
  node.flag("is_transposed");
  const int64_t rows = guard_square(node).rows;
  const int64_t batch = node.operands[2].extent(0);
  node.require_type(3, {{batch, 2}, DType::U64});
  node.require_type(4, {{batch, rows, node.shape(4, 3)[2]}, node.real_dtype(4)});
}

void check_incomplete_factors(Candidate& node) {
  node.flag("is_cholesky");
  guard_square(node);
}

void check_substitution(Candidate& node) {
  using enum compiler::SubstitutionOperand;
  const auto at = [](compiler::SubstitutionOperand operand) {
    return static_cast<std::size_t>(operand);
  };
  const Shape& source = node.shape(at(Source), 3);
  const int64_t rows = source[1];
  const int64_t entries = node.shape(at(Columns), 2)[1];
  node.real_dtype(at(Source));
  node.require(rows > 0 && entries > 0, "factors that are not empty");
  const auto require_list = [&](std::size_t operand, int64_t length) {
    const Shape& shape = node.shape(operand, 2);
    node.require((shape[0] == 1 || shape[0] == source[0]) && shape[1] == length,
                 "factors that fit the right-hand side");
  };
  const auto clamp_list = [&](std::size_t operand, int64_t length, int64_t greatest) {
    index_shape(node, operand);
    require_list(operand, length);
    node.operands[operand] = clamped(node.operands[operand], greatest);
  };
  clamp_list(at(LevelBounds), 3, 2 * rows);
  clamp_list(at(Levels), (2 * rows) + 1, 2 * rows);
  clamp_list(at(Rows), 2 * rows, rows - 1);
  clamp_list(at(Starts), (2 * rows) + 1, entries);
  clamp_list(at(Columns), entries, rows - 1);
  require_list(at(Weights), entries);
  require_list(at(Scales), 2 * rows);
  node.real_dtype(at(Weights));
  node.real_dtype(at(Scales));
}

void check_jacobi_report(Candidate& node) {
  node.require_type(0, {{node.shape(0, 2)[0], 1}, DType::I64});
}

void check_solver_warning(Candidate& node) {
  const Shape& shape = node.operands[0].shape();
  node.require_type(0, {shape, DType::I32});
  node.require_type(1, {shape, DType::I64});
  node.require_type(2, {shape, node.real_dtype(2)});
}

}  // namespace adjoin::formats::saved
