//! SPIR-V's halves, bit fields, dot products, float atomics, clocks and hints.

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
