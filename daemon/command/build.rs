use std::process::Command;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    tonic_prost_build::configure().btree_map(".").compile_fds(protox::compile(["kubelet.proto"], ["proto"])?)?;
    println!("cargo::rustc-env=COMMIT={}", commit().as_deref().unwrap_or("commit unknown"));
    Ok(())
}

fn commit() -> Option<String> {
    // An archive of the source has no history, and may have been unpacked in another project's.
    git(&["ls-files", "--error-unmatch", "build.rs"])?;
    // This log grows whenever `HEAD` moves.
    println!("cargo::rerun-if-changed={}", git(&["rev-parse", "--git-path", "logs/HEAD"])?);
    git(&["rev-parse", "--short=12", "HEAD"])
}

fn git(arguments: &[&str]) -> Option<String> {
    let output = Command::new("git").args(arguments).output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8(output.stdout).ok()?.trim().to_owned())
}
