# fvm as a guest in the host's process: its locks, threads, forks, exit, cores, environment and heap.
set(groups callbacks cancellation cores exit float_environment fork guest host_lock signals suspension threads)
list(TRANSFORM groups APPEND .c OUTPUT_VARIABLE sources)
fvm_test_program(fvm_process_tests ${sources} nvtx.c settings.c)
target_link_libraries(fvm_process_tests PRIVATE fvm_fixture)

add_library(fvm_nvtx_tool MODULE nvtx_tool.c)
add_dependencies(fvm_process_tests fvm_nvtx_tool)
target_compile_definitions(fvm_process_tests PRIVATE NVTX_TOOL="$<TARGET_FILE:fvm_nvtx_tool>")

foreach(group IN LISTS groups)
  fvm_add_test(process.${group} PROGRAM fvm_process_tests ON cpu prompt ARGS ${group})
endforeach()
fvm_add_test(process.nvtx PROGRAM fvm_process_tests ON cpu ARGS nvtx)
fvm_add_test(process.settings PROGRAM fvm_process_tests ON cpu ARGS settings)
fvm_add_test(process PROGRAM fvm_process_tests ON lazy ARGS callbacks host_lock)
fvm_add_test(process PROGRAM fvm_process_tests ON gpu)

# A sanitizer has replaced malloc, the clock and sched_yield already.
if(NOT FVM_SANITIZER)
  fvm_test_program(fvm_waiting_tests waiting.c)
  target_link_libraries(fvm_waiting_tests PRIVATE fvm_fixture)
  fvm_add_test(process.waiting PROGRAM fvm_waiting_tests ON cpu prompt gpu)
  fvm_test_program(fvm_allocation_tests allocations.c)
  target_link_libraries(fvm_allocation_tests PRIVATE fvm_fixture)
  fvm_add_test(process.allocations PROGRAM fvm_allocation_tests ON cpu prompt gpu)
  set_property(TEST process.allocations.gpu process.waiting.gpu APPEND PROPERTY LABELS nosanitize)
endif()

add_executable(fvm_unload_test unload.c)
target_include_directories(fvm_unload_test PRIVATE $<TARGET_PROPERTY:fvm::fvm,INTERFACE_INCLUDE_DIRECTORIES>)
target_link_libraries(fvm_unload_test PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
add_dependencies(fvm_unload_test fvm_library)
fvm_add_test(process.unload PROGRAM fvm_unload_test ON cpu ARGS $<TARGET_FILE:fvm::fvm>)
