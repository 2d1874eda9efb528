constant int table[4] = {3, 1, 4, 1};

kernel void look_up(global int *values, local int *scratch, int divisor) {
    scratch[0] = table[values[0] & 3];
    values[1] = scratch[0] / divisor;
}
