; run: relax_local_atomics
; The atomic on global memory stays.
define void @count(ptr addrspace(3) %local, ptr addrspace(1) %global) {
  %old = atomicrmw add ptr addrspace(3) %local, i32 1 monotonic
  %swapped = cmpxchg ptr addrspace(3) %local, i32 %old, i32 0 monotonic monotonic
  %total = atomicrmw add ptr addrspace(1) %global, i32 %old monotonic
  ret void
}

; becomes

define void @count(ptr addrspace(3) %local, ptr addrspace(1) %global) {
  %1 = load i32, ptr addrspace(3) %local, align 4
  %2 = add i32 %1, 1
  store i32 %2, ptr addrspace(3) %local, align 4
  %3 = load i32, ptr addrspace(3) %local, align 4
  %4 = icmp eq i32 %3, %1
  %5 = select i1 %4, i32 0, i32 %3
  store i32 %5, ptr addrspace(3) %local, align 4
  %6 = insertvalue { i32, i1 } poison, i32 %3, 0
  %7 = insertvalue { i32, i1 } %6, i1 %4, 1
  %total = atomicrmw add ptr addrspace(1) %global, i32 %1 monotonic, align 4
  ret void
}
