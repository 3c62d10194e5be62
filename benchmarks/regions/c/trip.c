/* Prices a trip by the zone in which it was hailed, and by its length. */
#include <stdint.h>

int32_t zone(double lon, double lat, const double *xs, const double *ys, const int32_t *starts,
             int32_t polygons);
double track_km(const double *lat, int64_t lat_len, const double *lon);

int32_t trip(double hail_lon, double hail_lat, const double *lat, int64_t lat_len,
             const double *lon, const double *xs, const double *ys, const int32_t *starts,
             int32_t polygons, double *km) {
    *km = track_km(lat, lat_len, lon);
    return zone(hail_lon, hail_lat, xs, ys, starts, polygons);
}
