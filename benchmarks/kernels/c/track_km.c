#include <math.h>
#include <stdint.h>

#define EARTH_RADIUS_KM 6371.0

static double radians(double degrees) { return degrees * M_PI / 180.0; }

static double haversine(double lat1, double lon1, double lat2, double lon2) {
    double s = sin(radians(lat2 - lat1) / 2);
    double t = sin(radians(lon2 - lon1) / 2);
    double a = s * s + cos(radians(lat1)) * cos(radians(lat2)) * t * t;
    return 2 * EARTH_RADIUS_KM * atan2(sqrt(a), sqrt(1 - a));
}

/* Length of a GPS track. */
double track_km(const double *lat, int64_t lat_len, const double *lon) {
    double total = 0;
    for (int64_t i = 1; i < lat_len; i++) total += haversine(lat[i - 1], lon[i - 1], lat[i], lon[i]);
    return total;
}
