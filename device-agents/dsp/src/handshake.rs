//! The first exchange with a core: it proves that the monitor runs and is idle, and reads the firmware's table.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::time::{Duration, Instant};

use ferricl_abi::dsp::UnitKernel;

use crate::config::Config;
use crate::launcher::POWER_LIMIT;
use crate::links::{Event, Links};
use crate::message::{self, Reply, Setup};

/// How long a core may take to answer, once its link is up.
pub const BOOT_LIMIT: Duration = Duration::from_secs(20);

const MOST_KERNELS: u32 = 4096;

/// Starts the first `count` cores, and returns the table that all of them report. They stay up. It touches none of the
/// shared memory, which a core that was already running may use until it answers.
pub fn greet(links: &mut Links, count: usize, config: &Config) -> Result<Vec<UnitKernel>, String> {
    let mut first = None;
    for core in 0..count {
        let table = Exchange { links, core, deadline: Instant::now() + POWER_LIMIT }.table(config);
        let table = table.map_err(|reason| format!("core {core}: {reason}"))?;
        if *first.get_or_insert_with(|| table.clone()) != table {
            return Err(format!("core {core} has other kernels than core 0: build their firmware from one table"));
        }
    }
    Ok(first.unwrap_or_default())
}

/// Stops a core that is up, and waits until it has stopped.
pub fn dismiss(links: &mut Links, core: usize) -> io::Result<()> {
    links.stop(core)?;
    while !links.receive(None, None)?.iter().any(|(number, _)| *number == core) {}
    Ok(())
}

struct Exchange<'a> {
    links: &'a mut Links,
    core: usize,
    deadline: Instant,
}

impl Exchange<'_> {
    fn table(&mut self, Config { map, megahertz, .. }: &Config) -> Result<Vec<UnitKernel>, String> {
        self.links.start(self.core).map_err(|error| error.to_string())?;
        self.next()?;
        self.deadline = Instant::now() + BOOT_LIMIT;
        let ours = u32::try_from(RandomState::new().hash_one(0) >> 32).expect("it has 32 bits");
        let (core, megahertz) = (self.core.try_into().expect("there are few cores"), *megahertz);
        self.send(
            &Setup { session: ours, core, megahertz, runtime: 0, heaps: 0, heap: [0; 2], stack: [0; 2] }.encode(map),
        )?;
        // A running core may first finish what an earlier session asked of it.
        let (version, count, processor) = loop {
            match self.next()? {
                Some(Reply::Ready { version, kernels, session, processor }) if session == ours => {
                    break (version, kernels, processor);
                }
                _ => {}
            }
        };
        if version != message::VERSION {
            let wanted = message::VERSION;
            return Err(format!("its monitor speaks version {version}, not {wanted}: build it with this release's"));
        }
        if map.processor.runs_loaded_code() && processor != map.processor {
            let (found, wanted) = (processor.name(), map.processor.name());
            return Err(format!("its firmware is for `{found}`, and the memory map's `processor` is `{wanted}`"));
        }
        if count > MOST_KERNELS {
            return Err(format!("its firmware has {count} kernels, and the limit is {MOST_KERNELS}"));
        }
        let mut table = Vec::<UnitKernel>::new();
        for index in 0..count {
            self.send(&message::describe(index))?;
            let kernel = match self.next()? {
                Some(Reply::Kernel(kernel)) => {
                    kernel.map_err(|reason| format!("its firmware's table is wrong: {reason}"))
                }
                _ => Err("it sent a damaged message".into()),
            }?;
            if table.iter().any(|earlier| earlier.name == kernel.name) {
                return Err(format!("its firmware has two kernels named `{}`", kernel.name));
            }
            table.push(UnitKernel { function: index, ..kernel });
        }
        Ok(table)
    }

    fn send(&mut self, message: &[u8]) -> Result<(), String> {
        self.links.send(self.core, message).map_err(|error| error.to_string())
    }

    /// The core's next event. `None` unless that is a sound message.
    fn next(&mut self) -> Result<Option<Reply>, String> {
        while let Some(left) = self.deadline.checked_duration_since(Instant::now()) {
            let events = self.links.receive(None, Some(left)).map_err(|error| error.to_string())?;
            match events.into_iter().find(|(core, _)| *core == self.core).map(|(_, event)| event) {
                Some(Event::Message(bytes)) => return Ok(Reply::decode(&bytes)),
                Some(Event::Started) => return Ok(None),
                Some(Event::Stopped(reason)) => return Err(reason.unwrap_or("it crashed as it started".into())),
                None => {}
            }
        }
        Err("it does not answer: check that its firmware has the monitor, or restart it".into())
    }
}
