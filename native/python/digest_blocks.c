/* The compression functions of MD5 (RFC 1321), SHA-1 and SHA-2 (FIPS 180-4). */
#include "digests.h"
#ifdef __x86_64__
#include <cpuid.h>
#include <immintrin.h>
#endif

/* The loops are unrolled in full, so that their variables are renamed instead of moved. */
#define UNROLL _Pragma("GCC unroll 80")

const py_digest_state py_initial_states[] = {
    [PY_MD5].narrow = {
        0x67452301, 0xEFCDAB89, 0x98BADCFE, 0x10325476,
    },
    [PY_SHA1].narrow = {
        0x67452301, 0xEFCDAB89, 0x98BADCFE, 0x10325476, 0xC3D2E1F0,
    },
    [PY_SHA224].narrow = {
        0xC1059ED8, 0x367CD507, 0x3070DD17, 0xF70E5939, 0xFFC00B31, 0x68581511, 0x64F98FA7,
        0xBEFA4FA4,
    },
    [PY_SHA256].narrow = {
        0x6A09E667, 0xBB67AE85, 0x3C6EF372, 0xA54FF53A, 0x510E527F, 0x9B05688C, 0x1F83D9AB,
        0x5BE0CD19,
    },
    [PY_SHA384].wide = {
        0xCBBB9D5DC1059ED8, 0x629A292A367CD507, 0x9159015A3070DD17, 0x152FECD8F70E5939,
        0x67332667FFC00B31, 0x8EB44A8768581511, 0xDB0C2E0D64F98FA7, 0x47B5481DBEFA4FA4,
    },
    [PY_SHA512].wide = {
        0x6A09E667F3BCC908, 0xBB67AE8584CAA73B, 0x3C6EF372FE94F82B, 0xA54FF53A5F1D36F1,
        0x510E527FADE682D1, 0x9B05688C2B3E6C1F, 0x1F83D9ABFB41BD6B, 0x5BE0CD19137E2179,
    },
};

