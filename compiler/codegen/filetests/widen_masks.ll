; run: widen_masks
; plan: 4 1
define <4 x i32> @blend(<4 x i32> %x) {
entry:
  %negative = icmp slt <4 x i32> %x, zeroinitializer
  br label %later
later:
  %result = select <4 x i1> %negative, <4 x i32> zeroinitializer, <4 x i32> %x
  ret <4 x i32> %result
}

; becomes

define <4 x i32> @blend(<4 x i32> %x) {
entry:
  %negative = icmp slt <4 x i32> %x, zeroinitializer
  %0 = sext <4 x i1> %negative to <4 x i32>
  br label %later

later:
  %1 = icmp slt <4 x i32> %0, zeroinitializer
  %result = select <4 x i1> %1, <4 x i32> zeroinitializer, <4 x i32> %x
  ret <4 x i32> %result
}
