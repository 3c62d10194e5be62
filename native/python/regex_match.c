/* Searches that return a re.Match, and the methods of that. */
#include "regex.h"
#include <iodc_python/strings.h>
#include <string.h>

py_value py_regex_reject_subject(py_context *cx, py_value subject) {
#define REJECT(tag, name)                             \
    if (py_is(subject, tag))                          \
    return py_raise_message(cx, PY_TYPE_ERROR,        \
                            PY_LITERAL("expected string or bytes-like object, got '" name "'"))
    REJECT(PY_NONE, "NoneType");
    REJECT(PY_INT, "int");
    REJECT(PY_FLOAT, "float");
    REJECT(PY_LIST, "list");
    return py_raise(cx, PY_TYPE_ERROR);
}

/* Returns the position of code point `index`, clamped to the subject. */
static const uint8_t *find_position(py_context *cx, py_value subject, int64_t index) {
    if (index <= 0) return subject.bytes;
    if (index >= py_get_size(subject) || index >= py_str_length(cx, subject))
        return subject.bytes + py_get_size(subject);
    return subject.bytes + py_str_get_offset(cx, subject, index);
}

const uint8_t *py_regex_restrict_range(py_context *cx, regex_match *match, int64_t pos,
                                       int64_t endpos) {
    const uint8_t *start = find_position(cx, match->subject, pos);
    match->end = find_position(cx, match->subject, endpos);
    /* sre matches some patterns in a reversed range. */
    if (start > match->end) py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    return start;
}

PY_INLINE py_value find_match(py_context *cx, py_value pattern, py_value subject, int64_t pos,
                              int64_t endpos, regex_mode mode) {
    if (PY_UNLIKELY(!py_is(subject, PY_STR))) return py_regex_reject_subject(cx, subject);
    regex_match *match = create_match(cx, pattern, subject);
    if (py_regex_execute(cx, match, select_range(cx, match, pos, endpos), mode))
        return py_make_object(PY_MATCH, match, 0);
    /* An index of the subject may have been cached after `match`. */
    if (cx->top == (uint8_t *)match + get_match_size(match->program)) cx->top = (uint8_t *)match;
    return py_make_none();
}

py_value py_pattern_search(py_context *cx, py_value self, py_value string, int64_t pos,
                           int64_t endpos) {
    return find_match(cx, self, string, pos, endpos, MODE_SEARCH);
}

py_value py_pattern_prefixmatch(py_context *cx, py_value self, py_value string, int64_t pos,
                                int64_t endpos) {
    return find_match(cx, self, string, pos, endpos, MODE_PREFIX);
}

py_value py_pattern_fullmatch(py_context *cx, py_value self, py_value string, int64_t pos,
                              int64_t endpos) {
    return find_match(cx, self, string, pos, endpos, MODE_FULL);
}

py_value py_match_find_next(py_context *cx, py_value self) {
    const regex_match *previous = self.object;
    regex_match *match = py_allocate(cx, get_match_size(previous->program));
    memcpy(match, previous, sizeof *match + 2 * sizeof(regex_register));
    return find_next_match(cx, match) ? py_make_object(PY_MATCH, match, 0) : py_make_none();
}

py_value py_match_get_text_before(py_context *cx, py_value self) {
    const regex_match *match = self.object;
    return slice_subject(match->subject, match->search_start, get_match_start(match));
}

py_value py_match_get_text_after(py_context *cx, py_value self) {
    const regex_match *match = self.object;
    return slice_subject(match->subject, get_match_end(match), match->end);
}

static py_value load_text(const regex_program *program, int32_t offset) {
    const regex_text *text = get_program_data(program, offset);
    return py_make_str(text->bytes, text->size, py_scan_ascii(text->bytes, text->size));
}

static py_value get_group_name(const regex_program *program, int64_t group) {
    const int32_t *names = get_program_data(program, program->group_names);
    return names[group] ? load_text(program, names[group]) : py_make_none();
}

py_value py_pattern_get_source(py_context *cx, py_value self) {
    const regex_program *program = self.object;
    if (!program->source) py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    return load_text(program, program->source);
}

int64_t py_pattern_get_group_count(py_context *cx, py_value self) {
    return ((const regex_program *)self.object)->group_count;
}

int64_t py_pattern_get_flags(py_context *cx, py_value self) {
    return ((const regex_program *)self.object)->flags;
}

