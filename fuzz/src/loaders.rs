//! Program binaries and DSP units. The input is what lies behind the checksum, so that edits get past that.

use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use bytes::Bytes;
use ferricl_abi::binary::Binary;
use ferricl_core::host::Executor;
use ferricl_cpu::Cpu;
use prost::Message;

thread_local! {
    static CPU: std::cell::RefCell<Cpu> = Cpu::detect().into();
    static DSP: ferricl_dsp::Linker = ferricl_dsp::Linker::new().unwrap();
}

pub fn load_binary(input: &[u8]) -> bool {
    drop(Binary::read(&Bytes::copy_from_slice(input)));
    let Ok(binary) = Binary::decode(input) else { return false };
    let bytes = binary.write();
    assert_eq!(Binary::read(&bytes).as_ref(), Ok(&binary));
    CPU.with_borrow_mut(|cpu| cpu.load_program(bytes).is_ok())
}

pub fn load_unit(input: &[u8]) -> bool {
    Binary::decode(input).is_ok_and(|binary| DSP.with(|linker| linker.check(&binary.write())).is_ok())
}

pub fn binaries() -> Vec<Vec<u8>> {
    vec![compile("cpu", "fuzz/seed.cl")]
}

pub fn units() -> Vec<Vec<u8>> {
    vec![compile("dsp", "examples/dsp/hello_unit.c"), compile("dsp", "fuzz/seed.cl")]
}

/// Leaves out the bitcode, which only the compiler reads.
fn compile(device: &str, source: &str) -> Vec<u8> {
    static FERRICL: LazyLock<std::path::PathBuf> = LazyLock::new(|| {
        let this = std::env::current_exe().unwrap();
        this.ancestors().map(|dir| dir.join("ferricl")).find(|path| path.is_file()).expect("run `cargo build` first")
    });
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(source);
    let mut command = Command::new(&*FERRICL);
    command.env_remove("FERRICL_SERVERS").env("XDG_CACHE_HOME", FERRICL.with_file_name("test-cache"));
    command.args(["compile", "--device", device, "-o", "/dev/stdout"]).arg(source);
    let output = command.stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success());
    Binary { bitcode: Bytes::new(), ..Binary::read(&output.stdout.into()).unwrap() }.encode_to_vec()
}
