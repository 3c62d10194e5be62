/* Fingerprints a page twice: by its text, and by the pages that it links to. */
#include <stdint.h>

uint64_t simhash(const char *text, int64_t text_len, int32_t shingle);
void minhash(const int32_t *items, int64_t items_len, const uint32_t *a, const uint32_t *b,
             int64_t hashes, uint64_t prime, int32_t *signature);

uint64_t page(const char *text, int64_t text_len, const int32_t *links, int64_t links_len,
              int32_t shingle, const uint32_t *a, const uint32_t *b, int64_t hashes,
              uint64_t prime, int32_t *signature) {
    minhash(links, links_len, a, b, hashes, prime, signature);
    return simhash(text, text_len, shingle);
}
