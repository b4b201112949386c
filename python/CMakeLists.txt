# What pip builds: the extension module, and beside it a whole installation of fvm.
cmake_minimum_required(VERSION 3.26...4.0)
project(fvm_python LANGUAGES C)

set(CMAKE_INSTALL_LIBDIR lib)
add_subdirectory(.. fvm)

# Free-threaded CPython has no stable ABI.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
if(SKBUILD_SABI_COMPONENT)
  set(stable_abi USE_SABI 3.10)
endif()
python_add_library(_native MODULE ${stable_abi} WITH_SOABI native/batch.c native/flight.c native/module.c
                   native/pending.c native/source.c native/wait.c native/report/experiment.c native/report/idle.c
                   native/report/observer.c native/report/sites.c)
set_target_properties(_native PROPERTIES C_STANDARD 11 C_VISIBILITY_PRESET hidden INSTALL_RPATH "$ORIGIN/lib")
target_compile_options(_native PRIVATE -Wall -Wextra)
target_link_libraries(_native PRIVATE fvm::fvm ${CMAKE_DL_LIBS} pthread)
install(TARGETS _native DESTINATION .)
install(FILES native/report/idle.ptx DESTINATION _report)

# Beside the package, and not in it: Python runs these as it starts.
install(FILES _fvm_hooks.py _fvm_startup.py fvm_torch.pth fvm_torch.start DESTINATION "${SKBUILD_PLATLIB_DIR}")

# pip puts this copy of the command on the PATH. It finds the swap in the package.
get_directory_property(command DIRECTORY .. DEFINITION fvm_command)
if(command)
  install(PROGRAMS "${command}" DESTINATION "${SKBUILD_SCRIPTS_DIR}")
endif()
