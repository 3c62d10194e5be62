/* The types and macros that generated SIMD code uses. Define IODC_LANES and `iodc_scalar_loop`
   before including this.

   It follows the user's code and macros, so every name either starts with iodc_ or ends with _.
   A macro parameter `t` is a vector type, and `m` is an execution mask. */
#pragma GCC diagnostic ignored "-Wpsabi"

#include "iodc_lanes/vectors.h"

#include "iodc_lanes/division.h"
#include "iodc_lanes/groups.h"
#include "iodc_lanes/memory.h"
#include "iodc_lanes/tables.h"
#include "iodc_lanes/libm.h"

#ifdef IODC_TREES_H
#include "iodc_lanes/trees.h"
#endif
