use std::path::Path;

use prost::Message;

const PUBLIC: [&str; 3] = ["ferricl/v1/compute.proto", "ferricl/v1/admin.proto", "ferricl/v1/parcel.proto"];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let public = protox::compile(PUBLIC, ["proto"])?.encode_to_vec();
    std::fs::write(Path::new(&std::env::var("OUT_DIR")?).join("descriptors.bin"), public)?;
    let descriptors = protox::compile(PUBLIC.into_iter().chain(["ferricl/agent/v1/agent.proto"]), ["proto"])?;
    let services = std::env::var_os("CARGO_FEATURE_SERVICES").is_some();
    tonic_prost_build::configure()
        .build_client(services)
        .build_server(services)
        .bytes(".")
        .btree_map(".")
        .compile_fds(descriptors)?;
    Ok(())
}