int64_t py_regex_find_named_group(const regex_program *program, const uint8_t *name, int64_t size) {
    const int32_t *names = get_program_data(program, program->group_names);
    for (int64_t group = 1; group <= program->group_count; group++) {
        const regex_text *text = get_program_data(program, names[group]);
        if (names[group] && text->size == size && !memcmp(text->bytes, name, size)) return group;
    }
    return -1;
}

/* Returns the number of the group that `key` denotes, or raises IndexError and returns 0. */
PY_INLINE int64_t resolve_group(py_context *cx, const regex_match *match, py_value key) {
    int64_t group = key.integer;
    if (py_is(key, PY_STR))
        group = py_regex_find_named_group(match->program, key.bytes, py_get_size(key));
    if (PY_LIKELY(group >= 0 && group <= match->program->group_count)) return group;
    py_raise_message(cx, PY_INDEX_ERROR, PY_LITERAL("no such group"));
    return 0;
}

py_value py_match_get_text(py_context *cx, py_value self) {
    return get_group_text(self.object, 0, py_make_none());
}

py_value py_match_group(py_context *cx, py_value self, py_value key) {
    return get_group_text(self.object, resolve_group(cx, self.object, key), py_make_none());
}

py_value py_match_select_groups(py_context *cx, py_value self, py_value keys) {
    py_value groups = py_new_tuple(cx, py_get_size(keys));
    for (int64_t i = 0; i < py_get_size(keys); i++)
        groups.items[i] = py_match_group(cx, self, keys.items[i]);
    return groups;
}

py_value py_match_groups(py_context *cx, py_value self, py_value if_unmatched) {
    return get_group_tuple(cx, self.object, if_unmatched);
}

py_value py_match_groupdict(py_context *cx, py_value self, py_value if_unmatched) {
    const regex_match *match = self.object;
    py_value groups = py_new_dict(cx, PY_DICT, match->program->group_count);
    for (int64_t group = 1; group <= match->program->group_count; group++) {
        py_value name = get_group_name(match->program, group);
        if (py_is(name, PY_STR))
            py_dict_set(cx, groups, name, get_group_text(match, group, if_unmatched));
    }
    return groups;
}

/* Counting from the last known position keeps a loop over all matches linear. */
static int64_t get_char_index(regex_match *match, const uint8_t *position) {
    const uint8_t *bytes = match->subject.bytes;
    int64_t offset = position - bytes, known_offset = match->known_offset;
    int64_t index = match->known_index;
    if (py_is_ascii(match->subject)) return offset;
    if (offset >= known_offset)
        index += py_str_count_chars(bytes + known_offset, offset - known_offset);
    else index -= py_str_count_chars(position, known_offset - offset);
    match->known_offset = offset, match->known_index = index;
    return index;
}

static int64_t get_group_bound(py_context *cx, regex_match *match, py_value key, bool is_end) {
    const regex_register *span = match->registers + 2 * resolve_group(cx, match, key);
    return span[1].position ? get_char_index(match, span[is_end].position) : -1;
}

int64_t py_match_start(py_context *cx, py_value self, py_value key) {
    return get_group_bound(cx, self.object, key, false);
}

int64_t py_match_end(py_context *cx, py_value self, py_value key) {
    return get_group_bound(cx, self.object, key, true);
}

py_value py_match_span(py_context *cx, py_value self, py_value key) {
    py_value span = py_new_tuple(cx, 2);
    span.items[0] = py_make_int(py_match_start(cx, self, key));
    span.items[1] = py_make_int(py_match_end(cx, self, key));
    return span;
}

py_value py_match_get_lastindex(py_context *cx, py_value self) {
    const regex_match *match = self.object;
    return match->last_group ? py_make_int(match->last_group) : py_make_none();
}

py_value py_match_get_lastgroup(py_context *cx, py_value self) {
    const regex_match *match = self.object;
    return get_group_name(match->program, match->last_group);
}

py_value py_match_get_string(py_context *cx, py_value self) {
    return ((const regex_match *)self.object)->subject;
}

py_value py_regex_escape(py_context *cx, py_value text) {
    static const char special_chars[] = "\t\n\v\f\r #$&()*+-.?[\\]^{|}~";
    py_buffer output = {0};
    uint8_t *target = py_reserve_bytes(cx, &output, 2 * py_get_size(text));
    for (int64_t i = 0; i < py_get_size(text); i++) {
        if (memchr(special_chars, text.bytes[i], sizeof special_chars - 1)) *target++ = '\\';
        *target++ = text.bytes[i];
    }
    return slice_subject(text, output.bytes, target);
}
