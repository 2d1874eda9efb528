use crate::{Workshop, dsp, status};
use ferricl_integration_tests::opencl3::kernel::Kernel;
use ferricl_integration_tests::{Arg, Daemon, Transport, children_of, eventually, ferricl, is_alive, role};

const MISBEHAVING: &str = "#include <stdint.h>
    static int deep(volatile int *outer) { volatile int frame[100]; frame[0] = *outer; return deep(frame) + frame[0]; }
    #ifdef __hexagon__
    enum { OPENAT = 56, SOCKET = 198, CLONE = 220 };
    #define TRAP \"trap0(#1)\"
    #else
    enum { OPENAT = 322, SOCKET = 281, CLONE = 120 };
    #define TRAP \"push {r7}; mov r7, r6; svc #0; pop {r7}\"
    #endif
    static int32_t system_call(int32_t number, uint32_t a, uint32_t b, uint32_t c) {
        register uint32_t r0 __asm__(\"r0\") = a, r1 __asm__(\"r1\") = b, r2 __asm__(\"r2\") = c, r6 __asm__(\"r6\") = number;
        __asm__ volatile(TRAP : \"+r\"(r0) : \"r\"(r1), \"r\"(r2), \"r\"(r6) : \"memory\");
        return r0;
    }
    void act(volatile int *out, int how) {
        if (how == 1) *(volatile int *)64 = 1;
        if (how == 2) deep(out);
        while (how == 3) *out;
        if (how == 4) {
            out[1] = system_call(OPENAT, -100, (uintptr_t)\"/etc/ld.so.cache\", 0);
            out[2] = system_call(SOCKET, 1, 1, 0);
            out[3] = system_call(CLONE, 17, 0, 0);
        }
        *out = how;
    }";

/// Gives the status of each act, and what the last left in its buffer.
fn act(ways: &[i32]) -> (Vec<i32>, Vec<i32>) {
    let (cl, workshop) = (dsp(), Workshop::new());
    let source = "void act(global int *, int); kernel void k(global int *out, int how) { act(out, how); }";
    let (kernel, out) =
        (Kernel::create(&cl.build(source, &workshop.object("act", MISBEHAVING)), "k").unwrap(), cl.blank::<i32>(4));
    let run = |&how: &i32| status(&cl.try_launch(&kernel, &[out.arg(), Arg::value(how)], &[1], &[1]).unwrap());
    (ways.iter().map(run).collect(), cl.read(&out))
}

#[test]
fn core_that_crashes_overflows_or_hangs_fails_its_command_and_restarts() {
    if role().is_some() {
        return assert_eq!(act(&[1, 2, 3, 9]), (vec![-5, -5, -7103, 0], vec![9, 0, 0, 0]));
    }
    let mut serve = ferricl();
    serve.env("FERRICL_DSP_WATCHDOG_SECONDS", "3");
    let daemon = Daemon::start_with(Transport::chosen(), serve, None);
    let mut client = daemon.client("misbehaving");
    client.expect_success();
    for reason in
        ["kernel `k` touched the invalid address 0x40 on core 0", "overflowed its stack", "for longer than 3s"]
    {
        assert!(client.errors().contains(reason), "{}", client.errors());
    }
}

#[test]
fn core_cannot_open_a_file_make_a_socket_or_start_a_process() {
    let (statuses, out) = act(&[4]);
    assert!(statuses == [0] && out[0] == 4 && out[1..].iter().all(|&result| result < 0), "{statuses:?} {out:?}");
}

#[test]
fn killed_client_leaves_no_core_running() {
    if role().is_some() {
        return drop(act(&[3]));
    }
    let daemon = Daemon::start(Transport::chosen());
    let client = daemon.client("spinning");
    let children =
        |parents: Vec<(u32, String)>| parents.into_iter().flat_map(|(pid, _)| children_of(pid)).collect::<Vec<_>>();
    let core = eventually("a core runs", || children(children(children_of(daemon.process.pid()))).pop());
    drop(client);
    eventually("the core has gone", || (!is_alive(core.0)).then_some(()));
}
