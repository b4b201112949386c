# The stub for --wrap, its flags, and the target fvm::cudart. scripts/cmake/library.cmake supplies libfvm_cudart.so.
if(NOT fvm_cudart_library)
  message(STATUS "There is no libfvm_cudart.so beside FVM_PREBUILT_LIBRARY, and so no fvm::cudart")
  return()
endif()

set(fvm_cudart_folder "${PROJECT_BINARY_DIR}/lib")
add_library(fvm_cudart_wrap STATIC wrap.c)
target_include_directories(fvm_cudart_wrap PRIVATE include)
# The expression keeps a generator from adding a folder for each configuration.
set_target_properties(
  fvm_cudart_wrap
  PROPERTIES POSITION_INDEPENDENT_CODE ON
             INTERPROCEDURAL_OPTIMIZATION OFF
             DEBUG_POSTFIX ""
             ARCHIVE_OUTPUT_DIRECTORY "$<1:${fvm_cudart_folder}>")

file(STRINGS wrap.c functions REGEX "^WRAP")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS wrap.c)
list(TRANSFORM functions REPLACE "WRAP\\((.*)\\)" "-Xlinker --wrap=\\1\n")
list(JOIN functions "" flags)
file(CONFIGURE OUTPUT "${fvm_cudart_folder}/fvm_cudart.flags" CONTENT "${flags}-lfvm_cudart_wrap -lfvm_cudart\n")

set(fvm_cudart_scope GLOBAL)
include(cudart.cmake)
add_dependencies(fvm::cudart fvm_library)
# So that building fvm_library alone still gives all that is installed.
add_dependencies(fvm_library fvm_cudart_wrap)

if(FVM_INSTALL)
  install(PROGRAMS "${fvm_cudart_library}" TYPE LIB)
  install(TARGETS fvm_cudart_wrap)
  install(FILES "${fvm_cudart_folder}/fvm_cudart.flags" TYPE LIB)
  install(FILES include/fvm_cudart.h TYPE INCLUDE)
  install(FILES cudart.cmake DESTINATION "${fvm_package_dir}")
endif()
