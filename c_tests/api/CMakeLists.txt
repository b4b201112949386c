# The headers and the shared object, as a program that uses fvm meets them.
set(headers "${PROJECT_SOURCE_DIR}/include")
set(here "${CMAKE_CURRENT_SOURCE_DIR}")

# The loader, where it cannot see fvm.h.
set(alone "${CMAKE_CURRENT_BINARY_DIR}/alone")
configure_file("${headers}/fvm_loader.h" "${alone}/fvm_loader.h" COPYONLY)

# compiles(NAME STANDARD ARGUMENT...) tests that the compiler has nothing to say, however strict.
function(compiles name standard)
  if(standard MATCHES "^c\\+\\+")
    set(compiler "${CMAKE_CXX_COMPILER}" -xc++)
  else()
    set(compiler "${CMAKE_C_COMPILER}" -xc -Wstrict-prototypes)
  endif()
  add_test(NAME api.${name}.${standard} COMMAND ${compiler} -std=${standard} -fsyntax-only -pedantic -Wall -Wextra
                                                -Wshadow -Wconversion -Wundef -Werror ${ARGN})
endfunction()

foreach(standard c99 c++11)
  compiles(header_alone ${standard} "${headers}/fvm.h")
  compiles(header_before_dlpack ${standard} "-I${headers}" -DFVM_FIRST "${here}/beside_dlpack.c")
  compiles(header_after_dlpack ${standard} "-I${headers}" "${here}/beside_dlpack.c")
  compiles(loader_alone ${standard} -include "${alone}/fvm_loader.h" /dev/null)
  compiles(loader_off_linux ${standard} -U__linux__ -include "${alone}/fvm_loader.h" /dev/null)
  compiles(loader_before_header ${standard} "-I${headers}" -include "${alone}/fvm_loader.h" "${headers}/fvm.h")
  compiles(loader_after_header ${standard} -include "${headers}/fvm.h" -include "${alone}/fvm_loader.h" /dev/null)
endforeach()
compiles(hpp_alone c++17 "${headers}/fvm.hpp")

add_test(NAME api.snippets COMMAND python3 "${here}/snippets.py" "${CMAKE_C_COMPILER}" "${CMAKE_CXX_COMPILER}")
set_tests_properties(api.snippets PROPERTIES SKIP_RETURN_CODE 77 LABELS nosanitize)

add_test(NAME api.exports COMMAND "${here}/exports.sh" $<TARGET_FILE:fvm::fvm> "${headers}/fvm.h"
                                  libfvm.so.${PROJECT_VERSION_MAJOR})
set_tests_properties(api.exports PROPERTIES LABELS nosanitize)

add_executable(fvm_api_load load.c)
target_include_directories(fvm_api_load PRIVATE "${headers}")
target_link_libraries(fvm_api_load PRIVATE ${CMAKE_DL_LIBS})
add_test(NAME api.loading_does_nothing COMMAND fvm_api_load $<TARGET_FILE:fvm::fvm>)
set_tests_properties(api.loading_does_nothing PROPERTIES ENVIRONMENT LD_LIBRARY_PATH=$<TARGET_FILE_DIR:fvm_standin>
                                                         FAIL_REGULAR_EXPRESSION .)

add_library(fvm_api_old_library MODULE old_library.c)
add_executable(fvm_api_loader loader.c)
target_include_directories(fvm_api_loader PRIVATE "${alone}")
target_link_libraries(fvm_api_loader PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
add_test(NAME api.loader_with_the_library COMMAND fvm_api_loader $<TARGET_FILE:fvm::fvm>)
add_test(NAME api.loader_with_no_library COMMAND fvm_api_loader libfvm-absent.so "cannot open")
add_test(NAME api.loader_with_an_old_library COMMAND fvm_api_loader $<TARGET_FILE:fvm_api_old_library> "older than")
add_test(NAME api.loader_with_another_library COMMAND fvm_api_loader libm.so.6 "older than")
add_test(NAME api.loader_matches_header COMMAND "${here}/loader_matches.sh" "${headers}")

fvm_test_program(fvm_api_cpp cpp.cpp)
target_compile_features(fvm_api_cpp PRIVATE cxx_std_17)
# Optimising it would take longer than all the other tests here together.
target_compile_options(fvm_api_cpp PRIVATE -O0 -pedantic -Wshadow -Wconversion -Wno-psabi)
fvm_add_test(api.cpp PROGRAM fvm_api_cpp ON cpu scrambled gpu)

fvm_test_program(fvm_api_reads scalar.c fallback.c ../cuda/fixture.c)
target_include_directories(fvm_api_reads PRIVATE ../cuda)
target_compile_definitions(fvm_api_reads PRIVATE _GNU_SOURCE)
fvm_add_test(api.scalar PROGRAM fvm_api_reads ON cpu scrambled lazy gpu ARGS scalar)
fvm_add_test(api.fallback PROGRAM fvm_api_reads ON prompt gpu ARGS fallback)
