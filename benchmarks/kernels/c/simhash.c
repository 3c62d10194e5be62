#include <stdint.h>

static uint64_t fnv1a(const char *bytes, int n) {
    uint64_t hash = 14695981039346656037ULL;
    for (int i = 0; i < n; i++) {
        hash ^= (unsigned char)bytes[i];
        hash *= 1099511628211ULL;
    }
    return hash;
}

/* A fingerprint that differs in few bits between similar texts, from their character shingles. */
uint64_t simhash(const char *text, int64_t text_len, int32_t shingle) {
    int votes[64] = {0};
    for (int64_t i = 0; i + shingle <= text_len; i++) {
        uint64_t hash = fnv1a(text + i, shingle);
        for (int bit = 0; bit < 64; bit++) votes[bit] += (hash >> bit) & 1 ? 1 : -1;
    }
    uint64_t fingerprint = 0;
    for (int bit = 0; bit < 64; bit++)
        if (votes[bit] > 0) fingerprint |= 1ULL << bit;
    return fingerprint;
}
