# The tests of the OneFlow header and of the shim, which is made of that header.
add_test(NAME oneflow.recipe_is_cxx14
         COMMAND "${CMAKE_CXX_COMPILER}" -std=c++14 -fsyntax-only -pedantic -Wall -Wextra -Wshadow -Wconversion -Werror
                 "-I${PROJECT_SOURCE_DIR}/include" "${CMAKE_CURRENT_SOURCE_DIR}/recipe.cpp")

if(NOT TARGET fvm_oneflow)
  return()
endif()
target_compile_options(fvm_oneflow PRIVATE -Wall -Wextra $<$<BOOL:${FVM_WERROR}>:-Werror>)

set(CMAKE_CXX_STANDARD 17)
include_directories(..)

add_library(fvm_oneflow_mock MODULE mock.cpp)

fvm_test_program(fvm_oneflow_test host.cpp wait.cpp read.cpp fallback.cpp)
set_target_properties(fvm_oneflow_test PROPERTIES ENABLE_EXPORTS ON) # It plays Python, for the GIL.
add_dependencies(fvm_oneflow_test fvm_oneflow fvm_oneflow_mock)

# These tests preload a library and fork, which sanitizers do not take well.
if(NOT FVM_SANITIZER)
  set(library ONEFLOW_LIBRARY=$<TARGET_FILE:fvm_oneflow_mock>)
  fvm_add_test(oneflow PROGRAM fvm_oneflow_test ON cpu standin ENVIRONMENT LD_PRELOAD=$<TARGET_FILE:fvm_oneflow> ${library})

  add_test(NAME oneflow.loading COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/loading.sh" $<TARGET_FILE:fvm_oneflow>
                                        $<TARGET_FILE:fvm_oneflow_test> ${fvm_command})
  set_tests_properties(oneflow.loading PROPERTIES LABELS cpu TIMEOUT 240 ENVIRONMENT
                                                  "${library};LD_LIBRARY_PATH=$<TARGET_FILE_DIR:fvm_standin>")
endif()
