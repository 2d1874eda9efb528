//! Builds the bridge to clang, and the built-in library.

mod library;
mod tools;

use std::path::PathBuf;
use std::process::ExitCode;

use tools::{Llvm, Result};

fn main() -> ExitCode {
    match build() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}

fn build() -> Result<()> {
    let llvm = Llvm::find()?;
    let out = PathBuf::from(std::env::var("OUT_DIR")?);

    println!("cargo::rerun-if-changed=src/front_end/clang.cpp");
    let mut bridge = cc::Build::new();
    bridge.cpp(true).std("c++17").debug(false).opt_level(1).file("src/front_end/clang.cpp");
    bridge.flag("-fno-exceptions").flag("-isystem").flag(llvm.directory("--includedir")?);
    bridge.try_compile("ferricl-clang")?;
    println!("cargo::rustc-link-search={}", llvm.directory("--libdir")?.display());
    println!("cargo::rustc-link-lib=dylib=clang-cpp");
    println!("cargo::rustc-env=CLANG={}", llvm.command("clang").get_program().display());
    println!("cargo::rustc-env=CLANG_HEADERS={}", llvm.clang_headers()?.display());

    library::build(&llvm, &out)
}
