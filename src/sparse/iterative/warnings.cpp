#include "sparse/iterative/warnings.hpp"

#include <fmt/core.h>

#include <array>
#include <cstdio>
#include <mutex>

#include "base/fail.hpp"
#include "base/fork.hpp"

namespace adjoin::sparse {
namespace {

/// Never destroyed: other threads may still be running when the process exits.
WarningHandler& current_handler() {
  static auto* const handler = new WarningHandler;
  return *handler;
}

template <class Element>
Element only_element(const Array& array) {
  return *static_cast<const Element*>(array.data());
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

void warn_unless_converged(const std::string& subject, const SolveInfo& info) {
  const auto report = [subject](std::span<const Array> arrays) {
    const auto status = static_cast<SolveStatus>(only_element<std::int32_t>(arrays[0]));
    if (status == SolveStatus::Converged) return;
    const double residual = arrays[2].dtype() == DType::F32 ? only_element<float>(arrays[2])
                                                            : only_element<double>(arrays[2]);
    warn(fmt::format("{} did not converge: {} after {} iterations, with a residual of {:.3g}",
                     subject, status_name(status), only_element<std::int64_t>(arrays[1]),
                     residual));
  };
  debug::callback(report, {info.status, info.iterations, info.residual});
}

}  // namespace adjoin::sparse
