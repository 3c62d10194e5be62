/* A backtracking matcher on UTF-8, which tries alternatives in the order of CPython's sre. */
#include "regex.h"

#include "string_support.h"

/* A choice point, or a record that restores registers. Backtracking jumps to `handler`. */
typedef struct {
    const void *handler;
    const regex_instruction *instruction;
    const uint8_t *position;
    union {
        const uint8_t *limit;
        int64_t count;
    };
} stack_frame;

/* Returns the bit of `code_point` in the `categories` of a class. */
static int get_category(int32_t code_point) {
    if (py_unicode_is_alnum(code_point)) return py_unicode_is_decimal(code_point) ? 1 : 2;
    return py_unicode_is_space(code_point) ? 4 : 8;
}

static bool is_within_bounds(const int32_t *bounds, int32_t count, int32_t code_point) {
    int32_t low = 0, high = count;
    while (low < high) {
        int32_t middle = (low + high) / 2;
        if (bounds[middle] <= code_point) low = middle + 1;
        else high = middle;
    }
    return low & 1;
}

bool py_regex_test_wide_char(const regex_class *char_class, int32_t code_point) {
    const int32_t *exceptions = char_class->bounds + char_class->bound_count;
    bool is_listed = is_within_bounds(char_class->bounds, char_class->bound_count, code_point) ||
                     (char_class->categories && char_class->categories & get_category(code_point));
    return is_listed ^ char_class->is_negated ^
           is_within_bounds(exceptions, char_class->exception_bound_count, code_point);
}

PY_INLINE const uint8_t *step_back(const uint8_t *position) {
    do position--;
    while (PY_UNLIKELY(is_continuation_byte(*position)));
    return position;
}

PY_INLINE const uint8_t *step_forward(const uint8_t *position) {
    if (PY_LIKELY(*position < 0x80)) return position + 1;
    return position + py_get_sequence_size(*position);
}

PY_INLINE bool follows_member(const regex_class *char_class, const regex_match *match,
                              const uint8_t *position) {
    return position > match->subject.bytes && is_class_member(char_class, step_back(position));
}

/* Advances `position` while the bit mask `skipped` of `block` has its byte. The subject must have a
   block or more. This has no branch on the length of a run that is shorter than a block. */
#define SKIP_BLOCKS(position, end, skipped)                                               \
    for (int64_t count_ = BLOCK_SIZE; count_ == BLOCK_SIZE; position += count_) {         \
        const uint8_t *start_ = position < end - BLOCK_SIZE ? position : end - BLOCK_SIZE; \
        byte_block block = load_block(start_, BLOCK_SIZE);                                \
        count_ = __builtin_ctz(~(((skipped) & 0xFFFF) >> (position - start_)));           \
    }

PY_INLINE bool has_whole_block(const regex_match *match) {
    return match->end - match->subject.bytes >= BLOCK_SIZE;
}

/* Returns the end of the run of members that starts at `position`. */
PY_INLINE const uint8_t *skip_run(const regex_class *char_class, const regex_match *match,
                                  const uint8_t *position) {
    const uint8_t *table = char_class->table, *end = match->end;
    for (;; position = step_forward(position)) {
        if (has_whole_block(match)) {
            uint32_t wide_members = -(table[0x80] == 1);
            SKIP_BLOCKS(position, end,
                        find_ascii_members(char_class->ascii_members, block) |
                            (get_bit_mask(block) & wide_members))
        } else
            while (position < end && table[*position] == 1) position++;
        if (position == end || PY_LIKELY(!table[*position]) ||
            !is_class_member(char_class, position))
            return position;
    }
}

/* Skips up to `*count` members, and subtracts their number from `*count`. */
PY_INLINE const uint8_t *skip_members(const regex_class *char_class, const uint8_t *position,
                                      const uint8_t *end, int64_t *count) {
    for (; *count && position < end && is_class_member(char_class, position); --*count)
        position = step_forward(position);
    return position;
}

