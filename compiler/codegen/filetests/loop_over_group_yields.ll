; run: yield_in_spins normalise_control_flow loop_over_group optimise
; local: 4 1 1
; An item that spins is left at region 1, and the next has its turn.
declare i64 @__ferricl_local_id_x()

define void @__ferricl_run_group(ptr %arguments, ptr %range, ptr %group, ptr addrspace(3) %local, ptr %private) {
entry:
  %id = call i64 @__ferricl_local_id_x()
  br label %loop
loop:
  %turn = load volatile i64, ptr addrspace(3) %local
  %mine = icmp eq i64 %turn, %id
  br i1 %mine, label %end, label %loop
end:
  %next = sub i64 %id, 1
  store volatile i64 %next, ptr addrspace(3) %local
  ret void
}

; becomes

; private bytes for each iteration: 64

define void @__ferricl_run_group(ptr %arguments, ptr %range, ptr %group, ptr addrspace(3) noalias %local, ptr noalias %private) {
  br label %1

entry:
  store i32 1, ptr %.01, align 4
  br label %10

loop:
  %turn = load volatile i64, ptr addrspace(3) %local, align 4
  %mine = icmp eq i64 %turn, %.02
  br i1 %mine, label %end, label %entry

end:
  %next = add nsw i64 %.02, -1
  store volatile i64 %next, ptr addrspace(3) %local, align 4
  store i32 2, ptr %.01, align 4
  br label %10

1:
  %.0 = phi i32 [ 0, %0 ], [ %.lcssa, %17 ]
  %2 = icmp eq i32 %.0, 0
  %3 = call i32 @llvm.umax.i32(i32 %.0, i32 1)
  br label %4

4:
  %.02 = phi i64 [ 0, %1 ], [ %14, %10 ]
  %.01 = phi ptr [ %private, %1 ], [ %13, %10 ]
  %.1 = phi i32 [ 2, %1 ], [ %12, %10 ]
  %5 = load i32, ptr %.01, align 4
  %6 = select i1 %2, i32 0, i32 %5
  %7 = call i32 @llvm.umax.i32(i32 %6, i32 1)
  %8 = icmp eq i32 %3, %7
  br i1 %8, label %9, label %10

9:
  %cond3 = icmp eq i32 %6, 1
  br i1 %cond3, label %loop, label %entry

10:
  %11 = load i32, ptr %.01, align 4
  %12 = call i32 @llvm.umin.i32(i32 %.1, i32 %11)
  %13 = getelementptr i8, ptr %.01, i64 64
  %14 = add nuw nsw i64 %.02, 1
  %15 = icmp samesign ult i64 %.02, 3
  br i1 %15, label %4, label %17

16:
  ret void

17:
  %.lcssa = phi i32 [ %12, %10 ]
  %cond = icmp eq i32 %.lcssa, 1
  br i1 %cond, label %1, label %16
}
