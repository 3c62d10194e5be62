/* Indexes a post: an exact hash, a near-duplicate hash, and its tag's spelling corrected. */
#include <stdint.h>

void sha256(const uint8_t *message, int64_t message_len, uint8_t *digest);
uint64_t simhash(const char *text, int64_t text_len, int32_t shingle);
int32_t closest_word(const char *word, int64_t word_len, const char *letters,
                     const int32_t *starts, int32_t words);

int32_t post(const char *text, int64_t text_len, const char *word, int64_t word_len,
             int32_t shingle, const char *letters, const int32_t *starts, int32_t words,
             uint8_t *digest, uint64_t *near) {
    sha256((const uint8_t *)text, text_len, digest);
    *near = simhash(text, text_len, shingle);
    return closest_word(word, word_len, letters, starts, words);
}
