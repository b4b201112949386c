// Linking fvm::torch compiles this into the program, which then reads through fvm from start to end.
#include "adapter.hpp"

static const fvm::pytorch::Adapter adapter;
