use crate::Module;
use crate::ffi::{c_string, owned_text, take_buffer};
use llvm_sys::target_machine::{
    LLVMCodeGenFileType, LLVMCodeGenOptLevel, LLVMCodeModel, LLVMRelocMode, LLVMTargetMachineRef,
};
use std::ffi::CStr;
use std::ptr;
use std::sync::Once;

/// A processor to optimise and emit code for.
pub struct Machine(LLVMTargetMachineRef);

#[derive(Clone, Copy)]
pub struct Description<'a> {
    pub triple: &'a str,
    pub cpu: &'a str,
    pub features: &'a str,
    /// Empty for the triple's usual one.
    pub abi: &'a str,
    /// The code is linked at the address where it will run.
    pub is_static: bool,
}

impl Machine {
    /// This computer's triple, processor and features.
    pub fn describe_host() -> [String; 3] {
        [
            owned_text(ffi!(target_machine::LLVMGetDefaultTargetTriple())),
            owned_text(ffi!(target_machine::LLVMGetHostCPUName())),
            owned_text(ffi!(target_machine::LLVMGetHostCPUFeatures())),
        ]
    }

    pub fn new(description: Description<'_>, optimise: bool) -> Result<Self, String> {
        static REGISTER: Once = Once::new();
        REGISTER.call_once(|| {
            ffi!(target::LLVMInitializeX86TargetInfo());
            ffi!(target::LLVMInitializeX86Target());
            ffi!(target::LLVMInitializeX86TargetMC());
            ffi!(target::LLVMInitializeX86AsmPrinter());
            ffi!(target::LLVMInitializeAArch64TargetInfo());
            ffi!(target::LLVMInitializeAArch64Target());
            ffi!(target::LLVMInitializeAArch64TargetMC());
            ffi!(target::LLVMInitializeAArch64AsmPrinter());
            ffi!(target::LLVMInitializeARMTargetInfo());
            ffi!(target::LLVMInitializeARMTarget());
            ffi!(target::LLVMInitializeARMTargetMC());
            ffi!(target::LLVMInitializeARMAsmPrinter());
            ffi!(target::LLVMInitializeHexagonTargetInfo());
            ffi!(target::LLVMInitializeHexagonTarget());
            ffi!(target::LLVMInitializeHexagonTargetMC());
            ffi!(target::LLVMInitializeHexagonAsmPrinter());
            ffi!(target::LLVMInitializeX86AsmParser());
            ffi!(target::LLVMInitializeAArch64AsmParser());
            ffi!(target::LLVMInitializeARMAsmParser());
            // `llvm-sys` has this one only among every target's, which a static link would then have to take.
            unsafe extern "C" {
                safe fn LLVMInitializeHexagonAsmParser();
            }
            LLVMInitializeHexagonAsmParser();
        });
        let Description { triple, cpu, features, abi, is_static } = description;
        let [triple, cpu, features, abi] = [triple, cpu, features, abi].map(c_string);
        let (mut target, mut message) = (ptr::null_mut(), ptr::null_mut());
        if ffi!(target_machine::LLVMGetTargetFromTriple(triple.as_ptr(), &raw mut target, &raw mut message)) != 0 {
            return Err(owned_text(message));
        }
        let relocation = if is_static { LLVMRelocMode::LLVMRelocStatic } else { LLVMRelocMode::LLVMRelocPIC };
        let level = if optimise {
            LLVMCodeGenOptLevel::LLVMCodeGenLevelDefault
        } else {
            LLVMCodeGenOptLevel::LLVMCodeGenLevelNone
        };
        let options = ffi!(target_machine::LLVMCreateTargetMachineOptions());
        ffi!(target_machine::LLVMTargetMachineOptionsSetCPU(options, cpu.as_ptr()));
        ffi!(target_machine::LLVMTargetMachineOptionsSetFeatures(options, features.as_ptr()));
        ffi!(target_machine::LLVMTargetMachineOptionsSetABI(options, abi.as_ptr()));
        ffi!(target_machine::LLVMTargetMachineOptionsSetCodeGenOptLevel(options, level));
        ffi!(target_machine::LLVMTargetMachineOptionsSetRelocMode(options, relocation));
        ffi!(target_machine::LLVMTargetMachineOptionsSetCodeModel(options, LLVMCodeModel::LLVMCodeModelSmall));
        let machine = ffi!(target_machine::LLVMCreateTargetMachineWithOptions(target, triple.as_ptr(), options));
        ffi!(target_machine::LLVMDisposeTargetMachineOptions(options));
        Ok(Self(machine))
    }

    /// Gives the module this machine's triple and data layout.
    pub fn adopt(&self, module: &Module) {
        let triple = ffi!(target_machine::LLVMGetTargetMachineTriple(self.0));
        ffi!(LLVMSetTarget(module.0, triple));
        ffi!(LLVMDisposeMessage(triple));
        let layout = ffi!(target_machine::LLVMCreateTargetDataLayout(self.0));
        ffi!(target::LLVMSetModuleDataLayout(module.0, layout));
        ffi!(target::LLVMDisposeTargetData(layout));
    }

    /// Runs passes, written as for `opt -passes`.
    pub fn run_passes(&self, module: &Module, passes: &str) -> Result<(), String> {
        let options = ffi!(transforms::pass_builder::LLVMCreatePassBuilderOptions());
        let error = ffi!(transforms::pass_builder::LLVMRunPasses(module.0, c_string(passes).as_ptr(), self.0, options));
        ffi!(transforms::pass_builder::LLVMDisposePassBuilderOptions(options));
        if error.is_null() {
            return Ok(());
        }
        let message = ffi!(error::LLVMGetErrorMessage(error));
        // SAFETY: the message ends in NUL, and is freed only afterwards.
        let text = unsafe { CStr::from_ptr(message) }.to_string_lossy().into_owned();
        ffi!(error::LLVMDisposeErrorMessage(message));
        Err(text)
    }

    /// A relocatable object, or its text.
    pub fn emit(&self, module: &Module, as_assembly: bool) -> Result<Vec<u8>, String> {
        let (mut buffer, mut message) = (ptr::null_mut(), ptr::null_mut());
        let failed = ffi!(target_machine::LLVMTargetMachineEmitToMemoryBuffer(
            self.0,
            module.0,
            if as_assembly { LLVMCodeGenFileType::LLVMAssemblyFile } else { LLVMCodeGenFileType::LLVMObjectFile },
            &raw mut message,
            &raw mut buffer,
        ));
        if failed == 0 { Ok(take_buffer(buffer)) } else { Err(owned_text(message)) }
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        ffi!(target_machine::LLVMDisposeTargetMachine(self.0));
    }
}

/// Sets LLVM's command-line options, for the whole process. Only the first call counts.
pub fn set_options(options: &[&CStr]) {
    static SET: Once = Once::new();
    SET.call_once(|| {
        let words: Vec<_> = [c"ferricl"].iter().chain(options).map(|word| word.as_ptr()).collect();
        ffi!(support::LLVMParseCommandLineOptions(
            crate::ffi::count(words.len()).cast_signed(),
            words.as_ptr(),
            ptr::null()
        ));
    });
}
