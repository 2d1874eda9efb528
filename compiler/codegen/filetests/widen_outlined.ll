; run: widen
; plan: 4 1
declare i64 @__ferricl_local_id_x() memory(none) nounwind willreturn

define internal float @outlined.twice(float %x) cold memory(none) nounwind willreturn {
  %sum = fadd float %x, %x
  ret float %sum
}

define void @__ferricl_run_group(ptr addrspace(1) %data, float %gain) {
  %id = call i64 @__ferricl_local_id_x()
  %own = getelementptr float, ptr addrspace(1) %data, i64 %id
  %value = load float, ptr addrspace(1) %own
  %shared = call float @outlined.twice(float %gain)
  %each = call float @outlined.twice(float %value)
  %product = fmul float %shared, %each
  store float %product, ptr addrspace(1) %own
  ret void
}

; becomes

define internal float @outlined.twice(float %x) #1 {
  %sum = fadd float %x, %x
  ret float %sum
}

define internal { <4 x float> } @outlined.twice.vector(<4 x i1> %0, <4 x float> %1) #2 {
  %3 = fadd <4 x float> %1, %1
  %4 = insertvalue { <4 x float> } poison, <4 x float> %3, 0
  ret { <4 x float> } %4
}

define void @__ferricl_run_group(ptr addrspace(1) %0, float %1) #3 {
  %3 = call i64 @__ferricl_local_id_x()
  %4 = getelementptr float, ptr addrspace(1) %0, i64 %3
  %5 = load <4 x float>, ptr addrspace(1) %4, align 4
  %6 = call float @outlined.twice(float %1)
  %7 = call { <4 x float> } @outlined.twice.vector(<4 x i1> splat (i1 true), <4 x float> %5)
  %8 = extractvalue { <4 x float> } %7, 0
  %9 = insertelement <4 x float> poison, float %6, i32 0
  %10 = shufflevector <4 x float> %9, <4 x float> poison, <4 x i32> zeroinitializer
  %11 = fmul <4 x float> %10, %8
  store <4 x float> %11, ptr addrspace(1) %4, align 4
  ret void
}
