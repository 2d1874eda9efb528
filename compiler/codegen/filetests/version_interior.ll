; run: version_interior
; plan: 4 1
; if (id < n) out[id] = out[max(id - 1, 0)];
declare i64 @__ferricl_local_id_x() memory(none) nounwind willreturn

define void @__ferricl_run_group(ptr %arguments, ptr %range, ptr %group) {
entry:
  %out = load ptr addrspace(1), ptr %arguments, !invariant.load !0
  %field = getelementptr i8, ptr %arguments, i64 8
  %n = load i64, ptr %field, !invariant.load !0
  %id = call i64 @__ferricl_local_id_x()
  %inside = icmp ult i64 %id, %n
  br i1 %inside, label %copy, label %end
copy:
  %before = add i64 %id, -1
  %clamped = call noundef i64 @llvm.smax.i64(i64 %before, i64 0)
  %left = getelementptr i32, ptr addrspace(1) %out, i64 %clamped
  %value = load i32, ptr addrspace(1) %left
  %own = getelementptr i32, ptr addrspace(1) %out, i64 %id
  store i32 %value, ptr addrspace(1) %own
  br label %end
end:
  ret void
}

!0 = !{}

; becomes

define void @__ferricl_run_group(ptr %arguments, ptr %range, ptr %group) {
  %1 = load ptr addrspace(1), ptr %arguments, align 8, !invariant.load !0
  %2 = getelementptr i8, ptr %arguments, i64 8
  %3 = call i64 @__ferricl_local_id_x()
  %4 = load i64, ptr %2, align 4, !invariant.load !0
  %5 = icmp ult i64 %3, %4
  %6 = freeze i1 %5
  %7 = xor i1 %6, true
  %8 = call i1 @__ferricl_all_items(i1 %6)
  %9 = call i1 @__ferricl_all_items(i1 %7)
  %10 = or i1 %8, %9
  %11 = add i64 %3, -1
  %12 = call i64 @llvm.smax.i64(i64 %11, i64 0)
  %13 = freeze i64 %12
  %14 = sub i64 %13, %3
  %15 = call i64 @__ferricl_first_item.i64(i64 %14)
  %16 = add i64 %15, %3
  %17 = icmp eq i64 %13, %16
  %18 = and i1 %17, %10
  %19 = call i1 @__ferricl_all_items(i1 %18)
  br i1 %19, label %20, label %entry

entry:
  br i1 %5, label %copy, label %end

copy:
  %left = getelementptr i32, ptr addrspace(1) %1, i64 %12
  %value = load i32, ptr addrspace(1) %left, align 4
  %own = getelementptr i32, ptr addrspace(1) %1, i64 %3
  store i32 %value, ptr addrspace(1) %own, align 4
  br label %end

end:
  br label %UnifiedReturnBlock

20:
  br i1 %8, label %21, label %25

21:
  %22 = getelementptr i32, ptr addrspace(1) %1, i64 %16
  %23 = load i32, ptr addrspace(1) %22, align 4
  %24 = getelementptr i32, ptr addrspace(1) %1, i64 %3
  store i32 %23, ptr addrspace(1) %24, align 4
  br label %25

25:
  br label %UnifiedReturnBlock

UnifiedReturnBlock:
  ret void
}

!0 = !{}
