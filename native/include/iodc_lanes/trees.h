/* Evaluates the tables of iodc_trees.h for a group. Each array has one row of lanes per element. */

/* A key minus `first_rank_`, clamped to a byte. */
typedef struct {
    iodc_rank key_, first_rank_;
} iodc_byte_key;

/* The last three fields repeat one byte four times, since such a broadcast is a plain load. */
typedef struct {
    unsigned key_, rank_, first_leaf_, low_leaf_count_;
} iodc_byte_node;

IODC_INLINE void iodc_compute_lane_keys(const char *forest_, const double (*features_)[IODC_LANES],
                                        iodc_rank (*__restrict keys_)[IODC_LANES]) {
    const iodc_forest counts_ = *IODC_FOREST(forest_);
    iodc_rank ranks_[counts_.searched_count_][IODC_LANES];
    const double *thresholds_ = IODC_FOREST_TABLE(double, forest_, thresholds_);
    for (unsigned f_ = 0; f_ < counts_.searched_count_; f_++) {
        unsigned length_ = IODC_FOREST_TABLE(unsigned, forest_, search_lengths_)[f_ / 8];
        IODC_SCALAR_LOOP for (int l_ = 0; l_ < IODC_LANES; l_ += 8)
            iodc_rank_values(thresholds_, 0, length_, features_[f_] + l_, ranks_[f_] + l_);
        thresholds_ += length_;
    }
    for (unsigned k_ = 0; k_ < counts_.key_count_; k_++) {
        iodc_tree_key key_ = IODC_FOREST_TABLE(iodc_tree_key, forest_, keys_)[k_];
        iodc_f64 values_ = IODC_VECTOR_AT(iodc_f64, features_[key_.feature_]);
        iodc_u16 row_ = IODC_SELECT(iodc_u16, IODC_COMPARE(iodc_f64, values_, ==, values_),
                                    IODC_VECTOR_AT(iodc_u16, ranks_[key_.feature_]),
                                    IODC_SPLAT(iodc_u16, key_.if_nan_));
        if (key_.guard_ != 65535) {
            iodc_f64 guards_ = IODC_VECTOR_AT(iodc_f64, features_[key_.guard_]);
            row_ = IODC_SELECT(iodc_u16, IODC_COMPARE(iodc_f64, guards_, ==, (iodc_f64){0}),
                               IODC_SPLAT(iodc_u16, key_.if_missing_), row_);
        }
        IODC_VECTOR_AT(iodc_u16, keys_[k_]) = row_;
    }
}

/* Tests every node, in preorder, on all lanes. A lane holds the first leaf of the subtree that it
   has reached, so it is at a node exactly if it holds that node's first leaf. */
IODC_INLINE iodc_u8 iodc_scan_tree(const iodc_byte_node *nodes_, unsigned count_,
                                   const iodc_i8 *keys_) {
    typedef unsigned words_ __attribute__((__vector_size__(sizeof(iodc_i8_part))));
#define IODC_REPEAT_WORD(word) ((iodc_i8_part)((word) + (words_){0}))
    IODC_SPLIT(iodc_i8) leaves_ = {{0}};
    const iodc_byte_node *end_ = nodes_ + count_;
    _Pragma("GCC unroll 2") for (; nodes_ < end_; nodes_++) {
        const iodc_i8_part *key_ = (const iodc_i8_part *)(keys_ + nodes_->key_);
        IODC_EACH_PART(iodc_i8) {
            iodc_i8_part step_ = (iodc_i8_part)(key_[p_] > IODC_REPEAT_WORD(nodes_->rank_)) &
                                 IODC_REPEAT_WORD(nodes_->low_leaf_count_);
#if defined(__clang__) && IODC_REGISTER_BYTES == 32 && IODC_LANES >= 16
            __asm__("" : "+x"(step_)); /* this keeps one more operation off the critical path */
#endif
            leaves_.part_[p_] +=
                step_ & (iodc_i8_part)(leaves_.part_[p_] == IODC_REPEAT_WORD(nodes_->first_leaf_));
        }
    }
    return (iodc_u8)leaves_.all_;
}

/* Like iodc_find_leaves. A tree is scanned if that is cheaper than a descent for each lane. */
IODC_TREE_OUTLINED void iodc_find_lane_leaves(const char *forest_, const char *features_,
                                              char *leaves_) {
    const iodc_forest counts_ = *IODC_FOREST(forest_);
    iodc_rank keys_[counts_.key_count_][IODC_LANES];
    iodc_compute_lane_keys(forest_, (const double (*)[IODC_LANES])features_, keys_);
    iodc_i8 byte_keys_[counts_.byte_key_count_ + 1] __attribute__((__aligned__(64)));
    for (unsigned k_ = 0; k_ < counts_.byte_key_count_; k_++) {
        iodc_byte_key key_ = IODC_FOREST_TABLE(iodc_byte_key, forest_, byte_keys_)[k_];
        IODC_EACH_LANE {
            iodc_rank rank_ = keys_[key_.key_][l_];
            rank_ -= IODC_MIN(rank_, key_.first_rank_);
            ((unsigned char *)&byte_keys_[k_])[l_] = IODC_MIN(rank_, 255) ^ 128;
        }
    }
    const iodc_tree_node *nodes_ = IODC_FOREST_TABLE(iodc_tree_node, forest_, nodes_);
    const iodc_byte_node *byte_nodes_ = IODC_FOREST_TABLE(iodc_byte_node, forest_, byte_nodes_);
    for (unsigned t_ = 0; t_ < counts_.tree_count_; t_++) {
        iodc_tree_entry tree_ = IODC_FOREST_TABLE(iodc_tree_entry, forest_, trees_)[t_];
        IODC_ARRAY(iodc_u32) found_;
        unsigned count_ = tree_.byte_node_count_;
        if (count_ && count_ * (IODC_PARTS(iodc_i8) + 1) < tree_.depth_ * IODC_LANES * 2) {
            const iodc_byte_node *first_ = byte_nodes_ + tree_.first_byte_node_;
            found_.all_ = IODC_CAST(iodc_u32, iodc_scan_tree(first_, count_, byte_keys_));
        } else {
            IODC_SCALAR_LOOP for (int l_ = 0; l_ < IODC_LANES; l_ += 8) {
                unsigned long at_[8];
                IODC_INTERLEAVE at_[i_] = tree_.root_;
                iodc_descend_trees(nodes_, at_, tree_.depth_, keys_[0] + l_, IODC_LANES, 1);
                IODC_INTERLEAVE found_.at_[l_ + i_] = nodes_[at_[i_]].leaf_;
            }
        }
        IODC_ARENA_ROW(iodc_u32, leaves_, tree_.index_ * sizeof(unsigned)) =
            found_.all_ * tree_.value_count_ + tree_.first_value_;
    }
}
#define iodc_find_leaves_in_lanes(...) (iodc_find_lane_leaves(__VA_ARGS__), (iodc_i32){0})

IODC_TREE_OUTLINED iodc_f64 iodc_get_leaf_value_in_lanes(const char *forest_, const char *leaves_,
                                                         int offset_) {
    const double *values_ = IODC_FOREST_TABLE(double, forest_, values_) + offset_;
    const unsigned *indexes_ = (const unsigned *)leaves_;
#define IODC_LEAF_VALUE(s, n) values_[indexes_[n]]
    return (iodc_f64){IODC_LIST(IODC_LANES, IODC_LEAF_VALUE, 0)};
}
