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
  %index = phi i64 [ 0, %entry ], [ %index.next, %vector.body ]
  %vec.phi = phi <4 x i32> [ zeroinitializer, %entry ], [ %2, %vector.body ]
  %vec.phi1 = phi <4 x i32> [ zeroinitializer, %entry ], [ %3, %vector.body ]
  %0 = getelementptr i32, ptr addrspace(1) %in, i64 %index
  %1 = getelementptr i8, ptr addrspace(1) %0, i64 16
  %wide.load = load <4 x i32>, ptr addrspace(1) %0, align 4
  %wide.load2 = load <4 x i32>, ptr addrspace(1) %1, align 4
  %2 = add <4 x i32> %vec.phi, %wide.load
  %3 = add <4 x i32> %vec.phi1, %wide.load2
  %index.next = add nuw i64 %index, 8
  %4 = icmp eq i64 %index.next, 1024
  br i1 %4, label %end, label %vector.body, !llvm.loop !0

end:
  %bin.rdx = add <4 x i32> %3, %2
  %5 = call i32 @llvm.vector.reduce.add.v4i32(<4 x i32> %bin.rdx)
  %id = call i64 @__ferricl_local_id_x()
  %own = getelementptr i32, ptr addrspace(1) %out, i64 %id
  store i32 %5, ptr addrspace(1) %own, align 4
  ret void
}

!0 = distinct !{!0, !1, !2}
!1 = !{!"llvm.loop.isvectorized", i32 1}
!2 = !{!"llvm.loop.unroll.runtime.disable"}
