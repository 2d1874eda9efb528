//! `printf`, which reaches the client's standard output.

use ferricl_integration_tests::{Cl, another_client, role};

use crate::kernel;

/// Runs the statements in a client of its own, for the lines that it printed.
fn printed(statements: &str, items: usize) -> Option<Vec<String>> {
    if role().is_some() {
        let cl = Cl::new();
        println!("\nbegin");
        cl.run(&kernel(&cl, &format!("kernel void run() {{ {statements} }}")), &[], &[items], &[]);
        println!("end");
        return None;
    }
    let mut client = another_client("printer");
    client.line("begin");
    client.expect_success();
    Some(client.rest_of_output().lines().take_while(|&line| line != "end").map(str::to_owned).collect())
}

#[test]
fn conversions_follow_c_and_vectors_are_joined_by_commas() {
    let statements = r#"
        printf("%d %+5i|%-4u|%#x %lo %hhd %c%%\n", -1, 2, 3u, 255, 8L << 33, 200, 'z');
        printf("%.2f %e %G %a %s %.2s\n", 1.005f, 1e10, INFINITY, 0.5, "text", "cut");
        printf("%2.2v4hlf %#v3hhx %v2ld\n", (float4)(1, 2, 3, 4), (uchar3)(250, 251, 252), (long2)(-1, LONG_MAX));
        printf("%d\n", printf("%d %d\n", 1));"#;
    let Some(lines) = printed(statements, 1) else { return };
    let expected = [
        "-1    +2|3   |0xff 1000000000000 -56 z%",
        "1.00 1.000000e+10 INF 0x1p-1 text cu",
        "1.00,2.00,3.00,4.00 0xfa,0xfb,0xfc -1,9223372036854775807",
        "-1",
    ];
    assert_eq!(lines, expected);
}

#[test]
fn halves_sizes_and_differences() {
    let statements = r#"half3 v = (half3)(0.1h, -2, 0x1p-24h);
        printf("%.4f %v3hg %zx %td\n", v.x, v, (size_t)1 << 40, (ptrdiff_t)-1 << 33);"#;
    let Some(lines) = printed(statements, 1) else { return };
    assert_eq!(lines, ["0.1000 0.0999756,-2,5.96046e-08 10000000000 -8589934592"]);
}

#[test]
fn each_item_that_calls_it_prints_a_whole_line() {
    let statements = r#"int i = get_global_id(0); if (i % 3) printf("%05d %s\n", i, i % 2 ? "odd" : "even");"#;
    let Some(mut lines) = printed(statements, 20_000) else { return };
    lines.sort();
    let line = |i: usize| format!("{i:05} {}", ["even", "odd"][i % 2]);
    assert_eq!(lines, Vec::from_iter((0..20_000).filter(|i| i % 3 != 0).map(line)));
}

#[test]
fn a_call_that_would_overfill_the_buffer_fails_and_prints_nothing() {
    let statements = r#"int lines = 0; while (printf("%999d\n", lines) == 0) lines++; printf("%d\n", lines);"#;
    let Some(lines) = printed(statements, 1) else { return };
    assert_eq!((lines.len(), lines.last().unwrap().as_str()), ((16 << 20) / 1000 + 1, "16777"));
}
