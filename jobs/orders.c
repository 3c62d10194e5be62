/* Prices an order, and keeps the largest totals of a group. Amounts are exact, in cents. */
#include <iodc.h>
#include <stdbool.h>

typedef struct {
    int32_t quantity;
    int64_t unit_price; /* unscaled: 19.99 is 1999, with a scale of 2 */
    int32_t unit_price_scale;
} Item;

static int64_t compute_power_of_ten(int exponent) {
    int64_t power = 1;
    while (exponent-- > 0) power *= 10;
    return power;
}

/* Returns the total in cents, rounded half up. An order without a discount pays in full. */
int64_t price_order(const Item *items, int64_t items_len, int64_t discount, bool discount_null,
                    int32_t discount_scale) {
    int64_t cents = 0, whole = compute_power_of_ten(discount_scale), amount;
    for (int64_t i = 0; i < items_len; i++) {
        if (items[i].unit_price_scale != 2) iodc_fail("unit_price must have a scale of 2");
        if (__builtin_mul_overflow(items[i].unit_price, items[i].quantity, &amount) ||
            __builtin_add_overflow(cents, amount, &cents))
            iodc_fail("the total does not fit in 64 bits");
    }
    if (discount_null) return cents;
    __int128 scaled = (__int128)cents * (whole - discount);
    return (scaled + (scaled < 0 ? -whole : whole) / 2) / whole;
}

/* Inserts `total` into `largest`, which is in descending order. */
static void insert_total(int64_t total, int64_t *largest, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        if (total > largest[i]) {
            int64_t displaced = largest[i];
            largest[i] = total, total = displaced;
        }
}

void keep_largest(int64_t total, int32_t total_scale, int64_t *largest, int64_t largest_len) {
    if (total_scale != 2) iodc_fail("total must have a scale of 2");
    insert_total(total, largest, largest_len);
}

void merge_largest(int64_t *into, const int64_t *from, int64_t n) {
    for (int64_t i = 0; i < n; i++) insert_total(from[i], into, n);
}
