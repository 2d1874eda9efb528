/* Kernels of other kinds, for clbench.c. */

static int compare_words(const void *left, const void *right) {
    uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;
    return (a > b) - (a < b);
}

/* Each group sorts 512 keys in local memory. */
static void more_bitonic_sort(size_t count) {
    uint32_t *keys = random_bytes(count * sizeof *keys);
    cl_kernel kernel = kernel_from(SOURCE(
        kernel void run(global const uint *keys, global uint *out) {
            local uint held[512];
            uint lane = get_local_id(0), first = get_group_id(0) * 512;
            held[lane] = keys[first + lane];
            held[lane + 256] = keys[first + lane + 256];
            for (uint size = 2; size <= 512; size *= 2)
                for (uint stride = size / 2; stride > 0; stride /= 2) {
                    barrier(CLK_LOCAL_MEM_FENCE);
                    uint at = 2 * lane - (lane & (stride - 1)), a = held[at], b = held[at + stride];
                    if ((a > b) == ((at & size) == 0)) {
                        held[at] = b;
                        held[at + stride] = a;
                    }
                }
            barrier(CLK_LOCAL_MEM_FENCE);
            out[first + lane] = held[lane];
            out[first + lane + 256] = held[lane + 256];
        }));
    bind_input(kernel, 0, keys, count * sizeof *keys);
    cl_mem out = bind_output(kernel, 1, count * sizeof *keys);
    time_line(kernel, count / 2);

    uint32_t *got = contents(out, count * sizeof *got);
    for (size_t first = 0; first < count; first += 512) qsort(keys + first, 512, sizeof *keys, compare_words);
    for (size_t i = 0; i < count; i++) expect_equal(i, got[i], keys[i]);
}

/* Rows of 0 to 31 entries, as offsets, and for each entry a column near its row. */
static uint32_t *random_rows(size_t rows, uint32_t **columns) {
    uint32_t *starts = zeroed((rows + 1) * sizeof *starts);
    *columns = zeroed(rows * 32 * sizeof **columns);
    for (size_t row = 0; row < rows; row++) {
        starts[row + 1] = starts[row] + random_word() % 32;
        for (uint32_t k = starts[row]; k < starts[row + 1]; k++) (*columns)[k] = (row + random_word() % 4096) % rows;
    }
    return starts;
}

static void more_sparse_product(size_t rows) {
    uint32_t *columns, *starts = random_rows(rows, &columns);
    float *values = random_floats(starts[rows], -1, 1), *x = random_floats(rows, -1, 1);
    cl_kernel kernel = kernel_from(SOURCE(
        kernel void run(global const uint *starts, global const uint *columns, global const float *values,
                        global const float *x, global float *out) {
            size_t row = get_global_id(0);
            float sum = 0;
            for (uint k = starts[row]; k < starts[row + 1]; k++) sum += values[k] * x[columns[k]];
            out[row] = sum;
        }));
    bind_input(kernel, 0, starts, (rows + 1) * sizeof *starts);
    bind_input(kernel, 1, columns, starts[rows] * sizeof *columns);
    bind_input(kernel, 2, values, starts[rows] * sizeof *values);
    bind_input(kernel, 3, x, rows * sizeof *x);
    cl_mem out = bind_output(kernel, 4, rows * sizeof *x);
    time_line(kernel, rows);

    float *got = contents(out, rows * sizeof *got);
    for (size_t row = 0; row < rows; row++) {
        double want = 0;
        for (uint32_t k = starts[row]; k < starts[row + 1]; k++) want += (double)values[k] * x[columns[k]];
        expect_near(row, got[row], want, 1e-5);
    }
}

