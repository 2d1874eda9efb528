// Directed rounding, made from a result that was rounded to nearest.

typedef enum { RTE, RTZ, RTP, RTN } Rounding;

// What to add to the result's bits, given whether it lies above or below the exact value.
HELPER int correction(Rounding rounding, bool negative, bool above, bool below) {
    bool too_large = negative ? below : above, too_small = negative ? above : below;
    bool outwards = rounding == (negative ? RTN : RTP);
    return rounding == RTE ? 0 : outwards ? too_small : -too_large;
}
