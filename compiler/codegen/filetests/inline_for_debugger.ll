; run: inline
; with: debug
; Even for a debugger, a function that names a local variable is inlined.
@words = internal addrspace(3) global [16 x i32] undef

define { ptr addrspace(3), i32 } @view() {
  ret { ptr addrspace(3), i32 } { ptr addrspace(3) @words, i32 4 }
}

define i32 @other() {
  ret i32 4
}

define void @__ferricl_run_group() {
  %view = call { ptr addrspace(3), i32 } @view()
  %other = call i32 @other()
  ret void
}

; becomes

@words = internal addrspace(3) global [16 x i32] undef

define { ptr addrspace(3), i32 } @view() #0 {
  ret { ptr addrspace(3), i32 } { ptr addrspace(3) @words, i32 4 }
}

define i32 @other() {
  ret i32 4
}

define void @__ferricl_run_group() {
  %other = call i32 @other()
  ret void
}
