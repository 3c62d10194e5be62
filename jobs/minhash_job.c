#include <iodc.h>

#include "minhash.c"

enum { MAX_HASHES = 256 };

/* One bucket for each band of a set's signature. Sets that share a bucket are probably alike. */
void minhash_buckets(const int32_t *items, int64_t items_len, const uint32_t *a, const uint32_t *b,
                     int64_t hashes, uint64_t prime, int64_t bands, uint64_t *buckets) {
    if (hashes > MAX_HASHES) iodc_fail("there are more than 256 hashes");
    int32_t signature[MAX_HASHES];
    minhash(items, items_len, a, b, hashes, prime, signature);

    int64_t width = hashes / bands;
    for (int64_t band = 0; band < bands; band++) {
        uint64_t bucket = band + 1;
        for (int64_t i = 0; i < width; i++)
            bucket = (bucket ^ (uint32_t)signature[band * width + i]) * 0x9E3779B97F4A7C15u;
        buckets[band] = bucket;
    }
}
