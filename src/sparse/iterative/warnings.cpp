#include "sparse/iterative/warnings.hpp"

#include <fmt/core.h>

#include <array>
#include <cstdio>
#include <mutex>

#include "base/fail.hpp"
#include "base/fork.hpp"
#include "ir/graph.hpp"
#include "ops/batching.hpp"
#include "ops/elementwise.hpp"

namespace adjoin::sparse {
namespace {

/// Never destroyed: other threads may still be running when the process exits.
WarningHandler& current_handler() {
  static auto* const handler = new WarningHandler;
  return *handler;
}

void warn(const std::string& message) {
  std::unique_lock lock(fork_safe_mutex<WarningHandler>());
  const WarningHandler handler = current_handler();
  lock.unlock();
  if (handler) {
    handler(message);
  } else {
    std::fputs(fmt::format("adjoin: warning: {}\n", message).c_str(), stderr);
  }
}

std::vector<TensorType> infer_warning(const ir::OpDef& /*op*/,
                                      std::span<const TensorType> /*operands*/,
                                      const ir::Attributes& /*attributes*/) {
  return {};
}

std::vector<Value> as_callback(const ir::Call& call) {
  const auto& subject = std::get<std::string>(call.attributes.entries().front().second);
  const auto report = [subject](std::span<const Array> arrays) {
    const std::span statuses = arrays[0].span<std::int32_t>();
    for (std::size_t i = 0; i < statuses.size(); ++i) {
      const auto status = static_cast<SolveStatus>(statuses[i]);
      if (status == SolveStatus::Converged) continue;
      const double residual = arrays[2].dtype() == DType::F32 ? arrays[2].span<float>()[i]
                                                              : arrays[2].span<double>()[i];
      warn(fmt::format("{} did not converge: {} after {} iterations, with a residual of {:.3g}",
                       subject, status_name(status), arrays[1].span<std::int64_t>()[i], residual));
    }
  };
  debug::callback(report, {call.operands.begin(), call.operands.end()});
  return {};
}

ir::Batched batch_warning(const ir::Call& call, const std::vector<bool>& is_batched,
                          std::int64_t size) {
  std::vector<Value> operands(call.operands.begin(), call.operands.end());
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (!is_batched[i]) operands[i] = ops::repeat_for_batch(operands[i], size);
  }
  ir::apply_all(call.op, operands, call.attributes);
  return {};
}

}  // namespace

std::string_view status_name(SolveStatus status) {
  constexpr std::array<std::string_view, 6> kNames = {
      "converged", "max_iter", "stagnated", "nonpositive_curvature", "breakdown", "nonfinite"};
  const auto number = static_cast<std::size_t>(status);
  if (number >= kNames.size()) fail<ArgumentError>("expected a SolveStatus, got {}", number);
  return kNames[number];
}

WarningHandler set_warning_handler(WarningHandler handler) {
  const std::scoped_lock lock(fork_safe_mutex<WarningHandler>());
  return std::exchange(current_handler(), std::move(handler));
}

constexpr ir::OpDef kSolverWarning{.name = "solver_warning",
                                   .infer = infer_warning,
                                   .jvp = ops::zero_jvp,
                                   .decompose = as_callback,
                                   .has_effect = true,
                                   .batch = batch_warning};

void warn_unless_converged(const std::string& subject, const SolveInfo& info) {
  const std::array operands = {info.status, info.iterations, info.residual};
  ir::apply_all(kSolverWarning, operands, {{"subject", subject}});
}

}  // namespace adjoin::sparse
