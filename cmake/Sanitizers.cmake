# Builds everything with Clang's sanitizers, as `make sanitize` and `make fuzz` do.

set(ADJOIN_SANITIZERS "" CACHE STRING "Sanitizers to build with: address,undefined or thread")

if(ADJOIN_SANITIZERS)
  # The check of a called function's type reads the bytes before it, which generated code lacks.
  add_compile_options(-fsanitize=${ADJOIN_SANITIZERS} -fno-sanitize=function
                      -fno-sanitize-recover=all -fno-omit-frame-pointer -gline-tables-only -O1)
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=${ADJOIN_SANITIZERS})
  if(ADJOIN_SANITIZERS STREQUAL thread)
    # The static runtime's `operator new` would clash with the one that the tests count with.
    execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-resource-dir OUTPUT_VARIABLE resources
                    OUTPUT_STRIP_TRAILING_WHITESPACE)
    add_link_options(-shared-libsan LINKER:-rpath,${resources}/lib/linux)
  endif()
endif()

# Lets libFuzzer see which branches the given sources take. Only parsers need that.
function(adjoin_trace_coverage)
  if(ADJOIN_SANITIZERS MATCHES address)
    file(GLOB_RECURSE sources ${ARGN})
    set_property(SOURCE ${sources} APPEND PROPERTY COMPILE_OPTIONS -fsanitize=fuzzer-no-link)
    set_property(SOURCE ${sources} PROPERTY SKIP_PRECOMPILE_HEADERS ON)
  endif()
endfunction()
