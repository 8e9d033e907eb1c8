// The selective scan. As with attention, its tangent and that tangent's transpose are composites
// too, so that a back end can claim the gradient. All three decompose into loops.
#include "nn/selective_scan.hpp"

#include <cmath>

#include "adjoin/control.hpp"
#include "adjoin/selective_scan.hpp"
#include "base/dtype_info.hpp"
#include "base/fail.hpp"
#include "nn/recurrence.hpp"
#include "ops/batching.hpp"
#include "ops/operands.hpp"
#include "ops/tangents.hpp"

namespace adjoin::nn {
namespace {

using std::int64_t;
using Values = std::vector<Value>;
using ValueSpan = std::span<const Value>;
using Types = std::span<const TensorType>;
using At = ScanOperand;

constexpr std::string_view kName = "selective_scan";

std::vector<TensorType> infer_scan(const ir::OpDef& op, Types operands,
                                   const ir::Attributes& attributes) {
  ensure(operands.size() == At::count(attributes) && operands[At::kX].shape.size() == 3 &&
             operands[At::kB].shape.size() == 4,
         "a selective scan has the operands it declares");
  const TensorType y = infer_same_real(op, operands.first(1), attributes)[0];
  const ScanExtents extents(y.shape, operands[At::kB].shape);
  const TensorType state{{extents.batch, extents.channels, extents.state}, y.dtype};
  const TensorType shared{{extents.batch, extents.length, extents.groups, extents.state}, y.dtype};
  ensure(operands[At::kDelta] == y && operands[At::kA] == state && operands[At::kB] == shared &&
             operands[At::kC] == shared && operands[At::kState] == state &&
             (operands.size() == At::kResets ||
              operands[At::kResets] == TensorType{{extents.batch, extents.length}, DType::Bool}),
         "a selective scan's operands fit each other");
  return {y, state};
}

/// The definition.
Values as_loop(const Values& operands, const ScanOptions& options = {}) {
  const ScanExtents extents(operands[At::kX].shape(), operands[At::kB].shape());
  const auto grouped = [&](const Value& x, int64_t last) {
    return reshape(x, {extents.batch, extents.groups, extents.group_channels(), last});
  };
  const Value a = grouped(operands[At::kA], extents.state);
  const auto step = [&](const Values& carry, const Values& at) -> ScanResult {
    const Value delta = grouped(at[1], 1);
    const Value kept =
        at.size() > 4 ? where(reshape(at[4], {extents.batch, 1, 1, 1}), 0, carry[0]) : carry[0];
    const Value state = exp(delta * a) * kept + delta * grouped(at[0], 1) * expand_dims(at[2], 2);
    return {{state}, {sum(state * expand_dims(at[3], 2), {.axes = Axes{3}})}};
  };

  Values by_step;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (i != At::kA && i != At::kState) by_step.push_back(ops::with_axis_moved(operands[i], 1, 0));
  }
  const ScanResult result =
      scan(step, {grouped(operands[At::kState], extents.state)}, by_step, options);
  return {reshape(ops::with_axis_moved(result.ys[0], 0, 1), operands[At::kX].shape()),
          reshape(result.carry[0], operands[At::kState].shape())};
}

Values primals_of(const ir::Call& call) {
  return {call.operands.begin(), call.operands.begin() + At::count(call.attributes)};
}

Values decompose_scan(const ir::Call& call) { return as_loop(primals_of(call)); }

/// The definition as a function of the operands that `varying` lists, and their values.
std::pair<Function, Values> loop_in(const ir::Call& call, const Axes& varying,
                                    const ScanOptions& options = {}) {
  const Function function = [=, primals = primals_of(call)](const Values& varied) {
    Values operands = primals;
    for (std::size_t i = 0; i < varied.size(); ++i) operands[varying[i]] = varied[i];
    return as_loop(operands, options);
  };
  Values point;
  for (const int64_t i : varying) point.push_back(call.operands[i]);
  return {function, point};
}

// The tangent

Values scan_jvp(const ir::Call& call, ValueSpan /*results*/, ValueSpan tangents) {
  Values operands = primals_of(call);
  const Axes varying = append_tangents(operands, tangents);
  return ir::apply_all(kSelectiveScanTangent, operands, call.attributes.with("varying", varying));
}

std::vector<TensorType> infer_tangent(const ir::OpDef& op, Types operands,
                                      const ir::Attributes& attributes) {
  return infer_scan(op, primal_types(operands, At::count(attributes), attributes), attributes);
}

Values decompose_tangent(const ir::Call& call) {
  const auto [function, point] = loop_in(call, call.attributes.integers("varying"));
  return jvp(function, point, {call.operands.end() - std::ssize(point), call.operands.end()})
      .tangents;
}

// The gradient

Values transpose_tangent(const ir::Call& call, Types /*types*/, ValueSpan cotangents) {
  Values operands = primals_of(call);
  Values shares(operands.size());
  operands.push_back(ops::or_zeros(cotangents[0], operands[At::kX]));
  operands.push_back(ops::or_zeros(cotangents[1], operands[At::kState]));
  const Values all = ir::apply_all(kSelectiveScanGradient, operands,
                                   {{"has_resets", call.attributes.integer("has_resets")}});
  for (const int64_t i : call.attributes.integers("varying")) shares.push_back(all[i]);
  return shares;
}

std::vector<TensorType> infer_gradient(const ir::OpDef& op, Types operands,
                                       const ir::Attributes& attributes) {
  const std::size_t count = At::count(attributes);
  ensure(operands.size() == count + 2, "a scan's gradient has two cotangents");
  const std::vector<TensorType> results = infer_scan(op, operands.first(count), attributes);
  ensure(operands[count] == results[0] && operands[count + 1] == results[1],
         "a cotangent has the type of its value");
  return {operands.begin(), operands.begin() + At::kResets};
}

Values decompose_gradient(const ir::Call& call) {
  const auto interval = static_cast<int64_t>(std::sqrt(call.operands[At::kX].extent(1))) + 1;
  const auto [function, point] =
      loop_in(call, {At::kX, At::kDelta, At::kA, At::kB, At::kC, At::kState},
              {.checkpoint_every = interval});
  return vjp(function, point).derivative({call.operands.end() - 2, call.operands.end()});
}

constexpr ir::OpDef composite(ir::OpDef op) {
  op.family = ir::Family::Composite;
  op.precision_class = ir::PrecisionClass::Reduction;
  op.batch = ops::batch_into_first_axis;
  return op;
}

// The user's operands

constexpr ShapeCheck kCheck{kName};

/// The extents that x, a and b set. Throws ShapeError unless they agree.
ScanExtents extents_of(const Value& x, const Value& a, const Value& b) {
  kCheck.extents<3>("x", x, "[batch, length, channels]");
  kCheck.require_present("a", a);
  kCheck.require_present("b", b);
  if (a.rank() != 2 || a.extent(0) != x.extent(2)) {
    ops::reject<ShapeError>(a, "{}: a must be [channels, state] for an x of {}, got {}", kName,
                            to_string(x.shape()), to_string(a.shape()));
  }
  if (b.rank() != 4) {
    kCheck.required("b", b, "[batch, length, state]", {x.extent(0), x.extent(1), a.extent(1)});
    return {x.shape(), {x.extent(0), x.extent(1), 1, a.extent(1)}};
  }
  const int64_t groups = b.extent(2);
  if (groups == 0 || x.extent(2) % groups != 0) {
    ops::reject<ShapeError>(b, "{}: the groups of b must divide the channels of x, got {} and {}",
                            kName, to_string(b.shape()), to_string(x.shape()));
  }
  kCheck.required("b", b, "[batch, length, groups, state]",
                  {x.extent(0), x.extent(1), groups, a.extent(1)});
  return {x.shape(), b.shape()};
}

}  // namespace

