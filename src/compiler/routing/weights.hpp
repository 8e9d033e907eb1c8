// The weights whose values decide the routes of products.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

#include "compiler/routing/rules.hpp"

namespace adjoin::compiler {

/// Some of a program's judged weights. What depends on them goes wide if any one does.
using WeightNumbers = std::vector<int64_t>;

/// By a weight's number.
using Verdicts = std::vector<Verdict>;

bool is_any_wide(const WeightNumbers& weights, const Verdicts& verdicts);

/// The maps' keys are the `first_result` of preparations.
struct RoutedWeights {
  /// Its preparation gives the half, and then the f32 original, which is held only if it is wide.
  struct Judged {
    int64_t number = 0;
    int64_t slices = 1;
  };

  RoutingRules rules;
  /// One more than the highest number.
  std::size_t count = 0;
  std::map<std::size_t, Judged> judged;
  /// Preparations that put f32 originals side by side, and run only if one of those is wide. The
  /// others' halves then stand in for them.
  std::map<std::size_t, WeightNumbers> joined;
};

}  // namespace adjoin::compiler
