#include "compiler/unpacking.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "adjoin/elementwise.hpp"
#include "adjoin/ops.hpp"
#include "compiler/halves.hpp"
#include "compiler/known_plans.hpp"
#include "ops/blocks.hpp"
#include "ops/operands.hpp"
#include "ops/primitives.hpp"

namespace adjoin::compiler {
namespace {

const Graph& graph_of(const Preparation& preparation) {
  return static_cast<const KnownPlan*>(preparation.known.get())->graph;
}

/// How many of its results are always held. The original of a judged weight is not.
std::size_t held_results(const Compilation& compilation, const Preparation& preparation) {
  return compilation.weights.judged.contains(preparation.first_result)
             ? 1
             : preparation.plan.outputs.size();
}

bool only_moves(const ir::OpDef* op) {
  return op->family == ir::Family::View || op == &ops::kPad || op == &ops::kConcat ||
         op == &ops::kBarrier || is_range_check(op);
}

/// The half that the preparations round their parameter to, if they use it in no other way.
std::optional<DType> only_half(const Compilation& compilation,
                               const std::vector<std::size_t>& readers) {
  std::set<DType> halves;
  for (const std::size_t reader : readers) {
    const Preparation& preparation = compilation.preparations[reader];
    const Graph& graph = graph_of(preparation);
    std::vector<bool> is_unrounded;
    for (ir::NodeId id = 0; id < ir::node_count(graph); ++id) {
      const ir::Node& node = ir::node_at(graph, id);
      const bool reads = std::ranges::any_of(
          node.operands, [&](ir::Ref operand) { return is_unrounded[operand.node]; });
      if (reads && is_narrowing(graph, node)) {
        halves.insert(node.results[0].dtype);
      } else if (reads && !only_moves(node.op)) {
        return std::nullopt;
      }
      is_unrounded.push_back(node.op == &ir::kParam || (reads && only_moves(node.op)));
    }
    const std::vector<Value> outputs = graph.outputs();
    for (std::size_t i = 0; i < held_results(compilation, preparation); ++i) {
      if (is_unrounded[ir::ref_of(outputs[i]).node]) return std::nullopt;
    }
  }
  return halves.size() == 1 ? std::optional(*halves.begin()) : std::nullopt;
}

/// Bytes that lie `shift` bits up in a wider integer.
struct BytePlace {
  Value bytes;
  int64_t shift = 0;
};

/// Adds the bytes that `joined` is made of, if it is as `ops::joined_bytes` makes it.
bool find_bytes(const Value& joined, int64_t shift, std::vector<BytePlace>& places, int depth = 0) {
  // An or and a shift for each of eight bytes.
  constexpr int kMostDepth = 16;
  const std::string_view name = ir::node_of(joined).op->name;
  if (depth > kMostDepth || shift >= 8 * size_bytes(joined.dtype())) return false;
  if (name == "bitwise_or") {
    return find_bytes(ir::operand_of(joined, 0), shift, places, depth + 1) &&
           find_bytes(ir::operand_of(joined, 1), shift, places, depth + 1);
  }
  if (name == "bitwise_left_shift") {
    const double count = ops::uniform_value(ir::operand_of(joined, 1)).value_or(-1);
    return count >= 0 && count < 64 &&
           find_bytes(ir::operand_of(joined, 0), shift + static_cast<int64_t>(count), places,
                      depth + 1);
  }
  if (!ir::is(joined, ops::kConvert) || ir::operand_of(joined, 0).dtype() != DType::U8 ||
      shift % 8 != 0 || std::ranges::count(places, shift, &BytePlace::shift) > 0) {
    return false;
  }
  places.push_back({ir::operand_of(joined, 0), shift});
  return true;
}

/// Walks a preparation from its results back, and writes each value that they determine.
class Unpacker {
 public:
  /// Rounding to `half`, if there is one, counts as losing nothing.
  Unpacker(const Graph& packing, std::optional<DType> half) : packing_(packing), half_(half) {}

  /// The parameter, or for a quantised one its bytes. No value if the results do not determine it.
  Value unpack(const std::vector<Value>& results) {
    const std::vector<Value> outputs = packing_.outputs();
    for (std::size_t i = 0; i < results.size(); ++i) learn(outputs[i], results[i]);
    for (ir::NodeId id = ir::node_count(packing_); id-- > 0;) {
      const ir::Node& node = ir::node_at(packing_, id);
      for (std::uint32_t result = 0; result < node.results.size(); ++result) {
        const auto found = known_.find({id, result});
        if (found == known_.end()) continue;
        if (node.op == &ir::kParam) return found->second;
        undo(ir::value_at(packing_, {id, result}), found->second);
      }
    }
    return {};
  }

 private:
  using Key = std::pair<ir::NodeId, std::uint32_t>;

  /// Bytes of which only some positions along the last axis are known. The others are 0.
  struct Partial {
    Value bytes;
    std::vector<bool> is_known;
  };

  static Key key_of(const Value& value) {
    return {ir::ref_of(value).node, ir::ref_of(value).result};
  }

  void learn(const Value& original, const Value& copy) { known_.emplace(key_of(original), copy); }

