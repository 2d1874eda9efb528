; run: retarget
; A variable that kernels share becomes an import, and a constant stays private to the object.
@counter = addrspace(1) global i32 7
@table = addrspace(4) constant [2 x i32] [i32 1, i32 2]
@llvm.used = appending global [1 x ptr] [ptr @kernel], section "llvm.metadata"

define ptx_kernel void @kernel() noinline "target-cpu"="sm_52" {
  %value = load i32, ptr addrspace(4) @table
  store i32 %value, ptr addrspace(1) @counter
  ret void
}

; becomes

@table = internal addrspace(4) constant [2 x i32] [i32 1, i32 2]
@counter = external addrspace(1) global i32

define internal void @kernel() #0 {
  %value = load i32, ptr addrspace(4) @table, align 4
  store i32 %value, ptr addrspace(1) @counter, align 4
  ret void
}
