// Whether this processor can run a model's kernels.
#pragma once

#ifdef __x86_64__
#include <cpuid.h>
#else
#include <sys/auxv.h>
#endif

#include <cstdint>

#include "ahead_of_time/runtime/image.hpp"

namespace adjoin::aot {

constexpr bool has_all(std::uint64_t bits, std::uint64_t wanted) {
  return (bits & wanted) == wanted;
}

#ifdef __x86_64__

struct CpuidLeaf {
  /// All zeros if the processor has no such leaf.
  explicit CpuidLeaf(unsigned leaf) { __get_cpuid_count(leaf, 0, &eax, &ebx, &ecx, &edx); }

  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
};

/// Asks for all of x86-64-v3 or v4, and that the system saves their registers.
inline bool processor_has(CpuLevel level) {
  constexpr std::uint64_t kAvxRegisters = 0x06;
  constexpr std::uint64_t kAvx512Registers = 0xe6;
  const CpuidLeaf extended(7);
  if (!has_all(CpuidLeaf(1).ecx, bit_SSE3 | bit_SSSE3 | bit_SSE4_1 | bit_SSE4_2 | bit_POPCNT |
                                     bit_FMA | bit_MOVBE | bit_OSXSAVE | bit_AVX | bit_F16C) ||
      !has_all(extended.ebx, bit_AVX2 | bit_BMI | bit_BMI2) ||
      !has_all(CpuidLeaf(0x80000001).ecx, bit_LAHF_LM | bit_LZCNT)) {
    return false;
  }
  unsigned saved = 0;
  asm volatile("xgetbv" : "=a"(saved) : "c"(0) : "edx");
  const bool has_avx512 = has_all(saved, kAvx512Registers) &&
                          has_all(extended.ebx, bit_AVX512F | bit_AVX512CD | bit_AVX512DQ |
                                                    bit_AVX512BW | unsigned{bit_AVX512VL});
  switch (level) {
    case CpuLevel::Avx2: return has_all(saved, kAvxRegisters);
    case CpuLevel::Avx512: return has_avx512;
    case CpuLevel::Avx512Vnni: return has_avx512 && has_all(extended.ecx, bit_AVX512VNNI);
    default: return false;
  }
}

#else

inline bool processor_has(CpuLevel level) {
  const std::uint64_t features = getauxval(AT_HWCAP);
  switch (level) {
    case CpuLevel::Neon: return has_all(features, HWCAP_FP | HWCAP_ASIMD);
    case CpuLevel::NeonDotprod: return has_all(features, HWCAP_FP | HWCAP_ASIMD | HWCAP_ASIMDDP);
    default: return false;
  }
}

#endif

}  // namespace adjoin::aot
