//! For `ferricl doctor`: tries each driver in the sandbox, and finds what a failing one is denied.
//!
//! Drivers look for many things that they can do without. So a remedy is only given once it has been seen to work, and
//! with nothing in it that the driver does not need.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, io};

use ferricl_proto::agent::v1::Finding;
use ferricl_sandbox::{CALLS_VARIABLE, PATHS_VARIABLE, Trace, trace};

use crate::installed::Driver;
use crate::launcher::{Launcher, Output};

/// No trial starts after this long, and none takes longer than the other limit.
const SEARCH_LIMIT: Duration = Duration::from_secs(180);
const TRIAL_SECONDS: u32 = 60;

/// Something more that the sandbox could allow.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Allowance {
    Call(&'static str),
    Path(PathBuf),
}

type Allowances = BTreeSet<Allowance>;

pub fn diagnose(drivers: &[Driver]) -> Vec<Finding> {
    let deadline = Instant::now() + SEARCH_LIMIT;
    let finding = |driver: &Driver| {
        let outcome = Search { launcher: Launcher::new(driver, &[]), deadline }.run();
        let finding = outcome.unwrap_or_else(|error| note(format!("could not be tried: {error}")));
        Finding { check: "driver".into(), text: format!("{} {}", driver.library.display(), finding.text), ..finding }
    };
    drivers.iter().map(finding).collect()
}

fn note(text: String) -> Finding {
    Finding { text, ..Finding::default() }
}

struct Search {
    launcher: Launcher,
    deadline: Instant,
}

impl Search {
    fn run(&self) -> io::Result<Finding> {
        let (mut command, mut output) = self.command(&Allowances::new())?;
        if command.status()?.success() {
            return Ok(Finding { passed: true, ..note("builds and runs a kernel in the sandbox".into()) });
        }
        let reason = output.tail()?;
        let untraced = |error| note(format!("fails ({reason}), and could not be traced to find out why: {error}"));
        Ok(self.explain(&reason).unwrap_or_else(untraced))
    }

    /// Allows all that the driver is denied, and then what it is denied next, until it works.
    fn explain(&self, reason: &str) -> io::Result<Finding> {
        let mut allowed = Allowances::new();
        loop {
            let trace = trace(&mut self.command(&allowed)?.0)?;
            if trace.succeeded && allowed.is_empty() {
                return Ok(note(format!("failed once, and then worked: {reason}")));
            } else if trace.succeeded {
                return Ok(remedy(&self.reduce(allowed, &trace.opened)?, reason));
            }
            let count = allowed.len();
            allowed.extend(denials(&trace));
            if allowed.len() > count {
                continue;
            }
            return Ok(match trace.forbidden.iter().find(|path| allowed.contains(&Allowance::Path(path.into()))) {
                Some(path) => Finding {
                    remedy: "give the daemon's user that permission: for a GPU, the group `render` or `video`".into(),
                    ..note(format!("fails, and this user may not open {}: {reason}", path.display()))
                },
                None => note(format!("is not served, for no reason that lies in the sandbox: {reason}")),
            });
        }
    }

    /// The driver works with `allowed`, and then opens `opened`. Returns the part that it needs.
    fn reduce(&self, mut allowed: Allowances, opened: &BTreeSet<PathBuf>) -> io::Result<Allowances> {
        for allowance in allowed.clone() {
            let mut without = allowed.clone();
            without.remove(&allowance);
            let mut narrower = without.clone();
            if let Allowance::Path(dir) = &allowance {
                narrower.extend(opened.iter().filter(|it| it.starts_with(dir)).cloned().map(Allowance::Path));
            }
            if self.works(&without)? {
                allowed = without;
            } else if narrower != without && narrower != allowed && self.works(&narrower)? {
                allowed = narrower;
            }
        }
        Ok(allowed)
    }

    fn works(&self, allowed: &Allowances) -> io::Result<bool> {
        Ok(self.command(allowed)?.0.status()?.success())
    }

    fn command(&self, allowed: &Allowances) -> io::Result<(Command, Output)> {
        if Instant::now() > self.deadline {
            return Err(io::Error::other(format!("the search took over {} seconds", SEARCH_LIMIT.as_secs())));
        }
        let (mut command, output) = self.launcher.command("try")?;
        command.stdin(Stdio::null()).envs(variables(allowed));
        // SAFETY: the closure makes one system call.
        unsafe {
            command.pre_exec(|| {
                libc::alarm(TRIAL_SECONDS);
                Ok(())
            })
        };
        Ok((command, output))
    }
}

fn denials(trace: &Trace) -> impl Iterator<Item = Allowance> {
    // With a colon, a path cannot be put in the variable.
    let paths = trace.absent.union(&trace.forbidden).filter(|path| path.exists() && env::join_paths([path]).is_ok());
    // Allowing `execve` allows these too, but not to make namespaces.
    let calls = trace.refused_calls.iter().map(|&call| if matches!(call, "clone" | "vfork") { "execve" } else { call });
    paths.cloned().map(Allowance::Path).chain(calls.map(Allowance::Call))
}

/// The operator's variables, with `allowed` added.
fn variables(allowed: &Allowances) -> Vec<(&'static str, OsString)> {
    let mut variables: Vec<(&str, OsString)> = Vec::new();
    for allowance in allowed {
        let (name, item) = match allowance {
            Allowance::Call(call) => (CALLS_VARIABLE, call.as_ref()),
            Allowance::Path(path) => (PATHS_VARIABLE, path.as_os_str()),
        };
        let earlier = variables.pop_if(|last| last.0 == name).map(|last| last.1).or_else(|| env::var_os(name));
        let items = earlier.iter().map(OsString::as_os_str).filter(|list| !list.is_empty()).chain([item]);
        variables.push((name, items.collect::<Vec<_>>().join(":".as_ref())));
    }
    variables
}

fn remedy(needed: &Allowances, reason: &str) -> Finding {
    let name = |allowance: &Allowance| match allowance {
        Allowance::Call(call) => format!("the system call {call}"),
        Allowance::Path(path) => path.display().to_string(),
    };
    let setting = |(name, value): (_, OsString)| format!("{name}='{}'", value.to_string_lossy().replace('\'', r"'\''"));
    let names = Vec::from_iter(needed.iter().map(name)).join(", ");
    let settings = Vec::from_iter(variables(needed).into_iter().map(setting)).join(" ");
    Finding {
        remedy: format!("start the daemon with {settings}. Clients' code may gain the same access"),
        ..note(format!("fails because the sandbox denies it {names}: {reason}"))
    }
}
