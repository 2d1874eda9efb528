//! The scanner of `#include`, and the allowlist that decides which of a client's files a server may read.

use bytes::Bytes;
use ferricl_includes::{Allowlist, directives};
use ferricl_proto::v1::build_input::Input;
use ferricl_proto::v1::{BuildInput, BuildJob};

/// A source is accepted if it may read `seed.cl`.
pub fn run(source: &[u8]) -> bool {
    let mut end = 0;
    for (range, _) in directives::find(source) {
        assert!(end <= range.start && range.start < range.end && range.end <= source.len(), "{range:?}");
        end = range.end;
    }
    let inputs = vec![BuildInput { input: Some(Input::Source(Bytes::copy_from_slice(source))) }];
    let mut allowlist = Allowlist::new(&BuildJob { inputs, options: vec!["-I/dir".into()], ..BuildJob::default() });
    assert!(
        !allowlist.allows(b"/dir/Secret") || source.contains(&b'S'),
        "a file is allowed that the source cannot name"
    );
    allowlist.allows(b"/dir/seed.cl")
}

pub fn seeds() -> Vec<Vec<u8>> {
    let sources = [
        "// A note.\n# /* */ incl\\\nude /**/ \"seed.cl\"\nkernel void k() { char c = '\"'; }\n",
        "#if __has_include(<seed.cl>) && !__has_include(\"b.h\")\r\n%:include_next <c.h>\r\n#endif\r\n",
        "#define NAME(end) <se##end.cl>\n#include NAME(ed)\n",
    ];
    sources.map(Vec::from).into()
}
