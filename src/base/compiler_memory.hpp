// Compiling leaves tens of megabytes resident that running has no use for: LLVM's code and tables,
// and the heap that it has freed. Taking them back in costs milliseconds, too much to pay for every
// kernel, so they are given up only when arrays are about to make the process grow.
#pragma once

#include <cstdint>

namespace adjoin {

/// Says that LLVM has run, or other code that a run has no use for, such as the packing of weights.
void note_compiler_use();

/// Says that new memory of this size is about to be written. Once a few megabytes have been
/// announced since the compiler last ran, its memory is released.
void make_room_for(std::int64_t bytes);

/// Unmaps the library's pages that are the same as in its file, whence they return when touched.
/// Does nothing if the system does not tell which those are.
void release_library_pages();

}  // namespace adjoin
