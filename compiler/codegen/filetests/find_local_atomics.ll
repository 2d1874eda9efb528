; run: find_local_atomics
; The second address may be global, so it stays generic.
define void @__ferricl_run_group(ptr addrspace(3) %local, ptr %any, i64 %index) {
  %generic = addrspacecast ptr addrspace(3) %local to ptr
  %word = getelementptr float, ptr %generic, i64 %index
  %first = atomicrmw fadd ptr %word, float 1.0 monotonic
  %second = atomicrmw fadd ptr %any, float 1.0 monotonic
  ret void
}

; becomes

define void @__ferricl_run_group(ptr addrspace(3) %local, ptr %any, i64 %index) {
  %generic = addrspacecast ptr addrspace(3) %local to ptr
  %word = getelementptr float, ptr %generic, i64 %index
  %1 = getelementptr float, ptr addrspace(3) %local, i64 %index
  %first = atomicrmw fadd ptr addrspace(3) %1, float 1.000000e+00 monotonic, align 4
  %second = atomicrmw fadd ptr %any, float 1.000000e+00 monotonic, align 4
  ret void
}
