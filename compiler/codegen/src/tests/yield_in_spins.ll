define void @await(ptr addrspace(1) %p, ptr addrspace(1) %q, i32 %n) {
entry:
  br label %loop
loop:
  %seen = load volatile i32, ptr addrspace(1) %p
  %done = icmp ne i32 %seen, 0
  br i1 %done, label %end, label %loop
end:
  ret void
}

define void @__ferricl_run_group(ptr addrspace(1) %p) {
  call void @await(ptr addrspace(1) %p, ptr addrspace(1) null, i32 0)
  ret void
}

; becomes

; Function Attrs: alwaysinline
define void @await(ptr addrspace(1) %p, ptr addrspace(1) %q, i32 %n) #0 {
entry:
  br label %loop

loop:
  call void @__ferricl_yield()
  %seen = load volatile i32, ptr addrspace(1) %p, align 4
  %done = icmp ne i32 %seen, 0
  br i1 %done, label %end, label %loop

end:
  ret void
}

define void @__ferricl_run_group(ptr addrspace(1) %p) {
  call void @await(ptr addrspace(1) %p, ptr addrspace(1) null, i32 0)
  ret void
}
