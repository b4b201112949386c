# The adapter is installed as source. Nothing here needs PyTorch until a program links fvm::torch.
set(fvm_torch_scope GLOBAL)
include(target.cmake)

if(FVM_INSTALL)
  install(FILES driver.h flush.hpp signals.hpp adapter.hpp linked.cpp module.cpp target.cmake
          DESTINATION "${CMAKE_INSTALL_DATADIR}/fvm/pytorch")
endif()
