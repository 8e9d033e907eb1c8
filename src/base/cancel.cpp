#include "base/cancel.hpp"

#include <ctime>
#include <utility>

#include "adjoin/error.hpp"
#include "base/fork.hpp"

namespace adjoin {
namespace {

/// Python's answer may wait 5 ms for the GIL, so asking more often would slow a run.
constexpr std::int64_t kInterval = 50'000'000;
constexpr std::int64_t kNotTimed = -1;

constinit thread_local CancelScope* innermost = nullptr;

/// Good to a few milliseconds, and several times cheaper to read than the exact clock.
std::int64_t coarse_nanoseconds() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return (std::int64_t{now.tv_sec} * 1'000'000'000) + now.tv_nsec;
}

}  // namespace

struct CancelScopeAccess {
  static const std::exception_ptr& poll(CancelScope& scope) noexcept {
    // The briefest calls poll once, and so never read the clock.
    if (scope.due_ == 0) {
      scope.due_ = kNotTimed;
      return scope.error_;
    }
    const std::int64_t now = coarse_nanoseconds();
    if (scope.due_ == kNotTimed) scope.due_ = now + kInterval;
    // The user's function may wait for a thread that is forking.
    if (now >= scope.due_ && !scope.error_ && !ForkDelay::is_held()) ask(scope);
    return scope.error_;
  }

  static void ask(CancelScope& scope) noexcept {
    innermost = nullptr;  // The function may use the library.
    try {
      if (scope.should_cancel_ && scope.should_cancel_()) {
        throw CancelledError("the call was cancelled");
      }
    } catch (...) {
      scope.error_ = std::current_exception();
    }
    innermost = &scope;
    scope.due_ = coarse_nanoseconds() + kInterval;
  }
};

CancelScope::CancelScope(std::function<bool()> should_cancel) noexcept
    : should_cancel_(std::move(should_cancel)), outer_(std::exchange(innermost, this)) {}

CancelScope::~CancelScope() { innermost = outer_; }

void throw_if_cancelled() {
  CancelScope* const scope = innermost;
  if (scope == nullptr) return;
  if (const auto& error = CancelScopeAccess::poll(*scope)) std::rethrow_exception(error);
}

bool is_cancelled() noexcept {
  CancelScope* const scope = innermost;
  return scope != nullptr && CancelScopeAccess::poll(*scope) != nullptr;
}

}  // namespace adjoin
