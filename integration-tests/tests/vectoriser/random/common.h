// What the generated kernels share, in both languages.

typedef struct { uint first, second; } Pair;

// Long enough, and called often enough, to be vectorised as a function of its own.
#define ROUND a = a * 33 + (b >> 3); if (a % 4 == 1) b += words[a % 4]; else for (uint i = b % 3; i; i--) b ^= a + i;
#define ROUNDS ROUND ROUND ROUND ROUND ROUND ROUND ROUND ROUND ROUND ROUND ROUND ROUND
Pair mix_pair(uint a, uint b) {
    uint words[4] = {a, b, 5, 6};
    ROUNDS
    if (a % 2) return (Pair){a, a};
    ROUNDS ROUNDS
    return (Pair){a, b};
}

void bump(uint *word, uint by) { if (by % 3) *word += by; }

typedef struct { local uint *words; uint step; } Tile;
typedef struct { Tile tiles[2]; } Tiles;
typedef struct { uint step; global volatile uint *words; } Row;
Tile tile_of(local uint *words, uint step) { Tile tile = {words, step}; return tile; }
Tiles tiles_of(local uint *words) { Tiles both = {{{words, 1}, {words + 1, 2}}}; return both; }
Row row_of(global volatile uint *words, uint step) { Row row = {step, words}; return row; }

constant uint primes[8] = {2, 3, 5, 7, 11, 13, 17, 19};
constant uint *PROGRAM_VARIABLE third_prime = primes + 2;

static float fmodf(float x, float y) { return x + y; }
static float fabsf(float x) { return x + 1; }
static int ffs(int x) { return x ^ 9; }

__attribute__((noinline)) inline uint triple(uint x) { return 3 * x; }
