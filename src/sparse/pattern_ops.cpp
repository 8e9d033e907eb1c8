#include "sparse/pattern_ops.hpp"

#include <algorithm>
#include <utility>

#include "adjoin/arrays.hpp"
#include "adjoin/ops.hpp"
#include "base/fail.hpp"
#include "ir/graph.hpp"
#include "ir/open_subgraph.hpp"
#include "ops/batching.hpp"
#include "ops/wide.hpp"
#include "sparse/operations.hpp"

namespace adjoin::sparse {
namespace {

using Values = std::vector<Value>;
using Types = std::vector<TensorType>;
using TypeSpan = std::span<const TensorType>;

// The check: (col_idx, row_ptr) to row_ptr in `index_dtype`. The attribute `shape` is the matrix's.

/// Operands: the members of Findings. Result: a flag, which is true if the run goes on.
const CustomOp& report_op() {
  static const CustomOp op(pattern_operation(
      "csr_report",
      [](TypeSpan operands, const Attributes&) -> Types {
        return {{operands[0].shape, DType::Bool}};
      },
      [](const KernelCall& call) {
        const auto item = [&](std::size_t i) { return call.operands[i].item<int64_t>(); };
        report({item(0), item(1), item(2), item(3), item(4)}, call.attributes.integers("shape"),
               call.attributes.integer("entries"));
        call.results[0].mutable_span<bool>()[0] = true;
      }));
  return op;
}

/// For each row of `flags`: the position of the first that is set, or else their number.
Value first_set(const Value& flags) {
  const int64_t count = flags.extent(1);
  const Value positions = where(flags, arange(flags.graph(), count), count);
  return min(pad(positions, {{0, 0}, {0, 1}}, count), {.axes = Axes{1}, .keepdims = true});
}

/// A GPU examines the pattern itself, and sends the host only what it found.
Values check_on_device(const CustomCall& call) {
  const Shape& shape = call.attributes.integers("shape");
  const Value columns = astype(call.operands[0], DType::I64);
  const Value offsets = astype(call.operands[1], DType::I64);
  const Value ends = slice(offsets, {{}, {.start = 1}});
  const Value stray = first_set(logical_or(columns < 0, columns >= shape[1]));
  const Values findings = {
      slice(offsets, {{}, {.stop = 1}}), slice(offsets, {{}, {.start = -1}}),
      first_set(ends < slice(offsets, {{}, {.stop = -1}})),
      sum(ends <= stray, {.axes = Axes{1}, .keepdims = true}),
      take_along_axis(pad(columns, {{0, 0}, {0, 1}}), stray, 1, IndexMode::Clamp)};
  const Value is_sound =
      report_op()(findings, {{"shape", shape}, {"entries", columns.extent(1)}})[0];
  return {astype(where(is_sound, call.operands[1], 0), index_dtype(shape, columns.extent(1)))};
}

void check_on_host(const KernelCall& call) {
  const Shape& shape = call.attributes.integers("shape");
  const Pattern pattern{call.operands[0], call.operands[1]};
  check_pattern(pattern.col_idx, pattern.row_ptr, shape);
  Array& result = call.results[0];
  if (result.dtype() == pattern.row_ptr.dtype()) {
    std::copy_n(static_cast<const std::byte*>(pattern.row_ptr.data()), result.size_bytes(),
                static_cast<std::byte*>(result.data()));
  } else {
    ops::narrow(ops::widen<int64_t>(pattern.row_ptr), result);
  }
}

const CustomOp& check_op() {
  static const CustomOp op([] {
    const auto infer = [](TypeSpan operands, const Attributes& attributes) -> Types {
      return {{operands[1].shape, index_dtype(attributes.integers("shape"), operands[0].shape[1])}};
    };
    OpDefinition definition = pattern_operation("csr_check", infer, check_on_host);
    definition.decompose = check_on_device;
    definition.may_run_on_host = false;
    return definition;
  }());
  return op;
}

// The transposition: (col_idx, row_ptr, perhaps the expected two) to (col_idx, row_ptr, sources).

void require_same(const Rows& actual, const Rows& expected) {
  if (actual == expected) return;
  const auto entry =
      std::ranges::mismatch(actual.col_idx, expected.col_idx).in1 - actual.col_idx.begin();
  const auto offset = std::min(std::ranges::mismatch(actual.row_ptr, expected.row_ptr).in1,
                               std::ranges::upper_bound(actual.row_ptr, entry));
  fail<IndexError>(
      "transpose_values: expected the pattern that csr_transpose_pattern gives, but row {} differs",
      std::max<int64_t>(offset - actual.row_ptr.begin() - 1, 0));
}

void transpose_on_host(const KernelCall& call) {
  const Transposition result =
      transposed(Rows({call.operands[0], call.operands[1]}), call.attributes.integer("columns"));
  if (call.operands.size() > 2) {
    require_same(result.pattern, Rows({call.operands[2], call.operands[3]}));
  }
  ops::narrow(result.pattern.col_idx, call.results[0]);
  ops::narrow(result.pattern.row_ptr, call.results[1]);
  ops::narrow(result.sources, call.results[2]);
}

Types infer_transposition(TypeSpan operands, const Attributes& attributes) {
  const int64_t patterns = operands[0].shape[0];
  const int64_t entries = operands[0].shape[1];
  const int64_t columns = attributes.integer("columns");
  const DType dtype = index_dtype({operands[1].shape[1] - 1, columns}, entries);
  return {
      {{patterns, entries}, dtype}, {{patterns, columns + 1}, dtype}, {{patterns, entries}, dtype}};
}

const CustomOp& transposition_op() {
  static const CustomOp op(
      pattern_operation("csr_transpose_pattern", infer_transposition, transpose_on_host));
  return op;
}

}  // namespace

Structure checked(const CSR& a) {
  const Value col_idx = expand_dims(a.col_idx(), 0);
  const Value row_ptr =
      check_op()({col_idx, expand_dims(a.row_ptr(), 0)}, {{"shape", a.shape()}})[0];
  return {astype(col_idx, row_ptr.dtype()), row_ptr, a.columns()};
}

TransposedStructure transposed(const Structure& structure, const Values& expected) {
  Values operands = {structure.col_idx, structure.row_ptr};
  for (const Value& vector : expected) operands.push_back(expand_dims(vector, 0));
  const Values results = transposition_op()(operands, {{"columns", structure.columns}});
  return {{results[0], results[1], structure.rows()}, results[2]};
}

std::optional<Array> constant_of(const Value& value) {
  const ir::Node& node = ir::node_of(ir::origin_of(value));
  if (node.op != &ir::kConstant) return std::nullopt;
  return node.attributes.array("value");
}

Values batch_all(const CustomCall& call, const std::vector<bool>& is_batched) {
  const Value& example = call.operands[std::ranges::find(is_batched, true) - is_batched.begin()];
  const int64_t size = example.extent(0);
  int64_t members = 1;
  Values operands = call.operands;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (!is_batched[i]) operands[i] = ops::repeat_for_batch(operands[i], size);
    members = std::max(members, operands[i].extent(1));
  }
  for (Value& operand : operands) {
    Shape shape = operand.shape();
    shape[1] = members;
    operand = ops::with_axes_merged(broadcast_to(operand, shape), 0);
  }
  Values results = call.op(operands, call.attributes);
  for (Value& result : results) {
    Shape shape = result.shape();
    shape[0] = members;
    result = reshape(result, ops::prepend(size, shape));
  }
  return results;
}

Array member_of(const Array& batch, int64_t index) {
  TensorType type{Shape(batch.shape().begin() + 1, batch.shape().end()), batch.dtype()};
  const int64_t offset = batch.shape()[0] == 1 ? 0 : index * size_bytes(type);
  return Array::borrow(std::move(type), static_cast<std::byte*>(batch.data()) + offset);
}

OpDefinition pattern_operation(std::string name, decltype(OpDefinition::infer) infer,
                               MemberKernel kernel) {
  const auto for_members = [kernel = std::move(kernel)](const CpuCall& call) {
    for (int64_t index = 0; index < call.results[0].shape()[0]; ++index) {
      std::vector<Array> operands;
      std::vector<Array> results;
      for (const Array& operand : call.operands) operands.push_back(member_of(operand, index));
      for (const Array& result : call.results) results.push_back(member_of(result, index));
      kernel({operands, results, call.attributes});
    }
  };
  return {.name = std::move(name),
          .infer = std::move(infer),
          .batch = batch_all,
          .cpu = for_members,
          .may_run_on_host = true,
          .may_run_early = true};
}

std::vector<CustomOp> pattern_operations() { return {check_op(), transposition_op()}; }

}  // namespace adjoin::sparse
