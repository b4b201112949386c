# What the tests, the demo and the benchmark use in place of the CUDA toolkit.

# fvm_embed_ptx(TARGET NAME.ptx) lets the target include "NAME_ptx.h", which defines the C string NAME_ptx.
function(fvm_embed_ptx target ptx)
  get_filename_component(ptx "${ptx}" ABSOLUTE)
  get_filename_component(name "${ptx}" NAME_WE)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${ptx}")

  # An array of bytes, since C99 promises string literals of only 4095 characters.
  file(READ "${ptx}" hex HEX)
  string(REGEX REPLACE "(..)" "0x\\1," bytes "${hex}")
  set(folder "${CMAKE_CURRENT_BINARY_DIR}/${target}_ptx")
  file(GENERATE OUTPUT "${folder}/${name}_ptx.h" CONTENT "static const char ${name}_ptx[] = {${bytes}0};\n")
  target_include_directories(${target} PRIVATE "${folder}")
endfunction()

add_library(fvm_support STATIC driver.c gpu.c kernels.c)
set_target_properties(fvm_support PROPERTIES C_STANDARD 99 POSITION_INDEPENDENT_CODE ON)
target_include_directories(fvm_support PUBLIC "${CMAKE_CURRENT_SOURCE_DIR}")
target_link_libraries(fvm_support PUBLIC ${CMAKE_DL_LIBS})
fvm_embed_ptx(fvm_support kernels.ptx)
fvm_embed_ptx(fvm_support kernels_sm90.ptx)
