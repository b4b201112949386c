# The tests of lazy syncs, as a user meets them: plain CUDA programs, which know nothing of the swap's code.
if(NOT fvm_command)
  return()
endif()

set(CMAKE_CXX_STANDARD 17)
set(same "${CMAKE_CURRENT_SOURCE_DIR}/same.sh")
set(lazily "${fvm_command}" run --lazy-syncs)
set(cases faults.cpp limits.cpp memory.cpp observers.cpp process.cpp signals.cpp streams.cpp unseen.cpp)
set(seeds 0 1 2 4 5 6) # Each ends lazy syncs in another way, near its end.
set(early_seeds 3 7) # These end them at once.

# On the stand-in, with the mock runtime. These cases link the swap, so that they also run under a sanitizer.
add_library(lazy_case_objects OBJECT ${cases})
target_link_libraries(lazy_case_objects PUBLIC fvm_harness fvm::cudart cudart_mock)
add_executable(lazy_cases)
target_link_libraries(lazy_cases PRIVATE lazy_case_objects)
# It has only the name of a library that comes with the driver.
add_library(nvidia-encode MODULE ../mock/c10.cpp)
add_library(plain_plugin MODULE plugin.c)
add_library(sigset_plugin MODULE plugin.c)
target_compile_definitions(sigset_plugin PRIVATE USES_SIGSET)
add_library(own_times SHARED plugin.c)
target_compile_definitions(own_times PRIVATE DEFINES_TIMES)
target_link_options(own_times PRIVATE LINKER:--default-symver)
foreach(plugin no_plt_plugin untyped_plugin prelinked_plugin own_times_plugin)
  add_library(${plugin} MODULE plugin.c)
  target_compile_definitions(${plugin} PRIVATE USES_TIMES)
endforeach()
target_compile_options(no_plt_plugin PRIVATE -fno-plt)
# Without libc, the linker does not know that its import of times is a function.
target_compile_options(untyped_plugin PRIVATE -fno-plt)
target_link_options(untyped_plugin PRIVATE -nodefaultlibs)
target_link_options(prelinked_plugin PRIVATE LINKER:-Ttext-segment=0x400000000000)
target_link_libraries(own_times_plugin PRIVATE own_times)
target_link_options(own_times_plugin PRIVATE LINKER:-z,lazy)
set(plugins nvidia-encode plain_plugin sigset_plugin no_plt_plugin untyped_plugin prelinked_plugin own_times_plugin)
set_target_properties(${plugins} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ..)
add_dependencies(lazy_cases cudart_direct ${plugins})
add_executable(lazy_cases_linking_the_driver ../direct.c)
target_link_libraries(lazy_cases_linking_the_driver PRIVATE lazy_case_objects fvm_standin)
set_target_properties(lazy_cases_linking_the_driver PROPERTIES ENABLE_EXPORTS ON)

set(device STANDIN_MEMORY_MIB=256 ${direct})
fvm_add_test(lazy.cases PROGRAM lazy_cases ON lazy ENVIRONMENT ${device} FVM_LAZY_SYNCS=1 MOCK_RUNTIME_VERSION=13000)
# Work that is held back cannot overtake anything, so a free that comes too early shows only when work runs at once.
fvm_add_test(lazy.cases PROGRAM lazy_cases ON prompt ARGS memory ENVIRONMENT ${device} FVM_LAZY_SYNCS=1)
fvm_add_test(lazy.cases.without_the_swap PROGRAM lazy_cases ON lazy ENVIRONMENT ${device} FVM_SWAP=0)
fvm_add_test(lazy.cases.linking_the_driver PROGRAM lazy_cases_linking_the_driver ON lazy
             ARGS code_that_links_the_driver_sees_the_result ENVIRONMENT FVM_LAZY_SYNCS=1)

# A sanitizer has signal handlers of its own.
add_executable(lazy_jumps jumps.cpp)
target_link_libraries(lazy_jumps PRIVATE fvm_harness fvm::cudart cudart_mock)
fvm_add_test(lazy.jumps PROGRAM lazy_jumps ON lazy ENVIRONMENT FVM_LAZY_SYNCS=1)
set_property(TEST lazy.jumps.lazy APPEND PROPERTY LABELS nosanitize)

add_executable(lazy_random random.cpp)
target_compile_options(lazy_random PRIVATE -g)
target_link_libraries(lazy_random PRIVATE cudart_mock)
fvm_add_test(lazy.random PROGRAM "${same}" ON lazy ARGS "${fvm_command}" 50 $<TARGET_FILE:lazy_random> ${seeds})
fvm_add_test(lazy.random PROGRAM "${same}" ON slow ARGS "${fvm_command}" 50 $<TARGET_FILE:lazy_random> 8)
fvm_add_test(lazy.random_ended PROGRAM "${same}" ON lazy
             ARGS "${fvm_command}" 0 $<TARGET_FILE:lazy_random> ${early_seeds})
