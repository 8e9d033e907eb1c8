find_package(CLI11 2.1 REQUIRED)
find_package(fmt 9 REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(adjoin_cli ${sources})
target_link_libraries(adjoin_cli PRIVATE adjoin::adjoin CLI11::CLI11 fmt::fmt
                                         nlohmann_json::nlohmann_json)
file(RELATIVE_PATH library_path ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(adjoin_cli PROPERTIES OUTPUT_NAME adjoin INSTALL_RPATH $ORIGIN/${library_path})
# Optimising these two libraries' code takes several times as long as compiling it, for work that
# happens once.
set_source_files_properties(options.cpp json.cpp PROPERTIES COMPILE_OPTIONS -O0)
adjoin_shrink(adjoin_cli)

install(TARGETS adjoin_cli)
