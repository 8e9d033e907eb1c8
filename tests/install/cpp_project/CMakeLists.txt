# A user's project, which knows Adjoin only as installed.
cmake_minimum_required(VERSION 3.25)
project(user LANGUAGES CXX)

find_package(adjoin 0.1 REQUIRED)

add_executable(run_model run_model.cpp)
target_link_libraries(run_model PRIVATE adjoin::adjoin)
