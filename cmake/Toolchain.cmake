# Settings shared by every target of the project.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

# The scalar evaluator must round as kernels do, so nothing may be contracted to an FMA.
add_compile_options(-Wall -Wextra -Wno-sign-compare -Wno-missing-field-initializers
                    -ffp-contract=off -ffunction-sections -fdata-sections)

find_program(ADJOIN_CCACHE ccache)
if(ADJOIN_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${ADJOIN_CCACHE})
  if(ADJOIN_PRECOMPILE_HEADERS)
    # ccache refuses precompiled headers without this setting.
    list(PREPEND CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_SLOPPINESS=pch_defines,time_macros)
    add_compile_options("$<$<COMPILE_LANG_AND_ID:CXX,Clang>:SHELL:-Xclang -fno-pch-timestamp>")
  endif()
endif()

# Precompiles for `target` the headers that follow it, and the standard ones that most files use.
function(adjoin_precompile target)
  if(ADJOIN_PRECOMPILE_HEADERS)
    target_precompile_headers(${target} PRIVATE ${ARGN} <algorithm> <array> <cmath> <functional>
                              <map> <memory> <mutex> <numeric> <optional> <span> <string>
                              <unordered_map> <variant> <vector>)
  endif()
endfunction()

include(CheckLinkerFlag)
check_linker_flag(CXX -fuse-ld=lld ADJOIN_HAS_LLD)
if(ADJOIN_HAS_LLD)
  add_link_options(-fuse-ld=lld)
endif()
add_link_options(LINKER:--gc-sections)