/* One step of a breadth-first search, in which each unreached vertex looks for a neighbour on the frontier. */
static void more_graph_step(size_t count) {
    uint32_t *edges, *starts = random_rows(count, &edges), *depths = zeroed(count * sizeof *depths);
    for (size_t i = 0; i < count; i++) depths[i] = random_word() % 16 < 3 ? random_word() % 3 + 1 : 0;
    cl_kernel kernel = kernel_from(SOURCE(
        kernel void run(global const uint *starts, global const uint *edges, global const uint *depths,
                        global uint *out) {
            uint vertex = get_global_id(0), depth = depths[vertex];
            for (uint k = starts[vertex]; depth == 0 && k < starts[vertex + 1]; k++)
                if (depths[edges[k]] == 3) depth = 4;
            out[vertex] = depth;
        }));
    bind_input(kernel, 0, starts, (count + 1) * sizeof *starts);
    bind_input(kernel, 1, edges, starts[count] * sizeof *edges);
    bind_input(kernel, 2, depths, count * sizeof *depths);
    cl_mem out = bind_output(kernel, 3, count * sizeof *depths);
    time_line(kernel, count);

    uint32_t *got = contents(out, count * sizeof *got);
    for (size_t i = 0; i < count; i++) {
        uint32_t want = depths[i];
        for (uint32_t k = starts[i]; want == 0 && k < starts[i + 1]; k++) want = depths[edges[k]] == 3 ? 4 : 0;
        expect_equal(i, got[i], want);
    }
}

static void more_stencil_3d(size_t side) {
    size_t plane = side * side, count = plane * side;
    float *in = random_floats(count, -1, 1);
    cl_kernel kernel = kernel_from(SOURCE(
        kernel void run(global const float *in, global float *out) {
            int x = get_global_id(0), y = get_global_id(1), z = get_global_id(2), n = get_global_size(0);
            int at = (z * n + y) * n + x;
            if (x == 0 || y == 0 || z == 0 || x == n - 1 || y == n - 1 || z == n - 1) return;
            out[at] = in[at - 1] + in[at + 1] + in[at - n] + in[at + n] + in[at - n * n] + in[at + n * n] - 6 * in[at];
        }));
    bind_input(kernel, 0, in, count * sizeof *in);
    cl_mem out = bind_output(kernel, 1, count * sizeof *in);
    time_range(kernel, 3, (size_t[]){side, side, side}, NULL);

    float *got = contents(out, count * sizeof *got);
    for (size_t at = 0; at < count; at++) {
        bool inside = true;
        double want = -6.0 * in[at];
        for (size_t step = 1; step < count; step *= side) inside &= (at / step + 1) % side > 1;
        for (size_t step = 1; inside && step < count; step *= side) want += (double)in[at - step] + in[at + step];
        expect_near(at, got[at], inside ? want : 0, 1e-5);
    }
}

/* Each group transforms 512 complex points, by Stockham's method. */
static void more_fft(size_t count) {
    float *in = random_floats(2 * count, -1, 1);
    cl_kernel kernel = kernel_from(SOURCE(
        kernel void run(global const float2 *in, global float2 *out) {
            local float2 held[512];
            int lane = get_local_id(0), first = get_group_id(0) * 512;
            float2 a = in[first + lane], b = in[first + lane + 256];
            for (int span = 1; span < 512; span *= 2) {
                int k = lane & (span - 1);
                float c, s = sincos(-M_PI_F * k / span, &c);
                b = (float2)(b.x * c - b.y * s, b.x * s + b.y * c);
                barrier(CLK_LOCAL_MEM_FENCE);
                held[2 * lane - k] = a + b;
                held[2 * lane - k + span] = a - b;
                barrier(CLK_LOCAL_MEM_FENCE);
                a = held[lane];
                b = held[lane + 256];
            }
            out[first + lane] = a;
            out[first + lane + 256] = b;
        }));
    bind_input(kernel, 0, in, 2 * count * sizeof *in);
    cl_mem out = bind_output(kernel, 1, 2 * count * sizeof *in);
    time_line(kernel, count / 2);

    float *got = contents(out, 2 * count * sizeof *got);
    for (size_t at = 0; at < count; at += 97) {
        double real = 0, imaginary = 0;
        for (size_t n = 0; n < 512; n++) {
            float *point = in + 2 * (at / 512 * 512 + n);
            double angle = -acos(-1) * (n * at % 512) / 256;
            real += point[0] * cos(angle) - point[1] * sin(angle);
            imaginary += point[0] * sin(angle) + point[1] * cos(angle);
        }
        expect_near(at, got[2 * at], real, 1e-3);
        expect_near(at, got[2 * at + 1], imaginary, 1e-3);
    }
}