static const uint32_t MD5_CONSTANTS[64] = {
    0xD76AA478, 0xE8C7B756, 0x242070DB, 0xC1BDCEEE, 0xF57C0FAF, 0x4787C62A, 0xA8304613, 0xFD469501,
    0x698098D8, 0x8B44F7AF, 0xFFFF5BB1, 0x895CD7BE, 0x6B901122, 0xFD987193, 0xA679438E, 0x49B40821,
    0xF61E2562, 0xC040B340, 0x265E5A51, 0xE9B6C7AA, 0xD62F105D, 0x02441453, 0xD8A1E681, 0xE7D3FBC8,
    0x21E1CDE6, 0xC33707D6, 0xF4D50D87, 0x455A14ED, 0xA9E3E905, 0xFCEFA3F8, 0x676F02D9, 0x8D2A4C8A,
    0xFFFA3942, 0x8771F681, 0x6D9D6122, 0xFDE5380C, 0xA4BEEA44, 0x4BDECFA9, 0xF6BB4B60, 0xBEBFBC70,
    0x289B7EC6, 0xEAA127FA, 0xD4EF3085, 0x04881D05, 0xD9D4D039, 0xE6DB99E5, 0x1FA27CF8, 0xC4AC5665,
    0xF4292244, 0x432AFF97, 0xAB9423A7, 0xFC93A039, 0x655B59C3, 0x8F0CCC92, 0xFFEFF47D, 0x85845DD1,
    0x6FA87E4F, 0xFE2CE6E0, 0xA3014314, 0x4E0811A1, 0xF7537E82, 0xBD3AF235, 0x2AD7D2BB, 0xEB86D391,
};
static const uint32_t SHA256_CONSTANTS[64] = {
    0x428A2F98, 0x71374491, 0xB5C0FBCF, 0xE9B5DBA5, 0x3956C25B, 0x59F111F1, 0x923F82A4, 0xAB1C5ED5,
    0xD807AA98, 0x12835B01, 0x243185BE, 0x550C7DC3, 0x72BE5D74, 0x80DEB1FE, 0x9BDC06A7, 0xC19BF174,
    0xE49B69C1, 0xEFBE4786, 0x0FC19DC6, 0x240CA1CC, 0x2DE92C6F, 0x4A7484AA, 0x5CB0A9DC, 0x76F988DA,
    0x983E5152, 0xA831C66D, 0xB00327C8, 0xBF597FC7, 0xC6E00BF3, 0xD5A79147, 0x06CA6351, 0x14292967,
    0x27B70A85, 0x2E1B2138, 0x4D2C6DFC, 0x53380D13, 0x650A7354, 0x766A0ABB, 0x81C2C92E, 0x92722C85,
    0xA2BFE8A1, 0xA81A664B, 0xC24B8B70, 0xC76C51A3, 0xD192E819, 0xD6990624, 0xF40E3585, 0x106AA070,
    0x19A4C116, 0x1E376C08, 0x2748774C, 0x34B0BCB5, 0x391C0CB3, 0x4ED8AA4A, 0x5B9CCA4F, 0x682E6FF3,
    0x748F82EE, 0x78A5636F, 0x84C87814, 0x8CC70208, 0x90BEFFFA, 0xA4506CEB, 0xBEF9A3F7, 0xC67178F2,
};
static const uint64_t SHA512_CONSTANTS[80] = {
    0x428A2F98D728AE22, 0x7137449123EF65CD, 0xB5C0FBCFEC4D3B2F, 0xE9B5DBA58189DBBC,
    0x3956C25BF348B538, 0x59F111F1B605D019, 0x923F82A4AF194F9B, 0xAB1C5ED5DA6D8118,
    0xD807AA98A3030242, 0x12835B0145706FBE, 0x243185BE4EE4B28C, 0x550C7DC3D5FFB4E2,
    0x72BE5D74F27B896F, 0x80DEB1FE3B1696B1, 0x9BDC06A725C71235, 0xC19BF174CF692694,
    0xE49B69C19EF14AD2, 0xEFBE4786384F25E3, 0x0FC19DC68B8CD5B5, 0x240CA1CC77AC9C65,
    0x2DE92C6F592B0275, 0x4A7484AA6EA6E483, 0x5CB0A9DCBD41FBD4, 0x76F988DA831153B5,
    0x983E5152EE66DFAB, 0xA831C66D2DB43210, 0xB00327C898FB213F, 0xBF597FC7BEEF0EE4,
    0xC6E00BF33DA88FC2, 0xD5A79147930AA725, 0x06CA6351E003826F, 0x142929670A0E6E70,
    0x27B70A8546D22FFC, 0x2E1B21385C26C926, 0x4D2C6DFC5AC42AED, 0x53380D139D95B3DF,
    0x650A73548BAF63DE, 0x766A0ABB3C77B2A8, 0x81C2C92E47EDAEE6, 0x92722C851482353B,
    0xA2BFE8A14CF10364, 0xA81A664BBC423001, 0xC24B8B70D0F89791, 0xC76C51A30654BE30,
    0xD192E819D6EF5218, 0xD69906245565A910, 0xF40E35855771202A, 0x106AA07032BBD1B8,
    0x19A4C116B8D2D0C8, 0x1E376C085141AB53, 0x2748774CDF8EEB99, 0x34B0BCB5E19B48A8,
    0x391C0CB3C5C95A63, 0x4ED8AA4AE3418ACB, 0x5B9CCA4F7763E373, 0x682E6FF3D6B2B8A3,
    0x748F82EE5DEFB2FC, 0x78A5636F43172F60, 0x84C87814A1F0AB72, 0x8CC702081A6439EC,
    0x90BEFFFA23631E28, 0xA4506CEBDE82BDE9, 0xBEF9A3F7B2C67915, 0xC67178F2E372532B,
    0xCA273ECEEA26619C, 0xD186B8C721C0C207, 0xEADA7DD6CDE0EB1E, 0xF57D4F7FEE6ED178,
    0x06F067AA72176FBA, 0x0A637DC5A2C898A6, 0x113F9804BEF90DAE, 0x1B710B35131C471B,
    0x28DB77F523047D84, 0x32CAAB7B40C72493, 0x3C9EBE0A15C9BEBC, 0x431D67C49C100D4C,
    0x4CC5D4BECB3E42B6, 0x597F299CFC657E2A, 0x5FCB6FAB3AD6FAEC, 0x6C44198C4A475817,
};

#define ROTATE_RIGHT(word, count) ((word) >> (count) | (word) << (8 * sizeof(word) - (count)))

PY_INLINE uint32_t rotate_left(uint32_t word, int count) { return ROTATE_RIGHT(word, 32 - count); }

PY_INLINE uint32_t load_narrow_word(const uint8_t *block, int index) {
    uint32_t word;
    memcpy(&word, block + 4 * index, 4);
    return word;
}

