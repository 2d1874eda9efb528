; run: realign_stack
; target: x86-64-v3
define void @spills() {
  ret void
}

; becomes

define void @spills() #0 {
  ret void
}

attributes #0 = { "stackrealign" }