static void more_base64(size_t count) {
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    uint8_t *in = random_bytes(3 * count);
    cl_kernel kernel = kernel_from(SOURCE(
        uchar digit(uint v) { return v < 26 ? v + 65 : v < 52 ? v + 71 : v < 62 ? v - 4 : v == 62 ? 43 : 47; }
        kernel void run(global const uchar *in, global uchar4 *out) {
            size_t i = get_global_id(0);
            uint bits = in[3 * i] << 16 | in[3 * i + 1] << 8 | in[3 * i + 2];
            out[i] = (uchar4)(digit(bits >> 18), digit(bits >> 12 & 63), digit(bits >> 6 & 63), digit(bits & 63));
        }));
    bind_input(kernel, 0, in, 3 * count);
    cl_mem out = bind_output(kernel, 1, 4 * count);
    time_line(kernel, count);

    char *got = contents(out, 4 * count);
    for (size_t i = 0; i < 4 * count; i++) {
        uint8_t *three = in + i / 4 * 3;
        expect_equal(i, got[i], digits[(three[0] << 16 | three[1] << 8 | three[2]) >> (18 - i % 4 * 6) & 63]);
    }
}

/* Each item takes the CRC-32 of its own 256 bytes. */
static void more_crc32(size_t count) {
    uint8_t *in = random_bytes(256 * count);
    uint32_t table[256];
    for (uint32_t i = 0; i < 256; i++) {
        table[i] = i;
        for (int bit = 0; bit < 8; bit++) table[i] = table[i] >> 1 ^ (table[i] & 1) * 0xedb88320u;
    }
    cl_kernel kernel = kernel_from(SOURCE(
        kernel void run(global const uchar *in, constant uint *table, global uint *out) {
            uint crc = ~0u;
            for (int k = 0; k < 256; k++) crc = crc >> 8 ^ table[(crc ^ in[get_global_id(0) * 256 + k]) & 255];
            out[get_global_id(0)] = ~crc;
        }));
    bind_input(kernel, 0, in, 256 * count);
    bind_input(kernel, 1, table, sizeof table);
    cl_mem out = bind_output(kernel, 2, count * sizeof *table);
    time_line(kernel, count);

    uint32_t *got = contents(out, count * sizeof *got);
    for (size_t i = 0; i < count; i++) {
        uint32_t crc = ~0u;
        for (size_t k = 0; k < 256; k++) crc = crc >> 8 ^ table[(crc ^ in[i * 256 + k]) & 255];
        expect_equal(i, got[i], ~crc);
    }
}

/* Kepler's equation by Newton's method, in doubles. */
static void more_kepler_double(size_t count) {
    float *anomalies = random_floats(count, 0, 3);
    cl_kernel kernel = kernel_from(SOURCE(
        kernel void run(global const float *anomalies, global double *out) {
            double mean = anomalies[get_global_id(0)], e = mean, step;
            do {
                step = (e - 0.5 * sin(e) - mean) / (1 - 0.5 * cos(e));
                e -= step;
            } while (fabs(step) > 1e-12);
            out[get_global_id(0)] = e;
        }));
    bind_input(kernel, 0, anomalies, count * sizeof *anomalies);
    cl_mem out = bind_output(kernel, 1, count * sizeof(double));
    time_line(kernel, count);

    double *got = contents(out, count * sizeof *got);
    for (size_t i = 0; i < count; i++) expect_near(i, got[i] - 0.5 * sin(got[i]), anomalies[i], 1e-11);
}

static void more_prefix_sum(size_t count) {
    uint32_t *in = random_bytes(count * sizeof *in), want = 0;
    cl_kernel kernel = kernel_from(SOURCE(
        kernel void run(global const uint *in, global uint *out) {
            local uint sums[256];
            uint lane = get_local_id(0), sum = in[get_global_id(0)];
            for (uint stride = 1; stride < 256; stride *= 2) {
                sums[lane] = sum;
                barrier(CLK_LOCAL_MEM_FENCE);
                if (lane >= stride) sum += sums[lane - stride];
                barrier(CLK_LOCAL_MEM_FENCE);
            }
            out[get_global_id(0)] = sum;
        }));
    bind_input(kernel, 0, in, count * sizeof *in);
    cl_mem out = bind_output(kernel, 1, count * sizeof *in);
    time_line(kernel, count);

    uint32_t *got = contents(out, count * sizeof *got);
    for (size_t i = 0; i < count; i++) expect_equal(i, got[i], want = in[i] + (i % 256 ? want : 0));
}

