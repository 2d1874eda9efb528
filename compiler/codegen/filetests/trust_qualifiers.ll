; run: trust_qualifiers
define void @helper(ptr addrspace(3) noalias %words, ptr addrspace(4) %table) {
  %plain = load i32, ptr addrspace(4) %table
  %volatile = load volatile i32, ptr addrspace(4) %table
  %other = load i32, ptr addrspace(3) %words
  ret void
}

define void @__ferricl_run_group(ptr noalias %arguments) {
  call void @helper(ptr addrspace(3) noalias null, ptr addrspace(4) null)
  ret void
}

; becomes

define void @helper(ptr addrspace(3) %words, ptr addrspace(4) %table) {
  %plain = load i32, ptr addrspace(4) %table, align 4, !invariant.load !0
  %volatile = load volatile i32, ptr addrspace(4) %table, align 4
  %other = load i32, ptr addrspace(3) %words, align 4
  ret void
}

define void @__ferricl_run_group(ptr noalias %arguments) {
  call void @helper(ptr addrspace(3) null, ptr addrspace(4) null)
  ret void
}

!0 = !{}
