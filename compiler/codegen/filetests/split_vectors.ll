; run: split_vectors
define void @square(ptr %p) {
  %pair = load <2 x float>, ptr %p
  %squares = fmul <2 x float> %pair, %pair
  store <2 x float> %squares, ptr %p
  ret void
}

; becomes

define void @square(ptr %p) {
  %pair = load <2 x float>, ptr %p, align 8
  %pair.i0 = extractelement <2 x float> %pair, i64 0
  %squares.i0 = fmul float %pair.i0, %pair.i0
  %pair.i1 = extractelement <2 x float> %pair, i64 1
  %squares.i1 = fmul float %pair.i1, %pair.i1
  %squares.upto0 = insertelement <2 x float> poison, float %squares.i0, i64 0
  %squares = insertelement <2 x float> %squares.upto0, float %squares.i1, i64 1
  store <2 x float> %squares, ptr %p, align 8
  ret void
}
