# Gives the targets fvm::fvm, fvm::cudart and fvm::torch. As the top project, it also builds the project's programs.
cmake_minimum_required(VERSION 3.21...4.0)

file(STRINGS include/fvm.h version REGEX "^#define FVM_VERSION_(MAJOR|MINOR|PATCH) ")
string(REGEX MATCHALL "[0-9]+" version "${version}")
list(JOIN version . version)
project(
  fvm
  VERSION ${version}
  DESCRIPTION "Gets a value from a GPU tensor to the host"
  LANGUAGES C)

if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux" OR NOT CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|aarch64)$")
  message(FATAL_ERROR "fvm supports Linux on x86-64 (and aarch64, untested), "
                      "not ${CMAKE_SYSTEM_NAME} on ${CMAKE_SYSTEM_PROCESSOR}.")
endif()

set(FVM_PREBUILT_LIBRARY "$ENV{FVM_PREBUILT_LIBRARY}" CACHE FILEPATH "A libfvm.so to use in place of running cargo")
set(FVM_CARGO_TARGET_DIR "${PROJECT_BINARY_DIR}/cargo" CACHE PATH "Where cargo builds")
option(FVM_INSTALL "Install the library, its headers and its package files" ON)
option(FVM_BUILD_PROGRAMS "Build the tests, the demo, the benchmark and the examples" ${PROJECT_IS_TOP_LEVEL})

include(scripts/cmake/library.cmake)

if(FVM_INSTALL)
  include(scripts/cmake/install.cmake)
endif()

add_subdirectory(swap)
add_subdirectory(oneflow)
add_subdirectory(python/adapter)

if(FVM_BUILD_PROGRAMS)
  enable_language(CXX)
  enable_testing()
  include(scripts/cmake/programs.cmake)
  include(scripts/cmake/nvcc.cmake)

  add_subdirectory(c_tests)
  add_subdirectory(examples)
  add_subdirectory(bench)
  add_subdirectory(bench/swap)
  add_subdirectory(bench/oneflow)
  add_subdirectory(oneflow/tests)
  add_subdirectory(swap/tests)
  add_subdirectory(swap/command/tests)
endif()
