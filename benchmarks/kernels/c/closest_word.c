#include <limits.h>
#include <stdint.h>

#define MAX_WORD 64

static int min3(int a, int b, int c) {
    int smaller = a < b ? a : b;
    return smaller < c ? smaller : c;
}

static int levenshtein(const char *a, int n, const char *b, int m) {
    int row[MAX_WORD + 1];
    for (int j = 0; j <= m; j++) row[j] = j;
    for (int i = 1; i <= n; i++) {
        int diagonal = row[0];
        row[0] = i;
        for (int j = 1; j <= m; j++) {
            int above = row[j];
            int cost = a[i - 1] == b[j - 1] ? 0 : 1;
            row[j] = min3(above + 1, row[j - 1] + 1, diagonal + cost);
            diagonal = above;
        }
    }
    return row[m];
}

/* Returns the index of the entry at the smallest edit distance from `word`.
   Entry w begins at letters[starts[w]]. */
int32_t closest_word(const char *word, int64_t word_len, const char *letters,
                     const int32_t *starts, int32_t words) {
    int32_t best = -1;
    int min_edits = INT_MAX;
    for (int32_t w = 0; w < words; w++) {
        int edits = levenshtein(word, word_len, letters + starts[w], starts[w + 1] - starts[w]);
        if (edits < min_edits) {
            min_edits = edits;
            best = w;
        }
    }
    return best;
}