void py_compress_md5(py_digest_state *state, const uint8_t *block) {
    static const uint8_t shifts[4][4] = {
        {7, 12, 17, 22}, {5, 9, 14, 20}, {4, 11, 16, 23}, {6, 10, 15, 21}};
    static const uint8_t first_indexes[4] = {0, 1, 5, 0}, strides[4] = {1, 5, 3, 7};
    uint32_t *words = state->narrow, a = words[0], b = words[1], c = words[2], d = words[3];
    UNROLL for (int i = 0; i < 64; i++) {
        int round = i / 16, index = (first_indexes[round] + strides[round] * i) % 16;
        uint32_t sum = a + MD5_CONSTANTS[i] + load_narrow_word(block, index);
        if (round == 1) sum += c & ~d;
        /* The terms with `b` are the critical path, so the compiler must not reassociate them. */
        __asm__("" : "+r"(sum));
        sum += round == 0 ? d ^ (b & (c ^ d)) : round == 1 ? b & d : round == 2 ? b ^ (c ^ d)
                                                                                : c ^ (b | ~d);
        a = d, d = c, c = b, b += rotate_left(sum, shifts[round][i % 4]);
    }
    words[0] += a, words[1] += b, words[2] += c, words[3] += d;
}

#ifdef __x86_64__
#define SHA_TARGET __attribute__((target("sha,sse4.1")))
#define LOAD_VECTOR(address) _mm_loadu_si128((const __m128i *)(address))

static bool has_sha_extensions; /* written only when the library is loaded */

__attribute__((constructor)) static void detect_sha_extensions(void) {
    unsigned eax, ebx, ecx, edx;
    has_sha_extensions = __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && ebx & bit_SHA;
}

SHA_TARGET static void compress_sha1_in_hardware(uint32_t *words, const uint8_t *block) {
    __m128i byte_order = _mm_set_epi64x(0x0001020304050607, 0x08090A0B0C0D0E0F), schedule[4];
    __m128i first_abcd = _mm_shuffle_epi32(LOAD_VECTOR(words), 0x1B), abcd = first_abcd;
    __m128i first_e = _mm_set_epi32(words[4], 0, 0, 0), previous_abcd = abcd;
    UNROLL for (int i = 0; i < 20; i++) {
        __m128i *next = schedule + i % 4;
        if (i < 4) *next = _mm_shuffle_epi8(LOAD_VECTOR(block + 16 * i), byte_order);
        else
            *next = _mm_sha1msg2_epu32(_mm_sha1msg1_epu32(*next, schedule[(i + 1) % 4]) ^
                                           schedule[(i + 2) % 4],
                                       schedule[(i + 3) % 4]);
        __m128i e = i ? _mm_sha1nexte_epu32(previous_abcd, *next) : _mm_add_epi32(first_e, *next);
        previous_abcd = abcd;
        abcd = i < 5    ? _mm_sha1rnds4_epu32(abcd, e, 0)
               : i < 10 ? _mm_sha1rnds4_epu32(abcd, e, 1)
               : i < 15 ? _mm_sha1rnds4_epu32(abcd, e, 2)
                        : _mm_sha1rnds4_epu32(abcd, e, 3);
    }
    _mm_storeu_si128((__m128i *)words, _mm_shuffle_epi32(_mm_add_epi32(abcd, first_abcd), 0x1B));
    words[4] = _mm_extract_epi32(_mm_sha1nexte_epu32(previous_abcd, first_e), 3);
}

SHA_TARGET static void compress_sha256_in_hardware(uint32_t *words, const uint8_t *block) {
    __m128i byte_order = _mm_set_epi64x(0x0C0D0E0F08090A0B, 0x0405060700010203), schedule[4];
    __m128i low = LOAD_VECTOR(words), high = LOAD_VECTOR(words + 4);
    __m128i abef = _mm_shuffle_epi32(_mm_unpacklo_epi64(low, high), 0x1B);
    __m128i cdgh = _mm_shuffle_epi32(_mm_unpackhi_epi64(low, high), 0x1B);
    UNROLL for (int i = 0; i < 16; i++) {
        __m128i *next = schedule + i % 4, *last = schedule + (i + 3) % 4;
        if (i < 4) *next = _mm_shuffle_epi8(LOAD_VECTOR(block + 16 * i), byte_order);
        else
            *next = _mm_sha256msg2_epu32(
                _mm_add_epi32(_mm_sha256msg1_epu32(*next, schedule[(i + 1) % 4]),
                              _mm_alignr_epi8(*last, schedule[(i + 2) % 4], 4)),
                *last);
        __m128i addends = _mm_add_epi32(*next, LOAD_VECTOR(SHA256_CONSTANTS + 4 * i));
        cdgh = _mm_sha256rnds2_epu32(cdgh, abef, addends);
        abef = _mm_sha256rnds2_epu32(abef, cdgh, _mm_shuffle_epi32(addends, 0x0E));
    }
    abef = _mm_shuffle_epi32(abef, 0x1B), cdgh = _mm_shuffle_epi32(cdgh, 0x1B);
    _mm_storeu_si128((__m128i *)words, _mm_add_epi32(low, _mm_unpacklo_epi64(abef, cdgh)));
    _mm_storeu_si128((__m128i *)words + 1, _mm_add_epi32(high, _mm_unpackhi_epi64(abef, cdgh)));
}
#endif

