/* Decision trees. A forest is a bytes constant that holds the tables of iodc_trees.h. */
#ifndef IODC_PYTHON_TREES_H
#define IODC_PYTHON_TREES_H
#include <iodc_python.h>
#include <iodc_trees.h>

/* Returns a block of doubles, with the values of tree t's leaf from index `t * stride`.
   `features` is a tuple. */
IODC_TREE_OUTLINED py_value py_find_leaves(py_context *cx, py_value forest, int64_t stride,
                                           py_value features) {
    int64_t count = py_get_size(features);
    double reals[count + 8];
    for (int64_t i = 0; i < count; i++) {
        py_value feature = features.items[i];
        if (py_is_any(feature, PY_BIT(PY_FLOAT) | PY_BIT(PY_NP_FLOAT64))) reals[i] = feature.real;
        else if (py_is_any(feature, PY_BIT(PY_INT) | PY_BIT(PY_BOOL))) reals[i] = feature.integer;
        else py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    }
    __builtin_memset(reals + count, 0, 8 * sizeof(double));
    const char *tables = (const char *)forest.bytes;
    int64_t tree_count = IODC_FOREST(tables)->tree_count_;
    unsigned *leaves = py_allocate_array(cx, tree_count, sizeof(unsigned));
    double *values = py_allocate_array(cx, tree_count * stride, sizeof(double));
    iodc_find_leaves(tables, reals, leaves);
    const iodc_tree_entry *tree = IODC_FOREST_TABLE(iodc_tree_entry, tables, trees_);
    for (const iodc_tree_entry *end = tree + tree_count; tree < end; tree++)
        for (unsigned i = 0, index = tree->index_; i < tree->value_count_; i++)
            values[index * stride + i] = iodc_get_leaf_value(tables, leaves[index] + i);
    return py_make_object(PY_BYTES, values, tree_count * stride * sizeof(double));
}
#endif
