; run: share_constants
@read.cl = internal addrspace(4) constant [2 x i32] [i32 1, i32 2]
@stored.cl = internal addrspace(4) constant [2 x i32] [i32 3, i32 4]
@library = internal addrspace(4) constant [2 x i32] [i32 5, i32 6]

define i32 @kernel(i64 %i, ptr %out) {
  %element = getelementptr i32, ptr addrspace(4) @read.cl, i64 %i
  %value = load i32, ptr addrspace(4) %element
  store ptr addrspace(4) getelementptr (i8, ptr addrspace(4) @stored.cl, i64 4), ptr %out
  store ptr addrspace(4) @library, ptr %out
  ret i32 %value
}

; becomes

; imports variables: 1

@read.cl = internal addrspace(4) constant [2 x i32] [i32 1, i32 2]
@library = internal addrspace(4) constant [2 x i32] [i32 5, i32 6]
@stored.cl = external addrspace(4) constant [2 x i32]

define i32 @kernel(i64 %i, ptr %out) {
  %element = getelementptr i32, ptr addrspace(4) @read.cl, i64 %i
  %value = load i32, ptr addrspace(4) %element, align 4
  store ptr addrspace(4) getelementptr (i8, ptr addrspace(4) @stored.cl, i64 4), ptr %out, align 8
  store ptr addrspace(4) @library, ptr %out, align 8
  ret i32 %value
}
