/* An LD_PRELOAD library that reports each fsync to tests/support/power_cut.py, and waits while that
   records what the call makes durable. */

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

int fsync(int descriptor) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    char reply;
    strncpy(address.sun_path, getenv("POWER_CUT_SOCKET"), sizeof address.sun_path - 1);
    int recorder = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (connect(recorder, (struct sockaddr *)&address, sizeof address) != 0 ||
        dprintf(recorder, "/proc/%d/fd/%d\n", getpid(), descriptor) < 0 ||
        TEMP_FAILURE_RETRY(read(recorder, &reply, 1)) != 1) {
        abort();
    }
    return close(recorder);
}

int fdatasync(int descriptor) { return fsync(descriptor); }
