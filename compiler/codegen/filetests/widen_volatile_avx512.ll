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
  %scratch = alloca [16 x i32], align 128
  %6 = load ptr addrspace(1), ptr %0, align 8, !invariant.load !0
  %7 = call i64 @__ferricl_local_id_x()
  %8 = getelementptr i32, ptr addrspace(1) %6, i64 %7
  %9 = load volatile <16 x i32>, ptr addrspace(1) %8, align 4
  %10 = icmp ne <16 x i32> %9, zeroinitializer
  %11 = bitcast <16 x i1> %10 to i16
  switch i16 %11, label %13 [
    i16 0, label %78
    i16 -1, label %12
  ]

12:
  store volatile <16 x i32> zeroinitializer, ptr addrspace(1) %8, align 4
  br label %78

13:
  %14 = addrspacecast ptr %scratch to ptr addrspace(1)
  %15 = and i16 %11, 1
  %16 = icmp ne i16 %15, 0
  %17 = select i1 %16, ptr addrspace(1) %8, ptr addrspace(1) %14
  store volatile i32 0, ptr addrspace(1) %17, align 4
  %18 = and i16 %11, 2
  %19 = icmp ne i16 %18, 0
  %20 = select i1 %19, ptr addrspace(1) %8, ptr addrspace(1) %14
  %21 = getelementptr i8, ptr addrspace(1) %20, i64 4
  store volatile i32 0, ptr addrspace(1) %21, align 4
  %22 = and i16 %11, 4
  %23 = icmp ne i16 %22, 0
  %24 = select i1 %23, ptr addrspace(1) %8, ptr addrspace(1) %14
  %25 = getelementptr i8, ptr addrspace(1) %24, i64 8
  store volatile i32 0, ptr addrspace(1) %25, align 4
  %26 = and i16 %11, 8
  %27 = icmp ne i16 %26, 0
  %28 = select i1 %27, ptr addrspace(1) %8, ptr addrspace(1) %14
  %29 = getelementptr i8, ptr addrspace(1) %28, i64 12
  store volatile i32 0, ptr addrspace(1) %29, align 4
  %30 = and i16 %11, 16
  %31 = icmp ne i16 %30, 0
  %32 = select i1 %31, ptr addrspace(1) %8, ptr addrspace(1) %14
  %33 = getelementptr i8, ptr addrspace(1) %32, i64 16
  store volatile i32 0, ptr addrspace(1) %33, align 4
  %34 = and i16 %11, 32
  %35 = icmp ne i16 %34, 0
  %36 = select i1 %35, ptr addrspace(1) %8, ptr addrspace(1) %14
  %37 = getelementptr i8, ptr addrspace(1) %36, i64 20
  store volatile i32 0, ptr addrspace(1) %37, align 4
  %38 = and i16 %11, 64
  %39 = icmp ne i16 %38, 0
  %40 = select i1 %39, ptr addrspace(1) %8, ptr addrspace(1) %14
  %41 = getelementptr i8, ptr addrspace(1) %40, i64 24
  store volatile i32 0, ptr addrspace(1) %41, align 4
  %42 = and i16 %11, 128
  %43 = icmp ne i16 %42, 0
  %44 = select i1 %43, ptr addrspace(1) %8, ptr addrspace(1) %14
  %45 = getelementptr i8, ptr addrspace(1) %44, i64 28
  store volatile i32 0, ptr addrspace(1) %45, align 4
  %46 = and i16 %11, 256
  %47 = icmp ne i16 %46, 0
  %48 = select i1 %47, ptr addrspace(1) %8, ptr addrspace(1) %14
  %49 = getelementptr i8, ptr addrspace(1) %48, i64 32
  store volatile i32 0, ptr addrspace(1) %49, align 4
  %50 = and i16 %11, 512
  %51 = icmp ne i16 %50, 0
  %52 = select i1 %51, ptr addrspace(1) %8, ptr addrspace(1) %14
  %53 = getelementptr i8, ptr addrspace(1) %52, i64 36
  store volatile i32 0, ptr addrspace(1) %53, align 4
  %54 = and i16 %11, 1024
  %55 = icmp ne i16 %54, 0
  %56 = select i1 %55, ptr addrspace(1) %8, ptr addrspace(1) %14
  %57 = getelementptr i8, ptr addrspace(1) %56, i64 40
  store volatile i32 0, ptr addrspace(1) %57, align 4
  %58 = and i16 %11, 2048
  %59 = icmp ne i16 %58, 0
  %60 = select i1 %59, ptr addrspace(1) %8, ptr addrspace(1) %14
  %61 = getelementptr i8, ptr addrspace(1) %60, i64 44
  store volatile i32 0, ptr addrspace(1) %61, align 4
  %62 = and i16 %11, 4096
  %63 = icmp ne i16 %62, 0
  %64 = select i1 %63, ptr addrspace(1) %8, ptr addrspace(1) %14
  %65 = getelementptr i8, ptr addrspace(1) %64, i64 48
  store volatile i32 0, ptr addrspace(1) %65, align 4
  %66 = and i16 %11, 8192
  %67 = icmp ne i16 %66, 0
  %68 = select i1 %67, ptr addrspace(1) %8, ptr addrspace(1) %14
  %69 = getelementptr i8, ptr addrspace(1) %68, i64 52
  store volatile i32 0, ptr addrspace(1) %69, align 4
  %70 = and i16 %11, 16384
  %71 = icmp ne i16 %70, 0
  %72 = select i1 %71, ptr addrspace(1) %8, ptr addrspace(1) %14
  %73 = getelementptr i8, ptr addrspace(1) %72, i64 56
  store volatile i32 0, ptr addrspace(1) %73, align 4
  %74 = and i16 %11, -32768
  %75 = icmp ne i16 %74, 0
  %76 = select i1 %75, ptr addrspace(1) %8, ptr addrspace(1) %14
  %77 = getelementptr i8, ptr addrspace(1) %76, i64 60
  store volatile i32 0, ptr addrspace(1) %77, align 4
  br label %78

78:
  ret void
}

!0 = !{}
