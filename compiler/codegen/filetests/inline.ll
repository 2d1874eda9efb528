; run: inline
define internal i32 @square(i32 %x) {
  %product = mul i32 %x, %x
  ret i32 %product
}

define internal i32 @outlined.same(i32 %x) {
  ret i32 %x
}

define void @__ferricl_run_group(ptr %p, i32 %x) {
  %once = call i32 @square(i32 %x)
  %twice = call i32 @square(i32 %once)
  %kept = call i32 @outlined.same(i32 %twice)
  store i32 %kept, ptr %p
  ret void
}

; becomes

define internal i32 @outlined.same(i32 %x) {
  ret i32 %x
}

define void @__ferricl_run_group(ptr %p, i32 %x) {
  %product.i1 = mul i32 %x, %x
  %product.i = mul i32 %product.i1, %product.i1
  %kept = call i32 @outlined.same(i32 %product.i)
  store i32 %kept, ptr %p, align 4
  ret void
}
