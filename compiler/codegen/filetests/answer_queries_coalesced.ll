; run: answer_queries
; with: coalesced
; Each work-item still sees a group of its own.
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
  %5 = getelementptr i8, ptr %group, i64 48
  %6 = load i64, ptr %5, align 8, !range !0, !invariant.load !1
  %7 = call i64 @__ferricl_local_id_x()
  %8 = add nuw nsw i64 %6, %7
  %9 = getelementptr i8, ptr %range, i64 8
  %10 = load i64, ptr %9, align 8, !range !0, !invariant.load !1
  %11 = sub i64 %8, %10
  store i64 %4, ptr %private, align 4
  store i64 1, ptr %private, align 4
  store i64 %11, ptr %private, align 4
  ret void
}

!0 = !{i64 0, i64 2147483648}
!1 = !{}
