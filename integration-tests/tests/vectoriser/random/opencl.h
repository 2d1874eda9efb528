// What the generated kernels need when they are read as OpenCL C. host.h has the same for plain C.

#define GROUP_VARIABLE local
#define NO_SCRATCH
#define SPIN_WHILE(condition) while (condition)

#define QUAD(a, b, c, d) (uint4)(a, b, c, d)
#define ROTATED(quad) (quad).wxyz
#define SET_ODD(quad, value) (quad).odd = (value)
#define PICK(quad, index) shuffle(quad, (uint4)(index)).x
#define ADD_BYTES(word, words, index) as_uint(as_uchar4(word).wzxy + ((global const uchar4 *)(words))[index])
#define STORE_THREE(quad, index, words) vstore3((quad).xyz, index, (global uint *)(words))
#define LOAD_FOUR(index, words) vload4(index, (global const uint *)(words))

#if __OPENCL_C_VERSION__ >= 300
#define PROGRAM_VARIABLE global
#else
#define PROGRAM_VARIABLE constant
#endif

// Orders the accesses of two items whose linear ids differ only in the last bit.
#ifdef HAS_SUB_GROUPS
#define PAIR_BARRIER() sub_group_barrier(CLK_LOCAL_MEM_FENCE)
#else
#define PAIR_BARRIER() barrier(CLK_LOCAL_MEM_FENCE)
#endif
