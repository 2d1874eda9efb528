//! Over a network, a program pays for no round trip but those of its own waits, and the one that finds its devices.

use std::fs;

use ferricl_integration_tests::opencl3::kernel::Kernel;
use ferricl_integration_tests::opencl3::program::Program;
use ferricl_integration_tests::{Cl, Transport, rerun_as, role};

use crate::serve;
use crate::stats::Summary;

const SOURCE: &str = "#define TEXT(words) #words
#define QUOTE(words) TEXT(words)
#include \"outer.h\"
#include QUOTE(ROOT/computed.h)
kernel void add(global uchar *p) { p[get_global_id(0)] += INNER + COMPUTED; }";

/// Builds with includes, loads the binary again, and runs it on buffers that are made from memory which is then freed.
fn start_like_a_real_program() {
    let cl = Cl::new();
    let options = "-I missing -I headers -D ROOT=headers -cl-mad-enable";
    let binaries = cl.build(SOURCE, options).get_binaries().unwrap();
    let loaded = Program::create_and_build_from_binary(&cl.context, &[&binaries[0]], options).unwrap();
    let add = Kernel::create(&loaded, "add").unwrap();
    let buffers = [1, 2, 3].map(|value| {
        let mut contents = vec![value; 3 << 20];
        let buffer = cl.buffer::<u8>(&contents);
        contents.fill(0);
        drop(cl.try_launch(&add, &[buffer.arg()], &[1], &[]).unwrap());
        (value, buffer)
    });
    for (value, buffer) in buffers {
        let contents = cl.read(&buffer);
        assert!(contents[0] == value + 30 && contents[1..] == vec![value; contents.len() - 1]);
    }
}

#[test]
fn includes_binaries_and_first_contents_cost_no_round_trip() {
    if role().is_some() {
        std::env::set_current_dir(role().unwrap()).unwrap();
        return start_like_a_real_program();
    }
    let (daemon, dir) = (serve(Transport::Tcp, &[]), tempfile::tempdir().unwrap());
    fs::create_dir(dir.path().join("headers")).unwrap();
    for (name, text) in
        [("outer.h", "#include \"inner.h\""), ("inner.h", "#define INNER 10"), ("computed.h", "#define COMPUTED 20")]
    {
        fs::write(dir.path().join("headers").join(name), text).unwrap();
    }
    for run in ["first", "cached"] {
        let summary = Summary::of(&rerun_as(dir.path().to_str().unwrap(), &daemon.address));
        assert!(summary.count("other trips") == 1 && summary.0.contains("1 clGetPlatformIDs"), "{run}: {}", summary.0);
        assert!(summary.count("waits") <= 5, "{run}: {}", summary.0);
    }
}
