; run: lower_halves
; With no instruction to convert halves, integer operations do it.
define half @root(half %a) {
  %root = call half @llvm.sqrt(half %a)
  ret half %root
}

; becomes

define half @root(half %a) {
  %1 = bitcast half %a to i16
  %2 = sext i16 %1 to i32
  %3 = and i32 %2, 32767
  %4 = shl i32 %3, 13
  %5 = add i32 %4, 939524096
  %6 = add i32 %5, 8388608
  %7 = bitcast i32 %6 to float
  %8 = fsub float %7, 0x3F10000000000000
  %9 = icmp slt i32 %5, 947912704
  %10 = bitcast float %8 to i32
  %11 = select i1 %9, i32 %10, i32 %5
  %12 = icmp slt i32 %5, 1199570944
  %13 = add i32 %5, 939524096
  %14 = select i1 %12, i32 %11, i32 %13
  %15 = and i32 %2, -2147483648
  %16 = or i32 %14, %15
  %17 = bitcast i32 %16 to float
  %18 = call float @llvm.sqrt.f32(float %17)
  %19 = bitcast float %18 to i32
  %20 = and i32 %19, 2147483647
  %21 = lshr i32 %20, 13
  %22 = and i32 %21, 1
  %23 = add i32 %22, -939520001
  %24 = add i32 %20, %23
  %25 = lshr i32 %24, 13
  %26 = bitcast i32 %20 to float
  %27 = fadd float %26, 5.000000e-01
  %28 = bitcast float %27 to i32
  %29 = sub i32 %28, 1056964608
  %30 = icmp slt i32 %20, 947912704
  %31 = select i1 %30, i32 %29, i32 %25
  %32 = lshr i32 %20, 13
  %33 = and i32 %32, 1023
  %34 = or i32 %33, 32256
  %35 = fcmp uno float %18, %18
  %36 = icmp slt i32 %20, 1199570944
  %37 = select i1 %35, i32 %34, i32 31744
  %38 = select i1 %36, i32 %31, i32 %37
  %39 = lshr i32 %19, 16
  %40 = and i32 %39, 32768
  %41 = or i32 %38, %40
  %42 = trunc i32 %41 to i16
  %43 = bitcast i16 %42 to half
  ret half %43
}
