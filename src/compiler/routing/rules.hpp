// The policies that send a product to cooperative matrices or to the wide f32 kernel.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "adjoin/array.hpp"
#include "adjoin/compile_options.hpp"
#include "compiler/backend.hpp"

namespace adjoin::compiler {

struct Verdict {
  /// Whether the product takes its operands unrounded, and so runs on the wide kernel.
  bool is_wide = false;
  std::string reason;
};

class RoutingRules {
 public:
  RoutingRules() = default;
  /// The environment overrides the options. Throws ArgumentError for a bad value in either.
  explicit RoutingRules(const CompileOptions& options);

  /// The verdict on a product whose result has `columns` columns, if no weight can change it.
  std::optional<Verdict> on_product(MatrixUnit unit, int64_t columns) const;
  /// Whether weights have a say in any verdict.
  bool judges_weights() const;
  /// `weight` is f32 and on the host. It is a stack of `slices` weights, of which the worst counts.
  Verdict on_weight(const Array& weight, DType half, int64_t slices) const;

  bool operator==(const RoutingRules&) const = default;

 private:
  MatmulRouting policy_ = MatmulRouting::Measured;
  double threshold_ = 0;
  bool allows_large_n_ = false;
  bool widens_ = true;
};

}  // namespace adjoin::compiler
