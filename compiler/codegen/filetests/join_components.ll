; run: join_components
define void @square(ptr %p) {
  %p0 = getelementptr float, ptr %p, i64 0
  %x0 = load float, ptr %p0
  %y0 = fmul float %x0, %x0
  store float %y0, ptr %p0
  %p1 = getelementptr float, ptr %p, i64 1
  %x1 = load float, ptr %p1
  %y1 = fmul float %x1, %x1
  store float %y1, ptr %p1
  %p2 = getelementptr float, ptr %p, i64 2
  %x2 = load float, ptr %p2
  %y2 = fmul float %x2, %x2
  store float %y2, ptr %p2
  %p3 = getelementptr float, ptr %p, i64 3
  %x3 = load float, ptr %p3
  %y3 = fmul float %x3, %x3
  store float %y3, ptr %p3
  ret void
}

; becomes

define void @square(ptr %p) {
  %1 = load <4 x float>, ptr %p, align 4
  %2 = fmul <4 x float> %1, %1
  store <4 x float> %2, ptr %p, align 4
  ret void
}
