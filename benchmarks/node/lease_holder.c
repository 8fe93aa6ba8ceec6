/* Opens the container's lease, says how long that took, and holds it until stdin ends. */
#include <stdio.h>
#include <time.h>
#include <verbshare.h>

static double microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

int main(void) {
    struct verbshare_lease* lease;
    const double began = microseconds();
    if (verbshare_open(NULL, &lease) != 0) {
        fprintf(stderr, "%s\n", verbshare_last_error());
        return 1;
    }
    printf("%f us to open\n", microseconds() - began);
    fflush(stdout);
    while (getchar() != EOF) {
    }
    return verbshare_close(lease) == 0 ? 0 : 1;
}
