; run: unpack_arguments
; parameters: global value local
define void @kernel(ptr addrspace(1) %out, i32 %value, ptr addrspace(3) %scratch) {
  store i32 %value, ptr addrspace(1) %out
  store i32 %value, ptr addrspace(3) %scratch
  ret void
}

; becomes

define void @__ferricl_run_group(ptr noalias readonly align 128 dereferenceable(24) %0, ptr noalias readonly align 8 dereferenceable(112) %1, ptr noalias readonly align 8 dereferenceable(120) %2, ptr addrspace(3) align 128 %3, ptr align 128 %4) #0 {
  %6 = getelementptr i8, ptr %0, i64 0
  %7 = load ptr addrspace(1), ptr %6, align 8, !invariant.load !0
  %8 = getelementptr i8, ptr %0, i64 8
  %9 = load i32, ptr %8, align 4, !invariant.load !0
  %10 = getelementptr i8, ptr %0, i64 16
  %11 = load i64, ptr %10, align 8, !invariant.load !0
  %12 = getelementptr i8, ptr addrspace(3) %3, i64 %11
  store i32 %9, ptr addrspace(1) %7, align 4
  store i32 %9, ptr addrspace(3) %12, align 4
  ret void
}

!0 = !{}
