; run: lower_dot_products
; One work-item multiplies byte by byte.
define void @products(i32 %a, i32 %b, ptr %out) {
  %us = call i32 @__ferricl_dot_us(i32 %a, i32 %b)
  store volatile i32 %us, ptr %out
  ret void
}

declare i32 @__ferricl_dot_us(i32, i32)

; becomes

define void @products(i32 %a, i32 %b, ptr %out) {
  %1 = shl i32 %a, 24
  %2 = lshr i32 %1, 24
  %3 = shl i32 %b, 24
  %4 = ashr i32 %3, 24
  %5 = mul i32 %2, %4
  %6 = shl i32 %a, 16
  %7 = lshr i32 %6, 24
  %8 = shl i32 %b, 16
  %9 = ashr i32 %8, 24
  %10 = mul i32 %7, %9
  %11 = add i32 %5, %10
  %12 = shl i32 %a, 8
  %13 = lshr i32 %12, 24
  %14 = shl i32 %b, 8
  %15 = ashr i32 %14, 24
  %16 = mul i32 %13, %15
  %17 = add i32 %11, %16
  %18 = shl i32 %a, 0
  %19 = lshr i32 %18, 24
  %20 = shl i32 %b, 0
  %21 = ashr i32 %20, 24
  %22 = mul i32 %19, %21
  %23 = add i32 %17, %22
  store volatile i32 %23, ptr %out, align 4
  ret void
}
