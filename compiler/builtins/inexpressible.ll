; What OpenCL C has no way to say.

target triple = "nvptx64"

; One more than the largest work-group has items.
@group_slots = internal addrspace(3) global [4097 x i64] undef, align 8

define ptr addrspace(3) @__ferricl_group_slots() {
  ret ptr addrspace(3) @group_slots
}

; An image is the address of its descriptor.
define ptr addrspace(4) @__ferricl_image_descriptor(ptr addrspace(1) %image) {
  %descriptor = addrspacecast ptr addrspace(1) %image to ptr addrspace(4)
  ret ptr addrspace(4) %descriptor
}

; A sampler is its bits, in the guise of a pointer.
define ptr addrspace(4) @__translate_sampler_initializer(i32 %bits) {
  %sampler = inttoptr i32 %bits to ptr addrspace(4)
  ret ptr addrspace(4) %sampler
}

define i32 @__ferricl_sampler_bits(ptr addrspace(4) %sampler) {
  %bits = ptrtoint ptr addrspace(4) %sampler to i32
  ret i32 %bits
}

; `native_rsqrt(float)`, which may use the processor's estimate.
define float @_Z12native_rsqrtf(float %x) {
  %root = call afn arcp contract float @llvm.sqrt.f32(float %x)
  %result = fdiv afn arcp contract float 1.0, %root
  ret float %result
}