/* The squared distance from each point of 8 dimensions to the nearest of 32 centres. */
static void more_nearest_centre(size_t count) {
    float *points = random_floats(8 * count, -1, 1), *centres = random_floats(8 * 32, -1, 1);
    cl_kernel kernel = kernel_from(SOURCE(
        kernel void run(global const float *points, constant float *centres, int dimensions, global float *out) {
            float nearest = INFINITY;
            for (int centre = 0; centre < 32; centre++) {
                float distance = 0;
                for (int k = 0; k < dimensions; k++) {
                    float gap = points[get_global_id(0) * dimensions + k] - centres[centre * dimensions + k];
                    distance += gap * gap;
                }
                if (distance < nearest) nearest = distance;
            }
            out[get_global_id(0)] = nearest;
        }));
    cl_int dimensions = 8;
    bind_input(kernel, 0, points, 8 * count * sizeof *points);
    bind_input(kernel, 1, centres, 8 * 32 * sizeof *centres);
    SET_ARG(kernel, 2, dimensions);
    cl_mem out = bind_output(kernel, 3, count * sizeof *points);
    time_line(kernel, count);

    float *got = contents(out, count * sizeof *got);
    for (size_t i = 0; i < count; i++) {
        double nearest = INFINITY;
        for (size_t centre = 0; centre < 32; centre++) {
            double distance = 0;
            for (size_t k = 0; k < 8; k++) {
                double gap = points[i * 8 + k] - centres[centre * 8 + k];
                distance += gap * gap;
            }
            nearest = fmin(nearest, distance);
        }
        expect_near(i, got[i], nearest, 1e-5);
    }
}

/* Each key finds its place by a binary search of the run that it is merged with. */
static void more_merge_runs(size_t count) {
    enum { RUN = 1024 };
    uint32_t *keys = random_bytes(count * sizeof *keys);
    for (size_t first = 0; first < count; first += RUN) qsort(keys + first, RUN, sizeof *keys, compare_words);
    cl_kernel kernel = kernel_from(SOURCE(
        kernel void run(global const uint *keys, global uint *out) {
            uint i = get_global_id(0), key = keys[i], other = (i & ~1023u) ^ 1024u, low = 0, high = 1024;
            bool second = i & 1024;
            while (low < high) {
                uint middle = (low + high) / 2, found = keys[other + middle];
                if (found < key || (second && found == key)) low = middle + 1;
                else high = middle;
            }
            out[(i & ~2047u) + (i & 1023) + low] = key;
        }));
    bind_input(kernel, 0, keys, count * sizeof *keys);
    cl_mem out = bind_output(kernel, 1, count * sizeof *keys);
    time_line(kernel, count);

    uint32_t *got = contents(out, count * sizeof *got);
    for (size_t first = 0; first < count; first += 2 * RUN) qsort(keys + first, 2 * RUN, sizeof *keys, compare_words);
    for (size_t i = 0; i < count; i++) expect_equal(i, got[i], keys[i]);
}

