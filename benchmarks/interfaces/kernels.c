/* Each map returns a result of its input's type and size, so an identity UDF moves the same bytes.
   ROUNDS, the number of dependent multiplications per record, sets a kernel's cost. */
#include <stdbool.h>
#include <stdint.h>

static uint64_t mix(uint64_t x) {
    for (int round = 0; round < ROUNDS; round++) x = (x ^ x >> 29) * 0x9E3779B97F4A7C15u;
    return x;
}

int64_t scalar_map(int64_t x) { return mix(x); }

void scalar_fold(int64_t x, int64_t *sum) { *sum += mix(x) >> 40; }

void array_map(const float *v, float *out) {
    float scale = mix((int64_t)v[0]) & 7;
    for (int i = 0; i < 4; i++) out[i] = v[i] * scale;
}

/* The result is an integer, so that a sum of results does not depend on the partitioning. */
int32_t array_total(const float *v, int64_t v_len) {
    float total = 0;
    for (int64_t i = 0; i < v_len; i++) total += v[i];
    return mix((int64_t)total) >> 40;
}

void array_fold(const float *v, int64_t v_len, int64_t *sum) { *sum += array_total(v, v_len); }

void string_map(const char *s, int64_t s_len, char *out, int64_t *out_len) {
    int64_t capacity = *out_len;
    char flip = mix(s_len ? s[s_len - 1] : 0) & 1;
    *out_len = s_len;
    for (int64_t i = 0; s_len <= capacity && i < s_len; i++) out[i] = s[i] ^ flip;
}

void string_fold(const char *s, int64_t s_len, int64_t *sum) {
    *sum += mix(s_len ? s[s_len - 1] : 0) >> 40;
}

void decimal_map(int64_t x, bool x_null, int32_t x_scale, int64_t *out, bool *out_null) {
    *out = x + (mix(x) & 1), *out_null = x_null;
}

void decimal_fold(int64_t x, bool x_null, int32_t x_scale, int64_t *sum) { *sum += mix(x) >> 40; }

typedef struct {
    int64_t id;
    double price;
} Item;

void structs_map(const Item *v, int64_t v_len, Item *out) {
    int64_t step = mix(v[0].id) & 7;
    for (int i = 0; i < 2; i++) out[i] = (Item){v[i].id + step, v[i].price};
}

void structs_fold(const Item *v, int64_t v_len, int64_t *sum) {
    *sum += mix(v[0].id + v[v_len - 1].price) >> 40;
}
