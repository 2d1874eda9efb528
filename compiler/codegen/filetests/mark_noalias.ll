; run: mark_noalias
; with: noalias
define void @__ferricl_run_group(ptr %arguments, ptr %range, ptr %group, ptr addrspace(3) %local, ptr %private) {
  %a = load ptr addrspace(1), ptr %arguments, !invariant.load !{}
  %second = getelementptr i8, ptr %arguments, i64 8
  %b = load ptr addrspace(1), ptr %second, !invariant.load !{}
  store i32 1, ptr addrspace(1) %a
  store volatile i32 1, ptr addrspace(1) %b
  ret void
}

; becomes

define void @__ferricl_run_group(ptr %arguments, ptr %range, ptr %group, ptr addrspace(3) %local, ptr %private) {
  %a = load ptr addrspace(1), ptr %arguments, align 8, !invariant.load !0
  %second = getelementptr i8, ptr %arguments, i64 8
  %b = load ptr addrspace(1), ptr %second, align 8, !invariant.load !0
  store i32 1, ptr addrspace(1) %a, align 4, !alias.scope !1, !noalias !4
  store volatile i32 1, ptr addrspace(1) %b, align 4
  ret void
}

!0 = !{}
!1 = !{!2}
!2 = !{!"buffer 0", !3}
!3 = !{!"buffers"}
!4 = !{!5}
!5 = !{!"buffer 1", !3}
