# The OneFlow shim, which `fvm run` preloads, and the header for OneFlow's own source.
if(FVM_INSTALL)
  install(FILES fvm_oneflow.h TYPE INCLUDE)
endif()

if(NOT CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  return() # There is no OneFlow wheel for anything else.
endif()
include(CheckLanguage)
check_language(CXX)
if(NOT CMAKE_CXX_COMPILER)
  message(STATUS "There is no C++ compiler, and so no shim for OneFlow")
  return()
endif()
enable_language(CXX)

# The shim is loaded into programs that have no use for it, so it must not bring the C++ library along.
set(CMAKE_CXX_IMPLICIT_LINK_LIBRARIES "")
set(CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES "")
add_library(fvm_oneflow MODULE shim.cpp stock.cpp)
target_include_directories(fvm_oneflow PRIVATE "${PROJECT_SOURCE_DIR}/include")
target_compile_options(fvm_oneflow PRIVATE -O2 -fno-exceptions -fno-rtti)
target_link_libraries(fvm_oneflow PRIVATE ${CMAKE_DL_LIBS} pthread)
# It lies beside libfvm, where it looks for that. The expression keeps a generator from adding a configuration's folder.
set_target_properties(
  fvm_oneflow
  PROPERTIES CXX_STANDARD 17
             CXX_VISIBILITY_PRESET hidden
             VISIBILITY_INLINES_HIDDEN ON
             LINKER_LANGUAGE C
             DEBUG_POSTFIX ""
             LIBRARY_OUTPUT_DIRECTORY "$<1:${PROJECT_BINARY_DIR}/lib>")
# So that building fvm_library alone gives all that is installed.
add_dependencies(fvm_library fvm_oneflow)

if(FVM_INSTALL)
  install(TARGETS fvm_oneflow LIBRARY DESTINATION "${CMAKE_INSTALL_LIBDIR}")
endif()
