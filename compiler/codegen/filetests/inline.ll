; run: inline
define internal i32 @square(i32 %x) {
  %product = mul i32 %x, %x
  ret i32 %product
}

define void @__ferricl_run_group(ptr %p, i32 %x) {
  %once = call i32 @square(i32 %x)
  %twice = call i32 @square(i32 %once)
  store i32 %twice, ptr %p
  ret void
}

; becomes

define void @__ferricl_run_group(ptr %p, i32 %x) {
  %product.i1 = mul i32 %x, %x
  %product.i = mul i32 %product.i1, %product.i1
  store i32 %product.i, ptr %p, align 4
  ret void
}
