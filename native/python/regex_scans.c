/* The operations over all matches of a pattern: findall, split and sub. */
#include "regex.h"
#include <string.h>

/* Longer subjects use the general path, which needs no memory in proportion to their size. */
enum { MAX_INDEXED_SIZE = 1 << 20 };

/* The offsets at which the runs of a class start and end, alternately. */
typedef struct {
    const int32_t *offsets;
    int64_t count;
} run_index;

/* A literal part of a replacement template, and the group that follows it, or -1. */
typedef struct {
    const uint8_t *bytes;
    int32_t size, group;
} template_part;

typedef struct {
    template_part *parts;
    int64_t count;
} replacement_template;

PY_INLINE bool can_index_runs(const regex_program *program, int64_t size) {
    return program->shape >= SHAPE_RUN && size <= MAX_INDEXED_SIZE;
}

/* Returns the bit mask of the members that are not ASCII and start in `block`, which is at `bytes`.
   It extends past bit 15 if the last one does. */
static uint32_t find_wide_members(const regex_class *char_class, const uint8_t *bytes,
                                  byte_block block) {
    if (char_class->table[0x80] != NEEDS_DECODING)
        return char_class->table[0x80] ? get_bit_mask(block) : 0;
    uint32_t mask = 0;
    for (uint32_t leads = get_bit_mask((byte_block)(block >= 0xC0)); leads; leads &= leads - 1) {
        int bit = __builtin_ctz(leads);
        uint32_t is_member = py_regex_test_wide_char(char_class, py_decode_char(bytes + bit));
        mask |= ((is_member << py_get_sequence_size(bytes[bit])) - is_member) << bit;
    }
    return mask;
}

/* Returns the bit mask of all bytes of members in `block`, which starts the `size` bytes at
   `bytes`. `*overflow` carries the bits of a member that extends into the next block. */
PY_INLINE uint32_t find_members(const regex_class *char_class, const uint8_t *bytes, int64_t size,
                                byte_block block, uint32_t *overflow) {
    uint32_t mask = find_ascii_members(char_class->ascii_members, block);
    if (PY_UNLIKELY(get_bit_mask(block))) {
        mask |= *overflow | find_wide_members(char_class, bytes, block);
        *overflow = mask >> BLOCK_SIZE;
    }
    return mask & get_size_mask(size);
}

/* Writes `base` plus the index of each set bit of a byte, and returns the end. It may write 8. */
PY_INLINE int32_t *store_bit_indexes(int32_t *output, uint8_t mask, int32_t base) {
    typedef int32_t offset_block __attribute__((vector_size(BLOCK_SIZE)));
    byte_block indexes = (byte_block)(word_block){py_bit_indexes[mask], 0};
    byte_block spread = (byte_block)((offset_block){0, 1, 2, 3} | ~0xFF);
    offset_block low = (offset_block)shuffle_block(indexes, spread) + base;
    offset_block high = (offset_block)shuffle_block(indexes, spread | 4) + base;
    memcpy(output, &low, sizeof low), memcpy(output + 4, &high, sizeof high);
    return output + py_bit_counts[mask];
}

/* The loop has no branch that depends on ASCII data, so short runs cause no mispredictions. */
static run_index index_runs(py_context *cx, const regex_program *program, const uint8_t *bytes,
                            int64_t size) {
    const regex_class *char_class = get_program_data(program, program->leading_class);
    int32_t *offsets = py_allocate_array(cx, size + 2, sizeof *offsets), *next = offsets;
    uint32_t previous = 0, overflow = 0;
    for (int64_t base = 0; base < size; base += BLOCK_SIZE) {
        byte_block block = load_block_at(bytes, size, base);
        uint32_t members = find_members(char_class, bytes + base, size - base, block, &overflow);
        uint32_t edges = members ^ (members << 1 | previous);
        next = store_bit_indexes(store_bit_indexes(next, edges, base), edges >> 8, base + 8);
        previous = members >> (BLOCK_SIZE - 1);
    }
    *next = size, next += previous;
    cx->top = (uint8_t *)next;
    return (run_index){offsets, (next - offsets) / 2};
}

py_value py_pattern_findall(py_context *cx, py_value self, py_value string, int64_t pos,
                            int64_t endpos) {
    if (PY_UNLIKELY(!py_is(string, PY_STR))) return py_regex_reject_subject(cx, string);
    const regex_program *program = self.object;
    regex_match *match = create_match(cx, self, string);
    const uint8_t *start = select_range(cx, match, pos, endpos);
    if (!pos && can_index_runs(program, match->end - start)) {
        run_index runs = index_runs(cx, program, start, match->end - start);
        py_value result = py_new_list(cx, runs.count);
        py_value *items = result.list->items;
        for (int64_t i = 0; i < runs.count; i++, runs.offsets += 2)
            items[i] = slice_subject(string, start + runs.offsets[0], start + runs.offsets[1]);
        result.list->size = runs.count;
        return result;
    }
    py_value result = py_new_list(cx, 8), empty = PY_LITERAL("");
    int64_t group_count = program->group_count;
    if (!py_regex_execute(cx, match, start, MODE_SEARCH)) return result;
    do {
        py_value item = group_count > 1 ? get_group_tuple(cx, match, empty)
                                        : get_group_text(match, group_count, empty);
        py_append(cx, result.list, item);
    } while (find_next_match(cx, match));
    return result;
}

