# Builds the package into <build folder>/adjoin, from where it can be imported without installing.
# This folder can also be configured alone, against a prebuilt library: set ADJOIN_LIBRARY.
cmake_minimum_required(VERSION 3.25)

if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  project(adjoin_python LANGUAGES CXX)
  find_library(ADJOIN_LIBRARY adjoin REQUIRED)
  find_path(ADJOIN_INCLUDE_DIR adjoin/adjoin.hpp HINTS ${PROJECT_SOURCE_DIR}/../include REQUIRED)
  add_library(adjoin::adjoin SHARED IMPORTED)
  set_target_properties(adjoin::adjoin PROPERTIES IMPORTED_LOCATION ${ADJOIN_LIBRARY})
  target_include_directories(adjoin::adjoin INTERFACE ${ADJOIN_INCLUDE_DIR})
endif()

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_hint OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(adjoin_shares_objects AND nanobind_hint)
  # pip installs nanobind in a new folder for each build, which would defeat the cache.
  cmake_path(GET nanobind_hint PARENT_PATH nanobind_folder)
  file(COPY ${nanobind_folder} DESTINATION .)
  set(nanobind_DIR ${CMAKE_CURRENT_BINARY_DIR}/nanobind/cmake)
endif()
find_package(nanobind CONFIG REQUIRED HINTS ${nanobind_hint})

set(package_dir ${CMAKE_CURRENT_BINARY_DIR}/adjoin)
file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
nanobind_add_module(adjoin_python NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN adjoin ${sources})
target_compile_features(adjoin_python PRIVATE cxx_std_20)
target_link_libraries(adjoin_python PRIVATE adjoin::adjoin)
if(COMMAND adjoin_precompile)
  adjoin_precompile(adjoin_python <nanobind/nanobind.h>)
  adjoin_export_only(adjoin_python exports.map)
  adjoin_shrink(adjoin_python)
endif()
set_target_properties(adjoin_python PROPERTIES OUTPUT_NAME _core INSTALL_RPATH $ORIGIN/lib
                                               LIBRARY_OUTPUT_DIRECTORY ${package_dir})

file(GLOB modules CONFIGURE_DEPENDS adjoin/*.py adjoin/*.pyi adjoin/py.typed)
file(MAKE_DIRECTORY ${package_dir})
foreach(module IN LISTS modules)
  cmake_path(GET module FILENAME name)
  file(CREATE_LINK ${module} ${package_dir}/${name} SYMBOLIC)
endforeach()

# Compile to bytecode, as an installer does: that is most of an import where Python may not keep it.
add_custom_command(OUTPUT bytecode.stamp DEPENDS ${modules}
                   COMMAND ${Python_EXECUTABLE} -m compileall -q -l ${package_dir}
                   COMMAND ${CMAKE_COMMAND} -E touch bytecode.stamp VERBATIM)
add_custom_target(adjoin_bytecode DEPENDS bytecode.stamp)
add_dependencies(adjoin_python adjoin_bytecode)

# A wheel holds the library and the command within the package.
if(SKBUILD)
  install(TARGETS adjoin_python LIBRARY DESTINATION adjoin COMPONENT python)
  install(FILES ${modules} DESTINATION adjoin COMPONENT python)
  install(TARGETS adjoin LIBRARY DESTINATION adjoin/lib COMPONENT python NAMELINK_SKIP)
  install(TARGETS adjoin_cli RUNTIME DESTINATION adjoin/bin COMPONENT python)
endif()
