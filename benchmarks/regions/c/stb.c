#include <string.h>
#define STB_DXT_IMPLEMENTATION
#define STB_PERLIN_IMPLEMENTATION
#include "stb_dxt.h"
#include "stb_perlin.h"
