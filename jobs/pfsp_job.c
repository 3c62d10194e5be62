#include <iodc.h>

#include "pfsp.c"

/* Crosses an order with one of the mates, and returns the child's makespan. The child starts with
   the mate's jobs, up to that mate's cut, and has the others as they come in the order. */
int32_t pfsp_child(int64_t id, const int32_t *order, int64_t order_len, const int32_t *mates,
                   const int32_t *cuts, int64_t cuts_len, const int32_t *times, int64_t times_len,
                   int64_t machines, int32_t *child) {
    if (order_len > MAX_JOBS || machines > MAX_MACHINES) iodc_fail("the shop is too large");
    if (order_len * machines != times_len) iodc_fail("the order does not list each job once");
    int32_t wanted[MAX_JOBS];
    for (int j = 0; j < order_len; j++) wanted[j] = 0;
    for (int i = 0; i < order_len; i++) {
        if (order[i] < 0 || order[i] >= order_len || wanted[order[i]])
            iodc_fail("the order does not list each job once");
        wanted[order[i]] = 1;
    }

    int64_t mate = (uint64_t)id % cuts_len;
    int length = cuts[mate];
    for (int i = 0; i < length; i++) {
        child[i] = mates[mate * order_len + i];
        wanted[child[i]] = 0;
    }
    for (int i = 0; i < order_len; i++)
        if (wanted[order[i]]) child[length++] = order[i];
    return neh(child, order_len, times, machines);
}
