#include "compiler/block_panels.hpp"

#include <map>
#include <utility>

#include "adjoin/elementwise.hpp"
#include "adjoin/ops.hpp"
#include "compiler/elementwise.hpp"
#include "ir/rewrite.hpp"
#include "ir/search.hpp"
#include "ops/blocks.hpp"
#include "ops/operands.hpp"
#include "ops/primitives.hpp"
#include "ops/quantized_product.hpp"

namespace adjoin::compiler {
namespace {

using kernel::Expr;

constexpr std::uint32_t kEachByte = 0x01010101;

std::vector<TensorType> infer_panel_dot(const ir::OpDef& /*op*/,
                                        std::span<const TensorType> operands,
                                        const ir::Attributes& attributes) {
  return {{{operands[0].shape[0], attributes.integer("columns")}, DType::F32}};
}

/// The words and the halves.
std::vector<Value> packed(Value bytes, const BlockFormat& format, int64_t lanes) {
  const int64_t padding = round_up(bytes.extent(0), lanes) - bytes.extent(0);
  if (padding > 0) bytes = pad(bytes, {{0, padding}, {0, 0}});
  const Shape shape = {bytes.extent(0) / lanes, lanes, bytes.extent(1) / format.bytes(),
                       format.bytes()};
  const auto part = [&](int64_t first, int64_t count, DType dtype) {
    const Slice range{first, first + (count * size_bytes(dtype))};
    const Value joined =
        ops::joined_bytes(ops::slice_along(reshape(bytes, shape), 3, range), dtype);
    return permute_dims(joined, {0, 2, 3, 1});
  };
  return barrier({part(format.first_word_byte(), format.words(), DType::U32),
                  bitcast(part(format.scale_byte, format.halves(), DType::U16), DType::F16)});
}

/// The inverse of `ops::joined_bytes`.
Value split_bytes(const Value& numbers) {
  const Value places = arange(numbers.graph(), size_bytes(numbers.dtype()), DType::U32);
  const Value shifted =
      bitwise_right_shift(expand_dims(astype(numbers, DType::U32), -1), places * 8);
  Shape shape = numbers.shape();
  shape.back() *= places.size();
  return reshape(astype(shifted & 0xFF, DType::U8), shape);
}

/// What `gather` takes from the rows of a matrix of bytes, taken from its panels.
Value gathered_from(const std::vector<Value>& panels, const BlockFormat& format,
                    const ir::Call& gather) {
  const auto rows_of = [&](const Value& part) {
    const Value rows =
        reshape(permute_dims(part, {0, 3, 1, 2}), {-1, part.extent(1), part.extent(2)});
    const Value unpadded = ops::slice_along(rows, 0, {0, gather.operands[0].extent(0)});
    return ir::apply(ops::kGather, {unpadded, gather.operands[1]}, gather.attributes);
  };
  const Value words = split_bytes(rows_of(panels[0]));
  const Value halves = split_bytes(bitcast(rows_of(panels[1]), DType::U16));
  const Value blocks =
      format.scale_byte == 0 ? concat({halves, words}, -1) : concat({words, halves}, -1);
  Shape shape = gather.operands[1].shape();
  shape.push_back(gather.operands[0].extent(1));
  return reshape(blocks, shape);
}

bool takes_blocks(const ir::OpDef* op) {
  return ops::is_quantized_product(op) || op == &ops::kQuantizedDotBack;
}

/// How a product's matrix of bytes is packed.
struct Packing {
  ir::NodeId node = 0;
  std::uint32_t result = 0;
  DType format = DType::Q8_0;
  int64_t lanes = 0;

