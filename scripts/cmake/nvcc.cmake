# Programs that need the CUDA toolkit, built as a user would build them: by nvcc, with its static runtime.
find_program(FVM_NVCC nvcc PATHS /usr/local/cuda/bin)
find_package(CUDAToolkit QUIET)

# fvm_nvcc_program(NAME SOURCES file... [HEADERS file...] [OPTIONS option...] [LIBRARIES target...])
#
# Builds the program NAME in the current binary folder, by the target NAME_nvcc. Without nvcc, or without one of the
# libraries, there is no such target. Every source is compiled as CUDA.
function(fvm_nvcc_program name)
  cmake_parse_arguments(PARSE_ARGV 1 "" "" "" "SOURCES;HEADERS;OPTIONS;LIBRARIES")
  if(NOT FVM_NVCC)
    return()
  endif()
  set(libraries "")
  foreach(library IN LISTS _LIBRARIES)
    if(NOT TARGET ${library})
      return()
    endif()
    list(APPEND libraries -Xlinker $<TARGET_FILE:${library}>,-rpath,$<TARGET_FILE_DIR:${library}>)
  endforeach()

  cmake_path(GET FVM_NVCC PARENT_PATH toolkit_bin) # The toolkit from PyPI has lib/ where nvcc expects lib64/.
  set(program "${CMAKE_CURRENT_BINARY_DIR}/${name}")
  add_custom_command(
    OUTPUT "${program}"
    COMMAND "${FVM_NVCC}" -std=c++17 -O2 -arch=native --threads 0 ${_OPTIONS} -x cu ${_SOURCES}
            "-L${toolkit_bin}/../lib" ${libraries} -o "${program}"
    DEPENDS ${_SOURCES} ${_HEADERS}
    WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
    VERBATIM)
  add_custom_target(${name}_nvcc ALL DEPENDS "${program}")
endfunction()

# fvm_nvcc_test(NAME PROGRAM COMMAND...) adds the test NAME.gpu, which is skipped without a GPU or without that program.
function(fvm_nvcc_test name program)
  if(TARGET ${program}_nvcc)
    add_test(NAME ${name}.gpu COMMAND sh -c "nvidia-smi --list-gpus || exit 77 && exec \"$@\"" sh ${ARGN})
  else()
    add_test(NAME ${name}.gpu COMMAND sh -c "echo skipped: it needs the CUDA toolkit; exit 77")
  endif()
  set_tests_properties(${name}.gpu PROPERTIES LABELS "gpu;nosanitize" SKIP_RETURN_CODE 77 TIMEOUT 240)
endfunction()
