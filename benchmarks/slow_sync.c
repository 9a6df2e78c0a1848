/* Preloaded, this makes each sync take 8 ms longer, as on a disk with no write cache. */
#define _GNU_SOURCE
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static int slowly(long call, int file) {
    struct timespec left = {0, 8000000};
    while (nanosleep(&left, &left)) {}
    return syscall(call, file);
}

int fsync(int file) { return slowly(SYS_fsync, file); }
int fdatasync(int file) { return slowly(SYS_fdatasync, file); }
int syncfs(int file) { return slowly(SYS_syncfs, file); }
