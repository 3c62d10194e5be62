/* Evaluates the decision tree tables of `codegen/trees/encoding.py`.

   A feature's rank is the number of its thresholds that are below its value. A key is that rank,
   or 0 or 65535 for a NaN or a missing value, so a node only compares two 16-bit integers.
   This may follow the user's macros, so every name either starts with iodc_ or ends with _. */
#ifndef IODC_TREES_H
#define IODC_TREES_H

typedef __UINT16_TYPE__ iodc_rank;

/* The fields after the counts are the byte offsets of tables. */
typedef struct {
    unsigned searched_count_, key_count_, tree_count_, byte_key_count_;
    unsigned search_lengths_; /* one for each 8 features */
    unsigned thresholds_;     /* by feature, ascending, and padded to its search length */
    unsigned keys_, trees_, nodes_, values_, byte_keys_, byte_nodes_;
} iodc_forest;

typedef struct {
    iodc_rank feature_, guard_, if_nan_, if_missing_; /* guard_ is 65535 if there is none */
} iodc_tree_key;

/* Trees are sorted by depth, and the last is repeated to fill a multiple of 8. */
typedef struct {
    unsigned depth_, root_, index_, first_value_, value_count_, first_byte_node_, byte_node_count_;
} iodc_tree_entry;

/* The next node is `distance_` ahead, or one more if the key exceeds `rank_`. A leaf has distance 0
   and rank 65535, so it is its own successor. */
typedef struct {
    iodc_rank key_, rank_, distance_, leaf_;
} iodc_tree_node;

#define IODC_TREE_INLINE static inline __attribute__((__always_inline__, __unused__))
#define IODC_TREE_OUTLINED static __attribute__((__noinline__, __unused__))
#define IODC_FOREST(forest) ((const iodc_forest *)(forest))
#define IODC_FOREST_TABLE(type, forest, name) ((const type *)((forest) + IODC_FOREST(forest)->name))
/* Eight independent chains of loads hide each other's latency. */
#define IODC_INTERLEAVE _Pragma("GCC unroll 8") for (int i_ = 0; i_ < 8; i_++)
/* Keeps a value in a general register: vectorized, these loops would need slow gathers. */
#define IODC_KEEP_SCALAR(x) __asm__("" : "+r"(x))

/* Finds the ranks of 8 values. The thresholds of each are `stride_` after those of the last. */
IODC_TREE_INLINE void iodc_rank_values(const double *thresholds_, unsigned long stride_,
                                       unsigned long length_, const double *values_,
                                       iodc_rank *ranks_) {
    unsigned long at_[8];
    IODC_INTERLEAVE at_[i_] = i_ * stride_;
    for (unsigned long half_; (half_ = length_ / 2); length_ -= half_) IODC_INTERLEAVE {
        unsigned long is_above_ = values_[i_] > (thresholds_ + half_)[at_[i_]];
        IODC_KEEP_SCALAR(is_above_);
        at_[i_] += is_above_ * half_;
    }
    IODC_INTERLEAVE ranks_[i_] = at_[i_] - i_ * stride_ + (values_[i_] > thresholds_[at_[i_]]);
}

/* Advances 8 nodes to their leaves. Chain i has key k at `k * key_stride_ + i * chain_stride_`. */
IODC_TREE_INLINE void iodc_descend_trees(const iodc_tree_node *nodes_, unsigned long *at_,
                                         unsigned depth_, const iodc_rank *keys_, int key_stride_,
                                         int chain_stride_) {
    for (unsigned level_ = 0; level_ < depth_; level_++) {
        if (level_ >= 10 && level_ % 2 == 0) { /* few paths of a deep tree have its full depth */
            unsigned distances_ = 0;
            IODC_INTERLEAVE distances_ |= nodes_[at_[i_]].distance_;
            if (!distances_) break;
        }
        IODC_INTERLEAVE {
            const iodc_tree_node *node_ = nodes_ + at_[i_];
            iodc_rank key_ = (keys_ + i_ * chain_stride_)[(long)node_->key_ * key_stride_];
#ifdef __x86_64__ /* compilers take three more instructions */
            __asm__("cmpw %w1, %2; adcq %3, %0"
                    : "+r"(at_[i_])
                    : "r"(key_), "m"(node_->rank_), "r"((unsigned long)node_->distance_)
                    : "cc");
#else
            at_[i_] += node_->distance_ + (key_ > node_->rank_);
            IODC_KEEP_SCALAR(at_[i_]);
#endif
        }
    }
}

/* Sets `leaves_[t]` to the index of the first value of tree t's leaf. `features_` is padded to a
   multiple of 8. */
IODC_TREE_OUTLINED void iodc_find_leaves(const char *forest_, const double *features_,
                                         unsigned *leaves_) {
    const iodc_forest counts_ = *IODC_FOREST(forest_);
    iodc_rank ranks_[counts_.searched_count_ + 8], keys_[counts_.key_count_];
    const double *thresholds_ = IODC_FOREST_TABLE(double, forest_, thresholds_);
    for (unsigned f_ = 0; f_ < counts_.searched_count_; f_ += 8) {
        unsigned length_ = IODC_FOREST_TABLE(unsigned, forest_, search_lengths_)[f_ / 8];
        iodc_rank_values(thresholds_, length_, length_, features_ + f_, ranks_ + f_);
        thresholds_ += 8 * length_;
    }
    for (unsigned k_ = 0; k_ < counts_.key_count_; k_++) {
        iodc_tree_key key_ = IODC_FOREST_TABLE(iodc_tree_key, forest_, keys_)[k_];
        double value_ = features_[key_.feature_];
        keys_[k_] = value_ == value_ ? ranks_[key_.feature_] : key_.if_nan_;
        if (key_.guard_ != 65535 && features_[key_.guard_] == 0) keys_[k_] = key_.if_missing_;
    }
    const iodc_tree_node *nodes_ = IODC_FOREST_TABLE(iodc_tree_node, forest_, nodes_);
    const iodc_tree_entry *trees_ = IODC_FOREST_TABLE(iodc_tree_entry, forest_, trees_);
    for (const iodc_tree_entry *end_ = trees_ + counts_.tree_count_; trees_ < end_; trees_ += 8) {
        unsigned long at_[8];
        IODC_INTERLEAVE at_[i_] = trees_[i_].root_;
        iodc_descend_trees(nodes_, at_, trees_[7].depth_, keys_, 1, 0);
        IODC_INTERLEAVE {
            unsigned offset_ = nodes_[at_[i_]].leaf_ * trees_[i_].value_count_;
            IODC_KEEP_SCALAR(offset_);
            leaves_[trees_[i_].index_] = trees_[i_].first_value_ + offset_;
        }
    }
}

IODC_TREE_INLINE double iodc_get_leaf_value(const char *forest_, unsigned index_) {
    return IODC_FOREST_TABLE(double, forest_, values_)[index_];
}

/* Traps if two byte ranges overlap. The rows then run on the baseline. */
IODC_TREE_INLINE void iodc_require_disjoint(const void *first_, unsigned long first_size_,
                                            const void *second_, unsigned long second_size_) {
    unsigned long distance_ = (unsigned long)first_ - (unsigned long)second_;
    if (distance_ < second_size_ || -distance_ < first_size_) __builtin_trap();
}

#endif
