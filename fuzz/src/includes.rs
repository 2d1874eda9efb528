//! The two scanners of `#include`: the client's, which decides what files a server may have, and the pass-through
//! agent's. Neither crate can be linked to, so their files are compiled here.

#[allow(dead_code)]
#[path = "../../client-icd/src/link/includes.rs"]
mod client;
#[allow(dead_code)]
#[path = "../../device-agents/opencl/src/build/directives.rs"]
mod driver;

use bytes::Bytes;
use ferricl_proto::v1::build_input::Input;
use ferricl_proto::v1::{BuildInput, BuildJob};

const DIR: &str = env!("CARGO_MANIFEST_DIR");

/// A source is accepted if it may have `seed.cl`. No file outside this directory is asked for.
pub fn run(source: &[u8]) -> bool {
    let mut end = 0;
    for (range, _) in driver::find(source) {
        assert!(end <= range.start && range.start < range.end && range.end <= source.len(), "{range:?}");
        end = range.end;
    }
    let inputs = vec![BuildInput { input: Some(Input::Source(Bytes::copy_from_slice(source))) }];
    let job = BuildJob { inputs, options: vec![format!("-I{DIR}").into()], ..BuildJob::default() };
    let mut includes = client::Includes::new(&job);
    let mut is_served = |name: &str| includes.serve(format!("{DIR}/{name}").into()).contents.is_some();
    let could_name = source.contains(&b'C') || DIR.contains('C');
    assert!(!is_served("Cargo.toml") || could_name, "a file was served that the source cannot name");
    is_served("seed.cl")
}

pub fn seeds() -> Vec<Vec<u8>> {
    let sources = [
        "// A note.\n# /* */ incl\\\nude /**/ \"seed.cl\"\nkernel void k() { char c = '\"'; }\n",
        "#if __has_include(<seed.cl>) && !__has_include(\"b.h\")\r\n%:include_next <c.h>\r\n#endif\r\n",
        "#define NAME(end) <se##end.cl>\n#include NAME(ed)\n",
    ];
    sources.map(Vec::from).into()
}
