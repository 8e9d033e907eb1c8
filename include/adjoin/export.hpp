#pragma once

/// Marks what the shared library exports. Everything else, LLVM included, stays hidden.
#define ADJOIN_API __attribute__((visibility("default")))
