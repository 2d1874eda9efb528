//! A program, and the machine code that has been loaded for its kernels so far.

use std::sync::Arc;

use bytes::Bytes;
use ferricl_abi::binary::Binary;
use ferricl_abi::call::{ArgumentLayout, ENTRY_SYMBOL, Entry};
use ferricl_core::{Argument, Failure, Host, Launch};
use ferricl_proto::agent::Compiled;
use ferricl_proto::agent::v1::{Advice, CodeRequest, KernelCode, Variant};

use crate::arguments::{Constants, constants};
use crate::estimate::Estimate;
use crate::load::Loaded;
use crate::plan::{Basis, Plan};

/// A kernel gets code of its own for this many combinations of image formats and samplers, and then general code.
const MOST_FORMATS: usize = 6;

pub struct Program {
    binary: Bytes,
    flushes_subnormals: bool,
    has_variables: bool,
    /// The program-scope variables and constants, which every kernel's code shares.
    variables: Option<Loaded>,
    kernels: Vec<Kernel>,
}

#[derive(Default)]
struct Kernel {
    codes: Vec<Arc<Code>>,
    /// The dimension to run along, once the compiler has said that x is the wrong one.
    better_axis: Option<u32>,
    /// The compiler has found that its items may wait for each other.
    may_wait: bool,
    /// The last launch's plan, and its code's index. A kernel is often launched the same way again.
    last: Option<(Basis, Plan, usize)>,
}

/// One variant of a kernel.
pub struct Code {
    variant: Variant,
    /// The formats, samplers and strides that it was made for. It suits any others.
    constants: Constants,
    pub loaded: Loaded,
    pub entry: Entry,
    pub layout: ArgumentLayout,
    pub needs: KernelCode,
    pub flushes_subnormals: bool,
    pub estimate: Estimate,
}

impl Program {
    pub(crate) fn new(bytes: Bytes, binary: &Binary) -> Self {
        Self {
            binary: bytes,
            flushes_subnormals: binary.flushes_subnormals(),
            has_variables: binary.info.variable_bytes > 0,
            variables: None,
            kernels: binary.info.kernels.iter().map(|_| Kernel::default()).collect(),
        }
    }

    /// Plans a launch, and fetches the code for it unless that is loaded.
    pub(crate) fn prepare(&mut self, launch: &Launch<'_>, host: &mut dyn Host) -> Result<(Plan, &Arc<Code>), Failure> {
        let basis = Basis::of(launch);
        let (plan, index) = match self.kernels[launch.kernel_index].last {
            Some((last, plan, index))
                if last == basis && self.kernels[launch.kernel_index].codes[index].suits(launch) =>
            {
                (plan, index)
            }
            _ => {
                let (plan, index) = self.plan(launch, host)?;
                self.kernels[launch.kernel_index].last = Some((basis, plan, index));
                (plan, index)
            }
        };
        Ok((plan, &self.kernels[launch.kernel_index].codes[index]))
    }

    /// Plans again whenever the compiler tells something new about the kernel.
    fn plan(&mut self, launch: &Launch<'_>, host: &mut dyn Host) -> Result<(Plan, usize), Failure> {
        if let Some(plan) = Plan::coalesced(launch).filter(|_| !self.kernels[launch.kernel_index].may_wait)
            && let Some(index) = self.load(launch, plan.variant, host)?
            && self.kernels[launch.kernel_index].codes[index].needs.coalesced
        {
            return Ok((plan, index));
        }
        loop {
            let Kernel { codes, better_axis, may_wait, .. } = &self.kernels[launch.kernel_index];
            let (loaded, may_wait) = (|| codes.iter().map(|code| &code.variant), *may_wait);
            let plan = if may_wait {
                Plan::in_order(launch, loaded())
            } else {
                let interchanged = better_axis.and_then(|axis| Plan::interchanged(launch, axis, loaded()));
                let mut plan = interchanged.unwrap_or_else(|| Plan::of(launch, loaded()));
                plan.variant.may_interchange = better_axis.is_none() && Plan::may_interchange(launch);
                plan
            };
            if let Some(index) = self.load(launch, plan.variant, host)?
                && may_wait == self.kernels[launch.kernel_index].may_wait
            {
                let strays = self.kernels[launch.kernel_index].codes[index].needs.strays_from_rows && !may_wait;
                return Ok((if strays { plan.in_blocks(launch) } else { plan }, index));
            }
        }
    }