/* A sparse matrix stored by columns of twelve slots, some of them empty. */
static void more_ellpack_product(size_t rows) {
    enum { SLOTS = 12 };
    int32_t *columns = zeroed(SLOTS * rows * sizeof *columns);
    float *values = random_floats(SLOTS * rows, -1, 1), *x = random_floats(rows, -1, 1);
    for (size_t at = 0; at < SLOTS * rows; at++)
        columns[at] = (random_word() >> 8) % 5 ? (int32_t)((at + (random_word() >> 8) % 2000) % rows) : -1;
    cl_kernel kernel = kernel_from(SOURCE(
        kernel void run(global const int *columns, global const float *values, global const float *x, global float *out) {
            int row = get_global_id(0), rows = get_global_size(0);
            float sum = 0;
            for (int at = row; at < 12 * rows; at += rows)
                if (columns[at] >= 0) sum += values[at] * x[columns[at]];
            out[row] = sum;
        }));
    bind_input(kernel, 0, columns, SLOTS * rows * sizeof *columns);
    bind_input(kernel, 1, values, SLOTS * rows * sizeof *values);
    bind_input(kernel, 2, x, rows * sizeof *x);
    cl_mem out = bind_output(kernel, 3, rows * sizeof *x);
    time_line(kernel, rows);

    float *got = contents(out, rows * sizeof *got);
    for (size_t row = 0; row < rows; row++) {
        double want = 0;
        for (size_t at = row; at < SLOTS * rows; at += rows) want += columns[at] < 0 ? 0 : values[at] * x[columns[at]];
        expect_near(row, got[row], want, 1e-4);
    }
}

/* A step of heat flow, through a tile with a border in local memory. */
static void more_tiled_heat(size_t side) {
    float *in = random_floats((side + 2) * (side + 2), 0, 100);
    cl_kernel kernel = kernel_from(SOURCE(
        kernel void run(global const float *in, global float *out) {
            local float tile[18][18];
            int x = get_local_id(0), y = get_local_id(1), side = get_global_size(0);
            in += get_group_id(1) * 16 * (side + 2) + get_group_id(0) * 16;
            for (int row = y; row < 18; row += 16)
                for (int column = x; column < 18; column += 16) tile[row][column] = in[row * (side + 2) + column];
            barrier(CLK_LOCAL_MEM_FENCE);
            float around = tile[y][x + 1] + tile[y + 2][x + 1] + tile[y + 1][x] + tile[y + 1][x + 2];
            out[get_global_id(1) * side + get_global_id(0)] = 0.2f * (around + tile[y + 1][x + 1]);
        }));
    bind_input(kernel, 0, in, (side + 2) * (side + 2) * sizeof *in);
    cl_mem out = bind_output(kernel, 1, side * side * sizeof *in);
    time_square(kernel, side);

    float *got = contents(out, side * side * sizeof *got);
    for (size_t at = 0; at < side * side; at++) {
        const float *middle = in + (at / side + 1) * (side + 2) + at % side + 1;
        expect_near(at, got[at], 0.2 * (*(middle - side - 2) + middle[side + 2] + middle[-1] + middle[1] + *middle), 1e-5);
    }
}

/* One pass of a Stockham transform, of radix 4, whose sub-transforms have 64 points. */
static void more_stockham_pass(size_t count) {
    float *in = random_floats(2 * count, -1, 1);
    cl_kernel kernel = kernel_from(SOURCE(
        float2 turn(float2 v, float angle) {
            float c, s = sincos(angle, &c);
            return (float2)(v.x * c - v.y * s, v.x * s + v.y * c);
        }
        kernel void run(global const float2 *in, global float2 *out) {
            int i = get_global_id(0), n = get_global_size(0), k = i & 63, to = 4 * (i - k) + k;
            float angle = -M_PI_F * k / 128;
            float2 a = in[i], b = turn(in[i + n], angle), c = turn(in[i + 2 * n], 2 * angle);
            float2 d = turn(in[i + 3 * n], 3 * angle), e = (float2)(b.y - d.y, d.x - b.x);
            out[to] = a + c + b + d;
            out[to + 64] = a - c + e;
            out[to + 128] = a + c - b - d;
            out[to + 192] = a - c - e;
        }));
    bind_input(kernel, 0, in, 2 * count * sizeof *in);
    cl_mem out = bind_output(kernel, 1, 2 * count * sizeof *in);
    time_line(kernel, count / 4);

    float *got = contents(out, 2 * count * sizeof *got);
    for (size_t to = 0; to < count; to += 7) {
        double real = 0, imaginary = 0;
        for (size_t term = 0; term < 4; term++) {
            const float *v = in + 2 * (to / 256 * 64 + to % 64 + term * count / 4);
            double angle = -acos(-1) * term * (to % 256) / 128;
            real += v[0] * cos(angle) - v[1] * sin(angle);
            imaginary += v[0] * sin(angle) + v[1] * cos(angle);
        }
        expect_near(to, got[2 * to], real, 1e-4);
        expect_near(to, got[2 * to + 1], imaginary, 1e-4);
    }
}

