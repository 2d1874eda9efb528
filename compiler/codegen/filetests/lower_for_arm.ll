; run: lower_for_arm
; target: cortex-r5
declare i32 @set(...)

define i32 @__ferricl_run_group(ptr %p) {
  %result = call i32 (...) @set(ptr %p, double 1.5)
  ret i32 %result
}

; becomes

define i32 @__ferricl_run_group(ptr %p) #0 {
  %1 = call i32 @set(ptr %p, double 1.500000e+00)
  ret i32 %1
}

attributes #0 = { "stackrealign" }
