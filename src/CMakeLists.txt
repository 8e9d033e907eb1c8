find_package(Eigen3 3.4 REQUIRED NO_MODULE)
find_package(fmt 9 REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)
find_package(LLVM 19.1 REQUIRED CONFIG HINTS /usr/lib/llvm-19)
find_path(ADJOIN_PROTOZERO_INCLUDE protozero/pbf_reader.hpp REQUIRED)
# Headers alone: the Vulkan loader is opened at run time.
find_path(ADJOIN_VULKAN_INCLUDE vulkan/vulkan_core.h REQUIRED)
find_path(ADJOIN_SPIRV_INCLUDE spirv/unified1/spirv.hpp REQUIRED)

# LLVM is linked statically and hidden: PyTorch, JAX and Mesa bring their own into the process.
# It has both architectures, since a model can be compiled ahead of time for either.
llvm_map_components_to_libnames(llvm_libraries orcjit aarch64codegen x86codegen)

add_custom_command(
  OUTPUT runtime_text.cpp DEPENDS ${PROJECT_SOURCE_DIR}/cmake/EmbedRuntime.cmake
  DEPFILE runtime_text.d VERBATIM
  COMMAND ${CMAKE_COMMAND} -D SOURCE=${CMAKE_CURRENT_SOURCE_DIR}
          -D OUTPUT=${CMAKE_CURRENT_BINARY_DIR}/runtime_text.cpp -D DEPFILE=runtime_text.d
          -P ${PROJECT_SOURCE_DIR}/cmake/EmbedRuntime.cmake)

# The tests link these objects directly, to reach what the shared library hides.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(adjoin_objects OBJECT ${sources} runtime_text.cpp)
target_include_directories(adjoin_objects PUBLIC ${PROJECT_SOURCE_DIR}/include .)
target_include_directories(adjoin_objects SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS}
                                                         ${ADJOIN_PROTOZERO_INCLUDE})
target_include_directories(adjoin_objects SYSTEM PUBLIC ${ADJOIN_VULKAN_INCLUDE}
                                                        ${ADJOIN_SPIRV_INCLUDE})
target_link_libraries(adjoin_objects PUBLIC fmt::fmt Threads::Threads ${CMAKE_DL_LIBS}
                                            ${llvm_libraries})
target_link_libraries(adjoin_objects PRIVATE nlohmann_json::nlohmann_json ZLIB::ZLIB)
adjoin_precompile(adjoin_objects <fmt/core.h>)
set_source_files_properties(sparse/factors.cpp PROPERTIES COMPILE_OPTIONS
                                                          "-isystem;${EIGEN3_INCLUDE_DIR}")
adjoin_trace_coverage(formats/*.cpp generation/*.cpp ops/contraction.cpp base/device.cpp base/text.cpp)
set_source_files_properties(base/version.cpp PROPERTIES COMPILE_DEFINITIONS
                                                        ADJOIN_VERSION="${PROJECT_VERSION}")

add_library(adjoin SHARED)
add_library(adjoin::adjoin ALIAS adjoin)
target_compile_features(adjoin PUBLIC cxx_std_20)
target_include_directories(adjoin PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(adjoin PRIVATE adjoin_objects)
target_link_options(adjoin PRIVATE LINKER:--exclude-libs,ALL LINKER:--as-needed)
# The passes call small public functions so often that the jumps through a table would show.
target_link_options(adjoin PRIVATE LINKER:-Bsymbolic-functions)
adjoin_export_only(adjoin exports.map)
adjoin_shrink(adjoin)
# Until version 1, a new minor version may change the binary interface.
set_target_properties(adjoin PROPERTIES SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