void py_compress_sha1_portably(py_digest_state *state, const uint8_t *block) {
    uint32_t *words = state->narrow, schedule[16];
    uint32_t a = words[0], b = words[1], c = words[2], d = words[3], e = words[4];
    UNROLL for (int i = 0; i < 80; i++) {
        uint32_t *next = schedule + i % 16;
        *next = i < 16 ? __builtin_bswap32(load_narrow_word(block, i))
                       : rotate_left(*next ^ schedule[(i + 2) % 16] ^ schedule[(i + 8) % 16] ^
                                         schedule[(i + 13) % 16], 1);
        uint32_t mixed = i < 20   ? 0x5A827999 + (d ^ (b & (c ^ d)))
                         : i < 40 ? 0x6ED9EBA1 + (b ^ c ^ d)
                         : i < 60 ? 0x8F1BBCDC + ((b & c) | (d & (b | c)))
                                  : 0xCA62C1D6 + (b ^ c ^ d);
        uint32_t sum = e + *next + mixed + rotate_left(a, 5);
        e = d, d = c, c = rotate_left(b, 30), b = a, a = sum;
    }
    words[0] += a, words[1] += b, words[2] += c, words[3] += d, words[4] += e;
}

/* SHA-256 and SHA-512 differ in the size of a word, the constants, and the rotation counts `r`. */
#define COMPRESS_SHA2(words, constants, r, load_word)                                              \
    __typeof__(*words) schedule[16], v[8];                                                         \
    memcpy(v, words, sizeof v);                                                                    \
    UNROLL for (int i = 0; i < (int)(sizeof constants / sizeof *constants); i++) {                 \
        __typeof__(*words) *next = schedule + i % 16, a = v[-i & 7], b = v[(1 - i) & 7],           \
                           c = v[(2 - i) & 7], e = v[(4 - i) & 7], f = v[(5 - i) & 7],             \
                           g = v[(6 - i) & 7], *h = v + ((7 - i) & 7), x, y;                       \
        if (i < 16) *next = load_word;                                                             \
        else {                                                                                     \
            x = schedule[(i + 1) % 16], y = schedule[(i + 14) % 16];                               \
            *next += (ROTATE_RIGHT(x, r[0]) ^ ROTATE_RIGHT(x, r[1]) ^ x >> r[2]) +                 \
                     (ROTATE_RIGHT(y, r[3]) ^ ROTATE_RIGHT(y, r[4]) ^ y >> r[5]) +                 \
                     schedule[(i + 9) % 16];                                                       \
        }                                                                                          \
        *h += constants[i] + *next + (g ^ (e & (f ^ g))) +                                         \
              (ROTATE_RIGHT(e, r[6]) ^ ROTATE_RIGHT(e, r[7]) ^ ROTATE_RIGHT(e, r[8]));             \
        v[(3 - i) & 7] += *h;                                                                      \
        *h += (b ^ ((a ^ b) & (b ^ c))) +                                                          \
              (ROTATE_RIGHT(a, r[9]) ^ ROTATE_RIGHT(a, r[10]) ^ ROTATE_RIGHT(a, r[11]));           \
    }                                                                                              \
    for (int i = 0; i < 8; i++) words[i] += v[i]

void py_compress_sha256_portably(py_digest_state *state, const uint8_t *block) {
    static const int counts[] = {7, 18, 3, 17, 19, 10, 6, 11, 25, 2, 13, 22};
    COMPRESS_SHA2(state->narrow, SHA256_CONSTANTS, counts,
                  __builtin_bswap32(load_narrow_word(block, i)));
}

void py_compress_sha512(py_digest_state *state, const uint8_t *block) {
    static const int counts[] = {1, 8, 7, 19, 61, 6, 14, 18, 41, 28, 34, 39};
    COMPRESS_SHA2(state->wide, SHA512_CONSTANTS, counts,
                  __builtin_bswap64(py_load_word(block + 8 * i)));
}

void py_compress_sha1(py_digest_state *state, const uint8_t *block) {
#ifdef __x86_64__
    if (has_sha_extensions) return compress_sha1_in_hardware(state->narrow, block);
#endif
    py_compress_sha1_portably(state, block);
}

void py_compress_sha256(py_digest_state *state, const uint8_t *block) {
#ifdef __x86_64__
    if (has_sha_extensions) return compress_sha256_in_hardware(state->narrow, block);
#endif
    py_compress_sha256_portably(state, block);
}
