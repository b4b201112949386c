# The stand-in CUDA driver. A test runs on it with LD_LIBRARY_PATH=$<TARGET_FILE_DIR:fvm_standin>; see standin.h.
find_package(Threads REQUIRED)

add_library(fvm_standin_controls INTERFACE)
target_include_directories(fvm_standin_controls INTERFACE "${CMAKE_CURRENT_SOURCE_DIR}")
target_link_libraries(fvm_standin_controls INTERFACE fvm_support)

add_library(fvm_standin SHARED calls.cpp capture.cpp context.cpp copy.cpp kernel.cpp lookup.cpp memory.cpp
                               pool.cpp printing.cpp stream.cpp twins.cpp)
target_compile_features(fvm_standin PRIVATE cxx_std_17)
target_include_directories(fvm_standin PRIVATE $<TARGET_PROPERTY:fvm_support,INTERFACE_INCLUDE_DIRECTORIES>)
target_link_libraries(fvm_standin PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(fvm_standin PRIVATE LINKER:-z,nodelete)
set_target_properties(
  fvm_standin
  PROPERTIES OUTPUT_NAME cuda
             SOVERSION 1
             LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/driver"
             CXX_VISIBILITY_PRESET hidden
             UNITY_BUILD ON
             UNITY_BUILD_BATCH_SIZE 0)
