//! SPIR-V's halves, bit fields, dot products, float atomics, clocks, hints and depth images.

use ferricl_integration_tests::opencl3::kernel::Kernel;
use ferricl_integration_tests::opencl3::memory::{ClMem, Image};
use ferricl_integration_tests::opencl3::program::Program;
use ferricl_integration_tests::{Arg, Cl};
use opencl_sys as cl;

use crate::spirv::{module, results};

/// What each item stores as `%result`, in a module with these capabilities.
pub fn stored(capabilities: &[&str], annotations: &str, declarations: &str, body: &str) -> Result<Vec<u32>, String> {
    let capabilities: String = capabilities.iter().map(|name| format!("OpCapability {name} ")).collect();
    results(&module(&capabilities, annotations, declarations, &format!("{body}  OpStore %word %result")))
}

pub fn each(expected: impl Fn(u32) -> u32) -> Result<Vec<u32>, String> {
    Ok((0..40).map(expected).collect())
}

#[test]
fn halves_round_as_decorated() {
    let declarations = "%half = OpTypeFloat 16  %base = OpConstant %uint 2048  %four = OpConstant %half 4";
    let body = "%large = OpIAdd %uint %i %base  %x = OpConvertUToF %half %large
        %root = OpExtInst %half %std sqrt %four  %y = OpFMul %half %x %root  %result = OpConvertFToU %uint %y";
    let results = stored(&["Float16"], "OpDecorate %x FPRoundingMode RTP", declarations, body);
    assert_eq!(results, each(|i| 2 * (2048 + i.next_multiple_of(2))));
}

#[test]
fn bit_fields() {
    let body = "%field = OpBitFieldSExtract %uint %i %one %two  %top = OpBitFieldUExtract %uint %i %two %n
        %both = OpBitFieldInsert %uint %field %top %n %n  %result = OpBitReverse %uint %both";
    let expected = |i: u32| ((i.cast_signed() << 29 >> 30).cast_unsigned() & !0x3f80 | i >> 2 << 7).reverse_bits();
    assert_eq!(stored(&["BitInstructions"], "", "", body), each(expected));
    let mistyped = "%result = OpBitFieldUExtract %uint %id %one %two";
    assert!(stored(&["BitInstructions"], "", "", mistyped).unwrap_err().contains("wrong type"));
}

#[test]
fn dot_products_of_vectors_and_of_words() {
    let capabilities = ["Int8", "Int16", "DotProduct", "DotProductInput4x8Bit", "DotProductInput4x8BitPacked"];
    let declarations = "%uchar = OpTypeInt 8 0  %uchar4 = OpTypeVector %uchar 4  %ushort = OpTypeInt 16 0
        %weights = OpConstant %uint 0x030201ff  %high = OpConstant %ushort 60000";
    let body = "%a = OpBitcast %uchar4 %weights  %b = OpBitcast %uchar4 %i
        %negated = OpSDot %uint %a %b  %more = OpSUDotAccSat %uint %weights %n %negated PackedVectorFormat4x8Bit
        %short = OpUDotAccSat %ushort %a %b %high  %wide = OpUConvert %uint %short  %result = OpIAdd %uint %wide %more";
    assert_eq!(stored(&capabilities, "", declarations, body), each(|i| (60000 + 255 * i).min(65535) - i - 7));
}

#[test]
fn float_atomics() {
    let declarations = "%global_float = OpTypePointer CrossWorkgroup %float
        %low = OpConstant %float 5  %high = OpConstant %float 30";
    let body = "%p = OpBitcast %global_float %word  %x = OpConvertUToF %float %i
        %a = OpAtomicFAddEXT %float %p %one %zero %x  %b = OpAtomicFMaxEXT %float %p %one %zero %low
        %c = OpAtomicFMinEXT %float %p %one %zero %high  %d = OpAtomicLoad %float %p %one %zero
        %result = OpConvertFToU %uint %d";
    assert_eq!(
        stored(&["AtomicFloat32AddEXT", "AtomicFloat32MinMaxEXT"], "", declarations, body),
        each(|i| i.clamp(5, 30))
    );
}

#[test]
fn clocks_and_hints() {
    let body =
        "%before = OpReadClockKHR %ulong %one  %pair = OpReadClockKHR %uint2 %two  %after = OpBitcast %ulong %pair
        %forward = OpULessThanEqual %bool %before %after  %same = OpExpectKHR %uint %i %zero
        %small = OpULessThan %bool %zero %n  OpAssumeTrueKHR %small  %result = OpSelect %uint %forward %same %n";
    assert_eq!(stored(&["ShaderClockKHR", "ExpectAssumeKHR"], "", "%uint2 = OpTypeVector %uint 2", body), each(|i| i));
}

#[test]
fn a_depth_image_is_copied_into_halves() {
    let capabilities = "OpCapability ImageBasic OpCapability ImageReadWrite OpCapability Float16";
    let kernel = "%half = OpTypeFloat 16  %half4 = OpTypeVector %half 4  %uint2 = OpTypeVector %uint 2
        %depths = OpTypeImage %void 2D 1 0 0 0 Unknown ReadWrite  %colours = OpTypeImage %void 2D 0 0 0 0 Unknown ReadWrite
        %origin = OpConstantNull %uint2  %given = OpConstant %float 0.75
        %takes_images = OpTypeFunction %void %depths %colours %global_uint
        %copy = OpFunction %void None %takes_images
        %from = OpFunctionParameter %depths  %to = OpFunctionParameter %colours  %bits = OpFunctionParameter %global_uint
        %start = OpLabel
        OpImageWrite %from %origin %given  %depth = OpImageRead %float %from %origin  %short = OpFConvert %half %depth
        %grey = OpCompositeConstruct %half4 %short %short %short %short  OpImageWrite %to %origin %grey
        %colour = OpImageRead %half4 %to %origin  %all = OpBitcast %ulong %colour  %low = OpUConvert %uint %all
        OpStore %bits %low  OpReturn OpFunctionEnd";
    let module = module(capabilities, r#"OpEntryPoint Kernel %copy "copy""#, kernel, "");
    let cl = Cl::new();
    let program = Program::create_and_build_from_il(&cl.context, &module, "").unwrap();
    let images = [cl::CL_DEPTH, cl::CL_RG].map(|image_channel_order| {
        let format = cl::cl_image_format { image_channel_order, image_channel_data_type: cl::CL_FLOAT };
        // SAFETY: zeros are a valid description, and there is no host pointer.
        unsafe {
            let (image_type, nothing) = (cl::CL_MEM_OBJECT_IMAGE2D, std::mem::zeroed());
            let description = cl::cl_image_desc { image_type, image_width: 1, image_height: 1, ..nothing };
            Image::create(&cl.context, 0, &raw const format, &raw const description, std::ptr::null_mut()).unwrap()
        }
    });
    let bits = cl.blank::<u16>(2);
    let arguments = [Arg::Memory(images[0].get()), Arg::Memory(images[1].get()), bits.arg()];
    cl.run(&Kernel::create(&program, "copy").unwrap(), &arguments, &[1], &[]);
    assert_eq!(cl.read(&bits), [0x3a00; 2]);
}
