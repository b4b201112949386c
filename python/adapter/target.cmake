# Defines fvm::torch. A program that links it, after find_package(Torch), reads CUDA tensors' values through fvm.
# It is one source file, compiled with the program, and so against the program's own libtorch.
if(NOT TARGET fvm::torch)
  add_library(fvm::torch INTERFACE IMPORTED ${fvm_torch_scope})
  set_target_properties(
    fvm::torch
    PROPERTIES INTERFACE_SOURCES "${CMAKE_CURRENT_LIST_DIR}/linked.cpp"
               INTERFACE_COMPILE_FEATURES cxx_std_17
               INTERFACE_LINK_LIBRARIES "fvm::fvm;torch;${CMAKE_DL_LIBS}")
endif()
