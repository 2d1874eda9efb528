; run: loop_over_group optimise
; local: 4 1 1
; with: noalias
; The region writes local memory, so each item keeps its own %old. All share %size.
declare void @__ferricl_barrier()
declare i64 @__ferricl_local_id_x() memory(none)

define void @__ferricl_run_group(ptr %arguments, ptr %range, ptr %group, ptr addrspace(3) %local, ptr %private) {
  %a = load ptr addrspace(1), ptr %arguments, !invariant.load !{}
  %id = call i64 @__ferricl_local_id_x()
  %old = load i32, ptr addrspace(3) %local
  %size = load i32, ptr addrspace(1) %a
  %word = getelementptr i32, ptr addrspace(3) %local, i64 %id
  store i32 100, ptr addrspace(3) %word
  call void @__ferricl_barrier()
  %sum = add i32 %old, %size
  store i32 %sum, ptr addrspace(3) %word
  ret void
}

; becomes

; private bytes for each iteration: 64

define void @__ferricl_run_group(ptr %arguments, ptr %range, ptr %group, ptr addrspace(3) noalias %local, ptr noalias %private) {
  %1 = load ptr addrspace(1), ptr %arguments, align 8, !invariant.load !0
  %2 = load i32, ptr addrspace(1) %1, align 4
  br label %3

3:
  %.01 = phi ptr [ %private, %0 ], [ %6, %3 ]
  %.0 = phi i64 [ 0, %0 ], [ %7, %3 ]
  %4 = load i32, ptr addrspace(3) %local, align 4
  store i32 %4, ptr %.01, align 4
  %5 = getelementptr i32, ptr addrspace(3) %local, i64 %.0
  store i32 100, ptr addrspace(3) %5, align 4
  %6 = getelementptr i8, ptr %.01, i64 64
  %7 = add nuw nsw i64 %.0, 1
  %8 = icmp samesign ult i64 %.0, 3
  br i1 %8, label %3, label %.preheader

.preheader:
  %.lcssa = phi i32 [ %2, %3 ]
  br label %9

9:
  %.12 = phi ptr [ %13, %9 ], [ %private, %.preheader ]
  %.1 = phi i64 [ %14, %9 ], [ 0, %.preheader ]
  %10 = load i32, ptr %.12, align 4
  %11 = add i32 %10, %.lcssa
  %12 = getelementptr i32, ptr addrspace(3) %local, i64 %.1
  store i32 %11, ptr addrspace(3) %12, align 4
  %13 = getelementptr i8, ptr %.12, i64 64
  %14 = add nuw nsw i64 %.1, 1
  %15 = icmp samesign ult i64 %.1, 3
  br i1 %15, label %9, label %16

16:
  ret void
}

!0 = !{}
