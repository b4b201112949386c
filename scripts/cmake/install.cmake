# Installs the library and the headers, with CMake and pkg-config files that still work if the prefix is moved.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(fvm_package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/fvm")
configure_package_config_file(
  "${CMAKE_CURRENT_LIST_DIR}/fvmConfig.cmake.in" package/fvmConfig.cmake
  INSTALL_DESTINATION "${fvm_package_dir}"
  PATH_VARS CMAKE_INSTALL_LIBDIR CMAKE_INSTALL_INCLUDEDIR CMAKE_INSTALL_DATADIR)
write_basic_package_version_file(package/fvmConfigVersion.cmake COMPATIBILITY SameMajorVersion)

file(RELATIVE_PATH fvm_include_from_lib "${CMAKE_INSTALL_FULL_LIBDIR}" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
configure_file("${CMAKE_CURRENT_LIST_DIR}/fvm.pc.in" package/fvm.pc @ONLY)

file(CREATE_LINK ${fvm_soname} "${PROJECT_BINARY_DIR}/lib/libfvm.so" SYMBOLIC)

install(PROGRAMS "${fvm_library}" "${PROJECT_BINARY_DIR}/lib/libfvm.so" TYPE LIB)
install(DIRECTORY include/ TYPE INCLUDE)
install(FILES "${PROJECT_BINARY_DIR}/package/fvmConfig.cmake" "${PROJECT_BINARY_DIR}/package/fvmConfigVersion.cmake"
        DESTINATION "${fvm_package_dir}")
install(FILES "${PROJECT_BINARY_DIR}/package/fvm.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
install(FILES LICENSE DESTINATION "${CMAKE_INSTALL_DATAROOTDIR}/doc/fvm")
