# The VM's behaviour, written once for every back end.
add_library(fvm_fixture STATIC fixture.c task.c)
target_include_directories(fvm_fixture PUBLIC "${CMAKE_CURRENT_SOURCE_DIR}")
target_compile_definitions(fvm_fixture PUBLIC _GNU_SOURCE)
# Optimising thousands of checks costs more time than it saves.
target_compile_options(fvm_fixture PUBLIC -O0 -g)
target_link_libraries(fvm_fixture PUBLIC fvm_harness)

set(groups
    ahead aliases bad_input batches bounds counters deleters dlpack floats hooks lifetimes limits
    names nesting ops ordering pending poison random streams tensors timeouts transfers values)
list(TRANSFORM groups APPEND .c OUTPUT_VARIABLE sources)
fvm_test_program(fvm_vm_tests ${sources} host_reads.c)
target_link_libraries(fvm_vm_tests PRIVATE fvm_fixture)

foreach(group IN LISTS groups)
  fvm_add_test(vm.${group} PROGRAM fvm_vm_tests ON cpu prompt gpu ARGS ${group})
endforeach()
fvm_add_test(vm.host_reads PROGRAM fvm_vm_tests ON cpu ARGS host_reads)

# The groups in which timing matters, under hostile timing and under the other settings.
set(racy ahead aliases batches deleters lifetimes ordering pending poison random streams timeouts values)
fvm_add_test(vm PROGRAM fvm_vm_tests ON slow scrambled lazy ARGS ${racy})
fvm_add_test(
  vm.blocking
  PROGRAM fvm_vm_tests
  ON cpu lazy gpu
  ARGS ordering pending random
  ENVIRONMENT FVM_WAIT=block FVM_ROUTE=sync)
