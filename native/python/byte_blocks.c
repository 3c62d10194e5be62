/* The tables of block shuffles, and the validation of UTF-8. */
#include "byte_blocks.h"
#ifdef __x86_64__
#include <cpuid.h>
#endif

bool py_has_ssse3;
uint64_t py_bit_indexes[256];
uint8_t py_bit_counts[256];

__attribute__((constructor)) static void initialize_shuffles(void) {
#ifdef __x86_64__
    unsigned eax, ebx, ecx, edx;
    py_has_ssse3 = __get_cpuid(1, &eax, &ebx, &ecx, &edx) && ecx & bit_SSSE3;
#endif
    for (int mask = 0; mask < 256; mask++)
        for (uint64_t bit = 0; bit < 8; bit++)
            if (mask >> bit & 1) py_bit_indexes[mask] |= bit << 8 * py_bit_counts[mask]++;
}

enum { LOOKBEHIND_SIZE = 3 };

/* Returns the bytes of the block at `bytes` that cannot follow the three bytes before them. */
PY_INLINE byte_block find_utf8_errors(const uint8_t *bytes) {
    byte_block block = load_block(bytes, BLOCK_SIZE), previous = load_block(bytes - 1, BLOCK_SIZE);
    byte_block must_continue = (byte_block)(previous >= 0xC0) |
                               (byte_block)(load_block(bytes - 2, BLOCK_SIZE) >= 0xE0) |
                               (byte_block)(load_block(bytes - 3, BLOCK_SIZE) >= 0xF0);
    signed_block values = (signed_block)block; /* continuation bytes are the lowest */
    byte_block errors = must_continue ^ match_continuations(block);
    errors |= match_byte(block & 0xFE, 0xC0) | (byte_block)(block >= 0xF5);
    /* The second byte's range excludes overlong forms, surrogates and values above U+10FFFF. So
       one lead byte is invalid for each second byte, among those of three bytes and of four. */
    byte_block three_byte_lead = ((byte_block)(values < (int8_t)0xA0) & (0xE0 ^ 0xED)) ^ 0xED;
    byte_block four_byte_lead = ((byte_block)(values < (int8_t)0x90) & (0xF0 ^ 0xF4)) ^ 0xF4;
    return errors | (byte_block)(previous == three_byte_lead) |
           (byte_block)(previous == four_byte_lead);
}

/* As find_utf8_errors for the block at `base`, with zeros before and after `bytes`. */
static byte_block find_edge_errors(const uint8_t *bytes, int64_t size, int64_t base,
                                   uint16_t *wide_bits) {
    uint8_t copy[2 * BLOCK_SIZE] = {0};
    byte_block block = load_block(bytes + base, size - base);
    if (base) memcpy(copy, bytes + base - BLOCK_SIZE, BLOCK_SIZE);
    store_block(copy + BLOCK_SIZE, block);
    if (wide_bits) wide_bits[base / BLOCK_SIZE] = get_bit_mask(block);
    return find_utf8_errors(copy + BLOCK_SIZE);
}

/* One pass lists the blocks that are not ASCII, and another checks them, so neither has a branch
   that depends on the text. */
bool py_validate_utf8(const uint8_t *bytes, int64_t size, uint16_t *wide_bits) {
    enum { GROUP_SIZE = 256 };
    int64_t block_count = size / BLOCK_SIZE;
    byte_block errors = find_edge_errors(bytes, size, 0, wide_bits);
    if (block_count) errors |= find_edge_errors(bytes, size, block_count * BLOCK_SIZE, wide_bits);
    uint32_t previous_mask = get_bit_mask(load_block(bytes, size));
    for (int64_t index = 1; index < block_count;) {
        const uint8_t *listed[GROUP_SIZE];
        int64_t end = index + GROUP_SIZE < block_count ? index + GROUP_SIZE : block_count;
        int64_t count = 0;
#pragma GCC unroll 4
        for (; index < end; index++) {
            const uint8_t *block = bytes + index * BLOCK_SIZE;
            uint32_t mask = get_bit_mask(load_block(block, BLOCK_SIZE));
            if (wide_bits) wide_bits[index] = mask;
            listed[count] = block;
            count += (mask | previous_mask >> (BLOCK_SIZE - LOOKBEHIND_SIZE)) != 0;
            previous_mask = mask;
        }
        for (int64_t i = 0; i < count; i++) errors |= find_utf8_errors(listed[i]);
    }
    return !get_bit_mask(errors);
}