/* Skips the members that the repeat `instruction` can match beyond its minimum. */
PY_INLINE const uint8_t *skip_optional(const regex_class *char_class,
                                       const regex_instruction *instruction,
                                       const regex_match *match, const uint8_t *position) {
    if (instruction->max_count == REGEX_UNBOUNDED) return skip_run(char_class, match, position);
    int64_t count = instruction->max_count - instruction->min_count;
    return skip_members(char_class, position, match->end, &count);
}

/* Returns the bit mask of the bytes of `block` that can start one of `symbols`. */
PY_INLINE uint32_t find_symbols(const regex_symbols *symbols, byte_block block) {
    uint32_t leads = get_bit_mask((byte_block)(block >= 0xC0));
    return find_ascii_members(symbols->ascii_members, block) | (leads & -symbols->table[0xC0]);
}

/* Returns whether the characters around `position` fit the window, which must end in the subject.
   The test stops at a byte that is not ASCII. */
PY_INLINE bool fits_window(const regex_match *match, const regex_window *window,
                           const uint8_t *position) {
    bool follows_ascii = position > match->subject.bytes && position[-1] < 0x80;
    if (follows_ascii && !(window->table[position[-1]] & 1)) return false;
    for (int index = 0; index < match->program->window_length && position[index] < 0x80; index++)
        if (!(window->table[position[index]] & 2 << index)) return false;
    return true;
}

/* Returns the first position that fits the window, or else `end`. The previous character and the
   first three are tested a block at a time. */
PY_INLINE const uint8_t *find_window(const regex_match *match, const uint8_t *position) {
    enum { STRIDE = BLOCK_SIZE - 2 };
    const regex_program *program = match->program;
    const regex_window *window = get_program_data(program, program->window_table);
    const regex_symbols *first = get_program_data(program, program->first_table);
    const uint8_t *bytes = match->subject.bytes, *end = match->end;
    for (int64_t count = end - position - program->window_length + 1; count > 0;
         count -= STRIDE, position += STRIDE) {
        byte_block block = load_block_at(bytes, end - bytes, position - bytes);
        uint32_t wide = get_bit_mask(block), mask = find_symbols(first, block);
        mask &= (find_ascii_members(window->previous, block) | wide) << 1 | 1;
        mask &= find_ascii_members(window->second, block) >> 1 | wide | wide >> 1;
        mask &= find_ascii_members(window->third, block) >> 2 | wide | wide >> 1 | wide >> 2;
        for (mask &= get_size_mask(count < STRIDE ? count : STRIDE); mask; mask &= mask - 1)
            if (fits_window(match, window, position + __builtin_ctz(mask)))
                return position + __builtin_ctz(mask);
    }
    return end;
}

/* Returns the first position at which a match can start, or else `end`. */
PY_INLINE const uint8_t *find_candidate(const regex_match *match, const uint8_t *position) {
    const regex_program *program = match->program;
    const regex_symbols *first = get_program_data(program, program->first_table);
    const uint8_t *end = match->end;
    if (!has_whole_block(match)) {
        while (position < end && !first->table[*position]) position++;
        return position;
    }
    if (program->first_byte >= 0)
        return memchr(position, program->first_byte, end - position) ?: end;
    SKIP_BLOCKS(position, end, ~find_symbols(first, block))
    return position;
}

/* As find_candidate, with the filters for the bytes after the first. */
static __attribute__((noinline)) const uint8_t *find_match_start(const regex_match *match,
                                                                 const uint8_t *position) {
    const regex_program *program = match->program;
    if (program->prefix) {
        const regex_text *prefix = get_program_data(program, program->prefix);
        int64_t offset =
            py_find_bytes(position, match->end - position, prefix->bytes, prefix->size);
        return offset < 0 ? match->end : position + offset;
    }
    return program->window_length ? find_window(match, position) : find_candidate(match, position);
}

PY_INLINE bool is_at_anchor(regex_anchor anchor, const uint8_t *begin, const uint8_t *position,
                            const uint8_t *end) {
    if (anchor <= LINE_START)
        return position == begin || (anchor == LINE_START && position[-1] == '\n');
    if (position == end) return true;
    return anchor != TEXT_END && *position == '\n' && (anchor == LINE_END || position + 1 == end);
}

