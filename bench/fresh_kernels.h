/* Kernels that nothing has been tuned against, for clbench.c. They show how far its other results carry. To tune
 * against one, move it to more_kernels.h and write another here. */

/* Each key finds its place by a binary search of the run that it is merged with. */
static void fresh_merge_runs(size_t count) {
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
static void fresh_ellpack_product(size_t rows) {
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
static void fresh_tiled_heat(size_t side) {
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
static void fresh_stockham_pass(size_t count) {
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
static void fresh_find_roots(size_t count) {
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
static void fresh_shortest_paths(size_t side) {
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
static void fresh_find_word(size_t count) {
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
static void fresh_median_filter(size_t side) {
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
static void fresh_pendulum_double(size_t count) {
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
static void fresh_ray_spheres(size_t count) {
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
