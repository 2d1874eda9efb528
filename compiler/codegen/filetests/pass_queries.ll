; run: pass_queries
declare i64 @__ferricl_local_id_x() memory(none) nounwind willreturn

define internal i64 @doubled_id() {
  %id = call i64 @__ferricl_local_id_x()
  %doubled = shl i64 %id, 1
  ret i64 %doubled
}

define void @__ferricl_run_group(ptr %p) {
  %value = call i64 @doubled_id()
  store i64 %value, ptr %p
  ret void
}

; becomes

define void @__ferricl_run_group(ptr %p) {
  %1 = call i64 @__ferricl_local_id_x()
  %2 = call i64 @doubled_id(i64 %1)
  store i64 %2, ptr %p, align 4
  ret void
}

define internal i64 @doubled_id(i64 %0) {
  %doubled = shl i64 %0, 1
  ret i64 %doubled
}
