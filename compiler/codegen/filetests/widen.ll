; run: widen
; plan: 4 2
; Two vectors are interleaved. The scale is uniform, and the addresses are linear.
declare i64 @__ferricl_local_id_x() memory(none) nounwind willreturn

define void @__ferricl_run_group(ptr addrspace(1) %data, float %scale) {
  %id = call i64 @__ferricl_local_id_x()
  %own = getelementptr float, ptr addrspace(1) %data, i64 %id
  %value = load float, ptr addrspace(1) %own
  %scaled = fmul float %value, %scale
  store float %scaled, ptr addrspace(1) %own
  ret void
}

; becomes

define void @__ferricl_run_group(ptr addrspace(1) %0, float %1) #1 {
  %3 = call i64 @__ferricl_local_id_x()
  %4 = add nuw nsw i64 %3, 4
  %5 = getelementptr float, ptr addrspace(1) %0, i64 %3
  %6 = getelementptr float, ptr addrspace(1) %0, i64 %4
  %7 = load <4 x float>, ptr addrspace(1) %5, align 4
  %8 = load <4 x float>, ptr addrspace(1) %6, align 4
  %9 = insertelement <4 x float> poison, float %1, i32 0
  %10 = shufflevector <4 x float> %9, <4 x float> poison, <4 x i32> zeroinitializer
  %11 = fmul <4 x float> %7, %10
  %12 = fmul <4 x float> %8, %10
  store <4 x float> %11, ptr addrspace(1) %5, align 4
  store <4 x float> %12, ptr addrspace(1) %6, align 4
  ret void
}
