; run: outline_large_body
; blocks: 1
declare i64 @__ferricl_local_id_x() memory(none) nounwind willreturn

define void @__ferricl_run_group(ptr %out) {
entry:
  %id = call i64 @__ferricl_local_id_x()
  br label %end
end:
  store i64 %id, ptr %out
  ret void
}

; becomes

define void @__ferricl_run_group(ptr %out) {
  %1 = call i64 @__ferricl_local_id_x()
  call void @body(ptr %out, i64 %1)
  ret void
}

define internal void @body(ptr %0, i64 %1) #1 {
entry:
  br label %end

end:
  store i64 %1, ptr %0, align 4
  ret void
}