  auto operator<=>(const Packing&) const = default;
};

/// By product.
std::map<ir::NodeId, Packing> packings_of(
    const Graph& graph, const std::function<int64_t(const ir::Call&)>& lanes_for) {
  std::map<ir::NodeId, Packing> packings;
  const std::vector<bool> is_live = ir::live_nodes(graph);
  for (ir::NodeId id = 0; id < is_live.size(); ++id) {
    const ir::Node& node = ir::node_at(graph, id);
    if (!is_live[id] || !takes_blocks(node.op)) continue;
    std::vector<Value> operands;
    for (const ir::Ref operand : node.operands) operands.push_back(ir::value_at(graph, operand));
    packings[id] = {node.operands[1].node, node.operands[1].result, node.attributes.dtype("format"),
                    lanes_for({*node.op, operands, node.attributes})};
  }
  return packings;
}

std::uint32_t ones(int width) { return (1U << width) - 1; }

/// The low byte of `bits`, whose other bytes are 0, as the f32 that it stands for.
Expr as_number(const PackedIntegers& packed, Expr bits) {
  Expr number = bitcast(bits, DType::I32);
  if (packed.is_signed) number = (number << 24) >> 24;
  return convert(packed.zero == 0 ? number : number - packed.zero, DType::F32);
}

}  // namespace

const ir::OpDef kPanelDot{.name = "quantized_dot",
                          .infer = infer_panel_dot,
                          .precision_class = ir::PrecisionClass::Product};

const ir::OpDef kPanelDotBack{.name = "quantized_dot_back",
                              .infer = infer_panel_dot,
                              .precision_class = ir::PrecisionClass::Product};

bool has_quantized_products(const Graph& graph) {
  return ir::has_node(graph, [](const ir::Node& node) { return takes_blocks(node.op); });
}

Graph pack_quantized_products(const Graph& graph,
                              const std::function<int64_t(const ir::Call&)>& lanes_for) {
  if (!has_quantized_products(graph)) return graph;

  const std::map<ir::NodeId, Packing> packings = packings_of(graph, lanes_for);
  // Barriers are never merged, so a matrix of several products is looked up instead.
  std::map<Packing, std::vector<Value>> panels;
  for (const auto& [product, packing] : packings) panels[packing] = {};
  const auto panels_of = [&](const Value& bytes, const Packing& packing) {
    std::vector<Value>& known = panels.at(packing);
    if (known.empty()) known = packed(bytes, format_of(packing.format), packing.lanes);
    return known;
  };
  const auto look_up = [&](ir::Ref table, const ir::Call& call) -> ir::Replacement {
    const auto found = panels.lower_bound({table.node, table.result, DType{}});
    if (found == panels.end() || ir::Ref{found->first.node, found->first.result} != table ||
        call.attributes.integer("axis") != 0) {
      return std::nullopt;
    }
    const Packing& packing = found->first;
    return {{gathered_from(panels_of(call.operands[0], packing), format_of(packing.format), call)}};
  };
  return ir::rewrite(
      graph, [&](const Graph&, ir::NodeId id, const ir::Call& call) -> ir::Replacement {
        if (&call.op == &ops::kGather) return look_up(ir::node_at(graph, id).operands[0], call);
        if (!takes_blocks(&call.op)) return std::nullopt;
        const DType format = call.attributes.dtype("format");
        const std::vector<Value> known = panels_of(call.operands[1], packings.at(id));
        std::vector<Value> operands = {call.operands[0], known[0], known[1]};
        operands.insert(operands.end(), call.operands.begin() + 2, call.operands.end());
        return {
            {ir::apply(&call.op == &ops::kQuantizedDotBack ? kPanelDotBack : kPanelDot, operands,
                       {{"format", format},
                        {"columns", ir::node_at(graph, id).results[0].shape[1]},
                        {"rounds", int64_t{&call.op == &ops::kInt8Dot ? 1 : 0}}})}};
      });
}

BlockDecoder::BlockDecoder(kernel::Builder& builder, const Fusion& fusion, Index panel, Index block,
                           Index lane)
    : builder_(builder),
      format_(format_of(fusion.attributes.dtype("format"))),
      words_(fusion.operands[1]),
      halves_(fusion.operands[2]),
      panel_(std::move(panel)),
      block_(std::move(block)),
      lane_(std::move(lane)) {}

Expr BlockDecoder::weight(const Index& i) const {
  const Index place = i % 4 * 8;
  const Expr bits = (codes(i / 4) >> convert(builder_.value(place), DType::U32)) & 0xFF;
  const Expr code = as_number(format_.codes, bits);
  const Index group = i / format_.group;
  return format_.has_minimum ? fma(scale(group), code, addend(group)) : scale(group) * code;
}

Expr BlockDecoder::codes(const Index& quad) const {
  const PackedIntegers& packed = format_.codes;
  const Expr low = four_fields(packed.low, quad, 0);
  return packed.high.width == 0 ? low : low | four_fields(packed.high, quad, packed.low.width);
}

Expr BlockDecoder::scale(const Index& group) const {
  return format_.multipliers.exists() ? half(0) * number(format_.multipliers, group) : half(0);
}

Expr BlockDecoder::addend(const Index& group) const {
  return format_.minimums.exists() ? -half(1) * number(format_.minimums, group) : half(1);
}

Expr BlockDecoder::half(int number) const {
  return widen(builder_.load(halves_.buffer, halves_.at({panel_, block_, number, lane_})));
}

Expr BlockDecoder::bits_at(const Index& position, int target, std::uint32_t mask) const {
  const Index bit = position - (int64_t{8} * format_.first_word_byte());
  Expr word = builder_.load(words_.buffer, words_.at({panel_, block_, bit / 32, lane_}));
  const Index shift = (bit % 32) - target;
  const auto distance = [&](const Index& index) {
    return index.is_constant() ? builder_.constant({DType::U32}, index.constant())
                               : convert(builder_.value(index), DType::U32);
  };
  if (shift.range().high > 0) word = word >> distance(builder_.max(shift, 0));
  if (shift.range().low < 0) word = word << distance(builder_.max(shift * -1, 0));
  return mask == ~0U ? word : word & int64_t{mask};
}

/// A byte for each number of the quad, with its field at bit `target`.
Expr BlockDecoder::four_fields(const BitField& field, const Index& quad, int target) const {
  const Index position = field.position(quad * 4);
  const std::uint32_t mask = (ones(field.width) * kEachByte) << target;
  if (field.run > 1) return bits_at(position, target, mask);
  // Four neighbouring bits. Copies of them that are seven apart put one in each byte.
  constexpr int64_t kCopies = 0x00204081;
  return (bits_at(position, 0, 0xF) * (kCopies << target)) & int64_t{mask};
}

Expr BlockDecoder::number(const PackedIntegers& packed, const Index& i) const {
  Expr bits = bits_at(packed.low.position(i), 0, ones(packed.low.width));
  if (const int shift = packed.low.width; packed.high.width > 0) {
    bits = bits | bits_at(packed.high.position(i), shift, ones(packed.high.width) << shift);
  }
  return as_number(packed, bits);
}

}  // namespace adjoin::compiler
