if(NOT fvm_command)
  return()
endif()

add_executable(report_program program.cpp)
target_compile_options(report_program PRIVATE -g -O0)
target_link_libraries(report_program PRIVATE cudart_mock ${CMAKE_DL_LIBS})
fvm_add_test(cudart.report PROGRAM "${CMAKE_CURRENT_SOURCE_DIR}/run.sh" ON prompt
             ARGS ${fvm_command} $<TARGET_FILE:report_program>)
# It starts programs that have no sanitizer's runtime, which an instrumented swap needs.
set_property(TEST cudart.report.prompt APPEND PROPERTY LABELS nosanitize)
