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

define void @__ferricl_run_group(ptr %arguments, ptr %range, ptr %group, ptr addrspace(3) noalias %local, ptr noalias %private) {
  br label %1

entry:
  store i32 1, ptr %.01, align 4
  br label %9

loop:
  %turn = load volatile i64, ptr addrspace(3) %local, align 4
  %mine = icmp eq i64 %turn, %.02
  br i1 %mine, label %end, label %entry

end:
  %next = sub i64 %.02, 1
  store volatile i64 %next, ptr addrspace(3) %local, align 4
  store i32 2, ptr %.01, align 4
  br label %9

1:
  %.0 = phi i32 [ 0, %0 ], [ 1, %16 ]
  br label %2

2:
  %.02 = phi i64 [ 0, %1 ], [ %13, %9 ]
  %.01 = phi ptr [ %private, %1 ], [ %12, %9 ]
  %.1 = phi i32 [ 2, %1 ], [ %11, %9 ]
  %3 = icmp eq i32 %.0, 0
  %4 = load i32, ptr %.01, align 4
  %5 = select i1 %3, i32 %.0, i32 %4
  %6 = call i32 @llvm.umax.i32(i32 %5, i32 1)
  %7 = icmp eq i32 1, %6
  br i1 %7, label %8, label %9

8:
  %cond5 = icmp eq i32 %5, 1
  br i1 %cond5, label %loop, label %entry

9:
  %10 = load i32, ptr %.01, align 4
  %11 = call i32 @llvm.umin.i32(i32 %.1, i32 %10)
  %12 = getelementptr i8, ptr %.01, i64 64
  %13 = add nuw nsw i64 %.02, 1
  %14 = icmp ult i64 %13, 4
  br i1 %14, label %2, label %16

15:
  ret void

16:
  %cond = icmp eq i32 %11, 1
  br i1 %cond, label %1, label %15
}
