// Preloaded into a Redis to move its wall clock, by the seconds in the file $CLOCK_OFFSET.
// libfaketime cannot do this: it crashes beside the jemalloc that Redis is linked with.

#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <time.h>

static const volatile int64_t *offset;

__attribute__((constructor)) static void map_offset(void) {
  int file = open(getenv("CLOCK_OFFSET"), O_RDONLY);
  offset = mmap(NULL, sizeof *offset, PROT_READ, MAP_SHARED, file, 0);
}

int gettimeofday(struct timeval *restrict time, void *restrict zone) {
  (void)zone;
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  time->tv_sec = now.tv_sec + (offset ? *offset : 0);
  time->tv_usec = now.tv_nsec / 1000;
  return 0;
}
