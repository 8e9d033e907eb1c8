# Precompiled headers, and ccache where it is installed.
#
# A release build takes its objects from the cache even if they were compiled in another copy of the
# sources, such as pip's. For that, both build folders must be equally deep within their copies, and
# no flag but an include path may name either. `make test-install` checks it.

find_program(ADJOIN_CCACHE ccache)
set(adjoin_shares_objects OFF)
if(ADJOIN_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(ccache_settings)
  if(CMAKE_BUILD_TYPE STREQUAL Release)
    set(adjoin_shares_objects ON)
    list(APPEND ccache_settings CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_DEPEND=1 CCACHE_DIRECT=1
                                CCACHE_PCH_EXTSUM=1)
    if(CMAKE_CXX_COMPILER_ID STREQUAL Clang)
      # CMake would also name the header's source, by a path that ccache does not make relative.
      set(CMAKE_CXX_COMPILE_OPTIONS_USE_PCH -Xclang -include-pch -Xclang <PCH_FILE>)
    endif()
  endif()
  if(ADJOIN_PRECOMPILE_HEADERS)
    # ccache refuses precompiled headers without this setting.
    list(APPEND ccache_settings CCACHE_SLOPPINESS=pch_defines,time_macros)
    add_compile_options("$<$<COMPILE_LANG_AND_ID:CXX,Clang>:SHELL:-Xclang -fno-pch-timestamp>")
  endif()
  set(CMAKE_CXX_COMPILER_LAUNCHER ${ADJOIN_CCACHE})
  if(ccache_settings)
    list(PREPEND CMAKE_CXX_COMPILER_LAUNCHER env ${ccache_settings})
  endif()
endif()

# Precompiles for `target` the headers that follow it, and the standard ones that most files use.
function(adjoin_precompile target)
  if(NOT ADJOIN_PRECOMPILE_HEADERS)
    return()
  endif()
  set(headers ${ARGN} <algorithm> <array> <cmath> <functional> <map> <memory> <mutex> <numeric>
              <optional> <span> <string> <unordered_map> <variant> <vector>)
  target_precompile_headers(${target} PRIVATE ${headers})

  if(adjoin_shares_objects)
    # A precompiled header holds its folder's path, so a seed keeps it from being shared itself.
    set(header ${CMAKE_CURRENT_BINARY_DIR}/CMakeFiles/${target}.dir/cmake_pch.hxx)
    string(SHA1 seed ${header})
    set_property(SOURCE ${header}.cxx APPEND PROPERTY COMPILE_OPTIONS -frandom-seed=${seed})
    # ccache hashes this file in place of Clang's. That is safe in its depend mode alone, where it
    # also hashes every header that went into the precompiled one.
    file(CONFIGURE OUTPUT ${header}.pch.sum CONTENT "${headers}")
  endif()
endfunction()
