#include <stdbool.h>

#include <iodc.h>

/* Whether the UTF-8 character that starts with this byte belongs in a word. Beyond ASCII all do,
   except U+0080 to U+00BF and U+2000 to U+2FFF, which are mostly punctuation and symbols. */
static bool in_word(unsigned char first) {
    if (first >= 0x80) return first != 0xC2 && first != 0xE2;
    return (first >= 'a' && first <= 'z') || (first >= 'A' && first <= 'Z') ||
           (first >= '0' && first <= '9');
}

/* The words of a text. */
void split_words(const char *text, int64_t text_len, iodc_strings *words) {
    int64_t start = 0, at = 0;
    while (at < text_len) {
        int64_t next = at + 1;
        while (next < text_len && (text[next] & 0xC0) == 0x80) next++;
        if (!in_word(text[at])) {
            if (at > start) iodc_append(words, text + start, at - start);
            start = next;
        }
        at = next;
    }
    if (at > start) iodc_append(words, text + start, at - start);
}
