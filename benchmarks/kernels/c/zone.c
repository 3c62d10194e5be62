#include <stdbool.h>
#include <stdint.h>

/* Ray casting: a point is inside if a ray from it crosses an odd number of edges. */
static bool inside(double x, double y, const double *xs, const double *ys, int n) {
    bool odd = false;
    for (int i = 0, j = n - 1; i < n; j = i++) {
        if ((ys[i] > y) != (ys[j] > y) &&
            x < (xs[j] - xs[i]) * (y - ys[i]) / (ys[j] - ys[i]) + xs[i])
            odd = !odd;
    }
    return odd;
}

/* Returns the first polygon that contains the point, or -1.
   Polygon p's vertices begin at starts[p]. */
int32_t zone(double lon, double lat, const double *xs, const double *ys, const int32_t *starts,
             int32_t polygons) {
    for (int32_t p = 0; p < polygons; p++) {
        if (inside(lon, lat, xs + starts[p], ys + starts[p], starts[p + 1] - starts[p])) return p;
    }
    return -1;
}
