#include "compiler/passes/keep_blocks.hpp"

#include <algorithm>
#include <optional>

#include "adjoin/ops.hpp"
#include "compiler/passes/inspect.hpp"
#include "compiler/reads.hpp"
#include "ir/rewrite.hpp"
#include "ops/blocks.hpp"
#include "ops/operands.hpp"
#include "ops/primitives.hpp"
#include "ops/quantized_product.hpp"

namespace adjoin::compiler {
namespace {

using Values = std::vector<Value>;

/// The operand and the attribute of a `dequantize`.
struct Blocks {
  Value bytes;
  DType format = DType::Q8_0;

  int64_t bytes_for(int64_t elements) const {
    return elements / block_size(format) * size_bytes(format);
  }
  bool is_whole(int64_t elements) const { return elements % block_size(format) == 0; }
};

/// The blocks that `value` is decoded from, if it is so but for reshapes that split no block.
std::optional<Blocks> blocks_of(const Value& value) {
  const Value decoded = without_reshapes(value);
  if (!ir::is(decoded, ops::kDequantize) || value.rank() == 0) return std::nullopt;
  Blocks blocks{ir::operand_of(decoded, 0), ir::node_of(decoded).attributes.dtype("format")};
  Shape shape = value.shape();
  if (!blocks.is_whole(shape.back())) return std::nullopt;
  shape.back() = blocks.bytes_for(shape.back());
  blocks.bytes = reshape(blocks.bytes, shape);
  return blocks;
}

/// A value as a strided view of one that is no view.
struct Layout {
  Value base;
  StridedView view;
};

std::optional<Layout> layout_of(const Value& value) {
  const Value base = Viewed(value).base();
  const Graph graph = value.graph();
  Read read{ir::ref_of(value), kernel::variables_over(value.shape())};
  while (read.operand != ir::ref_of(base)) {
    read = reads_of(graph, ir::node_at(graph, read.operand.node), read.position).front();
  }
  const auto view = as_strided(kernel::flatten(read.position, base.shape()), value.type());
  return view ? std::optional(Layout{base, *view}) : std::nullopt;
}

/// The blocks of [batch..., rows, depth], as [rows, bytes], if the batch shares one matrix and that
/// is a window of whole blocks in a decoded one.
std::optional<Blocks> matrix_of_blocks(const Value& matrices) {
  if (!ir::is(Viewed(matrices).base(), ops::kDequantize)) return std::nullopt;
  const std::optional<Layout> layout = layout_of(matrices);
  if (!layout) return std::nullopt;
  const auto& [base, view] = *layout;
  const int64_t rows = matrices.extent(-2);
  const int64_t depth = matrices.extent(-1);
  const int64_t pitch = rows == 1 ? base.size() : view.strides.end()[-2];
  const bool is_shared = std::all_of(view.strides.begin(), view.strides.end() - 2,
                                     [](int64_t stride) { return stride == 0; });
  if (!is_shared || view.strides.back() != 1 || pitch < depth || base.size() % pitch != 0) {
    return std::nullopt;
  }
  std::optional<Blocks> blocks = blocks_of(reshape(base, {base.size() / pitch, pitch}));
  const int64_t row = view.offset / pitch;
  const int64_t first = view.offset % pitch;
  if (!blocks || !blocks->is_whole(first) || !blocks->is_whole(depth) || first + depth > pitch) {
    return std::nullopt;
  }
  blocks->bytes =
      slice(blocks->bytes,
            {{row, row + rows}, {blocks->bytes_for(first), blocks->bytes_for(first + depth)}});
  return blocks;
}

/// The `round_to_int8` that `rows` is a view of, if the view keeps its spans as they are.
std::optional<Value> rounding_of(const Value& rows) {
  if (!ir::is(Viewed(rows).base(), ops::kRoundToInt8)) return std::nullopt;
  const std::optional<Layout> layout = layout_of(rows);
  if (!layout) return std::nullopt;
  const auto is_whole = [](int64_t elements) { return elements % ops::kSpan == 0; };
  const std::vector<int64_t>& strides = layout->view.strides;
  const bool keeps_spans = strides.back() == 1 && is_whole(layout->view.offset) &&
                           std::all_of(strides.begin(), strides.end() - 1, is_whole);
  return keeps_spans ? std::optional(layout->base) : std::nullopt;
}

/// `op` of `operands`, with all leading axes of the first as the rows of one matrix.
Value of_all_rows(const ir::OpDef& op, Values operands, DType format) {
  Shape shape = operands[0].shape();
  operands[0] = reshape(operands[0], {operands[0].size() / shape.back(), shape.back()});
  const Value product = ir::apply(op, operands, {{"format", format}});
  shape.back() = product.extent(1);
  return reshape(product, shape);
}

/// [batch..., m, k] times the transpose of the matrix.
Value times_transpose(const Value& rows, const Blocks& matrix) {
  const std::optional<Value> rounded = rounding_of(rows);
  if (!rounded) return of_all_rows(ops::kQuantizedDot, {rows, matrix.bytes}, matrix.format);
  Values operands = {Viewed(rows).of(ir::operand_of(*rounded, 0)), matrix.bytes};
  if (ir::node_of(*rounded).operands.size() > 1) operands.push_back(ir::operand_of(*rounded, 1));
  return of_all_rows(ops::kInt8Dot, operands, matrix.format);
}

/// No value unless `right` is a quantised matrix, or the transpose of one.
Value times_blocks(const Value& left, const Value& right) {
  if (const std::optional<Blocks> matrix = matrix_of_blocks(matrix_transpose(right))) {
    return times_transpose(left, *matrix);
  }
  const std::optional<Blocks> matrix = matrix_of_blocks(right);
  return matrix ? of_all_rows(ops::kQuantizedDotBack, {left, matrix->bytes}, matrix->format)
                : Value();
}

Value product_of_blocks(const Value& left, const Value& right) {
  if (Value product = times_blocks(left, right)) return product;
  const Value turned = times_blocks(matrix_transpose(right), matrix_transpose(left));
  return turned ? matrix_transpose(turned) : Value();
}

/// A gather or a concat, whose first `count` operands are the tensors that it takes rows from.
Value assembled_from_blocks(const ir::Call& call, std::size_t count) {
  if (call.attributes.integer("axis") + 1 == call.operands[0].rank()) return {};
  Values operands(call.operands.begin(), call.operands.end());
  std::optional<DType> format;
  for (std::size_t i = 0; i < count; ++i) {
    const std::optional<Blocks> blocks = blocks_of(operands[i]);
    if (!blocks || blocks->format != format.value_or(blocks->format)) return {};
    operands[i] = blocks->bytes;
    format = blocks->format;
  }
  return ops::dequantize_bytes(ir::apply(call.op, operands, call.attributes), format.value());
}

Value on_blocks(const ir::Call& call) {
  if (std::ranges::count(call.operands, 0, &Value::size) > 0) return {};
  if (&call.op == &ops::kDot) return product_of_blocks(call.operands[0], call.operands[1]);
  if (&call.op == &ops::kGather) return assembled_from_blocks(call, 1);
  if (&call.op == &ops::kConcat) return assembled_from_blocks(call, call.operands.size());
  return {};
}

bool has_live_node(const Graph& graph, bool (*is_wanted)(const ir::Node&)) {
  const std::vector<bool> is_live = ir::live_nodes(graph);
  for (ir::NodeId id = 0; id < is_live.size(); ++id) {
    if (is_live[id] && is_wanted(ir::node_at(graph, id))) return true;
  }
  return false;
}

bool is_quantized_value(const ir::Node& node) {
  return std::ranges::any_of(node.results, is_quantized, &TensorType::dtype);
}

/// A checkpoint, say, which may hide a product from its weight.
bool stands_for_body(const ir::Node& node) {
  return node.op->family == ir::Family::Opaque && node.op->decompose != nullptr;
}

}  // namespace

Graph keep_blocks(const Graph& graph) {
  if (!has_live_node(graph, is_quantized_value)) return graph;
  Graph current = graph;
  while (has_live_node(current, stands_for_body)) {
    current = ir::rewrite(current, [&](const Graph&, ir::NodeId id, const ir::Call& call) {
      return stands_for_body(ir::node_at(current, id)) ? call.op.decompose(call)
                                                       : ir::Replacement();
    });
  }
  return ir::rewrite(current, [](const Graph&, ir::NodeId, const ir::Call& call) {
    const Value result = on_blocks(call);
    return result ? Values{result} : ir::Replacement();
  });
}

}  // namespace adjoin::compiler
