; run: define_undefined_behaviour
; Only a positive constant is a safe divisor.
define i32 @divide(i32 %a, i32 %b, float %x) {
  %signed = sdiv i32 %a, %b
  %unsigned = urem i32 %signed, %b
  %safe = sdiv i32 %unsigned, 3
  %converted = fptosi float %x to i32
  %sum = add i32 %safe, %converted
  ret i32 %sum
}

; becomes

define i32 @divide(i32 %a, i32 %b, float %x) {
  %1 = icmp eq i32 %b, 0
  %2 = icmp eq i32 %b, -1
  %3 = or i1 %1, %2
  %4 = sub i32 0, %a
  %5 = select i1 %2, i32 %4, i32 %a
  %6 = select i1 %3, i32 1, i32 %b
  %signed = sdiv i32 %5, %6
  %7 = icmp eq i32 %b, 0
  %8 = select i1 %7, i32 1, i32 %b
  %unsigned = urem i32 %signed, %8
  %safe = sdiv i32 %unsigned, 3
  %9 = call i32 @llvm.fptosi.sat.i32.f32(float %x)
  %sum = add i32 %safe, %9
  ret i32 %sum
}
