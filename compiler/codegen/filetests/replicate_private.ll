; run: replicate_private
; plan: 4 1
; The lanes' copies of the array are interleaved. Those of the variable whose address escapes are not.
declare void @use(ptr)

define void @__ferricl_run_group(i64 %index) {
  %array = alloca [8 x i32]
  %escapes = alloca [2 x i32]
  %element = getelementptr i32, ptr %array, i64 %index
  store i32 1, ptr %element
  call void @use(ptr %escapes)
  ret void
}

; becomes

define void @__ferricl_run_group(i64 %index) {
  %1 = alloca [128 x i8], align 64
  %2 = call i64 @__ferricl_lane()
  %3 = mul i64 %2, 4
  %4 = getelementptr i8, ptr %1, i64 %3
  %5 = alloca [32 x i8], align 64
  %6 = call i64 @__ferricl_lane()
  %7 = mul i64 %6, 8
  %8 = getelementptr i8, ptr %5, i64 %7
  %9 = mul i64 %index, 4
  %10 = add i64 0, %9
  %11 = add i64 %10, 0
  %12 = mul i64 %11, 4
  %13 = getelementptr i8, ptr %4, i64 %12
  store i32 1, ptr %13, align 4
  call void @use(ptr %8)
  ret void
}
