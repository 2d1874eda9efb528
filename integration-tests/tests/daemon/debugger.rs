//! `ferricl run --debug`, with the real gdb.

use std::io::Write;

use ferricl_integration_tests::{Arg, Cl, Running, ferricl, rerun_as, role};

const SOURCE: &str = "int twice(int v) {
    return v * 2;
}
kernel void scale(global int *out, int by) {
    local int shared[8];
    int id = get_global_id(0);
    int value = twice(id) * by;
    shared[id] = value;
    barrier(CLK_LOCAL_MEM_FENCE);
    out[id] = value + shared[7];
}";

const COMMANDS: &str = "break scale
continue
next
step
delete 1
break 10 if id == 3
continue
info locals
delete 2
continue
quit
";

#[test]
fn gdb_breaks_on_a_kernel_steps_by_line_and_prints_variables() {
    if role().is_some() {
        let cl = Cl::new();
        let out = cl.blank::<i32>(8);
        cl.run(&cl.kernel(SOURCE, "scale"), &[out.arg(), Arg::value(7)], &[8], &[8]);
        assert_eq!(cl.read(&out), (0..8).map(|id| 14 * id + 98).collect::<Vec<_>>());
        return;
    }
    let client = rerun_as("debugged", "");
    let mut command = ferricl();
    command.envs(client.get_envs().filter_map(|(name, value)| Some((name, value?)))).env_remove("FERRICL_SERVERS");
    let mut gdb =
        Running::start(command.args(["run", "--debug", "--"]).arg(client.get_program()).args(client.get_args()));
    gdb.input().write_all(COMMANDS.as_bytes()).unwrap();
    let output = gdb.rest_of_output();
    gdb.expect_success();

    let mut rest = output.as_str();
    let steps =
        ["Breakpoint 1, scale (", "by=7)", "6\t    int id = get_global_id(0);", "7\t    int value =", "twice (v="];
    for expected in
        steps.into_iter().chain(["10\t    out[id]", "{0, 14, 28, 42, 56, 70, 84, 98}", "id = 3", "value = 42"])
    {
        rest = rest.split_once(expected).unwrap_or_else(|| panic!("no {expected:?} in its place:\n{output}")).1;
    }
    assert!(!output.contains("<error"), "{output}");
}

#[test]
fn debugging_refuses_a_server() {
    let mut refused = Running::start(ferricl().args(["run", "--debug", "--server", "unix:/nowhere", "--", "true"]));
    assert_eq!(refused.wait().code(), Some(125));
    assert!(refused.errors().contains("private daemon"), "{}", refused.errors());
}
