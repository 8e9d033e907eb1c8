add_executable(fit_line fit_line.cpp)
target_link_libraries(fit_line PRIVATE adjoin::adjoin)
