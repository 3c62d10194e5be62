#include <math.h>
#include <stdint.h>

/* Probability from gradient-boosted trees. A leaf's feature is -1, and its value is its score;
   any other node's value is its threshold. */
float forest(const float *x, const int32_t *roots, int64_t roots_len, const int32_t *feature,
             const float *value, const int32_t *left, const int32_t *right) {
    float margin = 0;
    for (int64_t tree = 0; tree < roots_len; tree++) {
        int32_t node = roots[tree];
        while (feature[node] >= 0) node = x[feature[node]] < value[node] ? left[node] : right[node];
        margin += value[node];
    }
    return 1.0f / (1.0f + expf(-margin));
}
