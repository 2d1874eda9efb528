; run: simplify
; local: 1024 1 1
; In a large group, a short loop with a barrier stays a loop.
declare void @__ferricl_barrier() convergent

define void @__ferricl_run_group(ptr %arguments, ptr %range, ptr %group, ptr addrspace(3) %local, ptr %private) {
entry:
  br label %loop
loop:
  %i = phi i32 [ 0, %entry ], [ %next, %loop ]
  call void @__ferricl_barrier()
  %next = add i32 %i, 1
  %more = icmp ult i32 %next, 4
  br i1 %more, label %loop, label %end
end:
  ret void
}

; becomes

define void @__ferricl_run_group(ptr %arguments, ptr %range, ptr %group, ptr addrspace(3) %local, ptr %private) {
entry:
  br label %loop

loop:
  %i = phi i32 [ 0, %entry ], [ %next, %loop ]
  call void @__ferricl_barrier()
  %next = add nuw nsw i32 %i, 1
  %exitcond.not = icmp eq i32 %next, 4
  br i1 %exitcond.not, label %end, label %loop

end:
  ret void
}
