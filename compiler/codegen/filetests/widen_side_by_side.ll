; run: widen
; plan: 4 2
; The second part's address is a constant past the first's, though the index has 32 bits.
declare i64 @__ferricl_local_id_x() memory(none) nounwind willreturn

define void @__ferricl_run_group(ptr addrspace(1) %out, i32 %start) {
  %id = call i64 @__ferricl_local_id_x()
  %narrow = trunc i64 %id to i32
  %sum = add i32 %narrow, %start
  %index = sext i32 %sum to i64
  %own = getelementptr i32, ptr addrspace(1) %out, i64 %index
  store volatile i32 0, ptr addrspace(1) %own
  ret void
}

; becomes

define void @__ferricl_run_group(ptr addrspace(1) %0, i32 %1) #1 {
  %3 = call i64 @__ferricl_local_id_x()
  %4 = trunc i64 %3 to i32
  %5 = add i32 %4, %1
  %6 = sext i32 %5 to i64
  %7 = getelementptr i32, ptr addrspace(1) %0, i64 %6
  %8 = getelementptr i8, ptr addrspace(1) %7, i64 16
  store volatile <4 x i32> zeroinitializer, ptr addrspace(1) %7, align 4
  store volatile <4 x i32> zeroinitializer, ptr addrspace(1) %8, align 4
  ret void
}
