; run: allowed_changes
declare float @llvm.fabs.f32(float)
declare void @__ferricl_barrier()

define void @__ferricl_run_group(ptr %p) {
  %plain = load float, ptr %p
  store float 1.0, ptr %p
  %volatile = load volatile i32, ptr %p
  store volatile i32 1, ptr %p
  %atomic = load atomic i32, ptr %p monotonic, align 4
  %update = atomicrmw add ptr %p, i32 1 monotonic
  fence acq_rel
  call void @__ferricl_barrier()
  %pure = call float @llvm.fabs.f32(float %plain)
  ret void
}

; becomes

%plain = load float, ptr %p, align 4
  [Move, Merge, Widen, Drop, Speculate]
store float 1.000000e+00, ptr %p, align 4
  [Move, Merge, Widen, Drop]
%volatile = load volatile i32, ptr %p, align 4
  [Widen]
store volatile i32 1, ptr %p, align 4
  [Widen]
%atomic = load atomic i32, ptr %p monotonic, align 4
  []
%update = atomicrmw add ptr %p, i32 1 monotonic, align 4
  []
fence acq_rel
  []
call void @__ferricl_barrier()
  []
%pure = call float @llvm.fabs.f32(float %plain)
  [Move, Merge, Widen, Drop, Speculate]
ret void
  [Move, Merge, Widen, Drop, Speculate]
