; run: describe_for_debugger
; with: debug
; A breakpoint on the kernel's name must stop in its body, once for each work-item.
define void @__clang_ocl_kern_imp_kernel.cl() !dbg !3 {
  ret void
}

define void @__ferricl_run_group() !dbg !4 {
  ret void
}

!llvm.module.flags = !{!0}
!llvm.dbg.cu = !{!1}
!0 = !{i32 2, !"Debug Info Version", i32 3}
!1 = distinct !DICompileUnit(language: DW_LANG_OpenCL, file: !2, emissionKind: FullDebug)
!2 = !DIFile(filename: "program.cl", directory: ".")
!3 = distinct !DISubprogram(name: "__clang_ocl_kern_imp_kernel", file: !2, type: !5, spFlags: DISPFlagDefinition, unit: !1)
!4 = distinct !DISubprogram(name: "kernel", file: !2, type: !5, spFlags: DISPFlagDefinition, unit: !1)
!5 = !DISubroutineType(types: !{})

; becomes

define void @__clang_ocl_kern_imp_kernel.cl() !dbg !3 {
  ret void
}

define void @__ferricl_run_group() !dbg !6 {
  ret void
}

!llvm.module.flags = !{!0}
!llvm.dbg.cu = !{!1}

!0 = !{i32 2, !"Debug Info Version", i32 3}
!1 = distinct !DICompileUnit(language: DW_LANG_OpenCL, file: !2, isOptimized: false, runtimeVersion: 0, emissionKind: FullDebug)
!2 = !DIFile(filename: "program.cl", directory: ".")
!3 = distinct !DISubprogram(name: "kernel", linkageName: "kernel", scope: null, file: !2, type: !4, spFlags: DISPFlagDefinition, unit: !1)
!4 = !DISubroutineType(types: !5)
!5 = !{}
!6 = distinct !DISubprogram(name: "work_group", linkageName: "work_group", scope: null, file: !2, type: !4, spFlags: DISPFlagDefinition, unit: !1)
