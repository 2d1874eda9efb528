; run: lower_for_hexagon
; target: hexagon
define i32 @rotate(ptr %p, i32 %amount) {
  %pair = load <2 x i32>, ptr %p
  %x = extractelement <2 x i32> %pair, i32 1
  %rotated = call i32 @llvm.fshl.i32(i32 %x, i32 %x, i32 %amount)
  ret i32 %rotated
}

; becomes

define i32 @rotate(ptr %p, i32 %amount) {
  %p.i1 = getelementptr i32, ptr %p, i32 1
  %pair.i1 = load i32, ptr %p.i1, align 4
  %1 = call i32 @llvm.hexagon.A2.andir(i32 %amount, i32 31)
  %rotated = call i32 @llvm.fshl.i32(i32 %pair.i1, i32 %pair.i1, i32 %1)
  ret i32 %rotated
}
