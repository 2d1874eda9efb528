/* wire: what plain TCP does on loopback, as the limit for a runtime on top of it. It prints lines as clbench does.
 *
 * A child process answers each message with one byte. A large message goes from one buffer into another.
 */
#define _DEFAULT_SOURCE
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { MIB = 1 << 20, MOST_SAMPLES = 5001 };

static const struct {
    const char *names[2];
    size_t bytes, samples;
} cases[] = {
    {{"call.launch_finish"}, 64, MOST_SAMPLES},
    {{"transfer.write_1MiB", "transfer.read_1MiB"}, MIB, 501},
    {{"transfer.write_64MiB", "transfer.read_64MiB"}, 64 * MIB, 11},
};

static char bytes[64 * MIB];

static void require(int holds, const char *what) {
    if (holds) return;
    perror(what);
    exit(2);
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static int compare(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

int main(void) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    struct sockaddr *any = (struct sockaddr *)&address;
    int listener = socket(AF_INET, SOCK_STREAM, 0), near = socket(AF_INET, SOCK_STREAM, 0);
    socklen_t length = sizeof address;
    require(!bind(listener, any, length) && !listen(listener, 1) && !getsockname(listener, any, &length), "listen");
    require(!connect(near, any, length), "connect");
    int far = accept(listener, NULL, NULL), answers = fork() == 0, own = answers ? far : near;
    close(answers ? near : far);
    require(!setsockopt(own, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)), "setsockopt");
    memset(bytes, 1, sizeof bytes);

    for (size_t index = 0; index < sizeof cases / sizeof *cases; index++) {
        static double seconds[MOST_SAMPLES];
        ssize_t size = cases[index].bytes;
        for (size_t sample = 0; sample < cases[index].samples; sample++) {
            double start = now();
            if (answers) require(recv(own, bytes, size, MSG_WAITALL) == size && send(own, bytes, 1, 0) == 1, "answer");
            else require(send(own, bytes, size, 0) == size && recv(own, bytes, 1, 0) == 1, "ask");
            seconds[sample] = now() - start;
        }
        qsort(seconds, cases[index].samples, sizeof *seconds, compare);
        double median = seconds[cases[index].samples / 2];
        for (int name = 0; name < 2 && cases[index].names[name] && !answers; name++) {
            if (size < MIB) printf("%s\t%.3f\tus\n", cases[index].names[name], median * 1e6);
            else printf("%s\t%.3f\tGB/s\n", cases[index].names[name], size / median / 1e9);
        }
    }
    return 0;
}
