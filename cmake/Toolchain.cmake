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

include(CheckLinkerFlag)
check_linker_flag(CXX -fuse-ld=lld ADJOIN_HAS_LLD)
if(ADJOIN_HAS_LLD)
  add_link_options(-fuse-ld=lld)
endif()
add_link_options(LINKER:--gc-sections)

# Makes the shared library or module `target` export only what the version script `list` names.
# Hidden visibility is not enough: the standard library's templates override it.
function(adjoin_export_only target list)
  cmake_path(ABSOLUTE_PATH list)
  target_link_options(${target} PRIVATE "LINKER:--version-script=${list}")
  set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS ${list})
endfunction()

# Makes a release of `target` smaller. No code in it may tell functions apart by their addresses.
include(CheckSymbolExists)
function(adjoin_shrink target)
  if(ADJOIN_HAS_LLD)
    target_link_options(${target} PRIVATE $<$<CONFIG:Release>:LINKER:--icf=all,-O2>)
    # The C library's loader reads packed relocations if its header names them.
    check_symbol_exists(DT_RELR elf.h ADJOIN_HAS_RELR)
    check_linker_flag(CXX "-fuse-ld=lld;LINKER:--fatal-warnings,-z,pack-relative-relocs"
                      ADJOIN_LINKS_RELR)
    if(ADJOIN_HAS_RELR AND ADJOIN_LINKS_RELR)
      target_link_options(${target} PRIVATE $<$<CONFIG:Release>:LINKER:-z,pack-relative-relocs>)
    endif()
  endif()
endfunction()
