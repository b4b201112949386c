# Installs the library, the command, the headers, the manual, and the files for CMake and pkg-config. All of them still
# work if the prefix is moved.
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

# The manual keeps the layout that it has in the repository, so that the links between its pages work.
set(fvm_doc_dir "${CMAKE_INSTALL_DATAROOTDIR}/doc/fvm")
install(FILES LICENSE README.md CHANGELOG.md DESTINATION "${fvm_doc_dir}")
# The manual links to the header and the examples.
install(DIRECTORY docs examples DESTINATION "${fvm_doc_dir}" PATTERN __pycache__ EXCLUDE)
install(FILES include/fvm.h DESTINATION "${fvm_doc_dir}/include")
install(FILES oneflow/README.md DESTINATION "${fvm_doc_dir}/oneflow")

# The command looks for the swap beside itself and in ../lib. With any other layout, such as lib64, it is installed
# beside the swap, and bin/ gets a link to it.
if(fvm_command)
  file(RELATIVE_PATH fvm_command_from_bin "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}/fvm")
  if(fvm_command_from_bin STREQUAL "../lib/fvm")
    install(PROGRAMS "${fvm_command}" TYPE BIN)
  else()
    file(CREATE_LINK "${fvm_command_from_bin}" "${PROJECT_BINARY_DIR}/package/fvm" SYMBOLIC)
    install(PROGRAMS "${fvm_command}" TYPE LIB)
    install(FILES "${PROJECT_BINARY_DIR}/package/fvm" TYPE BIN)
  endif()
endif()
