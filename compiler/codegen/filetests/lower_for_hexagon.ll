; run: lower_for_hexagon
; target: hexagon
define i32 @rotate(ptr %p, i32 %amount) {
  %pair = load <2 x i32>, ptr %p
  %x = extractelement <2 x i32> %pair, i32 1
  %rotated = call i32 @llvm.fshl.i32(i32 %x, i32 %x, i32 %amount)
  ret i32 %rotated
}

define float @at_most(float %x, float %high) {
  %above = fcmp ogt float %x, %high
  %result = select i1 %above, float %high, float %x
  ret float %result
}

; becomes

define i32 @rotate(ptr %p, i32 %amount) {
  %p.i1 = getelementptr i32, ptr %p, i32 1
  %pair.i1 = load i32, ptr %p.i1, align 4
  %1 = call i32 @llvm.hexagon.A2.andir(i32 %amount, i32 31)
  %rotated = call i32 @llvm.fshl.i32(i32 %pair.i1, i32 %pair.i1, i32 %1)
  ret i32 %rotated
}

define float @at_most(float %x, float %high) {
  %above = fcmp ogt float %x, %high
  %1 = bitcast float %high to i32
  %2 = bitcast float %x to i32
  %3 = select i1 %above, i32 %1, i32 %2
  %4 = bitcast i32 %3 to float
  ret float %4
}
