add_executable(fit_line fit_line.cpp)
target_link_libraries(fit_line PRIVATE adjoin::adjoin)

add_executable(custom_op custom_op.cpp)
target_link_libraries(custom_op PRIVATE adjoin::adjoin)

add_executable(train_digits train_digits.cpp)
target_link_libraries(train_digits PRIVATE adjoin::adjoin)

add_executable(run_model run_model.c)
set_target_properties(run_model PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
target_link_libraries(run_model PRIVATE adjoin::adjoin)
