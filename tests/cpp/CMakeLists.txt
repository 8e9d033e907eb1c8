find_package(GTest REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_executable(adjoin_tests ${sources})
target_include_directories(adjoin_tests PRIVATE .)
target_link_libraries(adjoin_tests PRIVATE adjoin_objects GTest::gtest_main)
adjoin_precompile(adjoin_tests <gtest/gtest.h>)
# The tests' own code is not worth optimising, and builds twice as fast without.
target_compile_options(adjoin_tests PRIVATE -O0)

add_test(NAME adjoin_tests COMMAND adjoin_tests)
