/* Kernels that are typical of Spark jobs, written as ordinary scalar C.
   They are static so that a build compiles only the one that it uses. */
#include <ctype.h>
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

static bool in_polygon(double x, double y, const double *corners, int64_t corners_len) {
    bool inside = false;
    int n = corners_len / 2;
    for (int i = 0, j = n - 1; i < n; j = i++) {
        double xi = corners[2 * i], yi = corners[2 * i + 1];
        double xj = corners[2 * j], yj = corners[2 * j + 1];
        if ((yi > y) != (yj > y) && x < (xj - xi) * (y - yi) / (yj - yi) + xi) inside = !inside;
    }
    return inside;
}

static double haversine(double lat, double lon, const double *points, int64_t points_len) {
    double min_km = INFINITY;
    for (int64_t i = 0; i + 1 < points_len; i += 2) {
        double a = pow(sin((points[i] - lat) / 2), 2) +
                   cos(lat) * cos(points[i]) * pow(sin((points[i + 1] - lon) / 2), 2);
        min_km = fmin(min_km, 2 * 6371 * asin(sqrt(a)));
    }
    return min_km;
}

typedef struct { float x, y, z; } vec;
static vec minus(vec a, vec b) { return (vec){a.x - b.x, a.y - b.y, a.z - b.z}; }
static float dot(vec a, vec b) { return a.x * b.x + a.y * b.y + a.z * b.z; }
static vec cross(vec a, vec b) {
    vec c = {.x = a.y * b.z - a.z * b.y, .y = a.z * b.x - a.x * b.z, .z = a.x * b.y - a.y * b.x};
    return c;
}
static bool hits(vec from, vec along, const vec *corner, float *t) {
    vec e1 = minus(corner[1], corner[0]), e2 = minus(corner[2], corner[0]), p = cross(along, e2);
    float det = dot(e1, p);
    if (fabsf(det) < 1e-7f) return false;
    vec s = minus(from, corner[0]), q = cross(s, e1);
    float u = dot(s, p) / det;
    if (u < 0 || u > 1) return false;
    float v = dot(along, q) / det;
    if (v < 0 || u + v > 1) return false;
    *t = dot(e2, q) / det;
    return *t > 0;
}
static float ray_cast(const float *ray, const float *mesh, int64_t mesh_len) {
    vec from = {ray[0], ray[1], ray[2]}, along = {ray[3], ray[4], ray[5]};
    float nearest = INFINITY, t;
    for (int64_t i = 0; i < mesh_len / 9; i++)
        if (hits(from, along, (const vec *)mesh + 3 * i, &t) && t < nearest) nearest = t;
    return nearest;
}

static int32_t edit_distance(const char *a, int64_t a_len, const char *b, int64_t b_len) {
    int *before = malloc((b_len + 1) * sizeof *before), *now = malloc((b_len + 1) * sizeof(int));
    for (int j = 0; j <= b_len; j++) before[j] = j;
    for (int i = 1; i <= a_len; i++) {
        now[0] = i;
        for (int j = 1; j <= b_len; j++) {
            int cost = a[i - 1] != b[j - 1];
            now[j] = MIN(MIN(before[j] + 1, now[j - 1] + 1), before[j - 1] + cost);
        }
        int *spare = before;
        before = now;
        now = spare;
    }
    int distance = before[b_len];
    free(before);
    free(now);
    return distance;
}

static double jaro(const char *a, const char *b) {
    int n = strlen(a), m = strlen(b), matches = 0, swaps = 0;
    if (!n || !m) return n == m;
    int reach = MAX(MAX(n, m) / 2 - 1, 0);
    bool in_a[128] = {0}, in_b[128] = {0};
    for (int i = 0; i < n; i++)
        for (int j = MAX(0, i - reach); j < MIN(i + reach + 1, m); j++) {
            if (in_b[j] || a[i] != b[j]) continue;
            in_a[i] = in_b[j] = true;
            matches++;
            break;
        }
    if (!matches) return 0;
    for (int i = 0, k = 0; i < n; i++) {
        if (!in_a[i]) continue;
        while (!in_b[k]) k++;
        if (a[i] != b[k++]) swaps++;
    }
    return ((double)matches / n + (double)matches / m + (matches - swaps / 2.0) / matches) / 3;
}

static int32_t align(const char *read, int64_t read_len, const char *gene, int64_t gene_len) {
    int row[gene_len + 1], best = 0;
    memset(row, 0, sizeof row);
    for (int i = 0; i < read_len; i++) {
        int diagonal = 0;
        for (int j = 1; j <= gene_len; j++) {
            int score = diagonal + (read[i] == gene[j - 1] ? 2 : -1);
            if (row[j] - 2 > score) score = row[j] - 2;
            if (row[j - 1] - 2 > score) score = row[j - 1] - 2;
            if (score < 0) score = 0;
            diagonal = row[j];
            row[j] = score;
            if (score > best) best = score;
        }
    }
    return best;
}

