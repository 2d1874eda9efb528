; run: recognise_atomic_adds
; Only the first two loops are additions that end when they succeed.
define float @adds(ptr addrspace(1) %p, float %x) {
entry:
  br label %loop
loop:
  %old = load volatile float, ptr addrspace(1) %p
  %sum = fadd float %x, %old
  %expected = bitcast float %old to i32
  %new = bitcast float %sum to i32
  %result = cmpxchg ptr addrspace(1) %p, i32 %expected, i32 %new monotonic monotonic
  %done = extractvalue { i32, i1 } %result, 1
  br i1 %done, label %end, label %loop
end:
  ret float %sum
}

define float @subtracts(ptr addrspace(1) %p, float %x) {
entry:
  br label %loop
loop:
  %old = load volatile float, ptr addrspace(1) %p
  %sum = fsub float %old, %x
  %expected = bitcast float %old to i32
  %new = bitcast float %sum to i32
  %result = cmpxchg ptr addrspace(1) %p, i32 %expected, i32 %new monotonic monotonic
  %done = extractvalue { i32, i1 } %result, 1
  br i1 %done, label %end, label %loop
end:
  ret float %sum
}

define float @negates(ptr addrspace(1) %p, float %x) {
entry:
  br label %loop
loop:
  %old = load volatile float, ptr addrspace(1) %p
  %sum = fsub float %x, %old
  %expected = bitcast float %old to i32
  %new = bitcast float %sum to i32
  %result = cmpxchg ptr addrspace(1) %p, i32 %expected, i32 %new monotonic monotonic
  %done = extractvalue { i32, i1 } %result, 1
  br i1 %done, label %end, label %loop
end:
  ret float %sum
}

define float @repeats(ptr addrspace(1) %p, float %x) {
entry:
  br label %loop
loop:
  %old = load volatile float, ptr addrspace(1) %p
  %sum = fadd float %old, %x
  %expected = bitcast float %old to i32
  %new = bitcast float %sum to i32
  %result = cmpxchg ptr addrspace(1) %p, i32 %expected, i32 %new monotonic monotonic
  %done = extractvalue { i32, i1 } %result, 1
  br i1 %done, label %loop, label %end
end:
  ret float %sum
}

; becomes

define float @adds(ptr addrspace(1) %p, float %x) {
entry:
  %0 = atomicrmw fadd ptr addrspace(1) %p, float %x monotonic, align 4
  %sum = fadd float %x, %0
  ret float %sum
}

define float @subtracts(ptr addrspace(1) %p, float %x) {
entry:
  %0 = fneg float %x
  %1 = atomicrmw fadd ptr addrspace(1) %p, float %0 monotonic, align 4
  %sum = fsub float %1, %x
  ret float %sum
}

define float @negates(ptr addrspace(1) %p, float %x) {
entry:
  br label %loop

loop:
  %old = load volatile float, ptr addrspace(1) %p, align 4
  %sum = fsub float %x, %old
  %expected = bitcast float %old to i32
  %new = bitcast float %sum to i32
  %result = cmpxchg ptr addrspace(1) %p, i32 %expected, i32 %new monotonic monotonic, align 4
  %done = extractvalue { i32, i1 } %result, 1
  br i1 %done, label %end, label %loop

end:
  ret float %sum
}

define float @repeats(ptr addrspace(1) %p, float %x) {
entry:
  br label %loop

loop:
  %old = load volatile float, ptr addrspace(1) %p, align 4
  %sum = fadd float %old, %x
  %expected = bitcast float %old to i32
  %new = bitcast float %sum to i32
  %result = cmpxchg ptr addrspace(1) %p, i32 %expected, i32 %new monotonic monotonic, align 4
  %done = extractvalue { i32, i1 } %result, 1
  br i1 %done, label %loop, label %end

end:
  ret float %sum
}
