# The swap's benchmark, which `scripts/bench swap` runs. Its tests check that it works, never how fast anything is.
if(NOT fvm_command OR FVM_SANITIZER)
  return()
endif()

add_custom_target(swap_bench)
add_dependencies(swap_bench fvm_library)

find_package(Python3 3.10 QUIET COMPONENTS Interpreter)
set(compare "${Python3_EXECUTABLE}" "${CMAKE_CURRENT_SOURCE_DIR}/compare.py" --fvm "${fvm_command}"
            --loops "${CMAKE_CURRENT_BINARY_DIR}/swap_loops" --starts 1 --rounds 2 --length 5)
if(Python3_FOUND)
  add_test(NAME bench.swap.start COMMAND ${compare} start)
  set_tests_properties(bench.swap.start PROPERTIES LABELS cpu PASS_REGULAR_EXPRESSION "adds .* ms")
endif()

if(TARGET CUDA::cublas)
  set(cublas OPTIONS -DHAVE_CUBLAS LIBRARIES CUDA::cublas)
endif()
fvm_nvcc_program(swap_loops SOURCES main.cpp loops.cu libraries.cu HEADERS loops.hpp ${cublas})
if(TARGET swap_loops_nvcc)
  add_dependencies(swap_bench swap_loops_nvcc)
endif()
if(Python3_FOUND)
  fvm_nvcc_test(bench.swap swap_loops ${compare} reads syncs launches cublas thrust long pinned asserts)
endif()
