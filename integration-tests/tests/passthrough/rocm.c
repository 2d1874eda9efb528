// Linked against a driver, this makes it need what AMD's does as it starts. Each macro is a path.

#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/sysinfo.h>

// In a library of another prefix.
int drm_version(void);

static void require(int holds, const char *what) {
    if (holds) return;
    perror(what);
    exit(1);
}

static void *run(void *argument) { return argument; }

__attribute__((constructor)) static void start(void) {
    require(drm_version() == 2, "libdrm");
    require(dlopen("libstand_in_compiler.so", RTLD_NOW) != NULL, "the compiler");
    require(fopen(BITCODE, "r") != NULL, BITCODE);
    require(fopen(GPU_IDS, "r") != NULL, GPU_IDS);

    // The C library then sets the new thread's affinity by its id.
    cpu_set_t cores;
    CPU_ZERO(&cores);
    for (int i = 0; i < get_nprocs_conf(); i++) CPU_SET(i, &cores);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setaffinity_np(&attributes, sizeof cores, &cores);
    pthread_t thread;
    require(pthread_create(&thread, &attributes, run, NULL) == 0, "pthread_create");
    require(pthread_join(thread, NULL) == 0, "pthread_join");
}
