; run: place_local_variables
@words = internal addrspace(3) global [16 x i32] undef, align 4
@count = internal addrspace(3) global i32 undef, align 4

define void @__ferricl_run_group(ptr %arguments, ptr %range, ptr %group, ptr addrspace(3) %local, ptr %private) {
  store { ptr addrspace(3), i32 } { ptr addrspace(3) getelementptr (i8, ptr addrspace(3) @words, i64 8), i32 4 }, ptr %private
  store <2 x ptr addrspace(3)> <ptr addrspace(3) @words, ptr addrspace(3) @count>, ptr %private
  ret void
}

; becomes

; local bytes: 68

@words = internal addrspace(3) global [16 x i32] undef, align 4
@count = internal addrspace(3) global i32 undef, align 4

define void @__ferricl_run_group(ptr %arguments, ptr %range, ptr %group, ptr addrspace(3) %local, ptr %private) {
  %1 = getelementptr i8, ptr addrspace(3) %local, i64 0
  %2 = getelementptr i8, ptr addrspace(3) %local, i64 64
  %3 = insertelement <2 x ptr addrspace(3)> poison, ptr addrspace(3) %1, i32 0
  %4 = insertelement <2 x ptr addrspace(3)> %3, ptr addrspace(3) %2, i32 1
  %5 = getelementptr i8, ptr addrspace(3) %1, i64 8
  %6 = insertvalue { ptr addrspace(3), i32 } poison, ptr addrspace(3) %5, 0
  %7 = insertvalue { ptr addrspace(3), i32 } %6, i32 4, 1
  store { ptr addrspace(3), i32 } %7, ptr %private, align 8
  store <2 x ptr addrspace(3)> %4, ptr %private, align 16
  ret void
}
