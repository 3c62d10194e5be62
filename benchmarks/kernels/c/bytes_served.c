#include <ctype.h>
#include <stdint.h>
#include <string.h>

/* The size field of a web server's log line, 0 unless the status is 2xx, or -1 if malformed:
   host - - [time] "request" status size */
int64_t bytes_served(const char *line, int64_t line_len) {
    const char *end = line + line_len;
    const char *p = memchr(line, '"', line_len);
    if (!p) return -1;
    p = memchr(p + 1, '"', end - p - 1);
    if (!p) return -1;
    p++;

    int64_t fields[2] = {0, 0};
    for (int f = 0; f < 2; f++) {
        while (p < end && *p == ' ') p++;
        if (p == end || !isdigit((unsigned char)*p)) return -1;
        while (p < end && isdigit((unsigned char)*p)) fields[f] = fields[f] * 10 + (*p++ - '0');
    }
    return fields[0] / 100 == 2 ? fields[1] : 0;
}