  /// `y` has the elements of `result`.
  void undo(const Value& result, const Value& y) {
    const ir::Node& node = ir::node_of(result);
    if (node.operands.empty()) return;
    const Value x = ir::operand_of(result, 0);
    if (node.op == &ops::kBarrier) {
      learn(ir::operand_of(result, ir::ref_of(result).result), y);
    } else if (node.op == &ops::kAsBytes || is_range_check(node.op)) {
      learn(x, y);
    } else if (node.op == &ops::kReshape) {
      learn(x, reshape(y, x.shape()));
    } else if (node.op == &ops::kTranspose) {
      learn(x, permute_dims(y, ops::inverse_permutation(node.attributes.integers("permutation"))));
    } else if (node.op == &ops::kPad) {
      Axes steps = node.attributes.integers("interior");
      for (int64_t& step : steps) ++step;
      learn(x, ir::apply(ops::kSlice, {y},
                         {{"starts", node.attributes.integers("low")},
                          {"steps", steps},
                          {"shape", x.shape()}}));
    } else if (node.op == &ops::kConcat) {
      undo_concat(result, y);
    } else if (node.op == &ops::kSlice) {
      undo_slice(x, node.attributes, y);
    } else if (node.op->name == "bitcast") {
      learn(x, bitcast(y, x.dtype()));
    } else if (is_widening(packing_, node) ||
               (y.dtype() == half_ && is_narrowing(packing_, node))) {
      learn(x, astype(y, x.dtype()));
    } else if (is_integer(y.dtype())) {
      undo_joining(result, y);
    }
  }

  void undo_concat(const Value& result, const Value& y) {
    const ir::Node& node = ir::node_of(result);
    const int64_t axis = node.attributes.integer("axis");
    int64_t start = 0;
    for (std::size_t i = 0; i < node.operands.size(); ++i) {
      const Value part = ir::operand_of(result, i);
      learn(part, ops::slice_along(y, axis, {start, start + part.extent(axis)}));
      start += part.extent(axis);
    }
  }

  void undo_joining(Value joined, const Value& y) {
    const int64_t bits = 8 * size_bytes(y.dtype());
    if (ir::is(joined, ops::kConvert) && ir::operand_of(joined, 0).dtype() == DType::U32) {
      joined = ir::operand_of(joined, 0);
    }
    std::vector<BytePlace> places;
    if (!find_bytes(joined, 0, places)) return;
    for (const auto& [bytes, shift] : places) {
      if (shift < bits) learn(bytes, astype(bitwise_right_shift(y, shift), DType::U8));
    }
  }

  /// Slices of bytes along their last axis, which together may have them all.
  void undo_slice(const Value& x, const ir::Attributes& attributes, const Value& y) {
    if (x.dtype() != DType::U8 || x.rank() == 0 || y.size() == 0) return;
    const Axes& steps = attributes.integers("steps");
    const int64_t last = x.rank() - 1;
    if (!std::equal(x.shape().begin(), x.shape().end() - 1, y.shape().begin()) ||
        std::ranges::any_of(steps, [](int64_t step) { return step < 0; })) {
      return;
    }
    const int64_t start = attributes.integers("starts")[last];
    const int64_t step = y.extent(last) > 1 ? steps[last] : 1;
    const int64_t end = start + ((y.extent(last) - 1) * step) + 1;
    const auto along_last = [&](int64_t width) {
      Axes widths(x.rank());
      widths.back() = width;
      return widths;
    };
    const Value spread = ir::apply(ops::kPad, {y, full(y.graph(), {}, 0, DType::U8)},
                                   {{"low", along_last(start)},
                                    {"high", along_last(x.extent(last) - end)},
                                    {"interior", along_last(step - 1)}});
    Partial& partial = partials_[key_of(x)];
    partial.bytes = partial.bytes ? partial.bytes | spread : spread;
    partial.is_known.resize(x.extent(last));
    for (int64_t i = start; i < end; i += step) partial.is_known[i] = true;
    if (std::ranges::count(partial.is_known, false) == 0) learn(x, partial.bytes);
  }

  const Graph& packing_;
  std::optional<DType> half_;
  std::map<Key, Value> known_;
  std::map<Key, Partial> partials_;
};

std::optional<Unpacking> unpacking_from(const Compilation& compilation,
                                        const Preparation& preparation, std::optional<DType> half) {
  Unpacking unpacking{Graph("unpack"), {}};
  std::vector<Value> results;
  for (std::size_t i = 0; i < held_results(compilation, preparation); ++i) {
    const auto& [shape, dtype] = preparation.plan.outputs[i];
    if (is_quantized(dtype)) return std::nullopt;
    results.push_back(unpacking.graph.input(std::to_string(i), shape, dtype));
    unpacking.sources.push_back(preparation.first_result + i);
  }
  const Value parameter = Unpacker(graph_of(preparation), half).unpack(results);
  if (!parameter) return std::nullopt;
  unpacking.graph.set_outputs({parameter});
  return unpacking;
}

}  // namespace

std::optional<Unpacking> unpacking_of(const Compilation& compilation,
                                      const std::vector<std::size_t>& readers) {
  const auto from_any = [&](std::optional<DType> half) -> std::optional<Unpacking> {
    for (const std::size_t reader : readers) {
      if (auto found = unpacking_from(compilation, compilation.preparations[reader], half)) {
        return found;
      }
    }
    return std::nullopt;
  };
  if (auto exact = from_any(std::nullopt)) return exact;
  const std::optional<DType> half = only_half(compilation, readers);
  return half ? from_any(half) : std::nullopt;
}

}  // namespace adjoin::compiler
