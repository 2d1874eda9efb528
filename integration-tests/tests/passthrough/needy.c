// Linked against a driver, this makes it need the file `FIRMWARE` and a system call, which the sandbox denies.

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

__attribute__((constructor)) static void start(void) {
    // It can do without these.
    fopen("/etc/passwd", "r");
    getsid(0);

    // This also asks about each directory on the way.
    char *firmware = realpath(FIRMWARE, NULL);
    if (!firmware || !fopen(firmware, "r") || getpgid(0) < 0) {
        fputs("no firmware\n", stderr);
        exit(1);
    }
}