static py_value split_at_runs(py_context *cx, const regex_program *program, py_value string) {
    const uint8_t *rest = string.bytes;
    run_index runs = index_runs(cx, program, string.bytes, py_get_size(string));
    py_value result = py_new_list(cx, runs.count + 1);
    py_value *items = result.list->items;
    for (int64_t i = 0; i < runs.count; i++, runs.offsets += 2) {
        items[i] = slice_subject(string, rest, string.bytes + runs.offsets[0]);
        rest = string.bytes + runs.offsets[1];
    }
    items[runs.count] = slice_subject(string, rest, string.bytes + py_get_size(string));
    result.list->size = runs.count + 1;
    return result;
}

py_value py_pattern_split(py_context *cx, py_value self, py_value string, int64_t maxsplit) {
    if (PY_UNLIKELY(!py_is(string, PY_STR))) return py_regex_reject_subject(cx, string);
    const regex_program *program = self.object;
    if (!maxsplit && can_index_runs(program, py_get_size(string)))
        return split_at_runs(cx, program, string);
    regex_match *match = create_match(cx, self, string);
    py_value result = py_new_list(cx, 8);
    const uint8_t *rest = match->subject.bytes;
    if (maxsplit >= 0 && py_regex_execute(cx, match, rest, MODE_SEARCH)) do {
            py_append(cx, result.list, slice_subject(string, rest, get_match_start(match)));
            for (int64_t group = 1; group <= program->group_count; group++)
                py_append(cx, result.list, get_group_text(match, group, py_make_none()));
            rest = get_match_end(match);
        } while (--maxsplit && find_next_match(cx, match));
    py_append(cx, result.list, slice_subject(string, rest, match->end));
    return result;
}

PY_INLINE bool is_digit_at(const uint8_t *position, const uint8_t *end, int base) {
    return position < end && *position >= '0' && *position < '0' + base;
}

/* Returns the group that `name` denotes in \g<name>, or -1. */
static int64_t parse_group_name(const regex_program *program, const uint8_t *name,
                                const uint8_t *end) {
    if (!is_digit_at(name, end, 10)) return py_regex_find_named_group(program, name, end - name);
    if (end - name > 9) return -1;
    int64_t group = 0;
    while (is_digit_at(name, end, 10)) group = group * 10 + *name++ - '0';
    return name == end ? group : -1;
}

/* Parses the escape after a backslash at `*cursor`. Returns a group, or else writes its text to
   `*output` and returns -1. An invalid escape falls back, since re.PatternError is not modeled. */
static int64_t parse_escape(py_context *cx, const regex_program *program, const uint8_t **cursor,
                            const uint8_t *end, uint8_t **output) {
    static const char names[] = "abfnrtv\\", values[] = "\a\b\f\n\r\t\v\\";
    const uint8_t *position = *cursor;
    if (position == end) py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    int64_t value = 0, octal_size = 0;
    while (octal_size < 3 && is_digit_at(position + octal_size, end, 8))
        value = value * 8 + position[octal_size++] - '0';
    if (*position == '0' || octal_size == 3) {
        if (value > 255) py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
        *output += py_encode_char(*output, value), *cursor += octal_size;
        return -1;
    }
    if (is_digit_at(position, end, 10)) {
        *cursor += 1 + is_digit_at(position + 1, end, 10);
        value = parse_group_name(program, position, *cursor);
    } else if (*position == 'g') {
        const uint8_t *close = memchr(position, '>', end - position);
        if (!close || position[1] != '<') py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
        value = parse_group_name(program, position + 2, close), *cursor = close + 1;
    } else {
        const char *name = memchr(names, *position, sizeof names - 1);
        if (!name && (uint8_t)((*position | 32) - 'a') < 26)
            py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
        *(*output)++ = name ? values[name - names] : '\\';
        *cursor += name != NULL;
        return -1;
    }
    if (value < 0 || value > program->group_count) py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    return value;
}

static replacement_template parse_template(py_context *cx, const regex_program *program,
                                           py_value text) {
    int64_t size = py_get_size(text), count = 0;
    template_part *parts = py_allocate_array(cx, size / 2 + 1, sizeof *parts);
    uint8_t *literal = py_allocate(cx, size), *output = literal;
    for (const uint8_t *position = text.bytes, *end = position + size; position < end;) {
        uint8_t byte = *position++;
        if (byte != '\\') {
            *output++ = byte;
            continue;
        }
        int64_t group = parse_escape(cx, program, &position, end, &output);
        if (group < 0) continue;
        parts[count++] = (template_part){literal, output - literal, group};
        literal = output;
    }
    if (output > literal || !count) parts[count++] = (template_part){literal, output - literal, -1};
    return (replacement_template){parts, count};
}

