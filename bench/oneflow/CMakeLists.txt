# What the comparison with the real OneFlow wheel needs besides the shim and its tests.
add_library(fvm_oneflow_loopback MODULE loopback.c)
