; run: yield_in_spins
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
  br label %loop.i

loop.i:
  call void @__ferricl_yield()
  %seen.i = load volatile i32, ptr addrspace(1) %p, align 4
  %done.i = icmp ne i32 %seen.i, 0
  br i1 %done.i, label %await.exit, label %loop.i

await.exit:
  ret void
}