/* Each vertex of a forest follows its parents to its root. */
static void more_find_roots(size_t count) {
    uint32_t *parents = zeroed(count * sizeof *parents);
    for (size_t i = 0; i < count; i++) parents[i] = i % 4096 ? i - 1 - (random_word() >> 8) % (i % 4096) : i;
    cl_kernel kernel = kernel_from(SOURCE(
        kernel void run(global const uint *parents, global uint2 *out) {
            uint vertex = get_global_id(0), depth = 0;
            for (; parents[vertex] != vertex; depth++) vertex = parents[vertex];
            out[get_global_id(0)] = (uint2)(vertex, depth);
        }));
    bind_input(kernel, 0, parents, count * sizeof *parents);
    cl_mem out = bind_output(kernel, 1, 2 * count * sizeof *parents);
    time_line(kernel, count);

    uint32_t *got = contents(out, 2 * count * sizeof *got);
    for (size_t i = 0; i < count; i++) {
        expect_equal(i, got[2 * i], i - i % 4096);
        expect_equal(i, got[2 * i + 1], i % 4096 ? got[2 * parents[i] + 1] + 1 : 0);
    }
}

/* One step of Floyd and Warshall's shortest paths. */
static void more_shortest_paths(size_t side) {
    uint32_t *lengths = random_bytes(side * side * sizeof *lengths), via = 77;
    for (size_t at = 0; at < side * side; at++) lengths[at] >>= 12;
    cl_kernel kernel = kernel_from(SOURCE(
        kernel void run(global const uint *lengths, global uint *out, uint via) {
            uint to = get_global_id(0), from = get_global_id(1), n = get_global_size(0);
            out[from * n + to] = min(lengths[from * n + to], lengths[from * n + via] + lengths[via * n + to]);
        }));
    bind_input(kernel, 0, lengths, side * side * sizeof *lengths);
    cl_mem out = bind_output(kernel, 1, side * side * sizeof *lengths);
    SET_ARG(kernel, 2, via);
    time_square(kernel, side);

    uint32_t *got = contents(out, side * side * sizeof *got);
    for (size_t at = 0; at < side * side; at++) {
        uint32_t round = lengths[at - at % side + via] + lengths[via * side + at % side];
        expect_equal(at, got[at], round < lengths[at] ? round : lengths[at]);
    }
}

/* Marks where a word of six letters starts, in a text of four different ones. */
static void more_find_word(size_t count) {
    uint8_t *text = zeroed(count + 6), word[6] = "GATTAC";
    for (size_t i = 0; i < count + 6; i++) text[i] = "ACGT"[random_word() >> 30];
    cl_kernel kernel = kernel_from(SOURCE(
        kernel void run(global const uchar *text, constant uchar *word, global uchar *out, uint length) {
            size_t i = get_global_id(0);
            uint matched = 0;
            while (matched < length && text[i + matched] == word[matched]) matched++;
            out[i] = matched == length;
        }));
    uint32_t length = sizeof word;
    bind_input(kernel, 0, text, count + 6);
    bind_input(kernel, 1, word, sizeof word);
    cl_mem out = bind_output(kernel, 2, count);
    SET_ARG(kernel, 3, length);
    time_line(kernel, count);

    uint8_t *got = contents(out, count);
    for (size_t i = 0; i < count; i++) expect_equal(i, got[i], !memcmp(text + i, word, sizeof word));
}

