# fvm-demo: conjugate gradient on the VM.
find_package(Threads REQUIRED)

add_executable(fvm-demo main.c ops.c latency.c)
set_target_properties(fvm-demo PROPERTIES C_STANDARD 99 C_EXTENSIONS ON)
target_link_libraries(fvm-demo PRIVATE fvm::fvm fvm_support Threads::Threads m)
fvm_embed_ptx(fvm-demo ops.ptx)

add_test(NAME demo.cpu COMMAND fvm-demo --cpu)
add_test(NAME demo.gpu COMMAND fvm-demo --gpu)
set_tests_properties(demo.gpu PROPERTIES SKIP_RETURN_CODE 77 LABELS gpu)
