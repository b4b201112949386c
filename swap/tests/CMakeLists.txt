# The swap's tests: on a mock runtime over the stand-in driver, and with nvcc on the real one.
if(NOT TARGET fvm::cudart)
  return()
endif()

set(CMAKE_CXX_STANDARD 17)
set(here "${CMAKE_CURRENT_SOURCE_DIR}")
set(preload LD_PRELOAD=${fvm_cudart_library})
find_package(Threads REQUIRED)

# The mock runtime: static, and shared with the sonames and symbol versions of runtimes 12 and 13.
add_library(cudart_mock STATIC mock/runtime.c)
set_target_properties(cudart_mock PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_include_directories(cudart_mock PUBLIC mock)
target_link_libraries(cudart_mock PUBLIC fvm_support Threads::Threads)
fvm_embed_ptx(cudart_mock "${PROJECT_SOURCE_DIR}/c_tests/support/kernels.ptx")
add_dependencies(cudart_mock fvm_standin fvm_library)

foreach(version 12 13)
  set(script "${CMAKE_CURRENT_BINARY_DIR}/${version}.map")
  file(CONFIGURE OUTPUT "${script}" CONTENT "libcudart.so.${version} { global: cuda*; mock_*; local: *; };\n")
  add_library(cudart_mock${version} SHARED $<TARGET_OBJECTS:cudart_mock>)
  target_include_directories(cudart_mock${version} PUBLIC mock)
  target_link_libraries(cudart_mock${version} PRIVATE fvm_support PUBLIC Threads::Threads)
  target_link_options(cudart_mock${version} PRIVATE "LINKER:--version-script=${script}" LINKER:-Bsymbolic)
  set_target_properties(cudart_mock${version} PROPERTIES OUTPUT_NAME cudart SOVERSION ${version} LINKER_LANGUAGE C
                                                         LIBRARY_OUTPUT_DIRECTORY runtime${version})
  add_dependencies(cudart_mock${version} cudart_mock)
endforeach()

# With no versions, so that as a preload it takes the place of any PyTorch's runtime.
add_library(cudart_mock_preload MODULE $<TARGET_OBJECTS:cudart_mock>)
target_link_libraries(cudart_mock_preload PRIVATE fvm_support Threads::Threads)
set_target_properties(cudart_mock_preload PROPERTIES LINKER_LANGUAGE C)
add_dependencies(cudart_mock_preload cudart_mock)

# program(NAME OBJECTS LIBRARY...) links cudart_NAME.
function(program name objects)
  add_executable(cudart_${name} $<TARGET_OBJECTS:${objects}>)
  target_link_libraries(cudart_${name} PRIVATE ${ARGN})
  set_target_properties(cudart_${name} PROPERTIES LINKER_LANGUAGE CXX)
endfunction()

foreach(streams legacy per_thread)
  add_library(cudart_${streams} OBJECT random.cpp)
  target_include_directories(cudart_${streams} PRIVATE mock)
  target_compile_options(cudart_${streams} PRIVATE -O0)
  program(${streams}_static cudart_${streams} cudart_mock)
  program(${streams}_linked cudart_${streams} fvm::cudart cudart_mock)
  fvm_add_test(cudart.random.${streams}.linked PROGRAM "${here}/same.sh" ON prompt lazy
               ARGS $<TARGET_FILE:cudart_${streams}_static> $<TARGET_FILE:cudart_${streams}_linked> 3 4
               ENVIRONMENT FVM_TRANSPORT=kernel MOCK_RUNTIME_VERSION=13000)
endforeach()
target_compile_definitions(cudart_per_thread PRIVATE CUDA_API_PER_THREAD_DEFAULT_STREAM)

program(legacy_shared cudart_legacy cudart_mock12)
program(per_thread_shared cudart_per_thread cudart_mock13)
foreach(streams legacy per_thread)
  fvm_add_test(cudart.random.${streams}.preloaded PROGRAM "${here}/same.sh" ON slow scrambled
               ARGS $<TARGET_FILE:cudart_${streams}_shared> ${fvm_cudart_library} 1 2)
endforeach()

# A plugin that calls the driver unseen. It names libcuda.so.1 without a folder, so it uses the program's own driver.
foreach(plugin cudart_direct cudart_direct_bare cudart_direct_with_nvml)
  add_library(${plugin} MODULE direct.c)
  target_link_libraries(${plugin} PRIVATE fvm_standin)
  set_target_properties(${plugin} PROPERTIES SKIP_BUILD_RPATH ON)
endforeach()
target_link_options(cudart_direct_bare PRIVATE -nostartfiles)
# It has only the name of a library that the driver loads for itself, and that programs link too.
add_library(nvidia-ml SHARED mock/c10.cpp)
target_link_libraries(cudart_direct_with_nvml PRIVATE nvidia-ml)
target_link_options(cudart_direct_with_nvml PRIVATE LINKER:--no-as-needed "LINKER:-rpath,${CMAKE_CURRENT_BINARY_DIR}")
add_library(openblas MODULE mock/blas.c)
target_link_libraries(openblas PRIVATE Threads::Threads)
file(CREATE_LINK libopenblas.so "${CMAKE_CURRENT_BINARY_DIR}/libblas.so" SYMBOLIC)
add_library(c10_mock MODULE mock/c10.cpp) # It has only the name of one of PyTorch's libraries.
add_dependencies(cudart_direct cudart_direct_bare cudart_direct_with_nvml openblas c10_mock)
set(direct DIRECT_PLUGIN=$<TARGET_FILE:cudart_direct>)

set(cases calls.cpp kernel_reads.cpp process.cpp)
add_library(cudart_calls OBJECT ${cases})
add_dependencies(cudart_calls cudart_direct)
target_include_directories(cudart_calls PRIVATE mock)
target_link_libraries(cudart_calls PRIVATE fvm_harness)
program(calls_shared cudart_calls fvm_harness cudart_mock13)
program(calls_linked cudart_calls fvm_harness fvm::cudart cudart_mock)
program(calls_linked_shared cudart_calls fvm_harness fvm::cudart cudart_mock12)
fvm_add_test(cudart.calls.preloaded PROGRAM cudart_calls_shared ON slow lazy ENVIRONMENT ${preload} ${direct})
fvm_add_test(cudart.calls.linked PROGRAM cudart_calls_linked ON scrambled ENVIRONMENT ${direct} MOCK_RUNTIME_VERSION=13000)
fvm_add_test(cudart.calls.linked_to_a_shared_runtime PROGRAM cudart_calls_linked_shared ON prompt
             ENVIRONMENT ${direct} MOCK_RUNTIME_VERSION=11030)

add_executable(cudart_solver solver.c)
target_compile_options(cudart_solver PRIVATE -g)
target_link_libraries(cudart_solver PRIVATE cudart_mock13)
fvm_add_test(cudart.preload PROGRAM "${here}/preload.sh" ON prompt ARGS ${fvm_cudart_library} $<TARGET_FILE:cudart_solver>)
fvm_add_test(cudart.link PROGRAM "${here}/link.sh" ON prompt
             ARGS "${PROJECT_BINARY_DIR}/lib" $<TARGET_FILE:cudart_mock> $<TARGET_FILE:fvm_support>)
# They start programs that have no sanitizer's runtime, which an instrumented swap needs.
set_property(TEST cudart.preload.prompt cudart.link.prompt APPEND PROPERTY LABELS nosanitize)

# A program that loads libraries as Python does. host.hpp says how they differ.
fvm_test_program(cudart_host plugins.cpp redirect.cpp)
target_include_directories(cudart_host PRIVATE mock ../include)
set_target_properties(cudart_host PROPERTIES BUILD_RPATH "${CMAKE_CURRENT_BINARY_DIR}" ENABLE_EXPORTS ON)
add_library(cudart_c10 SHARED mock/c10.cpp)

function(framework build runtime)
  add_library(framework_${build} MODULE mock/framework.cpp)
  target_link_libraries(framework_${build} PRIVATE cudart_c10 cudart_mock${runtime})
  set_target_properties(framework_${build} PROPERTIES OUTPUT_NAME torch_${build})
  # Optimised and uninstrumented as PyTorch is, whatever the build's type.
  target_compile_options(framework_${build} PRIVATE -O2 -fno-sanitize=all)
  target_link_options(framework_${build} PRIVATE LINKER:-Bsymbolic ${ARGN})
  add_dependencies(cudart_host framework_${build})
endfunction()

framework(lazy 12 LINKER:-z,lazy)
framework(newer 13)
framework(extension 12)
set_target_properties(framework_extension PROPERTIES OUTPUT_NAME extension)
framework(sealed 12 LINKER:-z,now,-z,relro)
target_compile_options(framework_sealed PRIVATE -fno-plt)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  framework(marked 12 LINKER:-z,ibtplt)
endif()

fvm_add_test(cudart.plugins PROGRAM cudart_host ON prompt ARGS plugins ENVIRONMENT ${preload})
fvm_add_test(cudart.redirect PROGRAM cudart_host ON scrambled lazy ARGS redirect)
fvm_add_test(cudart.redirect_and_preload PROGRAM cudart_host ON prompt ENVIRONMENT ${preload}
             ARGS the_observer_hears_of_each_wait_once_on_its_thread a_call_is_served_once a_pair_fails_as_under_stock)

add_subdirectory(lazy)
add_subdirectory(report)

if(NOT FVM_SANITIZER)
  include(nvcc.cmake)
endif()
