# The command's tests need no driver.
if(fvm_command)
  add_test(NAME command COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/run.sh" "${fvm_command}" ${PROJECT_VERSION})
  set_tests_properties(command PROPERTIES LABELS "cpu;nosanitize" ENVIRONMENT "CC=${CMAKE_C_COMPILER}" TIMEOUT 240)
endif()
