# Old programs run against this library. scripts/abi keeps the baseline, and runs abidiff.
fvm_test_program(fvm_abi_tests pins.c struct_size.c)
fvm_add_test(abi PROGRAM fvm_abi_tests ON cpu)
