#include "compiler/routing/rules.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstdlib>

#include "adjoin/routing.hpp"
#include "base/elements.hpp"
#include "base/integers.hpp"

namespace adjoin {
namespace {

template <class T>
double oscillation_of(std::span<const T> weights) {
  if (weights.size() < 2) return 0;
  auto previous = convert_element<double>(weights.front());
  double steps = 0;
  double sizes = std::abs(previous);
  for (const T weight : weights.subspan(1)) {
    const auto next = convert_element<double>(weight);
    steps += std::abs(next - previous);
    sizes += std::abs(next);
    previous = next;
  }
  const auto count = static_cast<double>(weights.size());
  return steps / (count - 1) / std::max(sizes / count, 1e-12);
}

}  // namespace

double oscillation_score(const Array& weights) {
  return dispatch(weights.dtype(), [&]<class T>(T) { return oscillation_of(weights.span<T>()); });
}

MatmulRouting parse_matmul_routing(std::string_view name) {
  if (name == "measured") return MatmulRouting::Measured;
  if (name == "oscillation") return MatmulRouting::Oscillation;
  if (name == "wide") return MatmulRouting::Wide;
  if (name == "cooperative") return MatmulRouting::Cooperative;
  fail<ArgumentError>(
      "matmul_routing: expected measured, oscillation, wide or cooperative, got {:?}", name);
}

namespace compiler {
namespace {

constexpr int64_t kMostColumns = 768;

// Options

/// Sets `option` to what `parse` makes of the variable, unless that is unset or empty.
template <class Option>
void override_with(const char* variable, Option& option, Option (*parse)(std::string_view)) {
  const char* const text = std::getenv(variable);
  if (text == nullptr || *text == '\0') return;
  try {
    option = parse(text);
  } catch (const ArgumentError& error) {
    fail<ArgumentError>("{}: {}", variable, error.what());
  }
}

bool parse_switch(std::string_view text) {
  if (text == "1" || text == "true") return true;
  if (text == "0" || text == "false") return false;
  fail<ArgumentError>("expected 0, 1, false or true, got {:?}", text);
}

double checked_threshold(double threshold) {
  if (threshold >= 0) return threshold;
  fail<ArgumentError>("oscillation_threshold: expected a number of 0 or more, got {}", threshold);
}

double parse_threshold(std::string_view text) {
  double number = 0;
  const char* const last = std::to_address(text.end());
  const auto [end, error] = std::from_chars(std::to_address(text.begin()), last, number);
  if (error != std::errc() || end != last) fail<ArgumentError>("expected a number, got {:?}", text);
  return checked_threshold(number);
}

// Measuring a weight

double rounded(float number, DType half) {
  return half == DType::F16 ? convert_element<double>(Float16::from(number))
                            : convert_element<double>(BFloat16::from(number));
}

/// Twice the half's unit roundoff. Rounding normal numbers costs about a fifth of this.
double tolerance_of(DType half) { return half == DType::F16 ? 0x1p-10 : 0x1p-7; }

float largest_finite(std::span<const float> weights) {
  float largest = 0;
  for (const float weight : weights) {
    if (std::isfinite(weight)) largest = std::max(largest, std::abs(weight));
  }
  return largest;
}

/// What rounding the matrix does to its product with a few rows of random signs: the norm of the
/// error over that of the result. A large matrix is sampled by rows.
double sampled_error(std::span<const float> matrix, int64_t columns, DType half) {
  constexpr int64_t kMostSamples = 1 << 18;
  constexpr int kProbes = 8;
  struct Sums {
    std::array<double, kProbes> result = {};
    std::array<double, kProbes> error = {};
  };
  std::vector<Sums> sums(std::min(columns, kMostSamples));
  const int64_t stride = divide_up(std::ssize(matrix) / columns * std::ssize(sums), kMostSamples);
  std::uint64_t state = 0;
  for (int64_t first = 0; first < std::ssize(matrix); first += stride * columns) {
    state = (state * 6364136223846793005U) + 1442695040888963407U;
    for (std::size_t column = 0; column < sums.size(); ++column) {
      const float weight = matrix[first + column];
      if (!std::isfinite(weight)) continue;
      const double error = rounded(weight, half) - weight;
      for (int probe = 0; probe < kProbes; ++probe) {
        const double sign = ((state >> (63 - probe)) & 1) != 0 ? 1 : -1;
        sums[column].result[probe] += sign * weight;
        sums[column].error[probe] += sign * error;
      }
    }
  }
  double results = 0;
  double errors = 0;
  for (const Sums& column : sums) {
    for (const double result : column.result) results += result * result;
    for (const double error : column.error) errors += error * error;
  }
  return errors == 0 ? 0 : std::sqrt(errors / results);
}

}  // namespace

RoutingRules::RoutingRules(const CompileOptions& options)
    : policy_(options.matmul_routing),
      threshold_(checked_threshold(options.oscillation_threshold)),
      allows_large_n_(options.allow_large_n),
      widens_(options.auto_widen) {
  if (policy_ > MatmulRouting::Cooperative) {
    fail<ArgumentError>("matmul_routing: {} is no policy", static_cast<int>(policy_));
  }
  override_with("ADJOIN_MATMUL_ROUTING", policy_, parse_matmul_routing);
  override_with("ADJOIN_OSCILLATION_THRESHOLD", threshold_, parse_threshold);
  override_with("ADJOIN_ALLOW_LARGE_N", allows_large_n_, parse_switch);
  override_with("ADJOIN_AUTO_WIDEN", widens_, parse_switch);
}

std::optional<Verdict> RoutingRules::on_product(MatrixUnit unit, int64_t columns) const {
  if (!widens_) return Verdict{false, "automatic widening is off"};
  if (!judges_weights()) return Verdict{policy_ == MatmulRouting::Wide, "the policy forces it"};
  if (unit == MatrixUnit::Faulty) {
    return Verdict{true, "the cooperative kernel failed its start-up check"};
  }
  if (policy_ == MatmulRouting::Oscillation && columns > kMostColumns && !allows_large_n_) {
    return Verdict{true, fmt::format("N is {}, above {}", columns, kMostColumns)};
  }
  return std::nullopt;
}

bool RoutingRules::judges_weights() const {
  return widens_ && (policy_ == MatmulRouting::Measured || policy_ == MatmulRouting::Oscillation);
}

Verdict RoutingRules::on_weight(const Array& weight, DType half, int64_t slices) const {
  const std::span<const float> elements = weight.span<float>();
  if (const float largest = largest_finite(elements); std::isinf(rounded(largest, half))) {
    return {true, fmt::format("reaches {}, beyond the range of {}", largest, to_string(half))};
  }
  const bool is_measured = policy_ == MatmulRouting::Measured;
  const int64_t size = weight.size() / slices;
  const int64_t columns = weight.shape().empty() ? 1 : std::min(weight.shape().back(), size);
  double worst = 0;
  for (int64_t i = 0; i < slices; ++i) {
    const std::span slice = elements.subspan(i * size, size);
    const double own = is_measured ? sampled_error(slice, columns, half) : oscillation_of(slice);
    if (std::isnan(own)) return {true, "is not finite, and so has no oscillation score"};
    worst = std::max(worst, own);
  }
  if (is_measured) {
    const bool is_wide = worst > tolerance_of(half);
    return {is_wide, fmt::format("has a sampled error of {:.1e}, {} {:.1e}", worst,
                                 is_wide ? "above" : "within", tolerance_of(half))};
  }
  const bool is_wide = worst >= threshold_;
  return {is_wide, fmt::format("has an oscillation score of {:.2f}, {} {}", worst,
                               is_wide ? "at least" : "below", threshold_)};
}

}  // namespace compiler
}  // namespace adjoin
