# The target fvm::cudart, and its flags for other builds. scripts/cmake/library.cmake supplies libfvm_cudart.so.
if(NOT fvm_cudart_library)
  message(STATUS "There is no libfvm_cudart.so beside FVM_PREBUILT_LIBRARY, and so no fvm::cudart")
  return()
endif()

configure_file(fvm_cudart.flags "${PROJECT_BINARY_DIR}/lib" COPYONLY)

set(fvm_cudart_scope GLOBAL)
include(cudart.cmake)
add_dependencies(fvm::cudart_shared fvm_library)

if(FVM_INSTALL)
  install(PROGRAMS "${fvm_cudart_library}" TYPE LIB)
  install(FILES fvm_cudart.flags TYPE LIB)
  install(FILES include/fvm_cudart.h TYPE INCLUDE)
  install(FILES cudart.cmake DESTINATION "${fvm_package_dir}")
endif()
