; run: extract_by_words
; plan: 4 1
; The first two indices share a word. The last element is no index.
define void @gather(ptr %table, <4 x i32> %indices) {
  %first = extractelement <4 x i32> %indices, i32 0
  %second = extractelement <4 x i32> %indices, i32 1
  %last = extractelement <4 x i32> %indices, i32 3
  %one = getelementptr i32, ptr %table, i32 %first
  %other = getelementptr i32, ptr %table, i32 %second
  store i32 %last, ptr %one
  store i32 %last, ptr %other
  ret void
}

; becomes

define void @gather(ptr %table, <4 x i32> %indices) {
  %1 = freeze <4 x i32> %indices
  %2 = bitcast <4 x i32> %1 to <2 x i64>
  %3 = extractelement <2 x i64> %2, i32 0
  %4 = call i64 asm "", "=r,0"(i64 %3)
  %5 = lshr i64 %4, 0
  %6 = trunc i64 %5 to i32
  %7 = lshr i64 %4, 32
  %8 = trunc i64 %7 to i32
  %last = extractelement <4 x i32> %indices, i32 3
  %one = getelementptr i32, ptr %table, i32 %6
  %other = getelementptr i32, ptr %table, i32 %8
  store i32 %last, ptr %one, align 4
  store i32 %last, ptr %other, align 4
  ret void
}
