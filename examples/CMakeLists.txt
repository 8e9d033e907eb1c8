add_executable(fit_line fit_line.cpp)
target_link_libraries(fit_line PRIVATE adjoin::adjoin)

add_executable(custom_op custom_op.cpp)
target_link_libraries(custom_op PRIVATE adjoin::adjoin)

add_executable(train_digits train_digits.cpp)
target_link_libraries(train_digits PRIVATE adjoin::adjoin)
