; run: tidy
define internal void @unused() {
  ret void
}

define i32 @twice(i32 %x) {
  %slot = alloca i32
  store i32 %x, ptr %slot
  %loaded = load i32, ptr %slot
  %sum = add i32 %loaded, %x
  ret i32 %sum
}

; becomes

define i32 @twice(i32 %x) {
  %sum = add i32 %x, %x
  ret i32 %sum
}
