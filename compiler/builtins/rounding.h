// Directed rounding, made from a result that was rounded to nearest.

typedef enum { RTE, RTZ, RTP, RTN } Rounding;

// What to add to the result's bits, given whether it lies above or below the exact value.
HELPER int correction(Rounding rounding, bool negative, bool above, bool below) {
    bool too_large = negative ? below : above, too_small = negative ? above : below;
    bool outwards = rounding == (negative ? RTN : RTP);
    return rounding == RTE ? 0 : outwards ? too_small : -too_large;
}

HELPER half to_half(float x, Rounding rounding) {
    half nearest = x;
    int step = correction(rounding, as_int(x) < 0, nearest > x, nearest < x);
    return as_half((short)(as_short(nearest) + step));
}

// By way of a float that is rounded to odd, which makes the second rounding right.
HELPER half to_half(double x, Rounding rounding) {
    float nearest = x;
    int truncated = as_int(nearest) + correction(RTZ, as_long(x) < 0, nearest > x, nearest < x);
    return to_half(as_float(truncated | (nearest != x)), rounding);
}
