; run: unroll_row_loops
; plan: 4 1
; Each work-item sums a row of 64 elements.
declare i64 @__ferricl_local_id_x() memory(none) nounwind willreturn

define void @__ferricl_run_group(ptr addrspace(1) %in, ptr addrspace(1) %out) {
entry:
  %id = call i64 @__ferricl_local_id_x()
  br label %loop
loop:
  %i = phi i64 [ 0, %entry ], [ %next, %loop ]
  %sum = phi i32 [ 0, %entry ], [ %added, %loop ]
  %element = getelementptr [64 x i32], ptr addrspace(1) %in, i64 %id, i64 %i
  %value = load i32, ptr addrspace(1) %element
  %added = add i32 %sum, %value
  %next = add nuw nsw i64 %i, 1
  %more = icmp ult i64 %next, 64
  br i1 %more, label %loop, label %end
end:
  %total = phi i32 [ %added, %loop ]
  %own = getelementptr i32, ptr addrspace(1) %out, i64 %id
  store i32 %total, ptr addrspace(1) %own
  ret void
}

; becomes

define void @__ferricl_run_group(ptr addrspace(1) %in, ptr addrspace(1) %out) {
entry:
  %id = call i64 @__ferricl_local_id_x()
  br label %loop

loop:
  %0 = phi i64 [ 0, %entry ], [ %next.7, %loop ]
  %1 = phi i32 [ 0, %entry ], [ %added.7, %loop ]
  %element.split = getelementptr [64 x i32], ptr addrspace(1) %in, i64 %id
  %element = getelementptr i32, ptr addrspace(1) %element.split, i64 %0
  %value = load i32, ptr addrspace(1) %element, align 4
  %added = add i32 %1, %value
  %element.1.split = getelementptr [64 x i32], ptr addrspace(1) %in, i64 %id
  %2 = getelementptr i32, ptr addrspace(1) %element.1.split, i64 %0
  %element.1 = getelementptr i8, ptr addrspace(1) %2, i64 4
  %value.1 = load i32, ptr addrspace(1) %element.1, align 4
  %added.1 = add i32 %added, %value.1
  %element.2.split = getelementptr [64 x i32], ptr addrspace(1) %in, i64 %id
  %3 = getelementptr i32, ptr addrspace(1) %element.2.split, i64 %0
  %element.2 = getelementptr i8, ptr addrspace(1) %3, i64 8
  %value.2 = load i32, ptr addrspace(1) %element.2, align 4
  %added.2 = add i32 %added.1, %value.2
  %element.3.split = getelementptr [64 x i32], ptr addrspace(1) %in, i64 %id
  %4 = getelementptr i32, ptr addrspace(1) %element.3.split, i64 %0
  %element.3 = getelementptr i8, ptr addrspace(1) %4, i64 12
  %value.3 = load i32, ptr addrspace(1) %element.3, align 4
  %added.3 = add i32 %added.2, %value.3
  %element.4.split = getelementptr [64 x i32], ptr addrspace(1) %in, i64 %id
  %5 = getelementptr i32, ptr addrspace(1) %element.4.split, i64 %0
  %element.4 = getelementptr i8, ptr addrspace(1) %5, i64 16
  %value.4 = load i32, ptr addrspace(1) %element.4, align 4
  %added.4 = add i32 %added.3, %value.4
  %element.5.split = getelementptr [64 x i32], ptr addrspace(1) %in, i64 %id
  %6 = getelementptr i32, ptr addrspace(1) %element.5.split, i64 %0
  %element.5 = getelementptr i8, ptr addrspace(1) %6, i64 20
  %value.5 = load i32, ptr addrspace(1) %element.5, align 4
  %added.5 = add i32 %added.4, %value.5
  %element.6.split = getelementptr [64 x i32], ptr addrspace(1) %in, i64 %id
  %7 = getelementptr i32, ptr addrspace(1) %element.6.split, i64 %0
  %element.6 = getelementptr i8, ptr addrspace(1) %7, i64 24
  %value.6 = load i32, ptr addrspace(1) %element.6, align 4
  %added.6 = add i32 %added.5, %value.6
  %element.7.split = getelementptr [64 x i32], ptr addrspace(1) %in, i64 %id
  %8 = getelementptr i32, ptr addrspace(1) %element.7.split, i64 %0
  %element.7 = getelementptr i8, ptr addrspace(1) %8, i64 28
  %value.7 = load i32, ptr addrspace(1) %element.7, align 4
  %added.7 = add i32 %added.6, %value.7
  %next.7 = add nuw nsw i64 %0, 8
  %more.7 = icmp samesign ult i64 %0, 56
  br i1 %more.7, label %loop, label %end, !llvm.loop !0

end:
  %added.7.lcssa = phi i32 [ %added.7, %loop ]
  %own = getelementptr i32, ptr addrspace(1) %out, i64 %id
  store i32 %added.7.lcssa, ptr addrspace(1) %own, align 4
  ret void
}

!0 = distinct !{!0, !1}
!1 = !{!"llvm.loop.unroll.disable"}