static uint64_t fnv(const char *s) {
    uint64_t hash = 14695981039346656037ULL;
    while (*s) hash = (hash ^ (unsigned char)*s++) * 1099511628211ULL;
    return hash;
}

static inline uint32_t rotl(uint32_t x, int r) { return x << r | x >> (32 - r); }
static uint32_t murmur(const char *key, int64_t key_len) {
    const uint8_t *data = (const uint8_t *)key;
    uint32_t h = 42, k;
    for (size_t i = key_len >> 2; i; i--) {
        memcpy(&k, data, sizeof k);
        data += 4;
        h = rotl(h ^ rotl(k * 0xcc9e2d51, 15) * 0x1b873593, 13) * 5 + 0xe6546b64;
    }
    k = 0;
    switch (key_len & 3) {
    case 3: k ^= data[2] << 16;
    case 2: k ^= data[1] << 8;
    case 1: k ^= data[0]; h ^= rotl(k * 0xcc9e2d51, 15) * 0x1b873593;
    }
    h ^= key_len;
    h = (h ^ h >> 16) * 0x85ebca6b;
    h = (h ^ h >> 13) * 0xc2b2ae35;
    return h ^ h >> 16;
}

static uint32_t crc(const char *s, int64_t s_len, const uint32_t *table, int64_t table_len) {
    uint32_t sum = ~0u;
    for (int64_t i = 0; i < s_len; i++) sum = table[(sum ^ s[i]) & 0xff] ^ sum >> 8;
    return ~sum;
}

static void sha1_block(const uint32_t *block, uint32_t *digest) {
    static const uint32_t start[] = {0x67452301, 0xefcdab89, 0x98badcfe, 0x10325476, 0xc3d2e1f0};
    uint32_t w[80], a = start[0], b = start[1], c = start[2], d = start[3], e = start[4];
    for (int i = 0; i < 16; i++) w[i] = __builtin_bswap32(block[i]);
    for (int i = 16; i < 80; i++) w[i] = rotl(w[i - 3] ^ w[i - 8] ^ w[i - 14] ^ w[i - 16], 1);
    for (int i = 0; i < 80; i++) {
        uint32_t f;
        if (i < 20) f = ((b & c) | (~b & d)) + 0x5a827999;
        else if (i < 40) f = (b ^ c ^ d) + 0x6ed9eba1;
        else if (i < 60) f = ((b & c) | (b & d) | (c & d)) + 0x8f1bbcdc;
        else f = (b ^ c ^ d) + 0xca62c1d6;
        uint32_t next = rotl(a, 5) + f + e + w[i];
        e = d, d = c, c = rotl(b, 30), b = a, a = next;
    }
    uint32_t end[] = {a, b, c, d, e};
    for (int i = 0; i < 5; i++) digest[i] = start[i] + end[i];
}

static double uniform(uint64_t *state) {
    *state ^= *state << 13;
    *state ^= *state >> 7;
    *state ^= *state << 17;
    return ((*state >> 11) + 1) * 0x1p-53;
}
static double random_walk(int64_t seed, double strike, int32_t paths) {
    uint64_t state = seed | 1;
    double total = 0;
    for (int p = 0; p < paths; p++) {
        double price = 1;
        for (int day = 0; day < 16; day++) price *= 1 + 0.1 * (uniform(&state) - 0.5);
        total += fmax(price - strike, 0);
    }
    return total / paths;
}

static double monte_carlo(int64_t seed, double strike, int32_t paths) {
    uint64_t state = seed | 1;
    double total = 0;
    for (int p = 0; p < paths; p++) {
        double radius = sqrt(-2 * log(uniform(&state)));
        double normal = radius * cos(2 * M_PI * uniform(&state));
        total += fmax(exp(0.03 + 0.2 * normal) - strike, 0);
    }
    return total / paths;
}

static double binomial(double spot, double strike, int32_t steps) {
    double value[257], up = exp(0.2 * sqrt(1.0 / steps)), p = (1.0005 - 1 / up) / (up - 1 / up);
    double lowest = spot * pow(up, -steps), price = lowest;
    for (int i = 0; i <= steps; i++, price *= up * up) value[i] = fmax(strike - price, 0);
    for (int n = steps - 1; n >= 0; n--) {
        price = lowest *= up;
        for (int i = 0; i <= n; i++, price *= up * up)
            value[i] = fmax((p * value[i + 1] + (1 - p) * value[i]) * 0.9995, strike - price);
    }
    return value[0];
}

