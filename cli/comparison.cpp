#include "comparison.hpp"

#include <algorithm>
#include <cmath>

#include "adjoin/ops.hpp"

namespace adjoin::cli {
namespace {

std::vector<Array> as_doubles(const Array& actual, const Array& reference) {
  Graph graph("compare");
  const auto widened = [&](const char* name) {
    const Value x = graph.input(name, actual.shape(), actual.dtype());
    return astype(is_complex(x.dtype()) ? stack({real(x), imag(x)}) : x, DType::F64);
  };
  graph.set_outputs({widened("a"), widened("b")});
  return Session().compile(graph).run({{"a", actual}, {"b", reference}});
}

}  // namespace

Comparison compare(const Array& actual, const Array& reference) {
  const std::vector<Array> both = as_doubles(actual, reference);
  const auto found = both[0].span<double>();
  const auto wanted = both[1].span<double>();
  Comparison comparison;
  // Sums of squares of the errors and of both arrays, and the sum of their products.
  double errors = 0;
  double founds = 0;
  double wanteds = 0;
  double products = 0;
  for (std::size_t i = 0; i < found.size(); ++i) {
    if (!std::isfinite(found[i]) || !std::isfinite(wanted[i])) {
      const bool agree = found[i] == wanted[i] || (std::isnan(found[i]) && std::isnan(wanted[i]));
      comparison.non_finite_mismatches += agree ? 0 : 1;
      continue;
    }
    const double error = found[i] - wanted[i];
    comparison.largest_error = std::max(comparison.largest_error, std::abs(error));
    errors += error * error;
    founds += found[i] * found[i];
    wanteds += wanted[i] * wanted[i];
    products += found[i] * wanted[i];
  }
  if (errors == 0) return comparison;
  comparison.relative_error = std::sqrt(errors / wanteds);
  comparison.cosine = products == 0 ? 0 : products / (std::sqrt(founds) * std::sqrt(wanteds));
  return comparison;
}

}  // namespace adjoin::cli
