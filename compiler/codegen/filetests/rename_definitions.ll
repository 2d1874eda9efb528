; run: rename_definitions
@memcpy = addrspace(1) global i32 0
@0 = private addrspace(4) constant i32 1

declare float @_Z5floorf(float)

define internal float @fmodf(float %x, float %y) {
  %result = call float @_Z5floorf(float %x)
  ret float %result
}

define float @kernel() {
  %result = call float @fmodf(float 1.0, float 2.0)
  ret float %result
}

; becomes

@memcpy.cl = addrspace(1) global i32 0
@unnamed.1.cl = private addrspace(4) constant i32 1

define internal float @fmodf.cl(float %x, float %y) {
  %result = call float @_Z5floorf(float %x)
  ret float %result
}

define float @kernel() {
  %result = call float @fmodf.cl(float 1.000000e+00, float 2.000000e+00)
  ret float %result
}
