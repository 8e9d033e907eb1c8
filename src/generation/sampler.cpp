// Sampling in time linear in the vocabulary: nothing is sorted, and few logits are exponentiated.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "adjoin/error.hpp"
#include "adjoin/generation.hpp"

namespace adjoin {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

struct Candidate {
  Token token = 0;
  float logit = 0;
  float weight = 0;
};

using Candidates = std::vector<Candidate>;

/// A total order, so that no result depends on how the standard library breaks ties.
struct IsLikelier {
  bool operator()(const Candidate& a, const Candidate& b) const {
    return a.logit > b.logit || (a.logit == b.logit && a.token < b.token);
  }
};

double total_weight(std::span<const Candidate> candidates) {
  double total = 0;
  for (const Candidate& candidate : candidates) total += candidate.weight;
  return total;
}

/// The greatest logit, or NaN if any is. Independent lanes let the compiler use vectors.
float peak_of(std::span<const float> logits) {
  constexpr std::size_t kLanes = 16;
  std::array<float, kLanes> peaks{};
  peaks.fill(-kInfinity);
  const auto raised = [](float peak, float logit) {
    return logit > peak || std::isnan(logit) ? logit : peak;
  };
  for (; logits.size() >= kLanes; logits = logits.subspan(kLanes)) {
    for (std::size_t lane = 0; lane < kLanes; ++lane)
      peaks[lane] = raised(peaks[lane], logits[lane]);
  }
  for (const float logit : logits) peaks[0] = raised(peaks[0], logit);
  float peak = -kInfinity;
  for (const float each : peaks) peak = raised(peak, each);
  return peak;
}

/// The `count` likeliest tokens among those whose logits exceed `floor`, in ascending order.
Candidates likeliest(std::span<const float> logits, float floor, std::size_t count) {
  Candidates candidates;
  const auto trim = [&] {
    const auto last = candidates.begin() + static_cast<std::ptrdiff_t>(count) - 1;
    std::nth_element(candidates.begin(), last, candidates.end(), IsLikelier());
    floor = last->logit;
    candidates.resize(count);
  };
  const bool may_trim = count < logits.size();
  for (Token token = 0; token < std::ssize(logits); ++token) {
    if (logits[token] <= floor) continue;
    candidates.push_back({token, logits[token]});
    if (may_trim && candidates.size() == 2 * count) trim();
  }
  if (candidates.size() > count) trim();
  if (may_trim) std::ranges::sort(candidates, {}, &Candidate::token);
  return candidates;
}

/// The last of the fewest likeliest candidates that weigh at least `wanted`, found by bisection.
Candidate end_of_nucleus(Candidates candidates, double wanted) {
  std::span<Candidate> rest = candidates;
  while (rest.size() > 1) {
    const std::span<Candidate> front = rest.first(rest.size() / 2);
    std::nth_element(rest.begin(), rest.begin() + std::ssize(front), rest.end(), IsLikelier());
    const double weight = total_weight(front);
    rest = weight >= wanted ? front : rest.subspan(front.size());
    if (weight < wanted) wanted -= weight;
  }
  return rest.front();
}

void keep_nucleus(Candidates& candidates, double top_p) {
  const double total = total_weight(candidates);
  // Lighter ones than this cannot together make up what is left out, so none of them is needed.
  const double least = (1 - top_p) * total / static_cast<double>(candidates.size());
  std::erase_if(candidates, [&](const Candidate& each) { return each.weight < least; });
  const Candidate last = end_of_nucleus(candidates, top_p * total);
  std::erase_if(candidates, [&](const Candidate& each) { return IsLikelier()(last, each); });
}

/// SplitMix64's finaliser (Steele, Lea and Flood, 2014).
std::uint64_t mixed(std::uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

/// In [0, 1).
double uniform(std::uint64_t seed, std::uint64_t draw) {
  return static_cast<double>(mixed(mixed(seed) + (draw * 0x9e3779b97f4a7c15)) >> 11) * 0x1p-53;
}

void require(bool holds, std::string_view expected, double actual) {
  if (!holds) throw ArgumentError(fmt::format("sampler: expected {}, got {}", expected, actual));
}

}  // namespace

Sampler::Sampler(const SamplingOptions& options) : options_(options) {
  require(std::isfinite(options.temperature) && options.temperature >= 0,
          "a finite temperature of at least 0", options.temperature);
  const std::int64_t top_k = options.top_k.value_or(1);
  require(top_k >= 1, "a top_k of at least 1", static_cast<double>(top_k));
  require(options.top_p > 0 && options.top_p <= 1, "a top_p above 0 and at most 1", options.top_p);
}

Token Sampler::sample(const Array& logits) {
  if (logits.dtype() != DType::F32 || logits.shape().size() != 1 || logits.size() == 0) {
    const std::string message =
        fmt::format("sample: expected f32[vocabulary], got {}", to_string(logits.type()));
    if (logits.dtype() != DType::F32) throw DTypeError(message);
    throw ShapeError(message);
  }
  const Array on_host = device_put(logits, Device::cpu());
  const std::span<const float> values = on_host.span<float>();
  const float peak = peak_of(values);
  if (!std::isfinite(peak)) {
    throw FloatingPointError(fmt::format("sample: expected a finite greatest logit, got {}", peak));
  }
  const double temperature = options_.temperature;
  if (temperature == 0) return std::ranges::find(values, peak) - values.begin();

  // All the tokens below this together have less than 2^-24 of the probability.
  const double negligible = peak - (temperature * std::log(0x1p24 * std::size(values)));
  const double floor = std::max<double>(negligible, std::numeric_limits<float>::lowest());
  Candidates candidates = likeliest(values, std::nextafter(static_cast<float>(floor), -kInfinity),
                                    options_.top_k.value_or(logits.size()));
  for (Candidate& each : candidates) {
    each.weight =
        std::exp(static_cast<float>((static_cast<double>(each.logit) - peak) / temperature));
  }
  if (options_.top_p < 1) keep_nucleus(candidates, options_.top_p);

  const double drawn = uniform(options_.seed, ++draws_) * total_weight(candidates);
  double passed = 0;
  for (const Candidate& each : candidates) {
    passed += each.weight;
    if (drawn < passed) return each.token;
  }
  return candidates.back().token;
}

}  // namespace adjoin
