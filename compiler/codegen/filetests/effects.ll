; run: effects
declare i64 @__ferricl_group_id_x()
declare void @__ferricl_barrier()

define i64 @asks() {
  %id = call i64 @__ferricl_group_id_x()
  ret i64 %id
}

define void @own_volatile(ptr addrspace(1) %p, ptr addrspace(1) %q, i32 %n) {
entry:
  %own = alloca i32
  br label %loop
loop:
  %seen = load volatile i32, ptr %own
  %done = icmp ne i32 %seen, 0
  br i1 %done, label %end, label %loop
end:
  ret void
}

define void @flag(ptr addrspace(1) %p, ptr addrspace(1) %q, i32 %n) {
entry:
  br label %loop
loop:
  %seen = load volatile i32, ptr addrspace(1) %p
  %done = icmp ne i32 %seen, 0
  br i1 %done, label %end, label %loop
end:
  ret void
}

define void @flag_with_barrier(ptr addrspace(1) %p, ptr addrspace(1) %q, i32 %n) {
entry:
  br label %loop
loop:
  %seen = load volatile i32, ptr addrspace(1) %p
  call void @__ferricl_barrier()
  %done = icmp ne i32 %seen, 0
  br i1 %done, label %end, label %loop
end:
  ret void
}

define void @lock(ptr addrspace(1) %p, ptr addrspace(1) %q, i32 %n) {
entry:
  br label %loop
loop:
  %pair = cmpxchg ptr addrspace(1) %p, i32 0, i32 1 acq_rel acquire
  %done = extractvalue { i32, i1 } %pair, 1
  br i1 %done, label %end, label %loop
end:
  ret void
}

define void @retry(ptr addrspace(1) %p, ptr addrspace(1) %q, i32 %n) {
entry:
  br label %loop
loop:
  %old = load volatile i32, ptr addrspace(1) %p
  %new = mul i32 %old, %n
  %pair = cmpxchg ptr addrspace(1) %p, i32 %old, i32 %new acq_rel acquire
  %done = extractvalue { i32, i1 } %pair, 1
  br i1 %done, label %end, label %loop
end:
  ret void
}

define void @queue(ptr addrspace(1) %p, ptr addrspace(1) %q, i32 %n) {
entry:
  br label %loop
loop:
  %task = atomicrmw add ptr addrspace(1) %p, i32 1 monotonic
  store i32 %task, ptr addrspace(1) %q
  %done = icmp uge i32 %task, %n
  br i1 %done, label %end, label %loop
end:
  ret void
}

define void @search(ptr addrspace(1) %p, ptr addrspace(1) %q, i32 %n) {
entry:
  br label %loop
loop:
  %i = phi i32 [ 0, %entry ], [ %next, %loop ]
  store i32 %i, ptr addrspace(1) %q
  %next = add i32 %i, 1
  %seen = load volatile i32, ptr addrspace(1) %p
  %found = icmp ne i32 %seen, 0
  %last = icmp eq i32 %next, %n
  %done = or i1 %found, %last
  br i1 %done, label %end, label %loop
end:
  ret void
}

define void @probe(ptr addrspace(1) %p, ptr addrspace(1) %q, i32 %n) {
entry:
  br label %loop
loop:
  %slot = phi i32 [ 0, %entry ], [ %next, %loop ]
  %next = add i32 %slot, 1
  %key = getelementptr i32, ptr addrspace(1) %p, i32 %slot
  %pair = cmpxchg ptr addrspace(1) %key, i32 0, i32 %n acq_rel acquire
  %done = extractvalue { i32, i1 } %pair, 1
  br i1 %done, label %end, label %loop
end:
  ret void
}

; becomes

asks: reads_group_ids
own_volatile:
flag: signals may_wait may_spin
flag_with_barrier: has_barriers signals may_wait
lock: signals may_wait may_spin
retry: signals
queue: signals
search: signals
probe: signals
