/* The program that regex_program.py writes for a regular expression, and its matcher. */
#ifndef IODC_REGEX_H
#define IODC_REGEX_H
#include "byte_blocks.h"

#define REGEX_OPCODES(X)                                                                         \
    X(MATCH) X(BYTE) X(LITERAL) X(CLASS) X(ANCHOR) X(BOUNDARY) X(MARK) X(LOGGED_MARK) X(JUMP)    \
    X(SPLIT) X(SWITCH) X(POSSESSIVE) X(GREEDY) X(LAZY) X(RESET_LOOP) X(GREEDY_LOOP) X(LAZY_LOOP) \
    X(ITERATE) X(ENTER) X(COMMIT) X(REJECT) X(BACK) X(BACKREFERENCE) X(CONDITION)

#define OPCODE_NAME(name) OPCODE_##name,
enum { REGEX_OPCODES(OPCODE_NAME) };

typedef enum { TEXT_START, LINE_START, TEXT_END, LINE_END, LAST_LINE_END } regex_anchor;
typedef enum {
    SHAPE_GENERAL,
    SHAPE_ANCHORED, /* it matches only at the start of the subject */
    SHAPE_CLASS,    /* it is one member of `leading_class` */
    SHAPE_RUN,      /* it is one or more members of `leading_class` */
    SHAPE_WORD,     /* it is \b\w+\b: a run, unless the search starts inside one */
} regex_shape;
enum { REGEX_UNBOUNDED = INT32_MAX, NEEDS_DECODING = 2 };

typedef struct {
    int32_t opcode, operand;
    int32_t table; /* an offset */
    int32_t min_count, max_count;
    int32_t target; /* an instruction's index */
} regex_instruction;

/* The symbols at which a part of the pattern can match. */
typedef struct {
    uint8_t table[257]; /* for each byte, and then for the end of the subject: 0 or 1 */
    ascii_set ascii_members;
} regex_symbols;

/* The characters that can be at the start of a match. */
typedef struct {
    /* For each ASCII byte, bit 0 is set if it can precede a match, and bit n if it can be its nth
       character. */
    uint8_t table[128];
    ascii_set previous, second, third; /* these are full beyond the window's length */
} regex_window;

/* The members are those of CharClass in regex_classes.py. */
typedef struct {
    uint8_t table[256]; /* for each byte: 0, 1 or NEEDS_DECODING */
    ascii_set ascii_members;
    int32_t categories, is_negated, bound_count, exception_bound_count;
    int32_t bounds[]; /* and then those of the exceptions */
} regex_class;

typedef struct {
    int32_t size;
    uint8_t bytes[];
} regex_text;

/* An offset counts bytes from the start of the program, and is 0 for something that is absent. */
typedef struct {
    int32_t code; /* the offset of the instructions */
    int32_t shape, group_count, register_count;
    int32_t reads_groups; /* the pattern has a backreference or a conditional */
    int32_t min_length;
    int32_t first_table;   /* the offset of the regex_symbols at which a match can start */
    int32_t first_byte;    /* the only such byte, or -1 */
    int32_t required_byte; /* one that every match contains, or -1 */
    int32_t leading_class; /* the offset of a class whose unbounded repeat starts the pattern */
    int32_t group_names;   /* the offset of an array with the offset of each group's regex_text */
    int32_t source;        /* the offset of a regex_text */
    int32_t flags;
    int32_t has_logged_marks;
    int32_t window_table, window_length; /* the offset of a regex_window, and its length */
    int32_t prefix; /* the offset of a regex_text of several bytes that starts every match */
    /* The offset of a class, if the pattern is one member or one run of it but for its groups. */
    int32_t only_class, is_run;
} regex_program;

/* Registers 2n and 2n + 1 are the start and the end of group n, which is NULL if the group did not
   match. Each counted loop then has its count, and the start of its last optional iteration. */
typedef union {
    const uint8_t *position;
    int64_t count;
} regex_register;

