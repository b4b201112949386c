# How the project's own programs are compiled. None of it reaches a project that uses fvm.
option(FVM_WERROR "Treat warnings as errors" ON)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

add_compile_options(-Wall -Wextra $<$<BOOL:${FVM_WERROR}>:-Werror>)

# scripts/sanitize sets these. Each program exports the whole runtime, for the libraries that it loads.
if(FVM_SANITIZER)
  add_compile_options(-fsanitize=${FVM_SANITIZER} -fno-omit-frame-pointer)
  string(APPEND CMAKE_EXE_LINKER_FLAGS
         " -rdynamic -Wl,--whole-archive \"${FVM_SANITIZER_RUNTIME}\" -Wl,--no-whole-archive -pthread -ldl -lrt -lm")
endif()
