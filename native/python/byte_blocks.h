/* SIMD operations on sixteen bytes at a time. No load reads outside the bytes that it is given. */
#ifndef IODC_BYTE_BLOCKS_H
#define IODC_BYTE_BLOCKS_H
#include <iodc_python/strings.h>
#include <string.h>
#ifdef __aarch64__
#include <arm_neon.h>
#endif

enum { BLOCK_SIZE = 16 };
#define HIGH_BITS 0x8080808080808080u
typedef uint8_t byte_block __attribute__((vector_size(BLOCK_SIZE)));
typedef int8_t signed_block __attribute__((vector_size(BLOCK_SIZE)));
typedef uint64_t word_block __attribute__((vector_size(BLOCK_SIZE)));

/* Returns up to 8 bytes, padded with zeros. It reads no more than `size`. */
PY_INLINE uint64_t load_partial_word(const uint8_t *bytes, int64_t size) {
    if (size >= 8) return py_load_word(bytes);
    if (size >= 4)
        return py_str_load_half_word(bytes) |
               (uint64_t)py_str_load_half_word(bytes + size - 4) << 8 * (size - 4);
    if (!size) return 0;
    return bytes[0] | bytes[size >> 1] << 8 * (size >> 1) | bytes[size - 1] << 8 * (size - 1);
}

/* Returns up to 16 bytes, padded with zeros. It reads no more than `size`. */
PY_INLINE byte_block load_block(const uint8_t *bytes, int64_t size) {
    byte_block block;
    if (size >= BLOCK_SIZE) return memcpy(&block, bytes, BLOCK_SIZE), block;
    if (size <= 8) return (byte_block)(word_block){load_partial_word(bytes, size), 0};
    uint64_t high = py_load_word(bytes + size - 8) >> 8 * (BLOCK_SIZE - size);
    return (byte_block)(word_block){py_load_word(bytes), high};
}

/* At the arena's top, the bytes after the end of a string go to PY_SLACK. */
PY_INLINE void store_block(uint8_t *bytes, byte_block block) { memcpy(bytes, &block, BLOCK_SIZE); }

PY_INLINE byte_block match_byte(byte_block block, uint8_t byte) {
    return (byte_block)(block == byte);
}
PY_INLINE byte_block match_range(byte_block block, uint8_t first, uint8_t last) {
    return (byte_block)(block - first <= (uint8_t)(last - first));
}

PY_INLINE byte_block match_continuations(byte_block block) {
    return (byte_block)((signed_block)block < (int8_t)0xC0);
}

/* Returns the top bit of each byte. */
PY_INLINE uint32_t get_bit_mask(byte_block block) {
#ifdef __SSE2__
    typedef char char_block __attribute__((vector_size(BLOCK_SIZE)));
    return __builtin_ia32_pmovmskb128((char_block)block);
#else
    word_block words = (word_block)block & HIGH_BITS;
    return words[0] * 0x0002040810204081 >> 56 | words[1] * 0x0002040810204081 >> 56 << 8;
#endif
}

/* Returns the bits of a block's mask that are not padding. */
PY_INLINE uint32_t get_size_mask(int64_t size) {
    return size >= BLOCK_SIZE ? 0xFFFF : (1u << size) - 1;
}

/* Returns the bit mask of `byte` in the first block of `bytes`. */
PY_INLINE uint32_t find_in_block(const uint8_t *bytes, int64_t size, uint8_t byte) {
    return get_bit_mask(match_byte(load_block(bytes, size), byte)) & get_size_mask(size);
}

/* --- Shuffles. The tables are written only when the library is loaded. --- */

#define LIBRARY_DATA extern __attribute__((visibility("hidden")))
LIBRARY_DATA bool py_has_ssse3;
/* For each 8-bit mask: the indexes of its set bits, a byte each, and their number. */
LIBRARY_DATA uint64_t py_bit_indexes[256];
LIBRARY_DATA uint8_t py_bit_counts[256];

/* Returns table[index % 16] for each of `indexes`, or 0 for an index from 128. */
PY_INLINE byte_block shuffle_block(byte_block table, byte_block indexes) {
#ifdef __aarch64__
    return (byte_block)vqtbl1q_u8((uint8x16_t)table, (uint8x16_t)(indexes & 0x8F));
#else
#ifdef __x86_64__
    /* An intrinsic could not be inlined into code for the baseline ISA. */
    if (PY_LIKELY(py_has_ssse3)) {
        __asm__ volatile("pshufb %1, %0" : "+x"(table) : "x"(indexes));
        return table;
    }
#endif
    /* Volatile copies keep the operands of the path above in registers. */
    volatile union {
        byte_block block;
        uint8_t bytes[BLOCK_SIZE];
    } source = {table}, result = {indexes};
#pragma GCC unroll 1
    for (int i = 0; i < BLOCK_SIZE; i++) {
        uint8_t index = result.bytes[i];
        result.bytes[i] = index < 128 ? source.bytes[index % BLOCK_SIZE] : 0;
    }
    return result.block;
#endif
}

