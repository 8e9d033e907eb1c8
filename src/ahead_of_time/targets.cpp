#include "ahead_of_time/targets.hpp"

#include <array>
#include <string>

#include "backends/cpu/code_generator.hpp"
#include "base/fail.hpp"

namespace adjoin::aot {
namespace {

using cpu::Architecture;

struct Level {
  std::string_view name;
  CpuLevel level;
  Architecture architecture;
  /// LLVM's names. `processor_has` must ask for all that they imply.
  const char* processor;
  const char* features;
};

/// An architecture's first is its default.
constexpr std::array<Level, 5> kLevels = {{
    {"avx2", CpuLevel::Avx2, Architecture::X86, "x86-64-v3", "+avx,+avx2,+fma,+f16c"},
    {"avx512", CpuLevel::Avx512, Architecture::X86, "x86-64-v4",
     "+avx,+avx2,+fma,+f16c,+avx512f,+avx512vl,+avx512bw,+avx512dq"},
    {"avx512-vnni", CpuLevel::Avx512Vnni, Architecture::X86, "x86-64-v4",
     "+avx,+avx2,+fma,+f16c,+avx512f,+avx512vl,+avx512bw,+avx512dq,+avx512vnni"},
    {"neon", CpuLevel::Neon, Architecture::AArch64, "generic", "+neon"},
    {"neon-dotprod", CpuLevel::NeonDotprod, Architecture::AArch64, "generic", "+neon,+dotprod"},
}};

/// A triple is architecture[-vendor]-system[-environment]. The object is the same for each vendor,
/// and for both C libraries.
Architecture architecture_of(std::string_view triple) {
  if (triple.empty()) return cpu::kHostArchitecture;
  const std::string_view name = triple.substr(0, triple.find('-'));
  if (triple.ends_with("-linux") || triple.ends_with("-linux-gnu") ||
      triple.ends_with("-linux-musl")) {
    if (name == "x86_64" || name == "amd64") return Architecture::X86;
    if (name == "aarch64" || name == "arm64") return Architecture::AArch64;
  }
  fail<UnsupportedError>(
      "compile: expected the target x86_64-linux-gnu or aarch64-linux-gnu, got {:?}", triple);
}

}  // namespace

Destination find_destination(std::string_view triple, std::string_view cpu) {
  const Architecture architecture = architecture_of(triple);
  std::string choices;
  for (const Level& level : kLevels) {
    if (level.architecture != architecture) continue;
    if (cpu.empty() || cpu == level.name) {
      return {level.name, level.level,
              cpu::describe_target(architecture, level.processor, level.features)};
    }
    choices.append(choices.empty() ? "" : ", ").append(level.name);
  }
  fail<UnsupportedError>("compile: expected a cpu of {} ({}), got {:?}",
                         cpu::triple_of(architecture), choices, cpu);
}

}  // namespace adjoin::aot
