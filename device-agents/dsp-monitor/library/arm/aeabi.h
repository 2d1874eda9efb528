// The helpers of Arm's run-time ABI, which compilers call for what a core has no instruction for.
#pragma once

#include "../parts.h"

// They take floating-point values in integer registers, even in a program that otherwise does not.
#define HELPER __attribute__((pcs("aapcs")))
