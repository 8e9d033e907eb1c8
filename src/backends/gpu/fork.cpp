#include "backends/gpu/fork.hpp"

#include <pthread.h>

#include <atomic>

#include "base/fail.hpp"

namespace adjoin::gpu {
namespace {

std::atomic<bool> has_forked = false;

}  // namespace

void watch_for_fork() {
  [[maybe_unused]] static const int watches =
      pthread_atfork(nullptr, nullptr, [] { has_forked = true; });
}

bool is_forked() { return has_forked.load(std::memory_order_relaxed); }

void refuse_if_forked(std::string_view backend) {
  if (!is_forked()) return;
  fail<DeviceError>("{}: a driver does not survive fork; start a new process instead", backend);
}

}  // namespace adjoin::gpu
