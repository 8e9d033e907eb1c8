// The machines that a model can be compiled for.
#pragma once

#include <string_view>

#include "ahead_of_time/runtime/image.hpp"
#include "backends/cpu/target.hpp"

namespace adjoin::aot {

struct Destination {
  /// The level's name.
  std::string_view cpu;
  CpuLevel level = CpuLevel::Avx2;
  cpu::Target target;
};

/// See AheadOfTimeOptions. Throws an UnsupportedError that lists the choices.
Destination find_destination(std::string_view triple, std::string_view cpu);

}  // namespace adjoin::aot
