// What governs Vulkan's choice between cooperative matrices and the wide f32 kernel.
#pragma once

#include <string_view>

#include "adjoin/array.hpp"
#include "adjoin/compile_options.hpp"
#include "adjoin/export.hpp"

namespace adjoin {

/// The mean of |w[i + 1] - w[i]| over the mean of |w|, or over 1e-12 if that is more, along the
/// flat array and summed in f64. It is 0 for fewer than two elements. `weights` is a host array of
/// real numbers.
ADJOIN_API double oscillation_score(const Array& weights);

/// "measured", "oscillation", "wide" or "cooperative". Throws ArgumentError for other text.
ADJOIN_API MatmulRouting parse_matmul_routing(std::string_view name);

}  // namespace adjoin