/* As load_block(bytes + base, size - base), for a `base` below `size`. If `size` is at least a
   block, it does not branch on the size of the remainder. */
PY_INLINE byte_block load_block_at(const uint8_t *bytes, int64_t size, int64_t base) {
    static const uint8_t indexes[2 * BLOCK_SIZE] = {
        0,   1,   2,   3,   4,   5,   6,   7,   8,   9,   10,  11,  12,  13,  14,  15,
        128, 128, 128, 128, 128, 128, 128, 128, 128, 128, 128, 128, 128, 128, 128, 128};
    if (size < BLOCK_SIZE) return load_block(bytes + base, size - base);
    int64_t start = base < size - BLOCK_SIZE ? base : size - BLOCK_SIZE;
    return shuffle_block(load_block(bytes + start, BLOCK_SIZE),
                         load_block(indexes + (base - start), BLOCK_SIZE));
}

/* Bit n of element m is set if the byte 16 * n + m is a member. */
typedef uint8_t ascii_set[BLOCK_SIZE];

/* Returns the bit mask of the bytes of `block` that are in `set`. */
PY_INLINE uint32_t find_ascii_members(const ascii_set set, byte_block block) {
    byte_block bits = shuffle_block((byte_block){1, 2, 4, 8, 16, 32, 64, 128}, block >> 4);
    return get_bit_mask(match_byte(shuffle_block(load_block(set, BLOCK_SIZE), block) & bits, 0)) ^
           0xFFFF;
}

/* Returns 0xFF for each set bit of `mask`. It is the inverse of get_bit_mask. */
PY_INLINE byte_block expand_bit_mask(uint32_t mask) {
    const uint64_t ones = 0x0101010101010101;
    const byte_block bits = {1, 2, 4, 8, 16, 32, 64, 128, 1, 2, 4, 8, 16, 32, 64, 128};
    word_block copies = {(mask & 255) * ones, (mask >> 8 & 255) * ones};
    return (byte_block)(((byte_block)copies & bits) == bits);
}

PY_INLINE int count_bits(uint16_t mask) {
    return py_bit_counts[mask & 255] + py_bit_counts[mask >> 8];
}

/* Writes the bytes of `block` that the 16 bits of `mask` select, and returns their end. It may
   write a whole block. */
PY_INLINE uint8_t *store_selected(uint8_t *output, byte_block block, uint32_t mask) {
    uint32_t low = mask & 255, high = mask >> 8;
    word_block indexes = {py_bit_indexes[low], py_bit_indexes[high] | 0x0808080808080808};
    word_block halves = (word_block)shuffle_block(block, (byte_block)indexes);
    uint64_t first = halves[0], second = halves[1];
    int low_count = py_bit_counts[low], high_count = py_bit_counts[high];
    memcpy(output, &first, 8), memcpy(output + low_count, &second, 8);
    return output + low_count + high_count;
}

/* --- Chunks of four blocks. A loop over the bits of a mask mispredicts once for each chunk. --- */

enum { CHUNK_SIZE = 4 * BLOCK_SIZE };

/* Returns the bit mask of the expression `matches` of `block`, for the bytes from `base`, which is
   below `size`, up to CHUNK_SIZE. The last blocks overlap instead of being padded. */
#define SCAN_CHUNK(bytes, size, base, matches)                                          \
    ({                                                                                  \
        uint64_t mask_ = 0;                                                             \
        int64_t last_ = (size) - BLOCK_SIZE, first_ = (base) < last_ ? (base) : last_;  \
        if (last_ < 0) {                                                                \
            byte_block block = load_block(bytes, size);                                 \
            mask_ = get_bit_mask(matches) & get_size_mask(size), first_ = 0;            \
        } else                                                                          \
            _Pragma("GCC unroll 4") for (int i_ = 0; i_ < CHUNK_SIZE; i_ += BLOCK_SIZE) { \
                int64_t offset_ = first_ + i_ < last_ ? first_ + i_ : last_;            \
                byte_block block = load_block((bytes) + offset_, BLOCK_SIZE);           \
                mask_ |= (uint64_t)get_bit_mask(matches) << (offset_ - first_);         \
            }                                                                           \
        mask_ >> ((base) - first_);                                                     \
    })

/* Returns whether `bytes` is valid UTF-8. `wide_bits` is NULL, or has `size` / BLOCK_SIZE + 1
   elements, which receive the top bit of each byte. */
bool py_validate_utf8(const uint8_t *bytes, int64_t size, uint16_t *wide_bits);
#endif
