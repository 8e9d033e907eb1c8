// The floating-point modes that kernels run in.
#pragma once

#include <cstdint>

namespace adjoin::exec {

/// Rounds to nearest and keeps subnormal numbers while it lives. Other libraries change these modes
/// for single threads, and a result must not depend on which thread computed it.
class DefaultFloatModes {
 public:
  DefaultFloatModes() {
    if (!were_default()) write(kDefault);
  }
  DefaultFloatModes(const DefaultFloatModes&) = delete;
  DefaultFloatModes& operator=(const DefaultFloatModes&) = delete;
  ~DefaultFloatModes() {
    if (!were_default()) write(saved_);
  }

 private:
#ifdef __x86_64__
  static constexpr std::uint64_t kDefault = 0x1f80;
  static constexpr std::uint64_t kStatusFlags = 0x3f;
  static std::uint64_t read() { return __builtin_ia32_stmxcsr(); }
  static void write(std::uint64_t modes) { __builtin_ia32_ldmxcsr(modes); }
#elif defined(__aarch64__)
  static constexpr std::uint64_t kDefault = 0;
  static constexpr std::uint64_t kStatusFlags = 0;
  static std::uint64_t read() {
    std::uint64_t modes = 0;
    asm volatile("mrs %0, fpcr" : "=r"(modes));
    return modes;
  }
  static void write(std::uint64_t modes) { asm volatile("msr fpcr, %0" : : "r"(modes)); }
#else
#error "The CPU back end supports x86-64 and AArch64."
#endif

  bool were_default() const { return (saved_ & ~kStatusFlags) == kDefault; }

  std::uint64_t saved_ = read();
};

}  // namespace adjoin::exec
