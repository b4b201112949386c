# Each example checks its own result, so it also runs as a test: on the GPU, and on the tests' stand-in for the driver.

add_subdirectory(demo)

function(test_example name)
  add_test(NAME example.${name}.gpu COMMAND ${ARGN})
  set_tests_properties(example.${name}.gpu PROPERTIES LABELS gpu SKIP_RETURN_CODE 77)
  add_test(NAME example.${name}.standin COMMAND ${ARGN})
  set_tests_properties(
    example.${name}.standin PROPERTIES LABELS standin ENVIRONMENT
                                       "STANDIN_MODE=scrambled;LD_LIBRARY_PATH=$<TARGET_FILE_DIR:fvm_standin>")
endfunction()

add_executable(example_log_loss log_loss.cpp)
target_compile_features(example_log_loss PRIVATE cxx_std_17)
target_link_libraries(example_log_loss PRIVATE fvm::fvm fvm_support)
test_example(log_loss example_log_loss)

# The second run has a mistyped setting, with which fvm declines every call.
add_executable(example_framework framework.cpp)
target_compile_features(example_framework PRIVATE cxx_std_17)
target_link_libraries(example_framework PRIVATE fvm::fvm fvm_support)
test_example(framework example_framework)
test_example(framework_fallback env FVM_WAIT=spinn $<TARGET_FILE:example_framework>)
set_tests_properties(example.framework.gpu example.framework.standin PROPERTIES FAIL_REGULAR_EXPRESSION "and [1-9]")
set_tests_properties(example.framework_fallback.gpu example.framework_fallback.standin
                     PROPERTIES FAIL_REGULAR_EXPRESSION "and 0 reads")

function(add_dlopen_example name library wrong_output)
  add_executable(example_${name} dlopen.c)
  target_include_directories(example_${name} PRIVATE "${PROJECT_SOURCE_DIR}/include")
  target_compile_definitions(example_${name} PRIVATE "FVM_LOADER_LIBRARY=\"${library}\"")
  target_link_libraries(example_${name} PRIVATE fvm_support Threads::Threads)
  test_example(${name} example_${name})
  set_tests_properties(example.${name}.gpu example.${name}.standin PROPERTIES FAIL_REGULAR_EXPRESSION ${wrong_output})
endfunction()

find_package(Threads REQUIRED)
add_dlopen_example(dlopen $<TARGET_FILE:fvm::fvm> "without fvm")
add_dlopen_example(dlopen_fallback libfvm-absent.so "with fvm")
test_example(dlopen_declined env FVM_WAIT=spinn $<TARGET_FILE:example_dlopen>)
add_test(NAME example.dlopen_cuda_11.standin COMMAND example_dlopen)
set_tests_properties(
  example.dlopen_cuda_11.standin PROPERTIES LABELS standin ENVIRONMENT
                                            "STANDIN_VERSION=11080;LD_LIBRARY_PATH=$<TARGET_FILE_DIR:fvm_standin>")
set_tests_properties(example.dlopen_declined.gpu example.dlopen_declined.standin example.dlopen_cuda_11.standin
                     PROPERTIES FAIL_REGULAR_EXPRESSION "with fvm")

test_example(ctypes python3 "${CMAKE_CURRENT_SOURCE_DIR}/read_with_ctypes.py" $<TARGET_FILE:fvm::fvm>)
set_property(TEST example.ctypes.gpu example.ctypes.standin APPEND PROPERTY LABELS nosanitize)

# The remaining examples need the CUDA toolkit, whose runtime needs a real driver. Arguments after the name go to nvcc.
find_program(FVM_NVCC nvcc PATHS /usr/local/cuda/bin)
function(add_cuda_example name)
  if(FVM_NVCC AND NOT FVM_SANITIZER)
    cmake_path(GET FVM_NVCC PARENT_PATH toolkit_bin) # The toolkit from PyPI has lib/ where nvcc expects lib64/.
    add_custom_command(
      OUTPUT example_${name}
      COMMAND "${FVM_NVCC}" -std=c++17 -O2 -arch=native "-I${PROJECT_SOURCE_DIR}/include"
              "${CMAKE_CURRENT_SOURCE_DIR}/${name}.cu" "-L${toolkit_bin}/../lib"
              -Xlinker $<TARGET_FILE:fvm::fvm>,-rpath,$<TARGET_FILE_DIR:fvm::fvm> ${ARGN} -o example_${name}
      DEPENDS ${name}.cu compare.cuh "${PROJECT_SOURCE_DIR}/include/fvm.h" "${PROJECT_SOURCE_DIR}/include/fvm.hpp"
      VERBATIM)
    add_custom_target(example_${name}_nvcc ALL DEPENDS example_${name})
    add_dependencies(example_${name}_nvcc fvm_library)
    add_test(NAME example.${name}.gpu COMMAND "${CMAKE_CURRENT_BINARY_DIR}/example_${name}")
  else()
    add_test(NAME example.${name}.gpu COMMAND sh -c "echo skipped: it needs nvcc; exit 77")
  endif()
  set_tests_properties(example.${name}.gpu PROPERTIES LABELS "gpu;nosanitize" SKIP_RETURN_CODE 77)
endfunction()

add_cuda_example(convergence)
add_cuda_example(cub)
find_package(CUDAToolkit QUIET)
if(TARGET CUDA::cublas)
  add_cuda_example(cublas -Xlinker $<TARGET_FILE:CUDA::cublas>,-rpath,$<TARGET_FILE_DIR:CUDA::cublas>)
else()
  set(FVM_NVCC "")
  add_cuda_example(cublas)
endif()