/* The state of a search, which is also the re.Match. */
typedef struct {
    const regex_program *program;
    py_value subject;
    const uint8_t *end;          /* of the part of the subject that is searched */
    const uint8_t *search_start; /* of the latest search */
    int32_t last_group;          /* `lastindex`, or 0 */
    bool needs_groups;           /* if not, only group 0 is valid */
    int32_t known_offset, known_index; /* a byte offset in the subject, and its code point index */
    regex_register registers[];
} regex_match;

typedef enum {
    MODE_SEARCH,
    MODE_ADVANCE, /* a search after an empty match, which must not be found again */
    MODE_PREFIX,
    MODE_FULL,
} regex_mode;

bool py_regex_execute(py_context *cx, regex_match *match, const uint8_t *start, regex_mode mode);
bool py_regex_test_wide_char(const regex_class *char_class, int32_t code_point);
/* Returns the number of the group called `name`, or -1. */
int64_t py_regex_find_named_group(const regex_program *program, const uint8_t *name, int64_t size);
py_value py_regex_reject_subject(py_context *cx, py_value subject);
const uint8_t *py_regex_restrict_range(py_context *cx, regex_match *match, int64_t pos,
                                       int64_t endpos);

PY_INLINE const void *get_program_data(const regex_program *program, int32_t offset) {
    return (const uint8_t *)program + offset;
}

PY_INLINE bool is_continuation_byte(uint8_t byte) { return (byte & 0xC0) == 0x80; }

/* `position` is the start of a character. */
PY_INLINE bool is_class_member(const regex_class *char_class, const uint8_t *position) {
    uint8_t entry = char_class->table[*position];
    if (PY_LIKELY(entry != NEEDS_DECODING)) return entry;
    return py_regex_test_wide_char(char_class, py_decode_char(position));
}

PY_INLINE int64_t get_match_size(const regex_program *program) {
    return sizeof(regex_match) + program->register_count * sizeof(regex_register);
}

PY_INLINE regex_match *create_match(py_context *cx, py_value pattern, py_value subject) {
    regex_match *match = py_allocate(cx, get_match_size(pattern.object));
    if (PY_UNLIKELY(!subject.bytes)) subject.bytes = py_ascii_chars; /* NULL marks an unset group */
    match->program = pattern.object, match->subject = subject;
    match->end = subject.bytes + py_get_size(subject);
    match->needs_groups = true, match->known_offset = match->known_index = 0;
    return match;
}

/* Applies the arguments `pos` and `endpos`, and returns the start of the first search. */
PY_INLINE const uint8_t *select_range(py_context *cx, regex_match *match, int64_t pos,
                                      int64_t endpos) {
    if (PY_LIKELY(!pos && endpos >= PY_MAX_SIZE)) return match->subject.bytes;
    return py_regex_restrict_range(cx, match, pos, endpos);
}

PY_INLINE const uint8_t *get_match_start(const regex_match *match) {
    return match->registers[0].position;
}
PY_INLINE const uint8_t *get_match_end(const regex_match *match) {
    return match->registers[1].position;
}

PY_INLINE bool find_next_match(py_context *cx, regex_match *match) {
    bool is_empty = get_match_start(match) == get_match_end(match);
    return py_regex_execute(cx, match, get_match_end(match), is_empty ? MODE_ADVANCE : MODE_SEARCH);
}

PY_INLINE py_value slice_subject(py_value subject, const uint8_t *start, const uint8_t *end) {
    return py_make_str(start, end - start, py_is_ascii(subject));
}

PY_INLINE py_value get_group_text(const regex_match *match, int64_t group, py_value if_unmatched) {
    const regex_register *span = match->registers + 2 * group;
    if (!span[1].position) return if_unmatched;
    return slice_subject(match->subject, span[0].position, span[1].position);
}

PY_INLINE py_value get_group_tuple(py_context *cx, const regex_match *match,
                                   py_value if_unmatched) {
    int64_t count = match->program->group_count;
    py_value groups = py_new_tuple(cx, count);
    for (int64_t i = 0; i < count; i++)
        groups.items[i] = get_group_text(match, i + 1, if_unmatched);
    return groups;
}
#endif
