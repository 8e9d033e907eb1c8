cmake_minimum_required(VERSION 3.25)
project(adjoin VERSION 0.1.0 LANGUAGES C CXX)

option(ADJOIN_BUILD_CLI "Build the adjoin command" ${PROJECT_IS_TOP_LEVEL})
option(ADJOIN_BUILD_EXAMPLES "Build the C++ examples" ${PROJECT_IS_TOP_LEVEL})
option(ADJOIN_BUILD_PYTHON "Build the Python package" OFF)
option(ADJOIN_BUILD_TESTS "Build the C++ tests" ${PROJECT_IS_TOP_LEVEL})
option(ADJOIN_PRECOMPILE_HEADERS "Parse the standard headers once for each target" OFF)

include(GNUInstallDirs)
include(cmake/Toolchain.cmake)
include(cmake/CompilerCache.cmake)
include(cmake/Sanitizers.cmake)
add_subdirectory(src)
include(cmake/Install.cmake)

if(ADJOIN_BUILD_CLI)
  add_subdirectory(cli)
endif()

if(ADJOIN_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()

if(PROJECT_IS_TOP_LEVEL AND ADJOIN_BUILD_TESTS)
  add_executable(time_call EXCLUDE_FROM_ALL bench/call.cpp)
  target_link_libraries(time_call PRIVATE adjoin::adjoin)
endif()

if(ADJOIN_BUILD_PYTHON)
  add_subdirectory(python)
endif()

if(ADJOIN_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
  add_subdirectory(tests/fuzz)
endif()
