; run: lower_dot_products
; target: aarch64
; features: +dotprod
; Without `usdot`, mixed signs need a correction.
define void @products(<4 x i32> %a, <4 x i32> %b, ptr %out) {
  %us = call <4 x i32> @__ferricl_dot_us(<4 x i32> %a, <4 x i32> %b)
  store volatile <4 x i32> %us, ptr %out
  %uu = call <4 x i32> @__ferricl_dot_uu(<4 x i32> %a, <4 x i32> %b)
  store volatile <4 x i32> %uu, ptr %out
  %ss = call <4 x i32> @__ferricl_dot_ss(<4 x i32> %a, <4 x i32> %b)
  store volatile <4 x i32> %ss, ptr %out
  ret void
}

declare <4 x i32> @__ferricl_dot_us(<4 x i32>, <4 x i32>)
declare <4 x i32> @__ferricl_dot_uu(<4 x i32>, <4 x i32>)
declare <4 x i32> @__ferricl_dot_ss(<4 x i32>, <4 x i32>)

; becomes

define void @products(<4 x i32> %a, <4 x i32> %b, ptr %out) {
  %1 = bitcast <4 x i32> %a to <16 x i8>
  %2 = bitcast <4 x i32> %b to <16 x i8>
  %3 = xor <16 x i8> %1, splat (i8 -128)
  %4 = call <4 x i32> @llvm.aarch64.neon.sdot.v4i32.v16i8(<4 x i32> zeroinitializer, <16 x i8> %3, <16 x i8> %2)
  %5 = call <4 x i32> @llvm.aarch64.neon.sdot.v4i32.v16i8(<4 x i32> zeroinitializer, <16 x i8> splat (i8 -128), <16 x i8> %2)
  %6 = sub <4 x i32> %4, %5
  store volatile <4 x i32> %6, ptr %out, align 16
  %7 = bitcast <4 x i32> %a to <16 x i8>
  %8 = bitcast <4 x i32> %b to <16 x i8>
  %9 = call <4 x i32> @llvm.aarch64.neon.udot.v4i32.v16i8(<4 x i32> zeroinitializer, <16 x i8> %7, <16 x i8> %8)
  store volatile <4 x i32> %9, ptr %out, align 16
  %10 = bitcast <4 x i32> %a to <16 x i8>
  %11 = bitcast <4 x i32> %b to <16 x i8>
  %12 = call <4 x i32> @llvm.aarch64.neon.sdot.v4i32.v16i8(<4 x i32> zeroinitializer, <16 x i8> %10, <16 x i8> %11)
  store volatile <4 x i32> %12, ptr %out, align 16
  ret void
}