add_test(NAME lazy.report_says_why_and_where COMMAND ${lazily} $<TARGET_FILE:lazy_random> 0 500)
set_tests_properties(
  lazy.report_says_why_and_where
  PROPERTIES ENVIRONMENT "FVM_REPORT=1;LD_LIBRARY_PATH=$<TARGET_FILE_DIR:fvm_standin>"
             LABELS standin
             PASS_REGULAR_EXPRESSION "allocated pinned memory[^\n]*pp:[0-9]+")
add_test(NAME lazy.report_tells_of_a_pause COMMAND lazy_cases --standin syncs_are_real_while_the_kernels_have_grown_long)
set_tests_properties(
  lazy.report_tells_of_a_pause
  PROPERTIES ENVIRONMENT "FVM_REPORT=1;FVM_LAZY_SYNCS=1;LD_LIBRARY_PATH=$<TARGET_FILE_DIR:fvm_standin>"
             LABELS standin
             PASS_REGULAR_EXPRESSION "lazy syncs paused")
set_property(TEST lazy.report_says_why_and_where PROPERTY FAIL_REGULAR_EXPRESSION "paused")
# They start programs that have no sanitizer's runtime, which an instrumented swap needs.
set_property(TEST lazy.random.lazy lazy.random.slow lazy.random_ended.lazy lazy.report_says_why_and_where
             APPEND PROPERTY LABELS nosanitize)

# A program's import of dlopen looks different in each of these builds. Its run path must still find the plugin.
function(late_load build)
  add_executable(lazy_late_load_${build} late_load.c)
  target_compile_options(lazy_late_load_${build} PRIVATE ${ARGN})
  target_link_options(lazy_late_load_${build} PRIVATE ${ARGN} LINKER:-z,lazy,--enable-new-dtags)
  target_link_libraries(lazy_late_load_${build} PRIVATE cudart_mock13 ${CMAKE_DL_LIBS})
  set_target_properties(lazy_late_load_${build} PROPERTIES BUILD_RPATH "${CMAKE_CURRENT_BINARY_DIR}/..")
  add_dependencies(lazy_late_load_${build} cudart_direct)
  fvm_add_test(lazy.late_load.${build} PROGRAM "${same}" ON lazy ARGS "${fvm_command}" 1 $<TARGET_FILE:lazy_late_load_${build}>)
  set_property(TEST lazy.late_load.${build}.lazy APPEND PROPERTY LABELS nosanitize)
endfunction()
late_load(bound_late -fPIE -pie)
late_load(bound_at_start -fPIE -pie -fno-plt)
late_load(at_a_fixed_address -fno-PIE -no-pie)

# On a GPU, with the real runtime.
set(built "${CMAKE_CURRENT_BINARY_DIR}")
set(headers lazy.hpp runtime.hpp ../blas_thread.hpp ../device.hpp)
set(folders include c_tests c_tests/standin c_tests/support)
list(TRANSFORM folders PREPEND "-I${PROJECT_SOURCE_DIR}/")

fvm_nvcc_program(real_cases SOURCES cases.cu HEADERS ${cases} ${headers} OPTIONS ${folders}
                 LIBRARIES fvm_harness fvm_support fvm::fvm)
fvm_nvcc_program(real_random SOURCES random.cpp HEADERS ${headers} OPTIONS ${folders})
fvm_nvcc_program(real_managed SOURCES managed.cu HEADERS ${headers} OPTIONS ${folders})
fvm_nvcc_program(real_libraries SOURCES libraries.cu HEADERS ${headers} OPTIONS ${folders}
                 LIBRARIES CUDA::cublas CUDA::cusparse CUDA::cusolver CUDA::cufft)

fvm_nvcc_test(lazy.cases real_cases env ${direct} ${lazily} "${built}/real_cases" --gpu)
set_property(TEST lazy.cases.gpu APPEND PROPERTY LABELS faults)
fvm_nvcc_test(lazy.random real_random "${same}" "${fvm_command}" 50 "${built}/real_random" ${seeds})
fvm_nvcc_test(lazy.random_ended real_random "${same}" "${fvm_command}" 0 "${built}/real_random" ${early_seeds})
fvm_nvcc_test(lazy.managed real_managed "${same}" "${fvm_command}" 0 "${built}/real_managed")
fvm_nvcc_test(lazy.libraries real_libraries "${same}" "${fvm_command}" 50 "${built}/real_libraries" cublas cusparse
              cusolver cufft)
# On a GPU that other tests share, syncs grow long and lazy syncs pause.
set_tests_properties(lazy.random.gpu lazy.libraries.gpu PROPERTIES RUN_SERIAL ON)
