// Arithmetic on the sum of two doubles, for results that need more than 53 bits on the way.

typedef struct {
    double high, low;
} Extended;

HELPER Extended exact_sum(double a, double b) {
    double high = a + b, part = high - a;
    return (Extended){high, (a - (high - part)) + (b - part)};
}

HELPER Extended exact_product(double a, double b) { return (Extended){a * b, fma(a, b, -a * b)}; }

HELPER Extended plus(Extended a, Extended b) {
    Extended sum = exact_sum(a.high, b.high);
    return (Extended){sum.high, sum.low + (a.low + b.low)};
}

HELPER Extended times(Extended a, Extended b) {
    Extended product = exact_product(a.high, b.high);
    return (Extended){product.high, fma(a.high, b.low, fma(a.low, b.high, product.low))};
}

HELPER Extended over(double a, Extended b) {
    double inverse = 1 / b.high, high = a * inverse;
    return (Extended){high, fma(-high, b.low, fma(-high, b.high, a)) * inverse};
}

// For a positive finite `x`, from ln(1 + f) = 2 atanh(f / (2 + f)).
HELPER Extended extended_log(double x) {
    int power;
    double f = split(x, M_SQRT1_2, &power) - 1;
    Extended s = over(f, exact_sum(2, f)), square = times(s, s);
    double tail = POLYNOMIAL(square.high, 0x1.999999999999ap-2, 0x1.2492492492522p-2,
                             0x1.c71c71c6ea5acp-3, 0x1.745d177ad436ap-3, 0x1.3b1395b82701ep-3,
                             0x1.1118cd67251c5p-3, 0x1.df7ba1f4809c3p-4, 0x1.e03a7acf07f85p-4);
    Extended series = exact_sum(0x1.5555555555555p-1, tail * square.high);
    series.low += 0x1.5555555555555p-55;
    Extended factor = plus((Extended){2 * s.high, 2 * s.low}, times(times(square, s), series));
    return plus(times((Extended){power, 0}, (Extended){LN2, LN2_REST}), factor);
}

// 2^power * e^x.
HELPER double extended_exp(Extended x, int power) {
    double high = limit(x.high, -1000, 1000);
    Exponent e = reduce_exponent(high);
    return scale(exp_reduced(e.r + (high == x.high ? x.low : 0)), e.power + power);
}
