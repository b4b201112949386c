# Defines fvm::cudart, from the files beside fvm::fvm's. An executable that links it runs as it would under `fvm run`.
get_target_property(fvm_cudart_folder fvm::fvm IMPORTED_LOCATION)
get_filename_component(fvm_cudart_folder "${fvm_cudart_folder}" DIRECTORY)

add_library(fvm::cudart_shared SHARED IMPORTED ${fvm_cudart_scope})
set_target_properties(fvm::cudart_shared PROPERTIES IMPORTED_LOCATION "${fvm_cudart_folder}/libfvm_cudart.so"
                                                    IMPORTED_SONAME libfvm_cudart.so)

# The program calls neither library, so a linker would drop them. It names libfvm too, for tools that bundle what a
# program needs. The flags are one item, so that CMake keeps them together.
set(fvm_cudart_keep "-Wl,--push-state,--no-as-needed,-l:libfvm_cudart.so,-l:libfvm.so.1,--pop-state")
add_library(fvm::cudart INTERFACE IMPORTED ${fvm_cudart_scope})
set_target_properties(fvm::cudart PROPERTIES INTERFACE_LINK_DIRECTORIES "${fvm_cudart_folder}"
                                             INTERFACE_LINK_LIBRARIES "${fvm_cudart_keep};fvm::cudart_shared;fvm::fvm")