PY_INLINE void write_template(py_context *cx, py_buffer *output, replacement_template template,
                              const regex_match *match) {
    for (const template_part *part = template.parts; template.count--; part++) {
        py_write_bytes(cx, output, part->bytes, part->size);
        if (part->group < 0) continue;
        py_value text = get_group_text(match, part->group, PY_LITERAL(""));
        py_write_bytes(cx, output, text.bytes, py_get_size(text));
    }
}

py_value py_match_expand(py_context *cx, py_value self, py_value text) {
    const regex_match *match = self.object;
    py_buffer output = {0};
    write_template(cx, &output, parse_template(cx, match->program, text), match);
    return py_finish_str(&output);
}

/* Replaces each member of a class, or each run of them, with `size` bytes: 0, or 1 that is ASCII.
   The loop has no branch that depends on ASCII data. */
PY_INLINE py_value replace_members(py_context *cx, const regex_program *program, py_value string,
                                   uint8_t replacement, int size, bool merges_runs) {
    const regex_class *char_class = get_program_data(program, program->only_class);
    int64_t string_size = py_get_size(string);
    uint8_t *output = py_allocate(cx, string_size), *target = output;
    uint32_t previous = 0, overflow = 0, wide_bytes = 0;
    for (int64_t base = 0; base < string_size; base += BLOCK_SIZE) {
        byte_block block = load_block_at(string.bytes, string_size, base);
        uint32_t members =
            find_members(char_class, string.bytes + base, string_size - base, block, &overflow);
        uint32_t dropped = members;
        wide_bytes |= get_bit_mask(block) & ~members;
        if (size) {
            dropped &= merges_runs ? members << 1 | previous
                                   : get_bit_mask(match_continuations(block));
            block ^= (block ^ replacement) & expand_bit_mask(members);
        }
        target = store_selected(target, block, ~dropped & get_size_mask(string_size - base));
        previous = members >> (BLOCK_SIZE - 1);
    }
    cx->top = target;
    return py_make_str(output, target - output, !wide_bytes);
}

static py_value replace_class(py_context *cx, const regex_program *program, py_value string,
                              const template_part *replacement) {
    if (!replacement->size) return replace_members(cx, program, string, 0, 0, false);
    if (program->is_run)
        return replace_members(cx, program, string, *replacement->bytes, 1, true);
    return replace_members(cx, program, string, *replacement->bytes, 1, false);
}

/* Stores the number of replacements in `*total`, unless that is NULL. */
PY_INLINE py_value substitute(py_context *cx, py_value pattern, py_value repl, py_value string,
                              int64_t count, int64_t *total) {
    const regex_program *program = pattern.object;
    template_part literal = {repl.bytes, py_get_size(repl), -1};
    replacement_template template = {&literal, 1};
    for (int64_t i = 0; i < literal.size; i++)
        if (repl.bytes[i] == '\\') {
            template = parse_template(cx, program, repl);
            break;
        }
    if (PY_UNLIKELY(!py_is(string, PY_STR))) return py_regex_reject_subject(cx, string);
    bool is_literal = template.parts->group < 0;
    if (program->only_class && is_literal && template.parts->size <= 1 && !count && !total)
        return replace_class(cx, program, string, template.parts);
    regex_match *match = create_match(cx, pattern, string);
    match->needs_groups = !is_literal || program->reads_groups;
    const uint8_t *rest = match->subject.bytes;
    if (count < 0 || !py_regex_execute(cx, match, rest, MODE_SEARCH)) return string;
    py_buffer output = {.capacity = py_get_size(string) + 32};
    output.bytes = py_allocate(cx, output.capacity);
    do {
        py_write_bytes(cx, &output, rest, get_match_start(match) - rest);
        write_template(cx, &output, template, match);
        rest = get_match_end(match);
        if (total) ++*total;
    } while (--count && find_next_match(cx, match));
    py_write_bytes(cx, &output, rest, match->end - rest);
    if (template.parts == &literal && py_is_ascii(string) && py_is_ascii(repl))
        return py_make_str(output.bytes, output.size, true);
    return py_finish_str(&output);
}

py_value py_pattern_sub(py_context *cx, py_value self, py_value repl, py_value string,
                        int64_t count) {
    return substitute(cx, self, repl, string, count, NULL);
}

py_value py_pattern_subn(py_context *cx, py_value self, py_value repl, py_value string,
                         int64_t count) {
    int64_t total = 0;
    py_value result = py_new_tuple(cx, 2);
    result.items[0] = substitute(cx, self, repl, string, count, &total);
    result.items[1] = py_make_int(total);
    return result;
}
