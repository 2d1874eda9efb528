; run: optimise
; The invariant product leaves the loop.
declare i64 @__ferricl_local_id_x() memory(none) nounwind willreturn

define void @__ferricl_run_group(ptr addrspace(1) %in, ptr addrspace(1) %out) {
entry:
  %id = call i64 @__ferricl_local_id_x()
  br label %loop
loop:
  %i = phi i64 [ 0, %entry ], [ %next, %loop ]
  %sum = phi i32 [ 0, %entry ], [ %added, %loop ]
  %product = mul i64 %id, %id
  %element = getelementptr i32, ptr addrspace(1) %in, i64 %i
  %loaded = load i32, ptr addrspace(1) %element
  %narrow = trunc i64 %product to i32
  %value = xor i32 %loaded, %narrow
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
  %id = call i64 @__ferricl_local_id_x()
  %product = mul i64 %id, %id
  %narrow = trunc i64 %product to i32
  br label %loop

loop:
  %i = phi i64 [ 0, %entry ], [ %next, %loop ]
  %sum = phi i32 [ 0, %entry ], [ %added, %loop ]
  %element = getelementptr i32, ptr addrspace(1) %in, i64 %i
  %loaded = load i32, ptr addrspace(1) %element, align 4
  %value = xor i32 %loaded, %narrow
  %added = add i32 %sum, %value
  %next = add nuw nsw i64 %i, 1
  %more = icmp samesign ult i64 %i, 1023
  br i1 %more, label %loop, label %end

end:
  %added.lcssa = phi i32 [ %added, %loop ]
  %own = getelementptr i32, ptr addrspace(1) %out, i64 %id
  store i32 %added.lcssa, ptr addrspace(1) %own, align 4
  ret void
}
