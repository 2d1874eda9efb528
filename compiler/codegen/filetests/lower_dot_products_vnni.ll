; run: lower_dot_products
; target: x86-64-v3
; features: +avxvnni
; The instruction takes unsigned bytes and then signed ones, so the other mixes need a correction.
define void @products(<8 x i32> %a, <8 x i32> %b, ptr %out) {
  %us = call <8 x i32> @__ferricl_dot_us(<8 x i32> %a, <8 x i32> %b)
  store volatile <8 x i32> %us, ptr %out
  %uu = call <8 x i32> @__ferricl_dot_uu(<8 x i32> %a, <8 x i32> %b)
  store volatile <8 x i32> %uu, ptr %out
  %ss = call <8 x i32> @__ferricl_dot_ss(<8 x i32> %a, <8 x i32> %b)
  store volatile <8 x i32> %ss, ptr %out
  ret void
}

declare <8 x i32> @__ferricl_dot_us(<8 x i32>, <8 x i32>)
declare <8 x i32> @__ferricl_dot_uu(<8 x i32>, <8 x i32>)
declare <8 x i32> @__ferricl_dot_ss(<8 x i32>, <8 x i32>)

; becomes

define void @products(<8 x i32> %a, <8 x i32> %b, ptr %out) {
  %1 = bitcast <8 x i32> %a to <32 x i8>
  %2 = bitcast <8 x i32> %b to <32 x i8>
  %3 = call <8 x i32> @llvm.x86.avx512.vpdpbusd.256(<8 x i32> zeroinitializer, <32 x i8> %1, <32 x i8> %2)
  store volatile <8 x i32> %3, ptr %out, align 32
  %4 = bitcast <8 x i32> %a to <32 x i8>
  %5 = bitcast <8 x i32> %b to <32 x i8>
  %6 = xor <32 x i8> %5, splat (i8 -128)
  %7 = call <8 x i32> @llvm.x86.avx512.vpdpbusd.256(<8 x i32> zeroinitializer, <32 x i8> %4, <32 x i8> %6)
  %8 = call <8 x i32> @llvm.x86.avx512.vpdpbusd.256(<8 x i32> zeroinitializer, <32 x i8> %4, <32 x i8> splat (i8 -128))
  %9 = sub <8 x i32> %7, %8
  store volatile <8 x i32> %9, ptr %out, align 32
  %10 = bitcast <8 x i32> %a to <32 x i8>
  %11 = bitcast <8 x i32> %b to <32 x i8>
  %12 = xor <32 x i8> %10, splat (i8 -128)
  %13 = call <8 x i32> @llvm.x86.avx512.vpdpbusd.256(<8 x i32> zeroinitializer, <32 x i8> %12, <32 x i8> %11)
  %14 = call <8 x i32> @llvm.x86.avx512.vpdpbusd.256(<8 x i32> zeroinitializer, <32 x i8> splat (i8 -128), <32 x i8> %11)
  %15 = sub <8 x i32> %13, %14
  store volatile <8 x i32> %15, ptr %out, align 32
  ret void
}
