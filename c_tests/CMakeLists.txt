# The tests of the C ABI, and the two functions that build and register them.
find_package(Threads REQUIRED)

add_subdirectory(support)
add_subdirectory(standin)

add_library(fvm_harness STATIC harness.c host.c)
target_include_directories(fvm_harness PUBLIC "${CMAKE_CURRENT_SOURCE_DIR}")
target_compile_features(fvm_harness PUBLIC c_std_11)
target_link_libraries(fvm_harness PUBLIC fvm::fvm fvm_standin_controls Threads::Threads m)

# fvm_test_program(TARGET SOURCE...) builds a program of harness.h's cases.
function(fvm_test_program target)
  add_executable(${target} ${ARGN})
  target_link_libraries(${target} PRIVATE fvm_harness)
  add_dependencies(${target} fvm_standin)
endfunction()

# fvm_add_test(NAME PROGRAM target ON backend... [ARGS argument...] [ENVIRONMENT name=value...] [TIMEOUT seconds])
#
# Adds the test NAME.BACKEND for each back end: cpu, gpu, one mode of the stand-in driver (prompt, slow, scrambled,
# lazy), or standin for all four. The program gets --cpu, --gpu or --standin and then ARGS, and exits with 77 to skip.
# The test's label is cpu, gpu or standin.
function(fvm_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 test "" "PROGRAM;TIMEOUT" "ON;ARGS;ENVIRONMENT")
  if(NOT test_TIMEOUT)
    set(test_TIMEOUT 240)
  endif()
  set(modes prompt slow scrambled lazy)
  string(REPLACE standin "${modes}" backends "${test_ON}")

  foreach(backend IN LISTS backends)
    set(label ${backend})
    set(environment ${test_ENVIRONMENT})
    if(backend IN_LIST modes)
      set(label standin)
      list(APPEND environment STANDIN_MODE=${backend} LD_LIBRARY_PATH=$<TARGET_FILE_DIR:fvm_standin>)
    endif()
    add_test(NAME ${name}.${backend} COMMAND ${test_PROGRAM} --${label} ${test_ARGS})
    set_tests_properties(
      ${name}.${backend}
      PROPERTIES LABELS ${label}
                 ENVIRONMENT "${environment}"
                 TIMEOUT ${test_TIMEOUT}
                 SKIP_RETURN_CODE 77)
  endforeach()
endfunction()

foreach(folder cuda vm process soak abi api)
  add_subdirectory(${folder})
endforeach()
