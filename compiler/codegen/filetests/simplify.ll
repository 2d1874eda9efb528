; run: simplify
; A short loop is unrolled, and its private array goes to registers.
define i32 @second(i32 %x) {
entry:
  %array = alloca [2 x i32]
  br label %loop
loop:
  %i = phi i32 [ 0, %entry ], [ %next, %loop ]
  %element = getelementptr i32, ptr %array, i32 %i
  %value = add i32 %x, %i
  store i32 %value, ptr %element
  %next = add i32 %i, 1
  %more = icmp ult i32 %next, 2
  br i1 %more, label %loop, label %end
end:
  %last = getelementptr i32, ptr %array, i32 1
  %result = load i32, ptr %last
  ret i32 %result
}

; becomes

define i32 @second(i32 %x) {
entry:
  %value.1 = add i32 %x, 1
  ret i32 %value.1
}
