//! What a module says that changes no result. The reader uses a few such hints, and passes over the rest.

use ferricl_llvm::{Type, Value};
use spirv::{Capability, Decoration, ExecutionMode, FPFastMathMode, Op};

use super::reader::Reader;
use super::stream::{self, Instruction, Result};

/// LLVM's fast-math flags.
pub const CONTRACT: u32 = 1 << 5;
const NO_SIGNED_ZEROS: u32 = 1 << 3;
const RECIPROCAL: u32 = 1 << 4;

/// These tune code for other hardware, or ask for arithmetic as the device always does it. So they are not advertised.
const CAPABILITIES: &[Capability] = &[
    Capability::DebugInfoModuleINTEL,
    Capability::DenormPreserve,
    Capability::FPGAArgumentInterfacesALTERA,
    Capability::FPGABufferLocationALTERA,
    Capability::FPGAClusterAttributesALTERA,
    Capability::FPGAClusterAttributesV2ALTERA,
    Capability::FPGADSPControlALTERA,
    Capability::FPGAInvocationPipeliningAttributesALTERA,
    Capability::FPGAKernelAttributesINTEL,
    Capability::FPGAKernelAttributesv2INTEL,
    Capability::FPGALatencyControlALTERA,
    Capability::FPGALoopControlsALTERA,
    Capability::FPGAMemoryAccessesALTERA,
    Capability::FPGAMemoryAttributesALTERA,
    Capability::FloatControls2,
    Capability::GlobalVariableFPGADecorationsALTERA,
    Capability::GlobalVariableHostAccessINTEL,
    Capability::KernelAttributesINTEL,
    Capability::LoopFuseALTERA,
    Capability::RegisterLimitsINTEL,
    Capability::RoundingModeRTE,
    Capability::RuntimeAlignedAttributeALTERA,
    Capability::SignedZeroInfNanPreserve,
    Capability::SubgroupBufferPrefetchINTEL,
];

pub fn is_hint_capability(capability: Capability) -> bool {
    CAPABILITIES.contains(&capability)
}

pub fn is_hint_mode(mode: ExecutionMode) -> bool {
    use ExecutionMode as Mode;
    matches!(mode, Mode::VecTypeHint | Mode::FPFastMathDefault)
        || matches!(mode, Mode::DenormPreserve | Mode::SignedZeroInfNanPreserve | Mode::RoundingModeRTE)
        || matches!(mode, Mode::MaxWorkgroupSizeINTEL | Mode::MaxWorkDimINTEL | Mode::NoGlobalOffsetINTEL)
        || matches!(mode, Mode::NumSIMDWorkitemsINTEL | Mode::SchedulerTargetFmaxMhzINTEL)
        || matches!(mode, Mode::StreamingInterfaceINTEL | Mode::RegisterMapInterfaceINTEL)
        || matches!(mode, Mode::MaximumRegistersINTEL | Mode::MaximumRegistersIdINTEL)
        || mode == Mode::NamedMaximumRegistersINTEL
}

/// Whether an instruction can be left out, wherever it stands.
pub fn is_skipped(op: Op) -> bool {
    matches!(op, Op::Nop | Op::Line | Op::NoLine | Op::ModuleProcessed | Op::String)
        || matches!(op, Op::Source | Op::SourceContinued | Op::SourceExtension | Op::MemberName)
        || matches!(op, Op::LoopMerge | Op::SelectionMerge | Op::LoopControlINTEL)
        || matches!(op, Op::LifetimeStart | Op::LifetimeStop | Op::SubgroupBlockPrefetchINTEL)
        || matches!(op, Op::AliasDomainDeclINTEL | Op::AliasScopeDeclINTEL | Op::AliasScopeListDeclINTEL)
        || op == Op::ExtInstWithForwardRefsKHR
}

impl Reader<'_> {
    /// LLVM can use only a scalar's expected value, and only if that is a constant.
    pub fn expect(&self, instruction: Instruction<'_>) -> Result<Value> {
        let (value, expected) = (self.operand(instruction, 2)?, self.operand(instruction, 3)?);
        let is_useful = expected.as_int().is_some() && expected.ty() == value.ty() && !value.is_constant();
        Ok(if is_useful { self.builder.intrinsic("expect", &[value.ty()], &[value, expected]) } else { value })
    }

    pub fn assume(&self, instruction: Instruction<'_>) -> Result<()> {
        let condition = Some(self.operand(instruction, 0)?).filter(|condition| condition.ty() == Type::int(1));
        self.builder.intrinsic("assume", &[], &[condition.ok_or("its condition is not a boolean")?]);
        Ok(())
    }

    /// Gives a new arithmetic instruction the licences that its id is decorated with. Reassociation is not among them:
    /// work-items fill the lanes, so a sum gains nothing from another order.
    pub fn relax(&self, id: u32, result: Value) -> Value {
        let mode = self.decoration(id, Decoration::FPFastMathMode).map_or(0, stream::number);
        let allows = |flag: FPFastMathMode| mode & u64::from((flag | FPFastMathMode::FAST).bits()) != 0;
        let flags = [
            (FPFastMathMode::NSZ, NO_SIGNED_ZEROS),
            (FPFastMathMode::ALLOW_RECIP, RECIPROCAL),
            (FPFastMathMode::ALLOW_CONTRACT, CONTRACT),
        ];
        let flags = flags.into_iter().filter(|&(flag, _)| allows(flag)).map(|(_, bit)| bit).sum::<u32>();
        if self.decoration(id, Decoration::NoSignedWrap).is_some() {
            result.promise_no_signed_wrap();
        }
        result.with_fast_math(result.fast_math() | flags)
    }
}
