; run: widen
; target: x86-64-v4
; plan: 8 1
; The branch becomes a mask, for a gather and a store.
declare i64 @__ferricl_local_id_x() memory(none) nounwind willreturn

define void @__ferricl_run_group(ptr addrspace(1) %data, ptr addrspace(1) %table) {
entry:
  %id = call i64 @__ferricl_local_id_x()
  %own = getelementptr i32, ptr addrspace(1) %data, i64 %id
  %index = load i32, ptr addrspace(1) %own
  %valid = icmp sge i32 %index, 0
  br i1 %valid, label %look, label %end
look:
  %entry.address = getelementptr i32, ptr addrspace(1) %table, i32 %index
  %value = load i32, ptr addrspace(1) %entry.address
  store i32 %value, ptr addrspace(1) %own
  br label %end
end:
  ret void
}

; becomes

define void @__ferricl_run_group(ptr addrspace(1) %0, ptr addrspace(1) %1) #1 {
  %3 = call i64 @__ferricl_local_id_x()
  %4 = getelementptr i32, ptr addrspace(1) %0, i64 %3
  %5 = load <8 x i32>, ptr addrspace(1) %4, align 4
  %6 = icmp sge <8 x i32> %5, zeroinitializer
  %7 = bitcast <8 x i1> %6 to i8
  %8 = icmp ne i8 %7, 0
  br i1 %8, label %9, label %12

9:
  %10 = getelementptr i32, ptr addrspace(1) %1, <8 x i32> %5
  %11 = call <8 x i32> @llvm.masked.gather.v8i32.v8p1(<8 x ptr addrspace(1)> align 4 %10, <8 x i1> %6, <8 x i32> poison)
  call void @llvm.masked.store.v8i32.p1(<8 x i32> %11, ptr addrspace(1) align 4 %4, <8 x i1> %6)
  br label %12

12:
  ret void
}
