# fvm-bench. Its tests check that every case runs and reads the right values, never how fast.
find_package(Threads REQUIRED)

add_executable(
  fvm-bench
  # The harness.
  main.cpp section.cpp scalars.cpp ways.cpp machine.cpp table.cpp json.cpp
  # The groups.
  load.cpp loops.cpp large.cpp behind.cpp
  read.cpp item.cpp submit.cpp ladder.cpp waits.cpp batch.cpp later.cpp cpu.cpp)
target_compile_features(fvm-bench PRIVATE cxx_std_17)
target_link_libraries(fvm-bench PRIVATE fvm_solver Threads::Threads)
# Optimised in every build type, since a slow baseline would flatter fvm.
target_compile_options(fvm-bench PRIVATE -O2)
set_target_properties(fvm-bench PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

set(gpu_groups load read loops large item submit ladder waits batch later behind)
add_test(NAME bench.cpu COMMAND fvm-bench --quick --json quick.json cpu cpu-waits)
add_test(NAME bench.gpu COMMAND fvm-bench --quick ${gpu_groups} solver)
set_tests_properties(bench.gpu PROPERTIES SKIP_RETURN_CODE 77 LABELS gpu)

# In its default mode only: the bare poll has none of the safeguards that the hostile modes attack.
# The solver's kernels have no twins there.
if(TARGET fvm_standin)
  add_test(NAME bench.standin COMMAND fvm-bench --quick ${gpu_groups})
  add_test(NAME bench.takes_no_figures_from_the_standin COMMAND fvm-bench read)
  set_tests_properties(bench.standin PROPERTIES FAIL_REGULAR_EXPRESSION "p50")
  set_tests_properties(bench.takes_no_figures_from_the_standin PROPERTIES PASS_REGULAR_EXPRESSION "gives no figures")
  set_tests_properties(bench.standin bench.takes_no_figures_from_the_standin
                       PROPERTIES ENVIRONMENT "LD_LIBRARY_PATH=$<TARGET_FILE_DIR:fvm_standin>")
endif()

add_test(NAME bench.names_an_unknown_group COMMAND fvm-bench raed)
set_tests_properties(bench.names_an_unknown_group PROPERTIES PASS_REGULAR_EXPRESSION "'raed' is neither")

find_package(Python3 3.10 QUIET COMPONENTS Interpreter)
if(Python3_FOUND)
  add_test(NAME bench.json_is_valid COMMAND Python3::Interpreter -m json.tool quick.json)
  set_tests_properties(bench.cpu PROPERTIES FIXTURES_SETUP bench_json)
  set_tests_properties(bench.json_is_valid PROPERTIES FIXTURES_REQUIRED bench_json PASS_REGULAR_EXPRESSION
                                                      "\"against\": \"condition variable\"")
endif()
