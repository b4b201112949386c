# All that a libtorch program needs to read through fvm.
cmake_minimum_required(VERSION 3.21...4.0)
project(program LANGUAGES CXX)

find_package(Torch REQUIRED)
find_package(fvm REQUIRED)

add_executable(program program.cpp)
target_link_libraries(program PRIVATE torch fvm::torch)
