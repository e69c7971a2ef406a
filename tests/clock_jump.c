/* Preloaded: sets the wall clock back a day while the file $JUMPED exists. */
#define _GNU_SOURCE
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t which, struct timespec *time) {
    int status = syscall(SYS_clock_gettime, which, time);
    if (which == CLOCK_REALTIME && !access(getenv("JUMPED"), F_OK)) time->tv_sec -= 86400;
    return status;
}
