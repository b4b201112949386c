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
  # ThreadSanitizer starts a housekeeping thread in each forked test. The swap would take that thread for the program's,
  # and the tests of kernel reads and lazy syncs need a program with one thread. With this function hidden, none starts.
  string(APPEND CMAKE_EXE_LINKER_FLAGS " -Wl,--wrap=_ZN11__sanitizer23internal_pthread_createEPvS0_PFS0_S0_ES0_")
endif()
