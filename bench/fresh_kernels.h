/* Kernels that nothing has been tuned against, for clbench.c. They show how far its other results carry. To tune
 * against one, move it to more_kernels.h and write another here. */

/* Each key counts those of its group that go before it. */
static void fresh_rank_sort(size_t count) {
    uint32_t *keys = random_bytes(count * sizeof *keys);
    cl_kernel kernel = kernel_from(SOURCE(
        kernel void run(global const uint *keys, global uint *out) {
            local uint held[256];
            uint lane = get_local_id(0), key = keys[get_global_id(0)], rank = 0;
            held[lane] = key;
            barrier(CLK_LOCAL_MEM_FENCE);
            for (uint other = 0; other < get_local_size(0); other++)
                rank += held[other] < key || (held[other] == key && other < lane);
            out[get_group_id(0) * 256 + rank] = key;
        }));
    bind_input(kernel, 0, keys, count * sizeof *keys);
    cl_mem out = bind_output(kernel, 1, count * sizeof *keys);
    time_line(kernel, count);

    uint32_t *got = contents(out, count * sizeof *got);
    for (size_t first = 0; first < count; first += 256) qsort(keys + first, 256, sizeof *keys, compare_words);
    for (size_t i = 0; i < count; i++) expect_equal(i, got[i], keys[i]);
}

/* A sparse matrix of two by two blocks. An item takes one row of blocks. */
static void fresh_block_sparse(size_t rows) {
    uint32_t *columns, *starts = random_rows(rows, &columns);
    float *blocks = random_floats(4 * starts[rows], -1, 1), *x = random_floats(2 * rows, -1, 1);
    cl_kernel kernel = kernel_from(SOURCE(
        kernel void run(global const uint *starts, global const uint *columns, global const float4 *blocks,
                        global const float2 *x, global float2 *out) {
            size_t row = get_global_id(0);
            float2 sum = 0;
            for (uint k = starts[row]; k < starts[row + 1]; k++)
                sum += (float2)(dot(blocks[k].lo, x[columns[k]]), dot(blocks[k].hi, x[columns[k]]));
            out[row] = sum;
        }));
    bind_input(kernel, 0, starts, (rows + 1) * sizeof *starts);
    bind_input(kernel, 1, columns, starts[rows] * sizeof *columns);
    bind_input(kernel, 2, blocks, 4 * starts[rows] * sizeof *blocks);
    bind_input(kernel, 3, x, 2 * rows * sizeof *x);
    cl_mem out = bind_output(kernel, 4, 2 * rows * sizeof *x);
    time_line(kernel, rows);

    float *got = contents(out, 2 * rows * sizeof *got);
    for (size_t i = 0; i < 2 * rows; i++) {
        double want = 0;
        for (size_t k = starts[i / 2]; k < starts[i / 2 + 1]; k++)
            for (size_t j = 0; j < 2; j++) want += (double)blocks[4 * k + 2 * (i % 2) + j] * x[2 * columns[k] + j];
        expect_near(i, got[i], want, 1e-4);
    }
}

/* A step of the wave equation, of fourth order, between edges that reflect. */
static void fresh_wave_step(size_t side) {
    float *now = random_floats(side * side, -1, 1), *before = random_floats(side * side, -1, 1);
    cl_kernel kernel = kernel_from(SOURCE(
        int reflect(int i, int n) { return i < 0 ? -i : i >= n ? 2 * n - 2 - i : i; }
        kernel void run(global const float *now, global const float *before, global float *out) {
            int x = get_global_id(0), y = get_global_id(1), n = get_global_size(0);
            const float weights[5] = {-1, 16, -30, 16, -1};
            float sum = 0;
            for (int d = -2; d <= 2; d++)
                sum += weights[d + 2] * (now[y * n + reflect(x + d, n)] + now[reflect(y + d, n) * n + x]);
            out[y * n + x] = 2 * now[y * n + x] - before[y * n + x] + 0.01f * sum;
        }));
    bind_input(kernel, 0, now, side * side * sizeof *now);
    bind_input(kernel, 1, before, side * side * sizeof *now);
    cl_mem out = bind_output(kernel, 2, side * side * sizeof *now);
    time_square(kernel, side);

    float *got = contents(out, side * side * sizeof *got);
    for (long at = 0, n = side; at < n * n; at += 3) {
        double sum = 0;
        for (long d = -2; d <= 2; d++) {
            long x = n - 1 - labs(n - 1 - labs(at % n + d)), y = n - 1 - labs(n - 1 - labs(at / n + d));
            sum += (d ? labs(d) == 1 ? 16 : -1 : -30) * ((double)now[at - at % n + x] + now[y * n + at % n]);
        }
        expect_near(at, got[at], 2.0 * now[at] - before[at] + 0.01 * sum, 1e-5);
    }
}

