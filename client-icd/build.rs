fn main() {
    if !matches!(std::env::var("CARGO_CFG_TARGET_OS").as_deref(), Ok("linux" | "android")) {
        return;
    }
    // The library's threads and fork handlers outlive `dlclose`, so its code must too.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    // The loader exports OpenCL's names as well. Ours must bind to our own.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-Bsymbolic");
}
