; run: merge_accesses
; plan: 4 1
; The first two loads are neighbours. The store could overlap the third, which therefore stays behind it.
declare i64 @__ferricl_local_id_x() memory(none) nounwind willreturn

define void @__ferricl_run_group(ptr addrspace(1) %in, ptr addrspace(1) %out) {
  %id = call i64 @__ferricl_local_id_x()
  %first = getelementptr [64 x i32], ptr addrspace(1) %in, i64 %id
  %second = getelementptr i32, ptr addrspace(1) %first, i64 1
  %third = getelementptr i32, ptr addrspace(1) %first, i64 2
  %a = load i32, ptr addrspace(1) %first
  %b = load i32, ptr addrspace(1) %second
  %sum = add i32 %a, %b
  store i32 %sum, ptr addrspace(1) %out
  %c = load i32, ptr addrspace(1) %third
  store i32 %c, ptr addrspace(1) %out
  ret void
}

; becomes

define void @__ferricl_run_group(ptr addrspace(1) %in, ptr addrspace(1) %out) {
  %id = call i64 @__ferricl_local_id_x()
  %first = getelementptr [64 x i32], ptr addrspace(1) %in, i64 %id
  %third = getelementptr i32, ptr addrspace(1) %first, i64 2
  %1 = load <2 x i32>, ptr addrspace(1) %first, align 4
  %2 = extractelement <2 x i32> %1, i32 0
  %3 = extractelement <2 x i32> %1, i32 1
  %sum = add i32 %2, %3
  store i32 %sum, ptr addrspace(1) %out, align 4
  %c = load i32, ptr addrspace(1) %third, align 4
  store i32 %c, ptr addrspace(1) %out, align 4
  ret void
}
