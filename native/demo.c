#include <math.h>
#include <stdint.h>

/* Lets go of an iron pendulum at (x, y), above some magnets, and returns the magnet that catches
   it. The swing is chaotic: one bit rounded otherwise, and it may end somewhere else. */
int32_t pendulum(float x, float y, const float *magnets, int64_t magnets_len, int32_t steps,
                 float *heat) {
    const float dt = 0.02f, friction = 0.2f, gravity = 0.5f, height = 0.25f;
    float vx = 0, vy = 0, lost = 0;
    for (int32_t step = 0; step < steps; step++) {
        float ax = -gravity * x - friction * vx, ay = -gravity * y - friction * vy;
        for (int64_t m = 0; m < magnets_len; m += 2) {
            float dx = magnets[m] - x, dy = magnets[m + 1] - y;
            float square = dx * dx + dy * dy + height * height;
            float pull = 1 / (square * sqrtf(square));
            ax += pull * dx;
            ay += pull * dy;
        }
        vx += dt * ax;
        vy += dt * ay;
        x += dt * vx;
        y += dt * vy;
        lost += dt * friction * (vx * vx + vy * vy);
    }
    *heat = lost;

    int32_t nearest = 0;
    float least = INFINITY;
    for (int64_t m = 0; m < magnets_len; m += 2) {
        float dx = magnets[m] - x, dy = magnets[m + 1] - y;
        if (dx * dx + dy * dy < least) {
            least = dx * dx + dy * dy;
            nearest = (int32_t)(m / 2);
        }
    }
    return nearest;
}
