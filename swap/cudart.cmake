# Defines fvm::cudart, from the files beside fvm::fvm's. A program or library that links it, and the CUDA runtime, has
# its copies and syncs go through fvm.
get_target_property(fvm_cudart_folder fvm::fvm IMPORTED_LOCATION)
get_filename_component(fvm_cudart_folder "${fvm_cudart_folder}" DIRECTORY)

file(READ "${fvm_cudart_folder}/fvm_cudart.flags" fvm_cudart_options)
string(REGEX MATCHALL "--wrap=[A-Za-z_]+" fvm_cudart_options "${fvm_cudart_options}")
# --undefined takes the stub in, even if the only callers are archives that come after it.
list(APPEND fvm_cudart_options --undefined=__wrap_cudaMemcpy)
list(TRANSFORM fvm_cudart_options REPLACE "(.+)" "$<HOST_LINK:LINKER:\\1>")

add_library(fvm::cudart_shared SHARED IMPORTED ${fvm_cudart_scope})
set_target_properties(fvm::cudart_shared PROPERTIES IMPORTED_LOCATION "${fvm_cudart_folder}/libfvm_cudart.so"
                                                    IMPORTED_SONAME libfvm_cudart.so)

add_library(fvm::cudart STATIC IMPORTED ${fvm_cudart_scope})
set_target_properties(
  fvm::cudart
  PROPERTIES IMPORTED_LOCATION "${fvm_cudart_folder}/libfvm_cudart_wrap.a"
             INTERFACE_LINK_LIBRARIES fvm::cudart_shared
             INTERFACE_LINK_OPTIONS "${fvm_cudart_options}")
