//! Anonymous clients each keep a builder warm, and get nothing that another's source could have spoiled.

use std::collections::BTreeSet;
use std::fs;
use std::io::{Write, stdin};

use ferricl_integration_tests::opencl3::kernel::Kernel;
use ferricl_integration_tests::{Cl, Daemon, Running, Transport, children_of, eventually, role, use_a_vendors_driver};

/// In a child: builds a program for each number on standard input, and runs it if the word `run` follows.
fn build_as_told() {
    let cl = Cl::new();
    for line in stdin().lines().map(Result::unwrap) {
        let number = line.trim_end_matches(" run");
        let program = cl.build(&format!("kernel void k(global int *p) {{ *p = {number}; }}"), "");
        if number != line {
            let out = cl.blank::<i32>(1);
            cl.run(&Kernel::create(&program, "k").unwrap(), &[out.arg()], &[1], &[]);
            assert_eq!(cl.read(&out), [number.parse::<i32>().unwrap()]);
        }
        println!("done {line}");
    }
}

/// There is always a spare one, which is replaced as soon as it gets its first job.
fn builders(daemon: &Daemon) -> BTreeSet<u32> {
    let is_builder = |pid: &u32| {
        let variables = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        variables.split(|&byte| byte == 0).any(|variable| variable.starts_with(b"FERRICL_OPENCL_ROLE=build"))
    };
    children_of(daemon.process.pid()).into_iter().map(|(pid, _)| pid).filter(is_builder).collect()
}

#[test]
fn an_anonymous_client_keeps_its_builder_and_shares_results_only_with_those_who_built_the_same() {
    if role().is_some() {
        return build_as_told();
    }
    use_a_vendors_driver();
    let daemon = Daemon::start(Transport::Tcp);
    let mut known = eventually("there is a spare", || Some(builders(&daemon)).filter(|all| all.len() == 1));
    let mut started_by = |client: &mut Running, lines: &[&str]| {
        for line in lines {
            writeln!(client.input(), "{line}").unwrap();
            client.line("done ");
        }
        let before = known.len();
        known.extend(builders(&daemon));
        known.len() - before
    };
    let [mut first, mut other, mut rerun] = ["first", "other", "rerun"].map(|role| daemon.client(role));
    assert_eq!(started_by(&mut first, &["1", "2 run", "3"]), 1);
    assert_eq!(started_by(&mut other, &["4"]), 1, "a builder works for one client");
    assert_eq!(started_by(&mut other, &["2"]), 1, "the cached result came after a source that this client never built");
    assert_eq!(started_by(&mut rerun, &["1", "2", "3 run"]), 0, "the same builds are all in the cache");
    drop([first, other, rerun]);
    eventually("only the spare is left", || (builders(&daemon).len() == 1).then_some(()));
}
