// Loaded with LD_PRELOAD, this makes each of a server's syncs take 2 ms longer.
// strace can inject such a delay, but it also slows every call of a thread that never syncs.

#include <sys/syscall.h>
#include <unistd.h>

static int slowly(long call, int file) {
    usleep(2000);
    return (int)syscall(call, file);
}

int fsync(int file) { return slowly(SYS_fsync, file); }

int fdatasync(int file) { return slowly(SYS_fdatasync, file); }
