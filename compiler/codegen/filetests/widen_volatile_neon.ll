; run: replicate_private widen
; target: aarch64
; plan: 4 1
; The gaps between the lanes are not loaded, and a private variable stays volatile.
declare i64 @__ferricl_local_id_x()

define void @__ferricl_run_group(ptr %arguments, ptr %range, ptr %group, ptr addrspace(3) %local, ptr %private) {
  %own = alloca i32
  %a = load ptr addrspace(1), ptr %arguments, !invariant.load !{}
  %id = call i64 @__ferricl_local_id_x()
  %even = getelementptr [2 x i32], ptr addrspace(1) %a, i64 %id
  %value = load volatile i32, ptr addrspace(1) %even
  store volatile i32 %value, ptr %own
  ret void
}

; becomes

define void @__ferricl_run_group(ptr %0, ptr %1, ptr %2, ptr addrspace(3) %3, ptr %4) #0 {
  %6 = alloca [16 x i8], align 64
  %7 = load ptr addrspace(1), ptr %0, align 8, !invariant.load !0
  %8 = call i64 @__ferricl_local_id_x()
  %9 = getelementptr [2 x i32], ptr addrspace(1) %7, i64 %8
  %10 = load volatile i32, ptr addrspace(1) %9, align 4
  %11 = getelementptr i8, ptr addrspace(1) %9, i64 8
  %12 = load volatile i32, ptr addrspace(1) %11, align 4
  %13 = getelementptr i8, ptr addrspace(1) %9, i64 16
  %14 = load volatile i32, ptr addrspace(1) %13, align 4
  %15 = getelementptr i8, ptr addrspace(1) %9, i64 24
  %16 = load volatile i32, ptr addrspace(1) %15, align 4
  %17 = insertelement <4 x i32> poison, i32 %10, i32 0
  %18 = insertelement <4 x i32> %17, i32 %12, i32 1
  %19 = insertelement <4 x i32> %18, i32 %14, i32 2
  %20 = insertelement <4 x i32> %19, i32 %16, i32 3
  store volatile <4 x i32> %20, ptr %6, align 4
  ret void
}

!0 = !{}
