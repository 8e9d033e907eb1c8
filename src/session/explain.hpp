// What a compiled program does and needs, in numbers and in words.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "adjoin/session.hpp"
#include "compiler/compile.hpp"
#include "exec/runtime.hpp"

namespace adjoin::session {

/// The program as it is under `verdicts`: its steps are on their routes, and the arrays that it
/// does not hold are empty. The next three functions take that.
compiler::Compilation as_routed(compiler::Compilation compilation,
                                const compiler::Verdicts& verdicts);

ProgramStatistics count_steps(const compiler::Compilation& compilation);

/// What runs the step: "cpu kernel, 8 tasks".
std::string place_of(const exec::Step& step, const exec::Runtime& runtime);

std::string explain(std::string_view name, const exec::Runtime& runtime,
                    const compiler::Compilation& compilation, std::span<const Port> params);

/// What `SessionOptions::memory_limit` bounds.
std::int64_t bytes_for_one_run(const compiler::Compilation& compilation,
                               std::span<const Value> params);

}  // namespace adjoin::session
