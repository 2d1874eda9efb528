//! A device that runs no machine code, so that tests and the fuzzer can run a whole session in their own process.

use std::cell::RefCell;
use std::io::{self, Write};
use std::rc::Rc;

use bytes::Bytes;
use ferricl_ipc::frame;
use ferricl_proto::v1::report::Report;
use ferricl_proto::v1::{self, ParameterKind};
use opencl_sys as cl;

use crate::backend::Progress;
use crate::failure::{Failure, Fatal};
use crate::host::{Executor, Host, HostMemory, Launch};
use crate::inbox::Source;
use crate::launch::Argument;
use crate::session::Session;

pub const RGBA8: v1::ImageFormat = v1::ImageFormat { channel_order: cl::CL_RGBA, channel_type: cl::CL_UNORM_INT8 };
pub const SHARED_START: u64 = 0x2000_0000_0000;

/// Its one kernel, `k(global, int, local)`, asserts what [`Launch`] promises.
struct Inspector;

impl Executor for Inspector {
    type Program = ();

    fn load_program(&mut self, _: Bytes) -> Result<((), v1::ProgramInfo), Failure> {
        let parameter = |kind: ParameterKind| v1::ParameterInfo { kind: kind.into(), size: 4, ..Default::default() };
        let parameters = [ParameterKind::Global, ParameterKind::Value, ParameterKind::Local].map(parameter).into();
        let kernel = v1::KernelInfo {
            name: "k".into(),
            parameters,
            max_work_group_size: 32,
            local_memory_bytes: 100,
            ..Default::default()
        };
        Ok(((), v1::ProgramInfo { kernels: vec![kernel], ..Default::default() }))
    }

    fn launch(&mut self, (): &mut (), launch: &Launch<'_>, host: &mut dyn Host) -> Result<Progress, Failure> {
        let [Argument::Buffer { address, .. }, Argument::Value(value), Argument::Local(1..=900)] = launch.arguments
        else {
            panic!("unchecked arguments: {launch:?}");
        };
        let (size, local) = (launch.size, launch.size.local_size.unwrap_or([1; 3]));
        assert!(value.len() == 4 && local.iter().product::<u64>() <= 32 && local[2] <= 4, "{launch:?}");
        assert!(size.global_size.iter().product::<u64>() > 0, "{launch:?}");
        for (axis, local) in local.into_iter().enumerate() {
            assert!(size.global_size[axis].is_multiple_of(local), "{launch:?}");
            assert!(size.global_size[axis].checked_add(size.global_offset[axis]).is_some(), "{launch:?}");
        }
        host.print(format!("{address:#x}").as_bytes());
        Ok(Progress::Done)
    }
}

fn device() -> v1::Device {
    v1::Device {
        compute_units: 2,
        address_bits: 64,
        global_memory_bytes: 16 << 20,
        max_allocation_bytes: 8 << 20,
        local_memory_bytes: 1000,
        max_work_group_size: 64,
        max_work_item_sizes: vec![64, 64, 4],
        image_formats: vec![v1::SupportedImageFormat { format: Some(RGBA8), ..Default::default() }],
        shared_addresses: Some(v1::AddressRange { start: SHARED_START, size: 1 << 20 }),
        tracks_changes: true,
        records_commands: true,
        ..Default::default()
    }
}

#[derive(Clone, Default)]
struct Recording(Rc<RefCell<Vec<u8>>>);

impl Write for Recording {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.borrow_mut().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The reports that a stream of commands gets, and how its session ends.
pub fn serve(commands: &[u8]) -> (Vec<Report>, Result<(), Fatal>) {
    let recording = Recording::default();
    let mut session =
        Session::new(HostMemory::new(Inspector), device(), Box::new(recording.clone())).expect("a queue needs nothing");
    let ending = session.serve(Source::Recorded(io::Cursor::new(commands.into())));
    let mut written = &recording.0.take()[..];
    let batches = std::iter::from_fn(|| frame::read::<v1::ReportBatch>(&mut written).expect("reports are well formed"));
    (batches.flat_map(|batch| batch.reports).filter_map(|report| report.report).collect(), ending)
}
