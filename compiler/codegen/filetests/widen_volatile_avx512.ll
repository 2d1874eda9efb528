; run: split_vectors normalise_control_flow widen
; target: x86-64-v4
; plan: 16 1
; A masked store cannot be volatile, so under a partial mask each lane makes its own.
declare i64 @__ferricl_local_id_x()

define void @__ferricl_run_group(ptr %arguments, ptr %range, ptr %group, ptr addrspace(3) %local, ptr %private) {
entry:
  %a = load ptr addrspace(1), ptr %arguments, !invariant.load !{}
  %id = call i64 @__ferricl_local_id_x()
  %word = getelementptr i32, ptr addrspace(1) %a, i64 %id
  %value = load volatile i32, ptr addrspace(1) %word
  %is.set = icmp ne i32 %value, 0
  br i1 %is.set, label %clear, label %end
clear:
  store volatile i32 0, ptr addrspace(1) %word
  br label %end
end:
  ret void
}

; becomes

define void @__ferricl_run_group(ptr %0, ptr %1, ptr %2, ptr addrspace(3) %3, ptr %4) #0 {
  %scratch = alloca [16 x ptr addrspace(1)], align 128
  %6 = load ptr addrspace(1), ptr %0, align 8, !invariant.load !0
  %7 = call i64 @__ferricl_local_id_x()
  %8 = getelementptr i32, ptr addrspace(1) %6, i64 %7
  %9 = load volatile <16 x i32>, ptr addrspace(1) %8, align 4
  %10 = icmp ne <16 x i32> %9, zeroinitializer
  %11 = bitcast <16 x i1> %10 to i16
  switch i16 %11, label %13 [
    i16 0, label %24
    i16 -1, label %12
  ]

12:
  store volatile <16 x i32> zeroinitializer, ptr addrspace(1) %8, align 4
  br label %24

13:
  %14 = getelementptr i8, ptr addrspace(1) %8, <16 x i64> <i64 0, i64 4, i64 8, i64 12, i64 16, i64 20, i64 24, i64 28, i64 32, i64 36, i64 40, i64 44, i64 48, i64 52, i64 56, i64 60>
  store <16 x ptr addrspace(1)> %14, ptr %scratch, align 8
  %15 = zext i16 %11 to i64
  br label %16

16:
  %17 = phi i64 [ %15, %13 ], [ %22, %16 ]
  %18 = call i64 @llvm.cttz.i64(i64 %17, i1 true)
  %19 = getelementptr ptr addrspace(1), ptr %scratch, i64 %18
  %20 = load ptr addrspace(1), ptr %19, align 8
  store volatile i32 0, ptr addrspace(1) %20, align 4
  %21 = sub nsw i64 %17, 1
  %22 = and i64 %17, %21
  %23 = icmp ne i64 %22, 0
  br i1 %23, label %16, label %24

24:
  ret void
}

!0 = !{}
