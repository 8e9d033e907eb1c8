// Dynamic loss scaling, which keeps small gradients within f16's range.
#pragma once

#include <cstdint>
#include <vector>

#include "adjoin/array.hpp"
#include "adjoin/export.hpp"
#include "adjoin/graph.hpp"
#include "adjoin/optim.hpp"

namespace adjoin::optim {

struct LossScaleOptions {
  double initial_scale = 65536;
  /// The scale is multiplied by this after `growth_interval` finite steps in a row, and divided by
  /// it after a step that is not finite. It stays between 2^-24 and 2^64.
  double factor = 2;
  std::int64_t growth_interval = 2000;
};

/// An optimiser for the gradients of `scale_loss(loss, state)`. It divides them by the scale. If
/// any is infinite or NaN the step is skipped: the updates are zeros, and the inner optimiser's
/// state is unchanged.
///
/// The state is the scale (f32), the finite steps since it last changed and the steps skipped so
/// far (both i64), which are scalars, and then the inner optimiser's state.
class ADJOIN_API LossScaled {
 public:
  explicit LossScaled(Optimizer inner, const LossScaleOptions& options = {});

  std::vector<Array> init(const std::vector<Array>& params) const;
  std::vector<Value> init(const std::vector<Value>& params) const;

  Update update(const std::vector<Value>& gradients, const std::vector<Value>& state,
                const std::vector<Value>& params = {}) const;

 private:
  Optimizer inner_;
  LossScaleOptions options_;
};

/// `loss` times the scale in `state`, which is that of a LossScaled. A half becomes f32.
ADJOIN_API Value scale_loss(const Value& loss, const std::vector<Value>& state);

}  // namespace adjoin::optim
