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

impl Machine {
    /// This computer's triple, processor and features.
    pub fn describe_host() -> [String; 3] {
        [
            owned_text(ffi!(target_machine::LLVMGetDefaultTargetTriple())),
            owned_text(ffi!(target_machine::LLVMGetHostCPUName())),
            owned_text(ffi!(target_machine::LLVMGetHostCPUFeatures())),
        ]
    }

    pub fn new(triple: &str, cpu: &str, features: &str, optimise: bool) -> Result<Self, String> {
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
            ffi!(target::LLVMInitializeHexagonTargetInfo());
            ffi!(target::LLVMInitializeHexagonTarget());
            ffi!(target::LLVMInitializeHexagonTargetMC());
            ffi!(target::LLVMInitializeHexagonAsmPrinter());
            ffi!(target::LLVM_InitializeAllAsmParsers());
        });
        // Hexagon code is linked at the address where it will run.
        let relocation =
            if triple.starts_with("hexagon") { LLVMRelocMode::LLVMRelocStatic } else { LLVMRelocMode::LLVMRelocPIC };
        let [triple, cpu, features] = [triple, cpu, features].map(c_string);
        let (mut target, mut message) = (ptr::null_mut(), ptr::null_mut());
        if ffi!(target_machine::LLVMGetTargetFromTriple(triple.as_ptr(), &raw mut target, &raw mut message)) != 0 {
            return Err(owned_text(message));
        }
        Ok(Self(ffi!(target_machine::LLVMCreateTargetMachine(
            target,
            triple.as_ptr(),
            cpu.as_ptr(),
            features.as_ptr(),
            if optimise {
                LLVMCodeGenOptLevel::LLVMCodeGenLevelDefault
            } else {
                LLVMCodeGenOptLevel::LLVMCodeGenLevelNone
            },
            relocation,
            LLVMCodeModel::LLVMCodeModelSmall,
        ))))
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
