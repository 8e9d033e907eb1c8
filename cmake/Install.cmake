# Installs the library so that `find_package(adjoin)` gives the target adjoin::adjoin.

include(CMakePackageConfigHelpers)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/adjoin)
write_basic_package_version_file(adjoinConfigVersion.cmake COMPATIBILITY SameMinorVersion)

install(TARGETS adjoin EXPORT adjoin INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/adjoin TYPE INCLUDE)
install(EXPORT adjoin NAMESPACE adjoin:: FILE adjoinConfig.cmake DESTINATION ${package_folder})
install(FILES ${PROJECT_BINARY_DIR}/adjoinConfigVersion.cmake DESTINATION ${package_folder})
