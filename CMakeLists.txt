cmake_minimum_required(VERSION 3.25)
project(adjoin VERSION 0.1.0 LANGUAGES C CXX)

option(ADJOIN_BUILD_TESTS "Build the C++ tests" ${PROJECT_IS_TOP_LEVEL})

include(cmake/Toolchain.cmake)
add_subdirectory(src)

if(ADJOIN_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
endif()
