fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    tonic_prost_build::configure().btree_map(".").compile_fds(protox::compile(["kubelet.proto"], ["proto"])?)?;
    Ok(())
}
