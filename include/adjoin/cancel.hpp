// Ending a long call early.
#pragma once

#include <cstdint>
#include <exception>
#include <functional>

#include "adjoin/export.hpp"

namespace adjoin {

/// While it lives, this thread's runs and compilations call `should_cancel` about twenty times a
/// second, on this thread. Once that returns true they throw CancelledError, and once it throws
/// they throw the same. A cancelled run's outputs and donated inputs hold no defined values.
/// A scope hides any that encloses it.
class ADJOIN_API CancelScope {
 public:
  explicit CancelScope(std::function<bool()> should_cancel) noexcept;
  CancelScope(const CancelScope&) = delete;
  CancelScope& operator=(const CancelScope&) = delete;
  ~CancelScope();

 private:
  friend struct CancelScopeAccess;

  std::function<bool()> should_cancel_;
  CancelScope* outer_;
  /// When to ask next, in nanoseconds, once it is positive.
  std::int64_t due_ = 0;
  std::exception_ptr error_;
};

/// Throws as the calling thread's CancelScope says, if it has one. It takes a few nanoseconds, so
/// a long kernel of your own can call it often.
ADJOIN_API void throw_if_cancelled();

}  // namespace adjoin
