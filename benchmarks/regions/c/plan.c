/* Returns the makespan of an order of jobs, and computes the MinHash signature of its items. */
#include <stdint.h>

int32_t neh(const int32_t *order, int64_t order_len, const int32_t *times, int64_t machines);
void minhash(const int32_t *items, int64_t items_len, const uint32_t *a, const uint32_t *b,
             int64_t hashes, uint64_t prime, int32_t *signature);

int32_t plan(const int32_t *order, int64_t order_len, const int32_t *items, int64_t items_len,
             const int32_t *times, int64_t machines, const uint32_t *a, const uint32_t *b,
             int64_t hashes, uint64_t prime, int32_t *signature) {
    minhash(items, items_len, a, b, hashes, prime, signature);
    return neh(order, order_len, times, machines);
}
