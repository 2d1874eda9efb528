// Each processor's calling convention: changing stacks, and calling a function whose type is known only at run time.

#include "runtime.h"

#ifdef __hexagon__

enum { INTEGER_WORDS = 6, REAL_WORDS = 0 };

__asm__(".text\n .p2align 4\n .globl enter, leave\n .hidden enter, leave\n"
        ".type enter, @function\n .type leave, @function\n"
        "enter:\n"
        "  allocframe(#48)\n"
        "  memd(r29+#0) = r17:16\n memd(r29+#8) = r19:18\n memd(r29+#16) = r21:20\n"
        "  memd(r29+#24) = r23:22\n memd(r29+#32) = r25:24\n memd(r29+#40) = r27:26\n"
        "  memw(r2+#0) = r29\n r29 = r1\n jumpr r0\n"
        "leave:\n"
        "  r29 = r0\n r30 = add(r0, #48)\n"
        "  r17:16 = memd(r29+#0)\n r19:18 = memd(r29+#8)\n r21:20 = memd(r29+#16)\n"
        "  r23:22 = memd(r29+#24)\n r25:24 = memd(r29+#32)\n r27:26 = memd(r29+#40)\n"
        "  dealloc_return\n");

#else

enum { INTEGER_WORDS = 4, REAL_WORDS = 16 };

__attribute__((naked)) void enter(void (*function)(void), void *stack_top, void **old_stack) {
    __asm__("push {r4-r12, lr}\n vpush {d8-d15}\n str sp, [r2]\n mov sp, r1\n bx r0");
}

__attribute__((naked)) void leave(void *old_stack) { __asm__("mov sp, r0\n vpop {d8-d15}\n pop {r4-r12, pc}"); }

#endif

// A structure that is passed by value, once the registers are full, becomes the arguments on the stack.
struct stacked {
    uint64_t pairs[FERRICL_MOST_ARGUMENTS];
};

struct frame {
    // The integer registers, and then the stack.
    union {
        uint32_t words[INTEGER_WORDS + 2 * FERRICL_MOST_ARGUMENTS];
        struct {
            uint32_t registers[INTEGER_WORDS];
            struct stacked stack;
        };
    };
    union {
        uint32_t real_words[16];
        double reals[8];
    };
    uint32_t next_register, next_stacked, used_reals;
};

typedef uint32_t __attribute__((may_alias)) word;

// A pair of words starts at an even place.
static uint32_t take(uint32_t *next, uint32_t words) {
    uint32_t place = (*next + words - 1) & -words;
    *next = place + words;
    return place;
}

// A float may fill a register that a double has skipped. Once a value has gone on the stack, so do all later ones of
// its kind.
static word *place_for(struct frame *frame, bool is_real, uint32_t words) {
    if (is_real && REAL_WORDS > 0) {
        for (uint32_t place = 0, mask = 2 * words - 1; place < REAL_WORDS; place += words) {
            if (!(frame->used_reals & mask << place)) {
                frame->used_reals |= mask << place;
                return &frame->real_words[place];
            }
        }
        frame->used_reals = UINT32_MAX;
    } else {
        uint32_t place = take(&frame->next_register, words);
        if (place < INTEGER_WORDS)
            return &frame->words[place];
    }
    return &frame->words[INTEGER_WORDS + take(&frame->next_stacked, words)];
}

void call_function(uint32_t function, const struct ferricl_packed_argument *argument, uint32_t local_memory) {
    struct frame frame = {0};
    for (; argument->type != 0; argument++) {
        uint32_t type = argument->type, low = argument->value[0];
        bool is_pair = type == FERRICL_LONG_LONG || type == FERRICL_DOUBLE;
        word *place = place_for(&frame, type == FERRICL_FLOAT || type == FERRICL_DOUBLE, 1 + is_pair);
        place[0] = type == FERRICL_CHAR            ? (uint32_t)(int8_t)low
                   : type == FERRICL_SHORT         ? (uint32_t)(int16_t)low
                   : type == FERRICL_LOCAL_POINTER ? local_memory + low
                                                   : low;
        if (is_pair)
            place[1] = argument->value[1];
    }
    typedef uint32_t W;
    const W *r = frame.registers;
#ifdef __hexagon__
    ((void (*)(W, W, W, W, W, W, struct stacked))function)(r[0], r[1], r[2], r[3], r[4], r[5], frame.stack);
#else
    typedef double D;
    const D *d = frame.reals;
    ((void (*)(W, W, W, W, D, D, D, D, D, D, D, D, struct stacked))function)(r[0], r[1], r[2], r[3], d[0], d[1], d[2],
                                                                             d[3], d[4], d[5], d[6], d[7], frame.stack);
#endif
}
