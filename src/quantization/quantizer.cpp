// Each weight is packed as the rows that its first product or look-up reads. Every such user then
// reads the blocks, and any other sees the numbers that they stand for.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <set>
#include <unordered_map>

#include "adjoin/ops.hpp"
#include "adjoin/quantize.hpp"
#include "adjoin/quantize_graph.hpp"
#include "base/fail.hpp"
#include "base/integers.hpp"
#include "ir/rewrite.hpp"
#include "ops/operands.hpp"
#include "ops/primitives.hpp"
#include "quantization/weights.hpp"

namespace adjoin {
namespace quantization {
namespace {

struct Packing {
  TensorType source;
  std::size_t fingerprint = 0;
  Layout rows;
  /// The rows, padded with zeros to whole blocks.
  Array blocks;
};

using Packings = std::map<std::string, Packing, std::less<>>;

TensorType padded_type(Shape shape, DType dtype) {
  shape.back() = round_up(shape.back(), block_size(dtype));
  return {std::move(shape), dtype};
}

Array with_padded_rows(const Array& rows, const Shape& shape) {
  if (rows.shape() == shape) return rows;
  Array padded = Array::full(shape, 0, rows.dtype());
  const int64_t old_bytes = rows.shape().back() * size_bytes(rows.dtype());
  const int64_t new_bytes = shape.back() * size_bytes(rows.dtype());
  for (int64_t row = 0; row < rows.size_bytes() / old_bytes; ++row) {
    std::memcpy(static_cast<std::byte*>(padded.data()) + (row * new_bytes),
                static_cast<const std::byte*>(rows.data()) + (row * old_bytes), old_bytes);
  }
  return padded;
}

Array value_of(const WeightUse& use, const NamedArrays& params) {
  if (ir::is(use.weight, ir::kConstant)) return ir::node_of(use.weight).attributes.array("value");
  const auto found = params.find(use.name);
  if (found == params.end() || found->second.type() != use.weight.type()) {
    fail<BindingError>("quantize: expected {} as the value of the parameter '{}', got {}",
                       to_string(use.weight.type()), use.name,
                       found == params.end() ? "none" : to_string(found->second.type()));
  }
  return device_put(found->second, Device::cpu());
}

Array pack(const WeightUse& use, const Array& numbers, const TensorType& type) {
  try {
    return quantize(with_padded_rows(use.rows.apply(numbers), type.shape), type.dtype);
  } catch (const FloatingPointError& error) {
    fail<FloatingPointError>("{}, in the weight '{}'", error.what(), use.name);
  }
}

Value with_last_extent(const Value& x, int64_t extent) {
  if (x.extent(-1) >= extent) return ops::slice_along(x, x.rank() - 1, {.stop = extent});
  std::vector<std::pair<int64_t, int64_t>> widths(x.rank());
  widths.back().second = extent - x.extent(-1);
  return pad(x, widths);
}

Value rounded_as_asked(const Value& activations, std::string_view weight,
                       const QuantizeOptions& options) {
  const auto found = options.activations.find(weight);
  if (found == options.activations.end()) {
    return options.dynamic_activations ? round_to_int8(activations) : activations;
  }
  const float step = std::max(-found->second.low, found->second.high) / INT8_MAX;
  // Samples that gave only zeros say nothing of the step.
  return std::isnormal(step) ? round_to_int8(activations, step) : round_to_int8(activations);
}

class Rewriter {
 public:
  Rewriter(const Graph& source, const Packings& packings, const QuantizeOptions& options)
      : source_(source), options_(options) {
    std::vector<TensorType> types;
    for (const Value& leaf : ir::leaves_of(source)) {
      const auto found = ir::is(leaf, ir::kParam) ? packings.find(leaf.name()) : packings.end();
      types.push_back(found == packings.end() ? leaf.type() : found->second.blocks.type());
      if (found != packings.end()) add_weight(leaf, found->first, found->second);
    }
    for (WeightUse& use : weight_uses(source, options.constants)) {
      const auto found = packings.find(use.name);
      if (found == packings.end()) continue;
      add_weight(use.weight, use.name, found->second);
      if (use.rows == found->second.rows) uses_.emplace(use.user, std::move(use));
    }
    target_ = ir::with_leaves_of(source, types);
  }

  Graph run() {
    const std::vector<Value> old_leaves = ir::leaves_of(source_);
    std::vector<Value> leaves = ir::leaves_of(target_);
    for (std::size_t i = 0; i < leaves.size(); ++i) {
      const auto found = weights_.find(ir::ref_of(old_leaves[i]).node);
      if (found != weights_.end()) leaves[i] = found->second.unpack(leaves[i]);
    }
    const auto rule = [&](const Graph&, ir::NodeId id, const ir::Call& call) -> ir::Replacement {
      if (const auto constant = weights_.find(id); constant != weights_.end()) {
        Weight& weight = constant->second;
        return std::vector{weight.unpack(target_.constant(weight.packing->blocks))};
      }
      const auto found = uses_.find(id);
      if (found == uses_.end()) return std::nullopt;
      const WeightUse& use = found->second;
      const Value& rows = weights_.at(ir::ref_of(use.weight).node).rows;
      const Value result = use.is_product ? product(use, call, rows) : look_up(use, call, rows);
      return std::vector{astype(result, call.operands[0].dtype())};
    };
    target_.set_outputs(ir::replay(target_, source_, leaves, rule));
    return target_;
  }