/* The butterflies of an FFT without its twiddles: each group transforms 512 points in local memory. */
static void fresh_walsh_transform(size_t count) {
    float *in = random_floats(count, -1, 1);
    cl_kernel kernel = kernel_from(SOURCE(
        kernel void run(global const float *in, global float *out) {
            local float held[512];
            uint lane = get_local_id(0), first = get_group_id(0) * 512;
            for (uint i = lane; i < 512; i += 256) held[i] = in[first + i];
            for (uint step = 1; step < 512; step *= 2) {
                barrier(CLK_LOCAL_MEM_FENCE);
                uint at = lane / step * 2 * step + lane % step;
                float a = held[at], b = held[at + step];
                held[at] = a + b;
                held[at + step] = a - b;
            }
            barrier(CLK_LOCAL_MEM_FENCE);
            for (uint i = lane; i < 512; i += 256) out[first + i] = held[i];
        }));
    bind_input(kernel, 0, in, count * sizeof *in);
    cl_mem out = bind_output(kernel, 1, count * sizeof *in);
    time_line(kernel, count / 2);

    float *got = contents(out, count * sizeof *got);
    for (size_t at = 0; at < count; at += 101) {
        double want = 0;
        for (size_t i = 0; i < 512; i++) want += (__builtin_parity(i & at) ? -1 : 1) * in[at - at % 512 + i];
        expect_near(at, got[at], want, 1e-4);
    }
}

/* Each page gathers the shares of those that link to it. */
static void fresh_page_rank(size_t count) {
    uint32_t *sources, *starts = random_rows(count, &sources), *degrees = zeroed(count * sizeof *degrees);
    float *ranks = random_floats(count, 0, 1);
    for (size_t k = 0; k < starts[count]; k++) degrees[sources[k]]++;
    cl_kernel kernel = kernel_from(SOURCE(
        kernel void run(global const uint *starts, global const uint *sources, global const uint *degrees,
                        global const float *ranks, global float *out) {
            uint page = get_global_id(0);
            float sum = 0;
            for (uint k = starts[page], end = starts[page + 1]; k < end; k++) sum += ranks[sources[k]] / degrees[sources[k]];
            out[page] = 0.15f + 0.85f * sum;
        }));
    bind_input(kernel, 0, starts, (count + 1) * sizeof *starts);
    bind_input(kernel, 1, sources, starts[count] * sizeof *sources);
    bind_input(kernel, 2, degrees, count * sizeof *degrees);
    bind_input(kernel, 3, ranks, count * sizeof *ranks);
    cl_mem out = bind_output(kernel, 4, count * sizeof *ranks);
    time_line(kernel, count);

    float *got = contents(out, count * sizeof *got);
    for (size_t page = 0; page < count; page++) {
        double sum = 0;
        for (size_t k = starts[page]; k < starts[page + 1]; k++) sum += (double)ranks[sources[k]] / degrees[sources[k]];
        expect_near(page, got[page], 0.15 + 0.85 * sum, 1e-5);
    }
}

/* How many neighbours each vertex shares with the next, by merging their sorted lists. */
static void fresh_common_neighbours(size_t count) {
    uint32_t *edges, *starts = random_rows(count + 1, &edges);
    for (size_t i = 0; i <= count; i++)
        for (uint32_t k = starts[i], to = 0; k < starts[i + 1]; k++) edges[k] = to += 1 + (random_word() >> 8) % 7;
    cl_kernel kernel = kernel_from(SOURCE(
        kernel void run(global const uint *starts, global const uint *edges, global uint *out) {
            uint vertex = get_global_id(0), i = starts[vertex], middle = starts[vertex + 1], j = middle, shared = 0;
            while (i < middle && j < starts[vertex + 2]) {
                uint left = edges[i], right = edges[j];
                if (left == right) shared++;
                if (left <= right) i++;
                if (right <= left) j++;
            }
            out[vertex] = shared;
        }));
    bind_input(kernel, 0, starts, (count + 2) * sizeof *starts);
    bind_input(kernel, 1, edges, starts[count + 1] * sizeof *edges);
    cl_mem out = bind_output(kernel, 2, count * sizeof *edges);
    time_line(kernel, count);

    uint32_t *got = contents(out, count * sizeof *got);
    for (size_t vertex = 0; vertex < count; vertex++) {
        uint32_t want = 0;
        for (size_t i = starts[vertex]; i < starts[vertex + 1]; i++)
            for (size_t j = starts[vertex + 1]; j < starts[vertex + 2]; j++) want += edges[i] == edges[j];
        expect_equal(vertex, got[vertex], want);
    }
}

