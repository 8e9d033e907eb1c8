// What all contracts share, and those of the primitives and composites.
#include "formats/saved/contracts.hpp"

#include <algorithm>
#include <limits>

#include "adjoin/ops.hpp"
#include "base/fail.hpp"
#include "nn/selective_scan.hpp"
#include "ops/operands.hpp"
#include "ops/primitives.hpp"

namespace adjoin::formats::saved {
namespace {

using std::int64_t;

/// More than any extent: see `element_count`.
constexpr int64_t kLargestCount = int64_t{1} << 57;

/// The attribute `varying`, if there is one, lists some of the first `count` operands in order.
void check_varying(const Candidate& node, int64_t count) {
  if (!node.has("varying")) return;
  const Axes& varying = node.attributes.integers("varying");
  node.require(!varying.empty() && varying.front() >= 0 && varying.back() < count &&
                   std::ranges::adjacent_find(varying, std::greater_equal()) == varying.end(),
               "varying to list operands that have tangents, in order");
}

void check_last_axis(const Candidate& node) {
  const Value& x = node.operands[0];
  node.require(x.rank() > 0 && x.extent(-1) > 0, "a last axis that is not empty");
}

/// Whether `value` is `op` of something and of `number` in every element.
bool is_bounded(const Value& value, const ir::OpDef& op, int64_t number) {
  return ir::is(value, op) &&
         ops::uniform_value(ir::operand_of(value, 1)) == static_cast<double>(number);
}

}  // namespace

void Candidate::require(bool holds, std::string_view expected) const {
  if (holds) return;
  std::string types;
  for (const Value& operand : operands) {
    types.append(types.empty() ? "" : ", ").append(to_string(operand.type()));
  }
  fail<GraphError>("{}: expected {}, got ({})", name, expected, types);
}

bool Candidate::has(std::string_view attribute) const {
  return std::ranges::count(attributes.entries(), attribute, &ir::Attributes::Entry::first) > 0;
}

int64_t Candidate::integer(std::string_view attribute, int64_t least, int64_t most) const {
  const int64_t value = attributes.integer(attribute);
  if (value >= least && value <= most) return value;
  fail<GraphError>("{}: expected {} to be from {} to {}, got {}", name, attribute, least, most,
                   value);
}

const Shape& Candidate::shape(std::size_t operand, int64_t rank) const {
  if (operands[operand].rank() != rank) {
    require(false, fmt::format("operand {} to have {} axes", operand, rank));
  }
  return operands[operand].shape();
}

DType Candidate::real_dtype(std::size_t operand) const {
  const DType dtype = operands[operand].dtype();
  require(dtype == DType::F32 || dtype == DType::F64, "f32 or f64");
  return dtype;
}

void Candidate::require_type(std::size_t operand, const TensorType& type) const {
  if (operands[operand].type() == type) return;
  require(false, fmt::format("operand {} to be {}", operand, to_string(type)));
}

Value clamped(const Value& indices, int64_t greatest) {
  // Beyond this, two bounds could be the same double.
  const bool is_exact = greatest < int64_t{1} << std::numeric_limits<double>::digits;
  if (is_exact && is_bounded(indices, ops::kMinimum, greatest) &&
      is_bounded(ir::operand_of(indices, 0), ops::kMaximum, 0)) {
    return indices;
  }
  return minimum(maximum(indices, 0), greatest);
}

void check_not_complex(Candidate& node) {
  node.require(!is_complex(node.attributes.dtype("dtype")) &&
                   (node.operands.empty() || !is_complex(node.operands[0].dtype())),
               "no complex dtype");
}

void check_merge(Candidate& node) {
  node.integer("run", 1, kLargestCount);
  const Value& records = node.operands[0];
  node.require(records.rank() >= 2 && records.extent(-1) >= 1 && records.extent(-1) <= 2,
               "records of one or two words");
}

void check_attention(Candidate& node) {
  const int64_t queries = node.shape(0, 4)[2];
  const int64_t keys = node.shape(1, 4)[2];
  node.flag("has_bias");
  node.flag("has_mask");
  const bool has_offset = node.flag("has_offset");
  node.integer("before", 0, queries + (has_offset ? keys : 0));
  node.integer("after", 0, keys);
  if (!has_offset) return;
  node.require(keys <= std::numeric_limits<std::int32_t>::max() && node.operands.size() > 3 &&
                   node.operands.back().dtype() == DType::I32,
               "an i32 offset, and fewer than 2^31 keys");
  node.operands.back() = clamped(node.operands.back(), keys);
}

void check_attention_derivative(Candidate& node) {
  node.integer("has_offset", 0, 0);
  check_attention(node);
  check_varying(node, 3 + node.attributes.integer("has_bias"));
}

void check_selective_scan(Candidate& node) {
  using At = nn::ScanOperand;
  node.flag("has_resets");
  const nn::ScanExtents extents(node.shape(At::kX, 3), node.shape(At::kB, 4));
  node.require(extents.groups > 0 && extents.channels % extents.groups == 0,
               "groups that divide the channels");
  check_varying(node, At::kResets);
}

void check_delta_rule(Candidate& node) {
  const DType dtype = node.real_dtype(1);
  const Shape& q = node.shape(1, 4);
  const int64_t value_width = node.shape(3, 4)[3];
  node.require_type(0, {{q[0], q[2], q[3], value_width}, dtype});
  node.require_type(2, {q, dtype});
  node.require_type(3, {{q[0], q[1], q[2], value_width}, dtype});
  node.require_type(4, {{q[0], q[1], q[2]}, dtype});
  node.require_type(5, {{q[0], q[1], q[2]}, dtype});
  if (node.operands.size() > 6) node.require_type(6, {{q[0], q[1]}, DType::Bool});
}

void check_softmax(Candidate& node) {
  const Value& x = node.operands[0];
  node.require(x.extent(node.integer("axis", 0, x.rank() - 1)) > 0, "an axis that is not empty");
}

void check_norm(Candidate& node) { node.require(node.operands[0].rank() > 0, "an axis"); }

void check_dequantize(Candidate& node) {
  node.require(is_quantized(node.attributes.dtype("format")), "a quantised format");
}

void check_round_to_int8(Candidate& node) {
  if (node.operands.size() > 1) node.require_type(1, {{}, DType::F32});
}

void check_fourier(Candidate& node) {
  node.require(node.integer("sign", -1, 1) != 0, "a sign of 1 or -1");
}

void check_half_spectrum(Candidate& node) {
  node.real_dtype(0);
  check_last_axis(node);
}

void check_real_signal(Candidate& node) {
  node.require(is_complex(node.operands[0].dtype()), "complex numbers");
  node.integer("length", 1, kLargestCount);
  check_last_axis(node);
}

}  // namespace adjoin::formats::saved
