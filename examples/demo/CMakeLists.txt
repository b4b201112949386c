# fvm-demo solves a system by conjugate gradient, in plain CUDA and on the VM.
find_package(Threads REQUIRED)

# The benchmark times this solver too, so it is optimised in every build type.
add_library(fvm_solver STATIC solver.c solver_kernels.c)
target_include_directories(fvm_solver PUBLIC "${CMAKE_CURRENT_SOURCE_DIR}")
target_compile_options(fvm_solver PRIVATE -O2)
target_link_libraries(fvm_solver PUBLIC fvm::fvm fvm_support)
fvm_embed_ptx(fvm_solver solver_kernels.ptx)

add_executable(fvm-demo main.c ops.c latency.c)
set_target_properties(fvm_solver fvm-demo PROPERTIES C_STANDARD 99 C_EXTENSIONS ON)
target_link_libraries(fvm-demo PRIVATE fvm_solver Threads::Threads m)

add_test(NAME demo.cpu COMMAND fvm-demo --cpu)
add_test(NAME demo.gpu COMMAND fvm-demo --gpu)
set_tests_properties(demo.gpu PROPERTIES SKIP_RETURN_CODE 77 LABELS gpu)
