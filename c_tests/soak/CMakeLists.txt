# The soak and the scaling check, which scripts/soak runs at length. ctest runs a short soak.
fvm_test_program(fvm_soak soak.c scaling.c)
target_link_libraries(fvm_soak PRIVATE fvm_fixture)
fvm_add_test(soak PROGRAM fvm_soak ON cpu scrambled lazy gpu ARGS soak)
fvm_add_test(soak.kernel PROGRAM fvm_soak ON scrambled gpu ARGS soak ENVIRONMENT FVM_TRANSPORT=kernel)

# A sanitizer has replaced malloc already.
if(NOT FVM_SANITIZER)
  fvm_test_program(fvm_endless_tests endless.c own_heap.c)
  target_link_libraries(fvm_endless_tests PRIVATE fvm_fixture)
  fvm_add_test(soak.endless PROGRAM fvm_endless_tests ON cpu lazy)
endif()
