; run: vectorise_loops
declare i64 @__ferricl_local_id_x() memory(none) nounwind willreturn

define void @__ferricl_run_group(ptr addrspace(1) %in, ptr addrspace(1) %out) {
entry:
  %id = call i64 @__ferricl_local_id_x()
  br label %loop
loop:
  %i = phi i64 [ 0, %entry ], [ %next, %loop ]
  %sum = phi i32 [ 0, %entry ], [ %added, %loop ]
  %element = getelementptr i32, ptr addrspace(1) %in, i64 %i
  %value = load i32, ptr addrspace(1) %element
  %added = add i32 %sum, %value
  %next = add nuw nsw i64 %i, 1
  %more = icmp ult i64 %next, 1024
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
  br label %vector.body

vector.body:
  %index = phi i64 [ 0, %entry ], [ %index.next.3, %vector.body ]
  %vec.phi = phi <4 x i32> [ zeroinitializer, %entry ], [ %17, %vector.body ]
  %vec.phi1 = phi <4 x i32> [ zeroinitializer, %entry ], [ %18, %vector.body ]
  %0 = getelementptr i32, ptr addrspace(1) %in, i64 %index
  %1 = getelementptr i8, ptr addrspace(1) %0, i64 16
  %wide.load = load <4 x i32>, ptr addrspace(1) %0, align 4
  %wide.load2 = load <4 x i32>, ptr addrspace(1) %1, align 4
  %2 = add <4 x i32> %vec.phi, %wide.load
  %3 = add <4 x i32> %vec.phi1, %wide.load2
  %4 = getelementptr i32, ptr addrspace(1) %in, i64 %index
  %5 = getelementptr i8, ptr addrspace(1) %4, i64 32
  %6 = getelementptr i8, ptr addrspace(1) %4, i64 48
  %wide.load.1 = load <4 x i32>, ptr addrspace(1) %5, align 4
  %wide.load2.1 = load <4 x i32>, ptr addrspace(1) %6, align 4
  %7 = add <4 x i32> %2, %wide.load.1
  %8 = add <4 x i32> %3, %wide.load2.1
  %9 = getelementptr i32, ptr addrspace(1) %in, i64 %index
  %10 = getelementptr i8, ptr addrspace(1) %9, i64 64
  %11 = getelementptr i8, ptr addrspace(1) %9, i64 80
  %wide.load.2 = load <4 x i32>, ptr addrspace(1) %10, align 4
  %wide.load2.2 = load <4 x i32>, ptr addrspace(1) %11, align 4
  %12 = add <4 x i32> %7, %wide.load.2
  %13 = add <4 x i32> %8, %wide.load2.2
  %14 = getelementptr i32, ptr addrspace(1) %in, i64 %index
  %15 = getelementptr i8, ptr addrspace(1) %14, i64 96
  %16 = getelementptr i8, ptr addrspace(1) %14, i64 112
  %wide.load.3 = load <4 x i32>, ptr addrspace(1) %15, align 4
  %wide.load2.3 = load <4 x i32>, ptr addrspace(1) %16, align 4
  %17 = add <4 x i32> %12, %wide.load.3
  %18 = add <4 x i32> %13, %wide.load2.3
  %index.next.3 = add nuw nsw i64 %index, 32
  %19 = icmp eq i64 %index.next.3, 1024
  br i1 %19, label %end, label %vector.body, !llvm.loop !0

end:
  %bin.rdx = add <4 x i32> %18, %17
  %20 = call i32 @llvm.vector.reduce.add.v4i32(<4 x i32> %bin.rdx)
  %id = call i64 @__ferricl_local_id_x()
  %own = getelementptr i32, ptr addrspace(1) %out, i64 %id
  store i32 %20, ptr addrspace(1) %own, align 4
  ret void
}

!0 = distinct !{!0, !1, !2}
!1 = !{!"llvm.loop.isvectorized", i32 1}
!2 = !{!"llvm.loop.unroll.runtime.disable"}
