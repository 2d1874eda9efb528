//! `ferricl run --stats`.

use std::process::Command;

use ferricl_integration_tests::{Cl, Running, Transport, ferricl, rerun_as, role};

use crate::serve;

/// What `ferricl run --stats` says of a command.
pub struct Summary(pub String);

impl Summary {
    /// Runs the calling test again, as a client of `address`.
    pub fn of_rerun(role: &str, address: &str) -> Self {
        Self::of(&rerun_as(role, address))
    }

    pub fn of(program: &Command) -> Self {
        let mut command = ferricl();
        command.args(["run", "--stats", "--"]).arg(program.get_program()).args(program.get_args());
        command.envs(program.get_envs().filter_map(|(name, value)| Some((name, value?))));
        let mut running = Running::start(&mut command);
        running.expect_success();
        Self(running.errors())
    }

    #[track_caller]
    pub fn row(&self, name: &str) -> &str {
        let row = self.0.lines().find_map(|line| line.trim_start().strip_prefix(name));
        row.unwrap_or_else(|| panic!("no `{name}` in:\n{}", self.0)).trim()
    }

    #[track_caller]
    pub fn count(&self, name: &str) -> usize {
        self.row(name).split(' ').next().unwrap().parse().unwrap()
    }
}

fn write_launch_and_read() {
    let cl = Cl::new();
    let kernel = cl.kernel("kernel void bump(global int *x) { x[get_global_id(0)]++; }", "bump");
    let mut buffer = cl.blank(1 << 20);
    cl.write(&mut buffer, &vec![1; 1 << 20]);
    (0..3).for_each(|_| drop(cl.try_launch(&kernel, &[buffer.arg()], &[64], &[]).unwrap()));
    assert_eq!((cl.read(&buffer)[0], cl.read(&buffer)[64]), (4, 1));
}

#[test]
fn stats_say_where_the_time_went() {
    if role().is_some() {
        return write_launch_and_read();
    }
    for transport in Transport::BOTH {
        let daemon = serve(transport, &[]);
        let summary = Summary::of_rerun("client", &daemon.address);
        assert!(summary.row("kernels").contains("most in bump, 3 in"), "{}", summary.0);
        assert_eq!((summary.count("kernels"), summary.count("builds")), (3, 1), "{}", summary.0);
        assert!(summary.row("to devices").starts_with("4 MiB of transfers"), "{}", summary.0);
        assert!(summary.row("from devices").starts_with("8 MiB of transfers"), "{}", summary.0);
        // A command may end before its call has begun to wait.
        assert!((1..=4).contains(&summary.count("waits")), "{}", summary.0);
        assert!(summary.row("waited most").starts_with("cl"), "{}", summary.0);
    }
}

#[test]
fn stats_of_a_command_that_uses_no_device_are_empty() {
    let summary = Summary::of(&Command::new("true"));
    assert_eq!((summary.count("kernels"), summary.row("waited most")), (0, "no call waited"));
}
