# A script. Joins the runtime of `adjoin compile`, with what it shares with the library, into one
# source file, and writes that and its header as C++ strings.
#
#   cmake -D SOURCE=src -D OUTPUT=runtime_text.cpp -D DEPFILE=runtime_text.d -P EmbedRuntime.cmake
cmake_minimum_required(VERSION 3.25)

set(header ahead_of_time/runtime/adjoin_aot.h)
set(main ahead_of_time/runtime/adjoin_aot.cpp)

# The text of `file`, with each of the project's headers in place of its first #include. The
# source file of each such header, if it has one, joins the property `pending`.
function(expand file result)
  set_property(GLOBAL APPEND PROPERTY seen ${file})
  file(READ ${SOURCE}/${file} text)
  string(REPLACE "#pragma once\n" "" text "${text}")
  set(expanded "")
  while(text MATCHES "#include \"([a-z_/]+\\.hpp)\"\n")
    set(included ${CMAKE_MATCH_1})
    string(FIND "${text}" "${CMAKE_MATCH_0}" start)
    string(LENGTH "${CMAKE_MATCH_0}" length)
    math(EXPR end "${start} + ${length}")
    string(SUBSTRING "${text}" 0 ${start} before)
    string(SUBSTRING "${text}" ${end} -1 text)
    string(APPEND expanded "${before}")
    if(NOT EXISTS ${SOURCE}/${included})
      message(FATAL_ERROR "${file} is part of the runtime of `adjoin compile`, which must build "
                          "without the library, and so cannot include ${included}")
    endif()
    get_property(seen GLOBAL PROPERTY seen)
    if(NOT included IN_LIST seen)
      expand(${included} inner)
      string(APPEND expanded "${inner}")
      string(REPLACE .hpp .cpp source ${included})
      if(EXISTS ${SOURCE}/${source})
        set_property(GLOBAL APPEND PROPERTY pending ${source})
      endif()
    endif()
  endwhile()
  set(${result} "${expanded}${text}" PARENT_SCOPE)
endfunction()

expand(${header} header_text)
set(source_text "// The runtime for models from `adjoin compile`, in C++20. It needs only the standard library.
// SPDX-License-Identifier: Apache-2.0\n")
set(sources ${main})
while(sources)
  set_property(GLOBAL PROPERTY pending "")
  foreach(source IN LISTS sources)
    expand(${source} text)
    string(APPEND source_text "\n${text}")
  endforeach()
  get_property(sources GLOBAL PROPERTY pending)
endwhile()

file(WRITE ${OUTPUT} "#include \"ahead_of_time/runtime_text.hpp\"
using namespace std::string_view_literals;
const std::string_view adjoin::aot::kRuntimeHeader = R\"embedded(${header_text})embedded\"sv;
const std::string_view adjoin::aot::kRuntimeSource = R\"embedded(${source_text})embedded\"sv;
")

get_property(seen GLOBAL PROPERTY seen)
list(TRANSFORM seen PREPEND ${SOURCE}/)
list(PREPEND seen ${OUTPUT}:)
list(TRANSFORM seen REPLACE " " "\\\\ ")
list(JOIN seen " " rule)
file(WRITE ${DEPFILE} "${rule}\n")
