# The same programs on the real runtime, linked with the flags that docs/cudart.md gives.
find_program(FVM_NVCC nvcc PATHS /usr/local/cuda/bin)
if(NOT FVM_NVCC)
  add_test(NAME cudart.real_runtime.gpu COMMAND sh -c "echo skipped: it needs nvcc; exit 77")
  set_tests_properties(cudart.real_runtime.gpu PROPERTIES LABELS gpu SKIP_RETURN_CODE 77)
  return()
endif()

set(built "${CMAKE_CURRENT_BINARY_DIR}/nvcc")
set(lib "${PROJECT_BINARY_DIR}/lib")
file(MAKE_DIRECTORY "${built}")
file(READ ../fvm_cudart.flags linked_flags)
separate_arguments(linked_flags UNIX_COMMAND "${linked_flags}")

# The toolkit from PyPI has lib/ where nvcc expects lib64/, and its shared runtime has only the versioned name.
file(REAL_PATH "${FVM_NVCC}" toolkit)
cmake_path(GET toolkit PARENT_PATH toolkit)
cmake_path(GET toolkit PARENT_PATH toolkit)
execute_process(COMMAND "${FVM_NVCC}" --version OUTPUT_VARIABLE version)
string(REGEX MATCH "release ([0-9]+)" version "${version}")
set(shared_flags --cudart none -l:libcudart.so.${CMAKE_MATCH_1})
set(static_flags --cudart static)

# nvcc_programs(NAME SOURCE [OPTIONS option...] [LIBRARIES target...]) builds nvcc/NAME.shared and NAME.static, which
# have that runtime, and NAME.linked, which is the latter with the swap. The target is cudart_nvcc_NAME.
function(nvcc_programs name source)
  cmake_parse_arguments(PARSE_ARGV 2 "" "" "" "OPTIONS;LIBRARIES")
  set(stem "${built}/${name}")
  add_custom_command(
    OUTPUT "${stem}.o"
    COMMAND "${FVM_NVCC}" -std=c++17 -x cu ${_OPTIONS} "-I${PROJECT_SOURCE_DIR}/c_tests/support" -c "${here}/${source}"
            -o "${stem}.o"
    DEPENDS "${source}" blas_thread.hpp device.hpp swapped.hpp ${cases}
    VERBATIM)
  list(TRANSFORM _LIBRARIES REPLACE "(.+)" "-Xlinker=$<TARGET_FILE:\\1>" OUTPUT_VARIABLE libraries)
  foreach(way shared static linked)
    add_custom_command(
      OUTPUT "${stem}.${way}"
      COMMAND "${FVM_NVCC}" "${stem}.o" ${libraries} ${${way}_flags} "-L${lib}" "-L${toolkit}/lib" -lpthread -ldl
              "-Xlinker=-rpath=${lib}:${toolkit}/lib64:${toolkit}/lib" -o "${stem}.${way}"
      DEPENDS "${stem}.o" fvm_library ${_LIBRARIES}
      VERBATIM)
  endforeach()
  add_custom_target(cudart_nvcc_${name} DEPENDS "${stem}.shared" "${stem}.static" "${stem}.linked")
endfunction()

if(TARGET CUDA::cublas)
  set(cublas -DHAVE_CUBLAS LIBRARIES CUDA::cublas)
endif()
nvcc_programs(legacy random.cpp OPTIONS ${cublas})
nvcc_programs(per_thread random.cpp OPTIONS --default-stream per-thread ${cublas})
nvcc_programs(printing printing.cu)
set(folders "${PROJECT_SOURCE_DIR}/include" "${PROJECT_SOURCE_DIR}/c_tests" "${PROJECT_SOURCE_DIR}/c_tests/standin")
list(TRANSFORM folders PREPEND -I)
nvcc_programs(calls calls.cu OPTIONS ${folders} LIBRARIES fvm_harness fvm_support fvm::fvm)

add_custom_target(cudart_nvcc ALL)
add_dependencies(cudart_nvcc cudart_nvcc_legacy cudart_nvcc_per_thread cudart_nvcc_printing cudart_nvcc_calls)

foreach(name legacy per_thread)
  fvm_add_test(cudart.${name}.preloaded PROGRAM "${here}/same.sh" ON gpu
               ARGS "${built}/${name}.shared" ${fvm_cudart_library} 1 2)
  fvm_add_test(cudart.${name}.static PROGRAM "${here}/same.sh" ON gpu
               ARGS "${built}/${name}.static" ${fvm_cudart_library} 3 4)
  fvm_add_test(cudart.${name}.linked PROGRAM "${here}/same.sh" ON gpu
               ARGS "${built}/${name}.static" "${built}/${name}.linked" 5 6)
  set_property(TEST cudart.${name}.preloaded.gpu cudart.${name}.static.gpu cudart.${name}.linked.gpu
               APPEND PROPERTY LABELS faults)
endforeach()
fvm_add_test(cudart.printing PROGRAM "${here}/printing.sh" ON gpu ARGS ${fvm_cudart_library} "${built}/printing.static")
fvm_add_test(cudart.calls.preloaded PROGRAM "${built}/calls.shared" ON gpu ENVIRONMENT ${preload} ${direct})
fvm_add_test(cudart.calls.linked PROGRAM "${built}/calls.linked" ON gpu ENVIRONMENT ${direct})
set_property(TEST cudart.calls.preloaded.gpu cudart.calls.linked.gpu APPEND PROPERTY LABELS nosanitize)
