#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <string_view>
#include <typeinfo>

#include "adjoin/error.hpp"

namespace adjoin::test {

/// Whether `action` throws an `Expected` whose message has `words`.
template <class Expected>
testing::AssertionResult fails_with(const std::function<void()>& action, std::string_view words) {
  try {
    action();
  } catch (const Error& error) {
    const bool matches = dynamic_cast<const Expected*>(&error) != nullptr &&
                         std::string_view(error.what()).find(words) != std::string_view::npos;
    return testing::AssertionResult(matches) << typeid(error).name() << ": " << error.what();
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

}  // namespace adjoin::test
