//! Programs in SPIR-V, assembled by `spirv-as`.

use std::io::Write;
use std::process::{Command, Stdio};

use ferricl_integration_tests::opencl3::kernel::Kernel;
use ferricl_integration_tests::opencl3::program::{Program, set_program_specialization_constant};
use ferricl_integration_tests::{Arg, Cl};

/// `body` is the code of a kernel `run(global uint *%out, uint %n)`. It finds its item's word at `%word`.
pub fn module(capabilities: &str, annotations: &str, declarations: &str, body: &str) -> Vec<u8> {
    let text = format!(
        r#"OpCapability Addresses OpCapability Kernel OpCapability Int64 {capabilities}
        %std = OpExtInstImport "OpenCL.std"
        OpMemoryModel Physical64 OpenCL
        OpEntryPoint Kernel %run "run" %global_id
        OpName %out "out"
        OpDecorate %global_id BuiltIn GlobalInvocationId {annotations}
        %void = OpTypeVoid  %bool = OpTypeBool  %uint = OpTypeInt 32 0  %ulong = OpTypeInt 64 0
        %float = OpTypeFloat 32  %ulong3 = OpTypeVector %ulong 3
        %input = OpTypePointer Input %ulong3  %global_uint = OpTypePointer CrossWorkgroup %uint
        %signature = OpTypeFunction %void %global_uint %uint
        %zero = OpConstant %uint 0  %one = OpConstant %uint 1  %two = OpConstant %uint 2
        %global_id = OpVariable %input Input
        {declarations}
        %run = OpFunction %void None %signature
        %out = OpFunctionParameter %global_uint  %n = OpFunctionParameter %uint
        %entry = OpLabel
        %ids = OpLoad %ulong3 %global_id  %id = OpCompositeExtract %ulong %ids 0  %i = OpUConvert %uint %id
        %word = OpInBoundsPtrAccessChain %global_uint %out %id
        {body}
        OpReturn OpFunctionEnd"#
    );
    let mut assembler = Command::new("spirv-as");
    assembler.args(["--target-env", "spv1.2", "-o", "-", "-"]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut assembler = assembler.spawn().expect("spirv-as, of spirv-tools, is not installed");
    assembler.stdin.take().unwrap().write_all(text.as_bytes()).unwrap();
    let output = assembler.wait_with_output().unwrap();
    assert!(output.status.success());
    output.stdout
}

fn run(cl: &Cl, mut program: Program) -> Result<Vec<u32>, String> {
    let device = cl.device.id();
    // The version of OpenCL C is ignored for SPIR-V, whatever it is.
    program.build(&[device], "-cl-std=CLC++2021").map_err(|_| program.get_build_log(device).unwrap())?;
    let out = cl.buffer(&[0; 40]);
    cl.run(&Kernel::create(&program, "run").unwrap(), &[out.arg(), Arg::value(7_u32)], &[40], &[20]);
    Ok(cl.read(&out))
}

pub fn results(module: &[u8]) -> Result<Vec<u32>, String> {
    let cl = Cl::new();
    run(&cl, Program::create_from_il(&cl.context, module).unwrap())
}

#[test]
fn a_loop_with_phis_and_a_switch() {
    let body = "OpBranch %head
        %head = OpLabel
        %k = OpPhi %uint %zero %entry %next %step  %sum = OpPhi %uint %zero %entry %more %step
        %again = OpULessThan %bool %k %i
        OpBranchConditional %again %choose %done
        %choose = OpLabel  OpSwitch %k %other 1 %step 3 %step
        %other = OpLabel  OpBranch %step
        %step = OpLabel
        %term = OpPhi %uint %zero %choose %n %other
        %more = OpIAdd %uint %sum %term  %next = OpIAdd %uint %k %one
        OpBranch %head
        %done = OpLabel  OpStore %word %sum";
    let expected = (0..40).map(|i| (0..i).map(|k| if k == 1 || k == 3 { 0 } else { 7 }).sum());
    assert_eq!(results(&module("", "", "", body)), Ok(expected.collect()));
}

#[test]
fn library_functions_and_rounding_modes() {
    let body = "%x = OpConvertUToF %float %i  %root = OpExtInst %float %std sqrt %x  %up = OpConvertFToU %uint %root
        %less = OpISub %uint %up %two  %result = OpExtInst %uint %std u_min %less %n
        OpStore %word %result";
    let expected = (0..40_u32).map(|i| (0..).find(|root: &u32| root * root >= i).unwrap().wrapping_sub(2).min(7));
    assert_eq!(results(&module("", "OpDecorate %up FPRoundingMode RTP", "", body)), Ok(expected.collect()));
}

#[test]
fn group_operations_and_atomics() {
    let body = "%before = OpGroupIAdd %uint %two ExclusiveScan %n  %old = OpAtomicIAdd %uint %word %one %zero %before";
    assert_eq!(results(&module("OpCapability Groups", "", "", body)), Ok((0..40).map(|i| i % 20 * 7).collect()));
}

#[test]
fn a_specialisation_constant_takes_the_programs_value() {
    let declarations = "%knob = OpSpecConstant %uint 5  %twice = OpSpecConstantOp %uint IMul %knob %two";
    let module = module("", "OpDecorate %knob SpecId 3", declarations, "OpStore %word %twice");
    assert_eq!(results(&module), Ok(vec![10; 40]));
    let cl = Cl::new();
    let (program, value) = (Program::create_from_il(&cl.context, &module).unwrap(), 21_u32);
    // SAFETY: the pointer is valid for the size given with it.
    let status = unsafe { set_program_specialization_constant(program.get(), 3, 4, (&raw const value).cast()) };
    assert_eq!((status, run(&cl, program)), (Ok(()), Ok(vec![42; 40])));
}

#[test]
fn a_module_that_the_device_cannot_run_says_why() {
    let refusal = |capabilities, body| results(&module(capabilities, "", "", body)).unwrap_err();
    assert!(refusal("OpCapability Pipes", "").contains("this device lacks Pipes"));
    assert!(refusal("", "OpStore %word %nowhere").contains("OpStore: %"));
    assert!(refusal("", "%wide = OpIAdd %uint %n %n  OpStore %n %wide").contains("cannot read the SPIR-V module"));
}
