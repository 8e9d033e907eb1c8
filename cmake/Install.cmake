# Installs the library so that `find_package(adjoin)` gives the target adjoin::adjoin, and
# pkg-config the package adjoin. Both find their files from where they lie, so the whole can move.

include(CMakePackageConfigHelpers)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/adjoin)
write_basic_package_version_file(adjoinConfigVersion.cmake COMPATIBILITY SameMinorVersion)

install(TARGETS adjoin EXPORT adjoin INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/adjoin TYPE INCLUDE)
install(EXPORT adjoin NAMESPACE adjoin:: FILE adjoinConfig.cmake DESTINATION ${package_folder})
install(FILES ${PROJECT_BINARY_DIR}/adjoinConfigVersion.cmake DESTINATION ${package_folder})

set(pkgconfig_folder ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig)
file(RELATIVE_PATH path_to_headers ${pkgconfig_folder} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/adjoin.pc.in adjoin.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/adjoin.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

install(FILES LICENSE THIRD_PARTY_NOTICES TYPE DOC)
