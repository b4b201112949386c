# The tests that concern CUDA alone. They run on each mode of the stand-in driver, and unchanged on a GPU.
set(groups as_stock bad_pointers batch capture contexts devices driver_facts fast_path faults interrupted large launch_queue load long_waits many_pending
           missing_driver pending read receive snapshots transports vm_capture vm_item vm_green vm_memory vm_release vm_streams
           vm_unticketed)
list(TRANSFORM groups APPEND .c OUTPUT_VARIABLE sources)
fvm_test_program(cuda_tests fixture.c choosing.c failing_calls.c process.c ${sources})
target_compile_definitions(cuda_tests PRIVATE _GNU_SOURCE)
fvm_embed_ptx(cuda_tests ../support/runtime_kernels.ptx)

fvm_add_test(cuda PROGRAM cuda_tests ON standin ARGS ${groups})
fvm_add_test(cuda.receive PROGRAM cuda_tests ON cpu ARGS receive)
fvm_add_test(cuda.bad_pointers PROGRAM cuda_tests ON cpu ARGS bad_pointers)
fvm_add_test(cuda.choosing PROGRAM cuda_tests ON prompt gpu ARGS choosing)
fvm_add_test(cuda.process PROGRAM cuda_tests ON lazy ARGS process)
fvm_add_test(cuda.failing_calls PROGRAM cuda_tests ON prompt ARGS failing_calls)

# One process for each group, since a GPU spends most of the time starting contexts.
list(REMOVE_ITEM groups devices snapshots)
foreach(group IN LISTS groups ITEMS process)
  fvm_add_test(cuda.${group} PROGRAM cuda_tests ON gpu ARGS ${group})
endforeach()
# These look at timing on the device, which another process would change.
set_property(TEST cuda.choosing.gpu cuda.fast_path.gpu PROPERTY RUN_SERIAL ON)
# Each of its 40,000 reads would wait for the time slices of other processes.
set_property(TEST cuda.large.gpu PROPERTY RUN_SERIAL ON)
set_property(TEST cuda.bad_pointers.gpu cuda.driver_facts.gpu cuda.faults.gpu cuda.vm_release.gpu
             APPEND PROPERTY LABELS faults)

# The loader stops at the first libcuda.so.1 that it finds, so an empty file hides a real driver.
set(absent "${CMAKE_CURRENT_BINARY_DIR}/absent_driver")
file(WRITE "${absent}/libcuda.so" "")
file(WRITE "${absent}/libcuda.so.1" "")
fvm_add_test(cuda.absent_driver PROGRAM cuda_tests ON cpu ARGS no_driver_is_an_error
             ENVIRONMENT LD_LIBRARY_PATH=${absent})

add_library(old_driver SHARED old_driver.c)
set_target_properties(old_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY old_driver)
add_dependencies(cuda_tests old_driver)
fvm_add_test(cuda.old_driver PROGRAM cuda_tests ON cpu ARGS a_driver_that_lacks_functions_is_an_error
             ENVIRONMENT LD_LIBRARY_PATH=$<TARGET_FILE_DIR:old_driver>)
