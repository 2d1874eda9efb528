//! What SYCL compilers put in SPIR-V, what the device says that it reads, and how it names what it lacks.

use std::ffi::CStr;

use ferricl_integration_tests::Cl;
use ferricl_integration_tests::opencl3::device::get_device_data;
use ferricl_integration_tests::opencl3::program::Program;
use opencl_sys as cl;

use crate::spirv::{module, results};
use crate::spirv_numbers::{each, stored};

#[test]
fn hints_never_refuse_a_module() {
    let capabilities = [
        "FPFastMathModeINTEL",
        "MemoryAccessAliasingINTEL",
        "UnstructuredLoopControlsINTEL",
        "FPGAKernelAttributesINTEL",
        r#"OptNoneINTEL OpExtension "SPV_VENDOR_not_yet_invented""#,
    ];
    let annotations = "OpExecutionMode %run NumSIMDWorkitemsINTEL 4
        OpDecorate %y FPFastMathMode Fast  OpDecorate %result NoSignedWrap
        %domain = OpAliasDomainDeclINTEL  %scope = OpAliasScopeDeclINTEL %domain  %list = OpAliasScopeListDeclINTEL %scope";
    let body = "%old = OpLoad %uint %word Aligned|AliasScopeINTELMask 4 %list
        %x = OpConvertUToF %float %i  %y = OpFDiv %float %x %half  %twice = OpConvertFToU %uint %y
        %result = OpIAdd %uint %twice %old  OpLoopControlINTEL 0  OpBranch %next  %next = OpLabel";
    assert_eq!(stored(&capabilities, annotations, "%half = OpConstant %float 0.5", body), each(|i| 2 * i));
}

#[test]
fn all_that_the_device_lacks_is_named_at_once() {
    let needs = r#"OpCapability Pipes  OpCapability FunctionPointersINTEL  OpExtension "SPV_INTEL_function_pointers"
        %glsl = OpExtInstImport "GLSL.std.450""#;
    let mut bytes = module(needs, "", "", "");
    bytes.extend(0x0001_fff0_u32.to_le_bytes());
    let log = results(&bytes).unwrap_err();
    let lacking = "FunctionPointersINTEL, Pipes, the instruction set GLSL.std.450";
    assert!(log.contains(&format!("lacks {lacking}; the module asks for SPV_INTEL_function_pointers")), "{log}");
}

#[test]
fn a_damaged_module_gets_the_specifications_error() {
    let (cl, mut bytes) = (Cl::new(), module("", "", "", "%sum = OpSubgroupShuffleINTEL %uint %ids %one"));
    assert!(results(&bytes).unwrap_err().contains("OpSubgroupShuffleINTEL: an operand or the result has the wrong"));
    let status = Program::create_from_il(&cl.context, &bytes).unwrap().build(&[cl.device.id()], "").unwrap_err();
    assert_eq!(status.0, cl::CL_BUILD_PROGRAM_FAILURE);
    bytes.extend(0x0009_0000_u32.to_le_bytes());
    assert_eq!(Program::create_from_il(&cl.context, &bytes).unwrap_err().0, cl::CL_INVALID_VALUE);
}

#[test]
fn work_groups_combine_bits_booleans_and_bytes() {
    let body = "%bits = OpGroupBitwiseOrKHR %uint %two Reduce %i
        %low = OpULessThan %bool %i %n  %all = OpGroupLogicalAndKHR %bool %two ExclusiveScan %low
        %byte = OpUConvert %uchar %n  %power = OpGroupIMulKHR %uchar %two InclusiveScan %byte
        %wide = OpUConvert %uint %power  %result = OpSelect %uint %all %wide %bits";
    let results = stored(&["Groups", "Int8", "GroupUniformArithmeticKHR"], "", "%uchar = OpTypeInt 8 0", body);
    let expected = |i| match i {
        0..=7 | 20 => 7_u8.wrapping_pow(i % 20 + 1).into(),
        8..20 => 31,
        _ => 63,
    };
    assert_eq!(results, each(expected));
}

#[test]
fn the_device_lists_what_it_reads() {
    let cl = Cl::new();
    assert!(
        ["cl_khr_spirv_queries", "cl_khr_il_program"].iter().all(|it| cl.device.extensions().unwrap().contains(it))
    );
    let ask = |name| get_device_data(cl.device.id(), name).unwrap();
    let names = |name| {
        let addresses = Vec::from_iter(ask(name).as_chunks().0.iter().copied().map(usize::from_ne_bytes));
        // SAFETY: each is a C string that lasts as long as the device.
        let text = |address| unsafe { CStr::from_ptr(std::ptr::with_exposed_provenance(address)) };
        Vec::from_iter(addresses.into_iter().map(text))
    };
    assert_eq!(names(cl::CL_DEVICE_SPIRV_EXTENDED_INSTRUCTION_SETS), [c"OpenCL.std"]);
    assert!(names(cl::CL_DEVICE_SPIRV_EXTENSIONS).contains(&c"SPV_INTEL_subgroups"));
    let numbers = ask(cl::CL_DEVICE_SPIRV_CAPABILITIES);
    let all: String =
        numbers.as_chunks().0.iter().map(|&it| format!("!0x20011 !{} ", u32::from_ne_bytes(it))).collect();
    assert!(numbers.len() > 160);
    assert_eq!(results(&module(&all, "", "", "OpStore %word %i")), each(|i| i));
}
