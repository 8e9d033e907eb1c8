// Rounding to a grid of integers, with the straight-through estimator as its derivative.
#include "adjoin/quantize.hpp"
#include "base/dtype_info.hpp"
#include "ops/halves.hpp"
#include "ops/operands.hpp"

namespace adjoin {
namespace {

/// `operand` in a shape that broadcasts against `x`: one number, or one for each channel.
Value along_channels(const Value& x, const Operand& operand, std::string_view name,
                     std::optional<std::int64_t> axis) {
  const Value value = ops::to_value("fake_quantize", operand, x.dtype(), x);
  if (value.size() == 1 && value.rank() <= 1) return reshape(value, {});
  if (!axis) {
    ops::reject<ShapeError>(x, "fake_quantize: expected one {} or an axis, got the shape {}", name,
                            to_string(value.shape()));
  }
  if (value.shape() != Shape{x.extent(*axis)}) {
    ops::reject<ShapeError>(
        x, "fake_quantize: expected a {} for each place on axis {} of {}, got the shape {}", name,
        *axis, to_string(x.type()), to_string(value.shape()));
  }
  Shape shape(x.rank(), 1);
  shape[*axis] = value.size();
  return reshape(value, shape);
}

/// 0, with the derivative of `x`.
Value change_of(const Value& x) { return x - stop_gradient(x); }

}  // namespace

Value fake_quantize(const Value& x, const Operand& scale, const Operand& zero_point,
                    const FakeQuantizeOptions& options) {
  if (!is_float(x.dtype())) {
    ops::reject<DTypeError>(x, "fake_quantize: expected floats, got {}", to_string(x.type()));
  }
  if (options.quant_min > options.quant_max) {
    ops::reject<ArgumentError>(x, "fake_quantize: expected quant_min <= quant_max, got {} and {}",
                               options.quant_min, options.quant_max);
  }
  std::optional<std::int64_t> axis = options.axis;
  if (axis) axis = ops::resolve_axis("fake_quantize", x, *axis, x.rank());
  const Value wide = ops::widen_half(x);
  const Value step = along_channels(wide, scale, "scale", axis);
  const Value zero = stop_gradient(along_channels(wide, zero_point, "zero point", axis));

  // A channel of zeros is usually given the scale 0, and must not become NaN.
  const Value steps = stop_gradient(where(equal(wide, 0), 0, wide / step));
  const Value code = round(steps) + zero;
  const Value clamped = minimum(maximum(code, options.quant_min), options.quant_max);
  const Value is_inside = equal(code, clamped);
  const Value through =
      where(is_inside, change_of(wide), 0) - (where(is_inside, steps, 0) * change_of(step));
  return astype(((clamped - zero) * step) + through, x.dtype());
}

}  // namespace adjoin
