; run: copy_by_value
define void @clear(ptr byval({ i32, i32 }) align 4 %pair) {
  store i32 0, ptr %pair
  ret void
}

define void @caller(ptr %pair) {
  call void @clear(ptr byval({ i32, i32 }) align 4 %pair)
  ret void
}

; becomes

define void @clear(ptr align 4 %pair) {
  %1 = alloca { i32, i32 }, align 4
  call void @llvm.memcpy.p0.p0.i64(ptr %1, ptr %pair, i64 8, i1 false)
  store i32 0, ptr %1, align 4
  ret void
}

define void @caller(ptr %pair) {
  call void @clear(ptr align 4 %pair)
  ret void
}
