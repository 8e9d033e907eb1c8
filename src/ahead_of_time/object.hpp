// A model's object file: its kernels as code, and everything else as data.
#pragma once

#include <string>

#include "ahead_of_time/flatten.hpp"
#include "ahead_of_time/interface.hpp"
#include "ahead_of_time/targets.hpp"

namespace adjoin::aot {

/// It defines an `adjoin_aot_model`. None of its code runs until the runtime has checked the CPU.
std::string object_of(const Interface& interface, const FlatPlan& plan,
                      const Destination& destination);

}  // namespace adjoin::aot
