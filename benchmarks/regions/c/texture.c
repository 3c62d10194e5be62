/* Draws a block of a noise texture and compresses it, with Sean Barrett's stb libraries. */
#include <stdint.h>
#include <string.h>
#include "stb_dxt.h"
#include "stb_perlin.h"

void texture(float u, float v, int32_t octaves, uint8_t *block) {
    uint8_t pixels[16][4];
    for (int i = 0; i < 16; i++) {
        float noise = stb_perlin_fbm_noise3(u + i % 4 / 8.f, v + i / 4 / 8.f, 0, 2, 0.5f, octaves);
        int level = 128 + 60 * noise;
        memcpy(pixels[i], (uint8_t[]){level, 255 - level / 2, level * level / 256, level}, 4);
    }
    stb_compress_dxt_block(block, pixels[0], 1, STB_DXT_HIGHQUAL);
}
