//! A kernel that faults is named to the client, with its source line and the kind of fault.

use ferricl_integration_tests::opencl3::error_codes::ClError;
use ferricl_integration_tests::{Arg, Cl, Running, another_client, connect, rerun_as, role};

/// Runs the statement, on line 3, in a client of its own. Returns that client's standard output and error.
fn fault(statement: &str, options: &str) -> Option<(String, String)> {
    if role().is_some() {
        let source = format!("kernel void wild(global int *data, global int *null, long far) {{\n\n{statement}\n}}");
        let cl = Cl::new();
        let kernel = ferricl_integration_tests::opencl3::kernel::Kernel::create(&cl.build(&source, options), "wild");
        let data = cl.buffer(&[0; 1024]);
        let arguments = [data.arg(), Arg::Memory(std::ptr::null_mut()), Arg::value(1_i64 << 17)];
        assert!(cl.try_launch(&kernel.unwrap(), &arguments, &[2048], &[64]).unwrap().wait().is_err());
        return None;
    }
    let mut client = another_client("faulty");
    client.expect_success();
    Some((client.rest_of_output(), client.errors()))
}

#[track_caller]
fn assert_explained(statement: &str, options: &str, kind: &str) {
    let Some((_, errors)) = fault(statement, options) else { return };
    assert!(["kernel `wild` faulted at program", ".cl:3: ", kind].iter().all(|part| errors.contains(part)), "{errors}");
}

#[test]
fn a_write_through_null() {
    assert_explained("null[get_global_id(0)] = 1;", "", "through a null pointer");
}

#[test]
fn an_access_past_a_buffer() {
    assert_explained("data[get_global_id(0)] += 1;", "", "of `data`, which has 4096 bytes");
}

#[test]
fn a_fault_within_a_built_in_function_names_the_call() {
    assert_explained("atomic_inc(data + 1024);", "", "at byte 4096 of `data`");
}

#[test]
fn a_fault_within_a_built_in_function_of_a_debug_build() {
    assert_explained("vstore4((int4)1, 0, null);", "-g", "through a null pointer");
}

#[test]
fn an_access_past_local_memory() {
    assert_explained(
        "local int a[4]; a[far + get_local_id(0)] = 1; barrier(CLK_LOCAL_MEM_FENCE); *data = a[*data];",
        "",
        "outside local memory",
    );
}

#[test]
fn a_trap() {
    assert_explained("if (far) __builtin_trap();", "", "it reached a trap");
}

#[test]
fn what_it_printed_first_is_not_lost() {
    let Some((output, _)) = fault(r#"printf("so far\n"); *null = 1;"#, "") else { return };
    assert!(output.contains("so far\n"), "{output}");
}

/// Reads the words at these indices of a buffer of `words`.
fn read_around(cl: &Cl, words: usize, indices: &[i64]) -> Result<Vec<i32>, ClError> {
    let source = "kernel void look(global int *out, global int *data, global long *at) {\n\n out[get_global_id(0)] = data[at[get_global_id(0)]]; }";
    let (out, data, at) = (cl.blank::<i32>(indices.len()), cl.buffer(&vec![7; words]), cl.buffer(indices));
    cl.try_launch(&cl.kernel(source, "look"), &[out.arg(), data.arg(), at.arg()], &[indices.len()], &[])?;
    cl.try_read(&out)
}

#[test]
fn a_read_within_4_kib_of_a_buffer_is_forgiven() {
    let cl = Cl::new();
    for words in [1, 1000, 1024, 640 * 120, 1 << 20] {
        let end = i64::try_from(words).unwrap();
        let read = read_around(&cl, words, &[0, -1024, end + 1023, -1, end]).unwrap();
        assert_eq!(read[..3], [7, 0, 0], "{words} words");
    }
}

#[test]
fn a_write_beside_a_buffer_is_reported_even_after_a_read_there() {
    assert_explained("((volatile global int *)data)[-1] += 1;", "", "out of bounds, at byte -4 of `data`");
}

#[test]
fn a_far_read_is_reported() {
    assert_explained("size_t i = get_global_id(0) % 1024; data[i] = data[i + 2048];", "", "out of bounds, at byte ");
}

#[test]
fn strict_bounds_forgive_no_read() {
    if role().is_some() {
        return assert!(read_around(&Cl::new(), 1024, &[1024]).is_err());
    }
    connect();
    let servers = std::env::var("FERRICL_SERVERS").unwrap();
    let mut client = Running::start(rerun_as("strict", &servers).env("FERRICL_STRICT_BOUNDS", "1"));
    client.expect_success();
    client.errors_with(&[".cl:3: ", "at byte 4096 of `data`"]);
}
