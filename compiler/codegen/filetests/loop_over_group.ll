; run: loop_over_group
; local: 4 1 1
; With no barrier, one loop runs the whole kernel.
declare i64 @__ferricl_local_id_x() memory(none) nounwind willreturn

define void @__ferricl_run_group(ptr %arguments, ptr %range, ptr %group, ptr addrspace(3) %local, ptr %private) {
  %id = call i64 @__ferricl_local_id_x()
  %own = getelementptr i64, ptr addrspace(3) %local, i64 %id
  store i64 %id, ptr addrspace(3) %own
  ret void
}

; becomes

define void @__ferricl_run_group(ptr %arguments, ptr %range, ptr %group, ptr addrspace(3) noalias %local, ptr noalias %private) {
  %1 = alloca i32, align 4
  %2 = alloca i64, align 8
  %3 = alloca i64, align 8
  %4 = alloca i64, align 8
  %5 = alloca ptr, align 8
  store i32 0, ptr %1, align 4
  br label %8

6:
  %7 = load i64, ptr %4, align 8
  %own = getelementptr i64, ptr addrspace(3) %local, i64 %7
  store i64 %7, ptr addrspace(3) %own, align 4
  br label %10

8:
  store i32 1, ptr %1, align 4
  store ptr %private, ptr %5, align 8
  store i64 0, ptr %2, align 8
  store i64 0, ptr %3, align 8
  store i64 0, ptr %4, align 8
  br label %9

9:
  switch i32 0, label %6 [
  ]

10:
  %11 = load i64, ptr %4, align 8
  %12 = add nuw nsw i64 %11, 1
  store i64 %12, ptr %4, align 8
  %13 = icmp ult i64 %12, 4
  br i1 %13, label %9, label %14

14:
  br label %15

15:
  ret void
}
