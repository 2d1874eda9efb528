// Lets the system's C compiler read the generated kernels, and runs them as OpenCL would.
//
// Groups run one after another. Where items wait for each other, each is a coroutine.

#include <stdio.h>
#include <string.h>
#include <ucontext.h>

typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned uint;
typedef unsigned long ulong;
typedef uint uint4 __attribute__((vector_size(16), aligned(4)));

#define kernel
#define global
#define local
#define constant const
#define inline static
#define GROUP_VARIABLE static
#define PROGRAM_VARIABLE
#define NO_SCRATCH , uint *scratch

struct launch {
    void (*run)(uint *in, uint *out, uint *twin, uint *seen, uint *totals, uint n, uint *scratch);
    ulong size[2], group_size[2], offset;
    uint n;
    int aliased, waits;
};

static struct item {
    ucontext_t context;
    ulong id[2];
    enum { RUNNING, AT_BARRIER, ENDED } state;
    char stack[1 << 15];
} items[MOST_GROUP_ITEMS], *running;

static const struct launch *launch;
static ulong group_id[2], group_size[2];
static ucontext_t scheduler;
static uint input[INPUT_WORDS], outputs[2][MOST_ITEMS * OUTPUT_WORDS], all_totals[TOTAL_WORDS], group_scratch[MOST_GROUP_ITEMS + 1];

#define get_local_id(axis) running->id[axis]
#define get_local_size(axis) group_size[axis]
#define get_group_id(axis) group_id[axis]
#define get_global_size(axis) launch->size[axis]
#define get_global_offset(axis) ((axis) ? 0 : launch->offset)
#define get_global_id(axis) (get_global_offset(axis) + group_id[axis] * launch->group_size[axis] + running->id[axis])

#define SPIN_WHILE(condition) while (condition) swapcontext(&running->context, &scheduler)
#define barrier(flags) (running->state = AT_BARRIER, swapcontext(&running->context, &scheduler))
#define PAIR_BARRIER() barrier(0)

#define atomic_add(word, value) __sync_fetch_and_add(word, value)
#define atomic_xchg(word, value) __sync_lock_test_and_set(word, value)
#define atomic_cmpxchg(word, expected, value) __sync_val_compare_and_swap(word, expected, value)

static uint min(uint a, uint b) { return a < b ? a : b; }
static uint max(uint a, uint b) { return a > b ? a : b; }
static uint rotate(uint a, uint b) { return a << b % 32 | a >> -b % 32; }
static uint mul_hi(uint a, uint b) { return (ulong)a * b >> 32; }
static uint add_sat(uint a, uint b) { return a + b < a ? -1 : a + b; }

#define QUAD(a, b, c, d) (uint4){a, b, c, d}
#define ROTATED(quad) QUAD(quad[3], quad[0], quad[1], quad[2])
#define SET_ODD(quad, value) quad[1] = quad[3] = (value)
#define PICK(quad, index) quad[(index) % 4]
#define ADD_BYTES(word, words, index) add_bytes(word, (words)[index])
#define STORE_THREE(quad, index, words) memcpy((uint *)(words) + 3 * (index), &quad, 12)
#define LOAD_FOUR(index, words) ((uint4 *)(words))[index]

static uint add_bytes(uint shuffled, uint other) {
    static const int from[] = {3, 2, 0, 1};
    uint sum = 0;
    for (int i = 0; i < 4; i++) sum |= ((shuffled >> 8 * from[i]) + (other >> 8 * i) & 255) << 8 * i;
    return sum;
}

static void run_item(void) {
    uint *out = outputs[0];
    launch->run(input, out, outputs[!launch->aliased], launch->aliased ? out : input, all_totals, launch->n, group_scratch);
    running->state = ENDED;
}

static void run_group(void) {
    struct item *end = items + group_size[0] * group_size[1];
    for (running = items; running < end; running++) {
        running->id[0] = (running - items) % group_size[0];
        running->id[1] = (running - items) / group_size[0];
        running->state = RUNNING;
        if (!launch->waits) {
            run_item();
            continue;
        }
        getcontext(&running->context);
        running->context.uc_stack = (stack_t){.ss_sp = running->stack, .ss_size = sizeof running->stack};
        running->context.uc_link = &scheduler;
        makecontext(&running->context, run_item, 0);
    }
    for (int left = 1; left;) {
        int spinning = left = 0;
        for (running = items; running < end; running++) {
            if (running->state == RUNNING) swapcontext(&scheduler, &running->context);
            spinning += running->state == RUNNING;
            left += running->state != ENDED;
        }
        for (running = items; running < end && !spinning; running++)
            if (running->state == AT_BARRIER) running->state = RUNNING;
    }
}

// Reads the input, and writes `out`, `twin` and `totals` as each launch leaves them.
static int run_all(const struct launch *launches, int count) {
    if (fread(input, sizeof input, 1, stdin) != 1) return 1;
    for (launch = launches; launch < launches + count; launch++) {
        size_t bytes = launch->size[0] * launch->size[1] * OUTPUT_WORDS * sizeof(uint);
        memcpy(outputs[0], input, bytes);
        memcpy(outputs[1], input, bytes);
        memset(all_totals, 0, sizeof all_totals);
        for (group_id[1] = 0; group_id[1] * launch->group_size[1] < launch->size[1]; group_id[1]++)
            for (group_id[0] = 0; group_id[0] * launch->group_size[0] < launch->size[0]; group_id[0]++) {
                for (int axis = 0; axis < 2; axis++) {
                    ulong asked = launch->group_size[axis];
                    group_size[axis] = min(asked, launch->size[axis] - group_id[axis] * asked);
                }
                run_group();
            }
        fwrite(outputs[0], bytes, 1, stdout);
        fwrite(outputs[1], bytes, 1, stdout);
        fwrite(all_totals, sizeof all_totals, 1, stdout);
    }
    return 0;
}