 private:
  struct Weight {
    const Packing* packing = nullptr;
    /// In f32, with their padding.
    Value rows;

    /// Sets `rows`, and gives the weight as the source graph has it.
    Value unpack(const Value& blocks) {
      rows = dequantize(blocks);
      const Value unpadded = with_last_extent(rows, packing->rows.shape().back());
      return astype(packing->rows.undo(unpadded), packing->source.dtype);
    }
  };

  void add_weight(const Value& weight, std::string_view name, const Packing& packing) {
    if (weight.type() != packing.source) {
      fail<BindingError>("quantize: the weight '{}' was packed from {}, but is {} in this graph",
                         name, to_string(packing.source), to_string(weight.type()));
    }
    weights_[ir::ref_of(weight).node].packing = &packing;
  }

  /// The weight goes on the right, so that both factors are summed along their last axes.
  Value product(const WeightUse& use, const ir::Call& call, const Value& rows) const {
    const bool is_left = use.operand == 0;
    const Value x = is_left ? matrix_transpose(call.operands[1]) : call.operands[0];
    const Value padded = with_last_extent(astype(x, DType::F32), rows.extent(-1));
    const Value result =
        matmul(rounded_as_asked(padded, use.name, options_), matrix_transpose(rows));
    return is_left ? matrix_transpose(result) : result;
  }

  static Value look_up(const WeightUse& use, const ir::Call& call, const Value& rows) {
    const Value picked = ir::apply(ops::kGather, {rows, call.operands[1]}, call.attributes);
    return with_last_extent(picked, use.rows.shape().back());
  }

  const Graph& source_;
  const QuantizeOptions& options_;
  Graph target_;
  /// Both are by node of the source.
  std::unordered_map<ir::NodeId, Weight> weights_;
  std::unordered_map<ir::NodeId, WeightUse> uses_;
};

void check(const QuantizeOptions& options) {
  for (const DType dtype : {options.weights, options.embeddings.value_or(options.weights)}) {
    if (is_quantized(dtype)) continue;
    fail<DTypeError>("quantize: expected a quantised dtype, such as q8_0, got {}",
                     to_string(dtype));
  }
  for (const auto& [name, range] : options.activations) {
    if (std::isfinite(range.low) && std::isfinite(range.high) && range.low <= range.high) continue;
    fail<ArgumentError>("quantize: expected a finite range of activations for '{}', got {} to {}",
                        name, range.low, range.high);
  }
}

/// A name that matches nothing is a mistake, which would otherwise show only as lost accuracy.
void check_names(const Graph& graph, std::span<const WeightUse> uses,
                 const QuantizeOptions& options) {
  for (const std::string& name : options.exclude) {
    if (!ir::has_name(graph, name))
      fail<BindingError>("quantize: no parameter '{}' to exclude", name);
  }
  const auto has_range = [&](const WeightUse& use) {
    return options.activations.contains(use.name);
  };
  if (!options.activations.empty() && std::ranges::none_of(uses, has_range)) {
    fail<BindingError>("quantize: the ranges of activations name none of the graph's weights");
  }
}

}  // namespace
}  // namespace quantization

struct Quantizer::State {
  QuantizeOptions options;
  quantization::Packings packings;
};

Quantizer::Quantizer(QuantizeOptions options)
    : state_(std::make_shared<State>(State{std::move(options), {}})) {
  quantization::check(state_->options);
}

QuantizedGraph Quantizer::quantize(const Graph& graph, const NamedArrays& params) {
  using namespace quantization;
  auto& [options, packings] = *state_;
  std::vector<WeightUse> uses = weight_uses(graph, options.constants);
  check_names(graph, uses, options);
  // A table that a product also reads is packed for the product.
  std::ranges::sort(uses, {},
                    [](const WeightUse& use) { return std::pair(!use.is_product, use.user); });

  Packings used;
  const std::set<std::string_view> excluded(options.exclude.begin(), options.exclude.end());
  for (const WeightUse& use : uses) {
    if (used.contains(use.name) || excluded.contains(use.name)) continue;
    const DType dtype =
        use.is_product ? options.weights : options.embeddings.value_or(options.weights);
    const TensorType type = padded_type(use.rows.shape(), dtype);
    if (size_bytes(type) >= size_bytes(use.weight.type())) continue;

    const Array numbers = value_of(use, params);
    Packing packing{numbers.type(), fingerprint_of(numbers), use.rows, {}};
    const auto old = packings.find(use.name);
    const bool is_known = old != packings.end() && old->second.fingerprint == packing.fingerprint &&
                          old->second.rows == use.rows && old->second.blocks.type() == type;
    packing.blocks = is_known ? old->second.blocks : pack(use, numbers, type);
    used.emplace(use.name, std::move(packing));
  }

  QuantizedGraph result{Rewriter(graph, used, options).run(), params};
  for (auto& [name, packing] : used) {
    if (params.contains(name)) result.params[name] = packing.blocks;
    packings.insert_or_assign(name, std::move(packing));
  }
  return result;
}

Graph Quantizer::rewrite(const Graph& graph) const {
  return quantization::Rewriter(graph, state_->packings, state_->options).run();
}

}  // namespace adjoin