static double irr(const double *flows, int64_t flows_len) {
    double rate = 0.1;
    for (int turn = 0; turn < 50; turn++) {
        double value = -3, slope = 0, discount = 1;
        for (int64_t t = 0; t < flows_len; t++) {
            discount /= 1 + rate;
            value += flows[t] * discount;
            slope -= (t + 1) * flows[t] * discount / (1 + rate);
        }
        double step = value / slope;
        rate -= step;
        if (fabs(step) < 1e-10) return rate;
    }
    return NAN;
}

static void fir(const float *x, int64_t x_len, const float *taps, int64_t taps_len, float *y) {
    for (int64_t i = 0; i < x_len; i++)
        for (int64_t k = 0; k < taps_len && k <= i; k++) y[i] += taps[k] * x[i - k];
}

static float goertzel(const float *x, int64_t x_len, int32_t bins) {
    float loudest = 0;
    for (int bin = 1; bin <= bins; bin++) {
        float c = 2 * cosf(0.1f * bin), s1 = 0, s2 = 0;
        for (const float *p = x, *end = x + x_len; p != end; p++) {
            float s = *p + c * s1 - s2;
            s2 = s1;
            s1 = s;
        }
        loudest = fmaxf(loudest, s1 * s1 + s2 * s2 - c * s1 * s2);
    }
    return loudest;
}

static float dtw(const float *x, int64_t x_len, const float *shape, int64_t shape_len) {
    float cost[2][129];
    for (int j = 0; j <= shape_len; j++) cost[0][j] = j ? INFINITY : 0;
    for (int i = 1; i <= x_len; i++) {
        float *now = cost[i & 1], *before = cost[!(i & 1)];
        now[0] = INFINITY;
        for (int j = 1; j <= shape_len; j++)
            now[j] = fabsf(x[i - 1] - shape[j - 1]) + fminf(before[j], fminf(now[j - 1], before[j - 1]));
    }
    return cost[x_len & 1][shape_len];
}

static float forest(const float *x, int64_t x_len, const int32_t *feature, int64_t feature_len,
             const float *threshold, int64_t threshold_len) {
    float total = 0;
    for (int tree = 0; tree < feature_len / 127; tree++) {
        int node = 0;
        while (feature[tree * 127 + node] >= 0)
            node = 2 * node + (x[feature[tree * 127 + node]] < threshold[tree * 127 + node] ? 1 : 2);
        total += threshold[tree * 127 + node];
    }
    return total;
}

static float mlp(const float *x, int64_t x_len, const float *weights, int32_t hidden) {
    float score = 0;
    for (int h = 0; h < hidden; h++) {
        const float *w = weights + h * (x_len + 1);
        float sum = 0;
        for (int i = 0; i < x_len; i++) sum += w[i] * x[i];
        score += w[x_len] * (sum > 0 ? sum : 0);
    }
    return 1 / (1 + expf(-score));
}

static int64_t sum_numbers(const char *s) {
    int64_t total = 0;
    while (*s) {
        if (!isdigit((unsigned char)*s)) {
            s++;
            continue;
        }
        int64_t number = 0;
        do number = number * 10 + *s++ - '0';
        while (isdigit((unsigned char)*s));
        total += number;
    }
    return total;
}

static int32_t count_words(const char *s, int64_t s_len) {
    int words = 0;
    bool within = false;
    for (int64_t i = 0; i < s_len; i++) {
        if (isalpha((unsigned char)s[i])) {
            if (!within && tolower(s[i]) != 'a') words++;
            within = true;
        } else {
            within = false;
        }
    }
    return words;
}

static int32_t mandelbrot(double re, double im, int32_t limit) {
    double x = 0, y = 0;
    int32_t turns = 0;
    while (turns < limit && x * x + y * y <= 4) {
        double next = x * x - y * y + re - 0.75;
        y = 2 * x * y + im;
        x = next;
        turns++;
    }
    return turns;
}

static int64_t power_mod(int64_t base, int64_t modulus) {
    int64_t result = 1;
    base %= modulus;
    for (int64_t exponent = modulus - 2; exponent > 0; exponent >>= 1) {
        if (exponent & 1) result = result * base % modulus;
        base = base * base % modulus;
    }
    return result;
}

static float median(const float *x, int64_t x_len) {
    float sorted[64];
    for (int i = 0; i < x_len; i++) {
        int j = i;
        for (; j > 0 && sorted[j - 1] > x[i]; j--) sorted[j] = sorted[j - 1];
        sorted[j] = x[i];
    }
    return sorted[x_len / 2];
}
