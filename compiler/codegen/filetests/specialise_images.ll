; run: specialise_images
; parameters: image image
; constants: 18369575129310
; The first image is known to be CL_RGBA and CL_FLOAT, with four channels. The second is not known.
declare i1 @__ferricl_is_format_known(ptr addrspace(4)) memory(none)
declare ptr addrspace(4) @__ferricl_format_of(ptr addrspace(4)) memory(none)

define internal i32 @channels(ptr addrspace(1) %handle) {
  %image = addrspacecast ptr addrspace(1) %handle to ptr addrspace(4)
  %known = call i1 @__ferricl_is_format_known(ptr addrspace(4) %image)
  %format = call ptr addrspace(4) @__ferricl_format_of(ptr addrspace(4) %image)
  %field = getelementptr i8, ptr addrspace(4) %format, i64 60
  %count = load i32, ptr addrspace(4) %field
  %negated = sub i32 0, %count
  %result = select i1 %known, i32 %count, i32 %negated
  ret i32 %result
}

define void @__ferricl_run_group(ptr %arguments, ptr %out) {
  %first = load ptr addrspace(1), ptr %arguments, !invariant.load !{}
  %place = getelementptr i8, ptr %arguments, i64 8
  %second = load ptr addrspace(1), ptr %place, !invariant.load !{}
  %one = call i32 @channels(ptr addrspace(1) %first)
  %other = call i32 @channels(ptr addrspace(1) %second)
  %sum = add i32 %one, %other
  store i32 %sum, ptr %out
  ret void
}

; becomes

@format = internal addrspace(4) constant <25 x i32> <i32 0, i32 0, i32 0, i32 0, i32 0, i32 0, i32 0, i32 0, i32 0, i32 0, i32 0, i32 4277, i32 4318, i32 4, i32 4, i32 4, i32 0, i32 0, i32 1, i32 2, i32 3, i32 0, i32 1, i32 2, i32 3>

define internal i32 @channels(ptr addrspace(1) %handle) {
  %image = addrspacecast ptr addrspace(1) %handle to ptr addrspace(4)
  %field = getelementptr i8, ptr addrspace(4) %image, i64 60
  %count = load i32, ptr addrspace(4) %field, align 4
  %negated = sub i32 0, %count
  ret i32 %negated
}

define void @__ferricl_run_group(ptr %arguments, ptr %out) {
  %first = load ptr addrspace(1), ptr %arguments, align 8, !invariant.load !0
  %place = getelementptr i8, ptr %arguments, i64 8
  %second = load ptr addrspace(1), ptr %place, align 8, !invariant.load !0
  %one = call i32 @channels.1(ptr addrspace(1) %first)
  %other = call i32 @channels(ptr addrspace(1) %second)
  %sum = add i32 %one, %other
  store i32 %sum, ptr %out, align 4
  ret void
}

define internal i32 @channels.1(ptr addrspace(1) %0) {
  ret i32 4
}

!0 = !{}
