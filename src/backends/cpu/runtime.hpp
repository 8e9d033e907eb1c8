// Running plans on the host's threads.
#pragma once

#include <memory>

#include "exec/runtime.hpp"

namespace adjoin::cpu {

std::shared_ptr<exec::Runtime> open_runtime(int threads);

}  // namespace adjoin::cpu
