//! `ferricl compile` shows what becomes of a kernel.

use std::process::Command;

use ferricl_integration_tests::{assert_fails, ferricl, output};

const SOURCE: &str = "kernel void look_up(global float *out, global const float *table, global const int *index) {
    size_t i = get_global_id(0);
    float near = table[i];
    float far = table[100 * i];
    float any = table[index[i]];
    out[i] = near + far + any;
}
kernel void count(global int *bins, global const uchar *pixels) {
    atomic_inc(bins + pixels[get_global_id(0)]);
}
kernel void rows(global float *out, global const float *in, int n) {
    int at = get_global_id(0) * n + get_global_id(1);
    out[at] = in[at];
}
kernel void lock(global int *word) {
    while (atomic_xchg(word, 1)) {}
    atomic_xchg(word, 0);
}";

fn compile(dir: &tempfile::TempDir, options: &str) -> Command {
    std::fs::write(dir.path().join("a.cl"), SOURCE).unwrap();
    let mut command = ferricl();
    command.current_dir(dir).args(["compile", "--target", "x86-64-v3", "a.cl"]).args(options.split(' '));
    command
}

#[test]
fn explain_names_each_kernels_plan_and_its_costly_lines() {
    let dir = tempfile::tempdir().unwrap();
    let expected = "\
kernel `look_up`: vectorised along dimension 0, with 8 lanes and 4 vectors interleaved
  program.cl:4: strided load, one for each lane, 400 bytes apart
  program.cl:5: gather: the lanes' addresses have no constant stride
kernel `count`: vectorised along dimension 0, with 8 lanes and 4 vectors interleaved
  program.cl:9: fallback: an atomic operation runs once for each lane
kernel `rows`: vectorised along dimension 1, with 8 lanes and 4 vectors interleaved
  dimensions 0 and 1 are interchanged, to make its accesses consecutive
kernel `lock`: not vectorised: its work-items may wait for each other, as on a lock
";
    assert_eq!(output(&mut compile(&dir, "--explain --local-size 8,8")), expected);
}

#[test]
fn the_ir_is_printed_after_the_passes_that_are_named() {
    let dir = tempfile::tempdir().unwrap();
    let text = output(&mut compile(&dir, "--print-after simplify,widen"));
    let (before, after) = text.split_once("; kernel look_up after widen").unwrap();
    assert!(before.starts_with("; kernel look_up after simplify") && !before.contains("<8 x float>"), "{before}");
    assert!(after.contains("store <8 x float>"), "{after}");
    assert_fails(&mut compile(&dir, "--print-after widen,wide"), "`wide` is not a pass: there are retarget, ");
    assert_fails(&mut compile(&dir, "--explain --local-size 16,0"), "a local size has up to three numbers");
}