/* Returns the end of a copy of group `span` at `position`, or NULL. The case of code points below
   `fold_limit` is ignored. */
static const uint8_t *skip_group_text(const regex_register *span, int32_t fold_limit,
                                      const uint8_t *position, const uint8_t *end) {
    if (!span[1].position) return NULL;
    const uint8_t *text = span[0].position;
    for (; text < span[1].position; text = step_forward(text)) {
        if (position == end) return NULL;
        int32_t expected = py_decode_char(text), actual = py_decode_char(position);
        if (expected != actual && (expected >= fold_limit || actual >= fold_limit ||
                                   py_unicode_to_lower(expected) != py_unicode_to_lower(actual)))
            return NULL;
        position = step_forward(position);
    }
    return position;
}

PY_INLINE void restore_mark(regex_match *match, const stack_frame *frame) {
    match->registers[frame->instruction->operand].position = frame->position;
    match->last_group = frame->count;
}

PY_INLINE void restore_loop(regex_match *match, const stack_frame *frame) {
    regex_register *loop = match->registers + frame->instruction->operand;
    loop[0].count = frame->count, loop[1].position = frame->position;
}

static bool search_class(regex_match *match, const uint8_t *position) {
    const regex_program *program = match->program;
    const regex_class *char_class = get_program_data(program, program->leading_class);
    if (program->shape == SHAPE_WORD && follows_member(char_class, match, position))
        position = skip_run(char_class, match, position);
    for (;; position = step_forward(position)) {
        if ((position = find_candidate(match, position)) == match->end) return false;
        if (is_class_member(char_class, position)) break;
    }
    match->registers[0].position = position;
    position = step_forward(position);
    if (program->shape >= SHAPE_RUN) position = skip_run(char_class, match, position);
    match->registers[1].position = position;
    return true;
}

#define DISPATCH() goto *handlers[instruction->opcode]
#define NEXT() goto *handlers[(++instruction)->opcode]
#define JUMP_TO(index) goto *handlers[(instruction = code + (index))->opcode]
#define BACKTRACK() goto *(--top)->handler
#define REQUIRE(condition) if (!(condition)) BACKTRACK()
#define PUSH(label, ...)                                                     \
    do {                                                                     \
        if (PY_UNLIKELY((uint8_t *)top > cx->limit)) goto overflow;          \
        *top++ = (stack_frame){&&label, __VA_ARGS__};                        \
    } while (0)
#define TABLE(type) ((const type *)get_program_data(program, instruction->table))
#define FOLLOW ((const regex_symbols *)get_program_data(program, instruction->operand))
#define NEXT_SYMBOL (position < end ? *position : 256)
#define HANDLER_ADDRESS(name) &&op_##name,

