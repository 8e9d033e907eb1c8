# Every build knows this target, so that the linters do. Only one with sanitizers can link it.
add_executable(adjoin_fuzz EXCLUDE_FROM_ALL main.cpp parsers.cpp)
target_link_libraries(adjoin_fuzz PRIVATE adjoin_objects)
target_link_options(adjoin_fuzz PRIVATE -fsanitize=fuzzer)