/* A frame whose two colour planes are interleaved, at half its resolution. */
static void fresh_yuv_to_rgb(size_t side) {
    uint8_t *frame = random_bytes(side * side * 3 / 2);
    cl_kernel kernel = kernel_from(SOURCE(
        kernel void run(global const uchar *frame, global uchar4 *out) {
            int x = get_global_id(0), y = get_global_id(1), n = get_global_size(0), colour = (n + y / 2) * n + (x & ~1);
            int light = 298 * (frame[y * n + x] - 16) + 128, u = frame[colour] - 128, v = frame[colour + 1] - 128;
            int4 sums = (int4)(light + 409 * v, light - 100 * u - 208 * v, light + 516 * u, 255 << 8);
            out[y * n + x] = convert_uchar4_sat(sums >> 8);
        }));
    bind_input(kernel, 0, frame, side * side * 3 / 2);
    cl_mem out = bind_output(kernel, 1, 4 * side * side);
    time_square(kernel, side);

    uint8_t *got = contents(out, 4 * side * side);
    for (size_t at = 0; at < side * side; at += 3) {
        const uint8_t *colour = frame + (side + at / side / 2) * side + at % side / 2 * 2;
        int light = 298 * (frame[at] - 16) + 128, u = colour[0] - 128, v = colour[1] - 128;
        int sums[] = {light + 409 * v, light - 100 * u - 208 * v, light + 516 * u, 255 << 8};
        for (size_t i = 0; i < 4; i++) expect_equal(at, got[4 * at + i], fmin(fmax(sums[i], 0) / 256, 255));
    }
}

/* The checksum of each block of 500 bytes. */
static void fresh_adler32(size_t count) {
    uint32_t length = 500;
    uint8_t *bytes = random_bytes(count * length);
    cl_kernel kernel = kernel_from(SOURCE(
        kernel void run(global const uchar *bytes, global uint *out, uint length) {
            uint low = 1, high = 0;
            for (global const uchar *at = bytes + get_global_id(0) * length, *end = at + length; at < end; at++) {
                low += *at;
                high += low;
            }
            out[get_global_id(0)] = high % 65521 << 16 | low % 65521;
        }));
    bind_input(kernel, 0, bytes, count * length);
    cl_mem out = bind_output(kernel, 1, count * sizeof length);
    SET_ARG(kernel, 2, length);
    time_line(kernel, count);

    uint32_t *got = contents(out, count * sizeof *got);
    for (size_t block = 0; block < count; block++) {
        uint32_t low = 1, high = 0;
        for (size_t i = 0; i < length; i++) high += low += bytes[block * length + i];
        expect_equal(block, got[block], high % 65521 << 16 | low % 65521);
    }
}

/* Each item solves 64 equations by elimination, in doubles. The systems are interleaved. */
static void fresh_tridiagonal_double(size_t count) {
    enum { SIZE = 64 };
    float *diagonal = random_floats(SIZE * count, 3, 5), *right = random_floats(SIZE * count, -1, 1);
    cl_kernel kernel = kernel_from(SOURCE(
        kernel void run(global const float *diagonal, global const float *right, global double *out) {
            int system = get_global_id(0), count = get_global_size(0);
            double factors[64], sums[64], factor = 0, sum = 0;
            for (int i = 0; i < 64; i++) {
                factors[i] = factor = 1 / (diagonal[i * count + system] - factor);
                sums[i] = sum = (right[i * count + system] - sum) * factor;
            }
            sum = 0;
            for (int i = 63; i >= 0; i--) out[i * count + system] = sum = sums[i] - factors[i] * sum;
        }));
    bind_input(kernel, 0, diagonal, SIZE * count * sizeof *right);
    bind_input(kernel, 1, right, SIZE * count * sizeof *right);
    cl_mem out = bind_output(kernel, 2, SIZE * count * sizeof(double));
    time_line(kernel, count);

    double *got = contents(out, SIZE * count * sizeof *got);
    for (size_t at = 0; at < SIZE * count; at++) {
        double beside = (at < count ? 0 : got[at - count]) + (at + count < SIZE * count ? got[at + count] : 0);
        expect_near(at, diagonal[at] * got[at] + beside, right[at], 1e-12);
    }
}

/* The pull of six springs on each point of a mesh. */
static void fresh_spring_forces(size_t count) {
    float *points = random_floats(3 * count, -1, 1);
    uint32_t *ends = zeroed(6 * count * sizeof *ends);
    for (size_t i = 0; i < 6 * count; i++) ends[i] = (i / 6 + 1 + (random_word() >> 8) % 500) % count;
    cl_kernel kernel = kernel_from(SOURCE(
        kernel void run(global const float *points, global const uint *ends, global float *out) {
            size_t point = get_global_id(0);
            float3 force = 0;
            for (int spring = 0; spring < 6; spring++) {
                float3 span = vload3(ends[6 * point + spring], points) - vload3(point, points);
                force += span * (1 - 0.5f / length(span));
            }
            vstore3(force, point, out);
        }));
    bind_input(kernel, 0, points, 3 * count * sizeof *points);
    bind_input(kernel, 1, ends, 6 * count * sizeof *ends);
    cl_mem out = bind_output(kernel, 2, 3 * count * sizeof *points);
    time_line(kernel, count);

    float *got = contents(out, 3 * count * sizeof *got);
    for (size_t at = 0; at < 3 * count; at++) {
        double want = 0;
        for (size_t spring = at / 3 * 6; spring < at / 3 * 6 + 6; spring++) {
            const float *from = points + at / 3 * 3, *to = points + 3 * ends[spring];
            double length = hypot(hypot(to[0] - from[0], to[1] - from[1]), to[2] - from[2]);
            want += (to[at % 3] - from[at % 3]) * (1 - 0.5 / length);
        }
        expect_near(at, got[at], want, 1e-4);
    }
}