    /// Gives the index of a variant's code. `None` if the compiler has said why another variant is needed instead.
    fn load(&mut self, launch: &Launch<'_>, variant: Variant, host: &mut dyn Host) -> Result<Option<usize>, Failure> {
        // Code that could have been interchanged, and was not, serves a launch that could not be.
        let serves = |code: &Arc<Code>| {
            let may_interchange = code.variant.may_interchange || variant.may_interchange;
            code.variant == Variant { may_interchange, ..variant } && code.suits(launch)
        };
        if let Some(index) = self.kernels[launch.kernel_index].codes.iter().position(serves) {
            return Ok(Some(index));
        }
        let request = CodeRequest { binary: self.binary.clone(), ..CodeRequest::default() };
        let kernel = &mut self.kernels[launch.kernel_index];
        let earlier = kernel.codes.iter().filter(|code| code.variant == variant).count();
        // A stride that has changed once will go on changing.
        let is_settled = |index: u32| match launch.arguments[index as usize] {
            Argument::Value(_) => earlier == 0,
            _ => earlier < MOST_FORMATS,
        };
        let constants: Constants = constants(launch).filter(|&(index, _)| is_settled(index)).collect();
        let wanted = CodeRequest {
            kernel: launch.kernel.name.clone(),
            variant: Some(variant),
            constants: constants.clone(),
            ..request.clone()
        };
        let made = match host.code(wanted)? {
            Compiled::Code(code) => code,
            Compiled::Advice(advice) => return kernel.follow(advice, variant).map(|()| None),
        };
        kernel.may_wait |= made.may_wait;
        if (self.has_variables || made.imports_variables) && self.variables.is_none() {
            let loaded = Loaded::new(&host.code(request)?.into_code().object, None);
            self.variables =
                Some(loaded.map_err(|error| {
                    Failure::out_of_resources(format!("cannot load the program's variables: {error}"))
                })?);
        }
        let code = self.link(launch, variant, constants, made)?;
        let codes = &mut self.kernels[launch.kernel_index].codes;
        codes.push(Arc::new(code));
        Ok(Some(codes.len() - 1))
    }

    fn link(
        &self,
        launch: &Launch<'_>,
        variant: Variant,
        constants: Constants,
        mut needs: KernelCode,
    ) -> Result<Code, Failure> {
        let name = &launch.kernel.name;
        let failure =
            |cause: &dyn std::fmt::Display| Failure::out_of_resources(format!("cannot load kernel `{name}`: {cause}"));
        let object = std::mem::take(&mut needs.object);
        let loaded = Loaded::new(&object, self.variables.as_ref()).map_err(|error| failure(&error))?;
        let address = loaded.symbol(ENTRY_SYMBOL).ok_or_else(|| failure(&"its code has no entry"))?;
        // SAFETY: the compiler gives this symbol that signature.
        let entry = unsafe { std::mem::transmute::<*const (), Entry>(std::ptr::with_exposed_provenance(address)) };
        let layout = ArgumentLayout::of(&launch.kernel.parameters);
        Ok(Code {
            variant,
            constants,
            loaded,
            entry,
            layout,
            needs,
            flushes_subnormals: self.flushes_subnormals,
            estimate: Estimate::default(),
        })
    }
}

impl Kernel {
    fn follow(&mut self, advice: Advice, variant: Variant) -> Result<(), Failure> {
        match advice.better_axis {
            0 if variant.coalesced && advice.may_wait => self.may_wait = true,
            1 | 2 if variant.may_interchange => self.better_axis = Some(advice.better_axis),
            _ => {
                return Err(Failure::out_of_resources(
                    "cannot compile the kernel: the compiler's advice does not apply",
                ));
            }
        }
        Ok(())
    }
}

impl Code {
    fn suits(&self, launch: &Launch<'_>) -> bool {
        let matches = |(index, value): &(u32, u64)| self.constants.get(index) == Some(value);
        self.constants.is_empty() || constants(launch).filter(matches).count() == self.constants.len()
    }

    /// The private memory of a group of this size.
    pub fn private_bytes(&self, local_size: [u64; 3]) -> u64 {
        if self.needs.private_bytes_per_iteration == 0 {
            return self.needs.private_bytes;
        }
        let step = self.needs.iteration.map_or([1; 3], |step| [step.x, step.y, step.z]);
        let iterations: u64 = (0..3).map(|axis| local_size[axis].div_ceil(step[axis].max(1))).product();
        iterations.saturating_mul(self.needs.private_bytes_per_iteration).saturating_add(self.needs.private_bytes)
    }
}
