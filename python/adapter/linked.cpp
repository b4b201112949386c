// Linking fvm::torch compiles this into the program, which then reads through fvm from start to end.
#include "swap.hpp"

static const fvm::pytorch::Swap swap;
