# Defines fvm::fvm, and puts the swap and the command in the build folder, from cargo or from FVM_PREBUILT_LIBRARY.

set(fvm_soname libfvm.so.${PROJECT_VERSION_MAJOR})
set(fvm_library "${PROJECT_BINARY_DIR}/lib/${fvm_soname}")
file(MAKE_DIRECTORY "${PROJECT_BINARY_DIR}/lib")

if(FVM_PREBUILT_LIBRARY)
  get_filename_component(fvm_built "${FVM_PREBUILT_LIBRARY}" ABSOLUTE BASE_DIR "${CMAKE_SOURCE_DIR}")
  if(NOT EXISTS "${fvm_built}" OR IS_DIRECTORY "${fvm_built}")
    message(FATAL_ERROR "FVM_PREBUILT_LIBRARY must name a libfvm.so, but ${fvm_built} is not a file.")
  endif()
  set(fvm_build_command "")
else()
  find_program(FVM_CARGO cargo PATHS "$ENV{CARGO_HOME}/bin" "$ENV{HOME}/.cargo/bin")
  if(NOT FVM_CARGO)
    message(FATAL_ERROR "fvm needs cargo. Install Rust, or set FVM_PREBUILT_LIBRARY to a libfvm.so.")
  endif()
  if(NOT CMAKE_SYSTEM_PROCESSOR STREQUAL CMAKE_HOST_SYSTEM_PROCESSOR)
    message(FATAL_ERROR "To cross-compile fvm, run cargo build --target yourself and set FVM_PREBUILT_LIBRARY.")
  endif()
  set(fvm_built "${FVM_CARGO_TARGET_DIR}/release/libfvm.so")
  set(fvm_build_command COMMAND "${FVM_CARGO}" build --release --locked --target-dir "${FVM_CARGO_TARGET_DIR}")
endif()

# The swap and the command come from the same folder. A prebuilt libfvm.so may come without them.
cmake_path(GET fvm_built PARENT_PATH fvm_built_folder)
set(fvm_cudart_library "")
set(fvm_command "")
if(NOT FVM_PREBUILT_LIBRARY OR EXISTS "${fvm_built_folder}/libfvm_cudart.so")
  set(fvm_cudart_library "${PROJECT_BINARY_DIR}/lib/libfvm_cudart.so")
  list(APPEND fvm_build_command COMMAND "${CMAKE_COMMAND}" -E copy_if_different
       "${fvm_built_folder}/libfvm_cudart.so" "${fvm_cudart_library}")

  # A library that was taken from an installation has its command in that installation's bin/.
  set(fvm_command_built "${fvm_built_folder}/fvm")
  if(FVM_PREBUILT_LIBRARY AND (NOT EXISTS "${fvm_command_built}" OR IS_DIRECTORY "${fvm_command_built}"))
    set(fvm_command_built "${fvm_built_folder}/../bin/fvm")
  endif()
  if(NOT FVM_PREBUILT_LIBRARY OR EXISTS "${fvm_command_built}")
    set(fvm_command "${PROJECT_BINARY_DIR}/bin/fvm")
    list(APPEND fvm_build_command COMMAND "${CMAKE_COMMAND}" -E copy_if_different "${fvm_command_built}"
         "${fvm_command}")
  else()
    message(STATUS "There is no fvm command beside FVM_PREBUILT_LIBRARY, and so none is installed")
  endif()
endif()

# This always runs, since only cargo knows what is stale. The copy has the name that programs ask for: the soname.
add_custom_command(OUTPUT fvm_always COMMAND true COMMENT "Checking ${fvm_soname}")
set_source_files_properties("${PROJECT_BINARY_DIR}/fvm_always" PROPERTIES SYMBOLIC ON)
add_custom_command(
  OUTPUT "${fvm_library}" ${fvm_cudart_library} ${fvm_command} ${fvm_build_command}
  COMMAND "${CMAKE_COMMAND}" -E copy_if_different "${fvm_built}" "${fvm_library}"
  DEPENDS "${PROJECT_BINARY_DIR}/fvm_always"
  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
  COMMENT "Updating ${fvm_soname}"
  USES_TERMINAL VERBATIM)
add_custom_target(fvm_library ALL DEPENDS "${fvm_library}")

add_library(fvm::fvm SHARED IMPORTED GLOBAL)
add_dependencies(fvm::fvm fvm_library)
set_target_properties(
  fvm::fvm
  PROPERTIES IMPORTED_LOCATION "${fvm_library}"
             IMPORTED_SONAME ${fvm_soname}
             INTERFACE_INCLUDE_DIRECTORIES "${PROJECT_SOURCE_DIR}/include")
