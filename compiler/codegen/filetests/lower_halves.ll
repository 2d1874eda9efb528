; run: lower_halves
; target: x86-64-v3
; Arithmetic is done in floats, and a double is first rounded to odd. What only moves bits stays as it is.
define <8 x half> @compute(<8 x half> %a, <8 x double> %wide) {
  %b = fptrunc <8 x double> %wide to <8 x half>
  %whole = call <8 x half> @llvm.floor(<8 x half> %a)
  %less = fcmp olt <8 x half> %whole, %b
  %negated = fneg <8 x half> %a
  %result = select <8 x i1> %less, <8 x half> %negated, <8 x half> %b
  ret <8 x half> %result
}

; becomes

define <8 x half> @compute(<8 x half> %a, <8 x double> %wide) {
  %1 = fptrunc <8 x double> %wide to <8 x float>
  %2 = fpext <8 x float> %1 to <8 x double>
  %3 = bitcast <8 x float> %1 to <8 x i32>
  %4 = fcmp one <8 x double> %wide, %2
  %5 = fcmp ogt <8 x double> %wide, %2
  %6 = icmp slt <8 x i32> %3, zeroinitializer
  %7 = icmp eq <8 x i1> %5, %6
  %8 = sext <8 x i1> %7 to <8 x i32>
  %9 = add <8 x i32> %3, %8
  %10 = or <8 x i32> %9, splat (i32 1)
  %11 = bitcast <8 x i32> %10 to <8 x float>
  %12 = select <8 x i1> %4, <8 x float> %11, <8 x float> %1
  %13 = fptrunc <8 x float> %12 to <8 x half>
  %14 = fpext <8 x half> %a to <8 x float>
  %15 = call <8 x float> @llvm.floor.v8f32(<8 x float> %14)
  %16 = fptrunc <8 x float> %15 to <8 x half>
  %17 = fpext <8 x half> %16 to <8 x float>
  %18 = fpext <8 x half> %13 to <8 x float>
  %19 = fcmp olt <8 x float> %17, %18
  %negated = fneg <8 x half> %a
  %result = select <8 x i1> %19, <8 x half> %negated, <8 x half> %13
  ret <8 x half> %result
}