constinit const ir::OpDef kSelectiveScan =
    composite({.name = kName, .infer = infer_scan, .jvp = scan_jvp, .decompose = decompose_scan});
constinit const ir::OpDef kSelectiveScanTangent = composite({.name = "selective_scan_tangent",
                                                             .infer = infer_tangent,
                                                             .transpose = transpose_tangent,
                                                             .decompose = decompose_tangent});
constinit const ir::OpDef kSelectiveScanGradient = composite(
    {.name = "selective_scan_gradient", .infer = infer_gradient, .decompose = decompose_gradient});

RecurrenceResult selective_scan(const Value& x, const Value& delta, const Value& a, const Value& b,
                                const Value& c, const RecurrenceOptions& options) {
  const auto& [initial_state, resets] = options;
  const ScanExtents extents = extents_of(x, a, b);
  const Shape state = {extents.batch, extents.channels, extents.state};
  const Shape shared = {extents.batch, extents.length, extents.groups, extents.state};
  kCheck.required("delta", delta, "[batch, length, channels]", x.shape());
  kCheck.required("c", c, "of the shape of b", b.shape());
  kCheck("initial_state", initial_state, "[batch, channels, state]", state);
  kCheck.resets(resets, extents.batch, extents.length);

  const auto [dtype, y_dtype] = recurrence_dtypes({x, delta, b, c}, {a, initial_state});
  Values operands = {
      astype(x, dtype),
      astype(delta, dtype),
      broadcast_to(astype(a, dtype), state),
      reshape(astype(b, dtype), shared),
      reshape(astype(c, dtype), shared),
      initial_state ? astype(initial_state, dtype) : full(x.graph(), state, 0, dtype)};
  if (resets) operands.push_back(resets);
  const Values results =
      ir::apply_all(kSelectiveScan, operands, {{"has_resets", int64_t{resets ? 1 : 0}}});
  return {astype(results[0], y_dtype), results[1]};
}

}  // namespace adjoin::nn
