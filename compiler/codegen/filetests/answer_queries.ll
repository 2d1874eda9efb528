; run: answer_queries
; local: 32 1 1
declare i64 @__ferricl_global_id_x()
declare i64 @__ferricl_local_size_x()
declare i64 @__ferricl_group_id_x()

define void @__ferricl_run_group(ptr %arguments, ptr %range, ptr %group, ptr addrspace(3) %local, ptr %private) {
  %id = call i64 @__ferricl_global_id_x()
  %size = call i64 @__ferricl_local_size_x()
  %own = call i64 @__ferricl_group_id_x()
  store i64 %id, ptr %private
  store i64 %size, ptr %private
  store i64 %own, ptr %private
  ret void
}

; becomes

define void @__ferricl_run_group(ptr %arguments, ptr %range, ptr %group, ptr addrspace(3) %local, ptr %private) {
  %1 = getelementptr i8, ptr %group, i64 48
  %2 = load i64, ptr %1, align 8, !range !0, !invariant.load !1
  %3 = call i64 @__ferricl_local_id_x()
  %4 = add nuw nsw i64 %2, %3
  %5 = getelementptr i8, ptr %group, i64 0
  %6 = load i64, ptr %5, align 8, !range !0, !invariant.load !1
  store i64 %4, ptr %private, align 4
  store i64 32, ptr %private, align 4
  store i64 %6, ptr %private, align 4
  ret void
}

!0 = !{i64 0, i64 2147483648}
!1 = !{}