/* The stack is the free part of the arena, since nothing is allocated during a match. */
static bool run_program(py_context *cx, regex_match *match, const uint8_t *start, regex_mode mode) {
    static const void *const handlers[] = {REGEX_OPCODES(HANDLER_ADDRESS)};
    const regex_program *program = match->program;
    const regex_instruction *code = get_program_data(program, program->code), *instruction;
    const uint8_t *end = match->end, *position;
    regex_register *registers = match->registers;
    stack_frame *top = py_allocate(cx, 0), *barrier;
    int64_t count;
    bool is_search = mode < MODE_PREFIX && program->shape != SHAPE_ANCHORED;
    top->handler = &&attempt_failed;
    if (!is_search) goto attempt;
search:
    start = find_match_start(match, start);
    if (end - start < program->min_length) return false;
attempt:
    top++, position = start;
    JUMP_TO(0);
attempt_failed:
    if (!is_search || start == end) return false;
    /* A later start within a leading run could only reach positions that have failed. */
    position = start;
    if (program->leading_class)
        position = skip_run(get_program_data(program, program->leading_class), match, start);
    start = position > start ? position : step_forward(start);
    goto search;
overflow:
    py_fall_back(cx, PY_FALLBACK_MEMORY);

op_MATCH:
    REQUIRE(mode != MODE_FULL || position == end);
    REQUIRE(mode != MODE_ADVANCE || position != match->search_start);
    registers[0].position = start, registers[1].position = position;
    return true;
op_BYTE:
    REQUIRE(position < end && *position == instruction->operand);
    position++;
    NEXT();
op_LITERAL:
    REQUIRE(end - position >= (count = instruction->operand));
    REQUIRE(py_str_match_bytes(position, TABLE(uint8_t), count));
    position += count;
    NEXT();
op_CLASS:
    REQUIRE(position < end && is_class_member(TABLE(regex_class), position));
    position = step_forward(position);
    NEXT();
op_ANCHOR:
    REQUIRE(is_at_anchor(instruction->operand, match->subject.bytes, position, end));
    NEXT();
op_BOUNDARY: {
    const regex_class *word = TABLE(regex_class);
    bool follows_word = follows_member(word, match, position);
    bool precedes_word = position < end && is_class_member(word, position);
    REQUIRE((follows_word != precedes_word) != instruction->operand);
    NEXT();
}

op_LOGGED_MARK:
    if (!match->needs_groups) NEXT();
    PUSH(undo_mark, instruction, registers[instruction->operand].position,
         {.count = match->last_group});
op_MARK:
    registers[instruction->operand].position = position;
    if (instruction->operand & 1) match->last_group = instruction->operand >> 1;
    NEXT();
undo_mark:
    restore_mark(match, top);
    BACKTRACK();

op_JUMP:
    JUMP_TO(instruction->target);
op_SPLIT: /* Bit 0 is set if the next instruction can match here, and bit 1 if the target can. */
    count = TABLE(uint8_t)[NEXT_SYMBOL];
    if (count == 1) NEXT();
    if (count == 2) JUMP_TO(instruction->target);
    REQUIRE(count);
    PUSH(resume, code + instruction->target, position);
    NEXT();
resume:
    instruction = top->instruction, position = top->position;
    DISPATCH();
op_SWITCH:
    REQUIRE(count = TABLE(int32_t)[NEXT_SYMBOL]);
    JUMP_TO(count);

#define SKIP_MINIMUM()                                                  \
    count = instruction->min_count;                                     \
    position = skip_members(TABLE(regex_class), position, end, &count); \
    REQUIRE(!count)
op_POSSESSIVE:
    SKIP_MINIMUM();
    position = skip_optional(TABLE(regex_class), instruction, match, position);
    NEXT();

    const uint8_t *shortest;
op_GREEDY:
    SKIP_MINIMUM();
    shortest = position;
    position = skip_optional(TABLE(regex_class), instruction, match, position);
    if (FOLLOW->table[NEXT_SYMBOL]) goto continue_greedy;
    goto shorten;
resume_greedy:
    instruction = top->instruction, position = top->position, shortest = top->limit;
shorten: /* The table is 0 for continuation bytes. */
    if (instruction[1].opcode == OPCODE_LITERAL) {
        count = instruction[1].operand;
        const uint8_t *literal = get_program_data(program, instruction[1].table);
        const uint8_t *limit = end - position < count ? end : position + count - 1;
        position = py_str_find_last(shortest, limit, py_make_str(literal, count, false));
        REQUIRE(position);
        goto continue_greedy;
    }
    for (; position - shortest >= BLOCK_SIZE; position -= BLOCK_SIZE) {
        byte_block block = load_block(position - BLOCK_SIZE, BLOCK_SIZE);
        uint32_t stops = find_symbols(FOLLOW, block);
        if (!stops) continue;
        position -= __builtin_clz(stops << BLOCK_SIZE) + 1;
        goto continue_greedy;
    }
    do REQUIRE(position > shortest);
    while (!FOLLOW->table[*--position]);
continue_greedy:
    if (position > shortest) PUSH(resume_greedy, instruction, position, {.limit = shortest});
    NEXT();

op_LAZY:
    SKIP_MINIMUM();
    count = instruction->max_count - instruction->min_count;
    goto test_lazy;
resume_lazy:
    instruction = top->instruction, position = top->position, count = top->count;
lengthen:
    REQUIRE(count-- && position < end && is_class_member(TABLE(regex_class), position));
    position = step_forward(position);
    if (instruction->max_count == REGEX_UNBOUNDED && has_whole_block(match))
        SKIP_BLOCKS(position, end,
                    find_ascii_members(TABLE(regex_class)->ascii_members, block) &
                        ~find_ascii_members(FOLLOW->ascii_members, block))
test_lazy:
    if (!FOLLOW->table[NEXT_SYMBOL]) goto lengthen;
    PUSH(resume_lazy, instruction, position, {.count = count});
    NEXT();

    /* A counted loop is RESET_LOOP, GREEDY_LOOP or LAZY_LOOP, ITERATE, its body, and a JUMP. */
#define LOOP (registers + instruction->operand)
#define LOG_LOOP() PUSH(undo_loop, instruction, LOOP[1].position, {.count = LOOP[0].count})
/* As in sre, an optional iteration that matched nothing is the last one. */
#define CAN_ITERATE (LOOP[0].count < instruction->max_count && LOOP[1].position != position)
op_RESET_LOOP:
    LOG_LOOP();
    LOOP[0].count = 0, LOOP[1].position = NULL;
    NEXT();
op_GREEDY_LOOP:
    if (LOOP[0].count < instruction->min_count) NEXT();
    if (!CAN_ITERATE) JUMP_TO(instruction->target);
    PUSH(resume, code + instruction->target, position);
    NEXT();
op_LAZY_LOOP:
    if (LOOP[0].count < instruction->min_count) NEXT();
    if (CAN_ITERATE) PUSH(resume, instruction + 1, position);
    JUMP_TO(instruction->target);
op_ITERATE:
    LOG_LOOP();
    if (LOOP[0].count++ >= instruction->min_count) LOOP[1].position = position;
    NEXT();
undo_loop:
    restore_loop(match, top);
    BACKTRACK();

op_ENTER: /* Starts an atomic group or a lookaround. `operand` is whether that is negative. */
    PUSH(body_failed, instruction, position);
    NEXT();
body_failed:
    REQUIRE(top->instruction->operand);
    position = top->position;
    JUMP_TO(top->instruction->target);
op_COMMIT: { /* Drops the body's choice points. Its loops have ended, but its marks remain. */
    for (barrier = top - 1; barrier->handler != &&body_failed;) barrier--;
    if (instruction->operand) position = barrier->position;
    stack_frame *old_top = top;
    for (top = barrier++; barrier < old_top; barrier++)
        if (barrier->handler == &&undo_mark) *top++ = *barrier;
    NEXT();
}
op_REJECT:
    while ((--top)->handler != &&body_failed)
        if (top->handler == &&undo_mark) restore_mark(match, top);
    BACKTRACK();
op_BACK:
    for (count = instruction->operand; count; count--) {
        REQUIRE(position > match->subject.bytes);
        position = step_back(position);
    }
    NEXT();

op_BACKREFERENCE:
    position = skip_group_text(registers + instruction->operand, instruction->max_count, position,
                               end);
    REQUIRE(position);
    NEXT();
op_CONDITION:
    if (registers[instruction->operand + 1].position) NEXT();
    JUMP_TO(instruction->target);
}

bool py_regex_execute(py_context *cx, regex_match *match, const uint8_t *start, regex_mode mode) {
    const regex_program *program = match->program;
    match->search_start = start, match->last_group = 0;
    if (match->end - start < program->min_length) return false;
    if (mode < MODE_PREFIX) {
        if (program->shape >= SHAPE_CLASS) return search_class(match, start);
        if (program->required_byte >= 0 &&
            !memchr(start, program->required_byte, match->end - start))
            return false;
    }
    if (program->has_logged_marks)
        for (int64_t group = 1; group <= program->group_count; group++)
            match->registers[2 * group + 1].position = NULL;
    return run_program(cx, match, start, mode);
}
