/* Labels a thumbnail by its nearest examples. Sean Barrett's stb_image decodes it. */
#include <stdint.h>
#include "stb_image.h"

int32_t knn(const float *x, int64_t x_len, const float *examples, const int32_t *labels,
            int64_t labels_len, int32_t k);

/* Adds the brightness of each cell of a 4 by 4 grid to `cells`. Returns 0 for an invalid PNG. */
static int extract_features(const uint8_t *png, int64_t png_len, float cells[16]) {
    int width, height, channels;
    uint8_t *pixels = stbi_load_from_memory(png, png_len, &width, &height, &channels, 1);
    if (!pixels) return 0;
    float scale = 16 / (255.f * width * height);
    for (int y = 0; y < height; y++)
        for (int x = 0; x < width; x++)
            cells[y * 4 / height * 4 + x * 4 / width] += pixels[y * width + x] * scale;
    stbi_image_free(pixels);
    return 1;
}

int32_t photo(const uint8_t *png, int64_t png_len, const float *examples, const int32_t *labels,
              int64_t labels_len, int32_t k) {
    float cells[16] = {0};
    if (!extract_features(png, png_len, cells)) return -1;
    return knn(cells, 16, examples, labels, labels_len, k);
}
