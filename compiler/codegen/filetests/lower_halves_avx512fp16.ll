; run: lower_halves
; target: x86-64-v4
; features: +avx512fp16
; This processor computes on halves itself.
define <32 x half> @product(<32 x half> %a, <32 x half> %b) {
  %product = fmul <32 x half> %a, %b
  ret <32 x half> %product
}

; becomes

define <32 x half> @product(<32 x half> %a, <32 x half> %b) {
  %product = fmul <32 x half> %a, %b
  ret <32 x half> %product
}