/* The median of each three by three bytes. */
static void more_median_filter(size_t side) {
    uint8_t *in = random_bytes((side + 2) * (side + 2));
    cl_kernel kernel = kernel_from(SOURCE(
        kernel void run(global const uchar *in, global uchar *out) {
            int x = get_global_id(0), y = get_global_id(1), side = get_global_size(0);
            uchar v[9];
            for (int i = 0; i < 9; i++) v[i] = in[(y + i / 3) * (side + 2) + x + i % 3];
            for (int i = 0; i < 5; i++)
                for (int j = i + 1; j < 9; j++) {
                    uchar low = min(v[i], v[j]);
                    v[j] = max(v[i], v[j]);
                    v[i] = low;
                }
            out[y * side + x] = v[4];
        }));
    bind_input(kernel, 0, in, (side + 2) * (side + 2));
    cl_mem out = bind_output(kernel, 1, side * side);
    time_square(kernel, side);

    uint8_t *got = contents(out, side * side);
    for (size_t at = 0; at < side * side; at += 3) {
        uint32_t around[9];
        for (size_t i = 0; i < 9; i++) around[i] = in[(at / side + i / 3) * (side + 2) + at % side + i % 3];
        qsort(around, 9, sizeof *around, compare_words);
        expect_equal(at, got[at], around[4]);
    }
}

/* A pendulum in doubles, by the midpoint method. */
static void more_pendulum_double(size_t count) {
    float *starts = random_floats(count, -2, 2);
    cl_kernel kernel = kernel_from(SOURCE(
        kernel void run(global const float *starts, global double *out) {
            double angle = starts[get_global_id(0)], speed = 0;
            for (int step = 0; step < 40; step++) {
                double halfway = angle + 0.01 * speed;
                angle += 0.02 * (speed - 0.01 * sin(angle));
                speed -= 0.02 * sin(halfway);
            }
            out[get_global_id(0)] = angle;
        }));
    bind_input(kernel, 0, starts, count * sizeof *starts);
    cl_mem out = bind_output(kernel, 1, count * sizeof(double));
    time_line(kernel, count);

    double *got = contents(out, count * sizeof *got);
    for (size_t i = 0; i < count; i++) {
        double angle = starts[i], speed = 0;
        for (int step = 0; step < 40; step++) {
            double halfway = angle + 0.01 * speed;
            angle += 0.02 * (speed - 0.01 * sin(angle));
            speed -= 0.02 * sin(halfway);
        }
        expect_near(i, got[i], angle, 1e-12);
    }
}

/* The nearest of 64 spheres along each ray, from an array of structures. */
static void more_ray_spheres(size_t count) {
    enum { SPHERES = 64 };
    float *spheres = random_floats(4 * SPHERES, 1, 9), *rays = random_floats(4 * count, 0.1f, 1);
    cl_kernel kernel = kernel_from(SOURCE(
        kernel void run(global const float4 *spheres, global const float4 *rays, global float *out) {
            float3 ray = normalize(rays[get_global_id(0)].xyz);
            float nearest = 100;
            for (int i = 0; i < 64; i++) {
                float3 centre = spheres[i].xyz;
                float along = dot(ray, centre), inside = spheres[i].w * 0.05f - dot(centre, centre) + along * along;
                if (inside > 0) nearest = fmin(nearest, along - sqrt(inside));
            }
            out[get_global_id(0)] = nearest;
        }));
    bind_input(kernel, 0, spheres, 4 * SPHERES * sizeof *spheres);
    bind_input(kernel, 1, rays, 4 * count * sizeof *rays);
    cl_mem out = bind_output(kernel, 2, count * sizeof *rays);
    time_line(kernel, count);

    float *got = contents(out, count * sizeof *got);
    for (size_t i = 0; i < count; i++) {
        const float *ray = rays + 4 * i;
        double length = sqrt(ray[0] * ray[0] + ray[1] * ray[1] + ray[2] * ray[2]), nearest = 100;
        bool grazes = false;
        for (const float *s = spheres; s < spheres + 4 * SPHERES; s += 4) {
            double along = (ray[0] * s[0] + ray[1] * s[1] + ray[2] * s[2]) / length;
            double inside = s[3] * 0.05 - (s[0] * s[0] + s[1] * s[1] + s[2] * s[2]) + along * along;
            grazes |= fabs(inside) < 0.01;
            if (inside > 0) nearest = fmin(nearest, along - sqrt(inside));
        }
        if (!grazes) expect_near(i, got[i], nearest, 2e-3);
    }
}
