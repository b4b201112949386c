# A project that uses fvm. ../run copies it out of the checkout, with driver.c and solver.c.
cmake_minimum_required(VERSION 3.16...4.0)
project(user C)

if(FVM_URL)
  include(FetchContent)
  FetchContent_Declare(fvm GIT_REPOSITORY "${FVM_URL}" GIT_TAG main)
  FetchContent_MakeAvailable(fvm)
elseif(FVM_FOLDER)
  add_subdirectory("${FVM_FOLDER}" fvm EXCLUDE_FROM_ALL)
else()
  find_package(fvm 1 REQUIRED COMPONENTS ${COMPONENTS} OPTIONAL_COMPONENTS absent)
endif()

add_executable(main main.c driver.c)
target_link_libraries(main PRIVATE fvm::fvm ${CMAKE_DL_LIBS})

# An unchanged CUDA program. RUNTIME is the mock, in place of a static CUDA runtime.
if(TARGET fvm::cudart)
  add_executable(solver solver.c)
  target_include_directories(solver PRIVATE .)
  target_link_libraries(solver PRIVATE fvm::cudart ${RUNTIME})
endif()
