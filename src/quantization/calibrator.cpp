// The graph is run with its products' activations as its outputs, and each is counted on the host.
#include <algorithm>
#include <bit>
#include <cmath>

#include "adjoin/ops.hpp"
#include "adjoin/quantize_graph.hpp"
#include "base/fail.hpp"
#include "base/integers.hpp"
#include "ir/rewrite.hpp"
#include "quantization/weights.hpp"

namespace adjoin {
namespace {

/// Counts finite numbers by their first 16 bits. So the bins need no range in advance, each is less
/// than 1% wide, and the order of the samples does not matter.
class Histogram {
 public:
  void add(std::span<const float> numbers) {
    for (const float number : numbers) {
      if (!std::isfinite(number)) continue;
      ++counts_[std::bit_cast<std::uint32_t>(number) >> kDroppedBits];
      ++total_;
      whole_ = {std::min(whole_.low, number), std::max(whole_.high, number)};
    }
  }

  bool is_empty() const { return total_ == 0; }

  ActivationRange without_tails(double fraction_each) const {
    const int64_t left_out = std::min(
        static_cast<int64_t>(fraction_each * static_cast<double>(total_)), (total_ - 1) / 2);
    return {std::max(bin_at(left_out).low, whole_.low),
            std::min(bin_at(total_ - 1 - left_out).high, whole_.high)};
  }

 private:
  static constexpr std::uint32_t kDroppedBits = 16;
  static constexpr std::uint32_t kBins = 1U << (32 - kDroppedBits);

  /// The bin of the number that `rank` others precede.
  ActivationRange bin_at(int64_t rank) const {
    std::uint32_t bin = 0;
    for (std::uint32_t place = 0; rank >= 0; ++place) {
      // The upper half holds the negative numbers, by their magnitudes.
      bin = place < kBins / 2 ? kBins - 1 - place : place - (kBins / 2);
      rank -= counts_[bin];
    }
    const auto inner = std::bit_cast<float>(bin << kDroppedBits);
    const auto outer = std::bit_cast<float>(((bin + 1) << kDroppedBits) - 1);
    return {std::min(inner, outer), std::max(inner, outer)};
  }

  std::vector<int64_t> counts_ = std::vector<int64_t>(kBins);
  int64_t total_ = 0;
  ActivationRange whole_{INFINITY, -INFINITY};
};

/// `graph`, with the other factor of each of `products` as its outputs.
Graph with_activations_as_outputs(const Graph& graph,
                                  std::span<const quantization::WeightUse> products) {
  std::vector<Value> activations;
  Graph probe = ir::rewrite(graph, [&](const Graph&, ir::NodeId id, const ir::Call& call) {
    const std::size_t next = activations.size();
    if (next < products.size() && products[next].user == id) {
      activations.push_back(astype(call.operands[1 - products[next].operand], DType::F32));
    }
    return ir::Replacement();
  });
  probe.set_outputs(std::move(activations));
  return probe;
}

}  // namespace

struct Calibrator::State {
  Session session;
  std::map<std::string, Histogram> histograms;
};

Calibrator::Calibrator(Session session)
    : state_(std::make_shared<State>(State{std::move(session), {}})) {}

void Calibrator::observe(const Graph& graph, const NamedArrays& params,
                         std::span<const NamedArrays> samples) {
  std::vector<quantization::WeightUse> products = quantization::weight_uses(graph, true);
  std::erase_if(products, [](const quantization::WeightUse& use) { return !use.is_product; });
  if (products.empty()) return;
  Program program = state_->session.compile(with_activations_as_outputs(graph, products));
  program.set_params(params);
  for (const NamedArrays& sample : samples) {
    const std::vector<Array> activations = program.run(sample);
    for (std::size_t i = 0; i < products.size(); ++i) {
      const Array host = device_put(activations[i], Device::cpu());
      state_->histograms[products[i].name].add(host.span<float>());
    }
  }
}

ActivationRanges Calibrator::ranges(double percentile) const {
  if (!(percentile > 0) || percentile > 100) {
    fail<ArgumentError>("calibrate: expected a percentile above 0 and at most 100, got {}",
                        percentile);
  }
  ActivationRanges ranges;
  for (const auto& [name, histogram] : state_->histograms) {
    if (!histogram.is_empty()) ranges[name] = histogram.without_tails((100 - percentile) / 200);
  }
  if (ranges.empty()) {
    fail<ArgumentError>("calibrate: no sample reached a product with a weight");
  }
  return ranges;
}

}  // namespace adjoin
