# A user's project that has no C++ in it.
cmake_minimum_required(VERSION 3.25)
project(user LANGUAGES C)

find_package(adjoin 0.1 REQUIRED)

add_executable(run_model run_model.c)
target_link_libraries(run_model PRIVATE adjoin::adjoin)
