; run: widen
; plan: 4 1
; Where all lanes ask for the same one, the value stays scalar, and so does the address that is made of it.
declare i64 @__ferricl_local_id_x() memory(none) nounwind willreturn
declare i32 @__ferricl_sub_group_shuffle(i32, i32) convergent nounwind

define void @__ferricl_run_group(ptr addrspace(1) %data, i32 %lane) {
  %id = call i64 @__ferricl_local_id_x()
  %own = getelementptr i32, ptr addrspace(1) %data, i64 %id
  %index = load i32, ptr addrspace(1) %own
  %chosen = call i32 @__ferricl_sub_group_shuffle(i32 %index, i32 %lane)
  %entry = getelementptr i32, ptr addrspace(1) %data, i32 %chosen
  %value = load i32, ptr addrspace(1) %entry
  store i32 %value, ptr addrspace(1) %own
  ret void
}

; becomes

define void @__ferricl_run_group(ptr addrspace(1) %0, i32 %1) #1 {
  %3 = call i64 @__ferricl_local_id_x()
  %4 = getelementptr i32, ptr addrspace(1) %0, i64 %3
  %5 = load <4 x i32>, ptr addrspace(1) %4, align 4
  %6 = freeze <4 x i32> %5
  %7 = freeze i32 %1
  %8 = and i32 %7, 3
  %9 = extractelement <4 x i32> %6, i32 %8
  %10 = getelementptr i32, ptr addrspace(1) %0, i32 %9
  %11 = load i32, ptr addrspace(1) %10, align 4
  %12 = insertelement <4 x i32> poison, i32 %11, i32 0
  %13 = shufflevector <4 x i32> %12, <4 x i32> poison, <4 x i32> zeroinitializer
  store <4 x i32> %13, ptr addrspace(1) %4, align 4
  ret void
}
