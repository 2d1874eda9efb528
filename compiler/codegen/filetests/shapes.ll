; run: shapes
; plan: 8 1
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

%id = call i64 @__ferricl_local_id_x()
  Linear { stride: 1, fit: Aligned }
%own = getelementptr i32, ptr addrspace(1) %data, i64 %id
  Linear { stride: 4, fit: Exact }
%index = load i32, ptr addrspace(1) %own, align 4
  Varying
%valid = icmp sge i32 %index, 0
  Varying
br i1 %valid, label %look, label %end
  Varying
%entry.address = getelementptr i32, ptr addrspace(1) %table, i32 %index
  Varying
%value = load i32, ptr addrspace(1) %entry.address, align 4
  Varying
store i32 %value, ptr addrspace(1) %own, align 4
  Varying
br label %end
  Uniform
ret void
  Uniform
