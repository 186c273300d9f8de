//! Gives each simulated library NVIDIA's name, in a folder of its own so that nothing loads it by accident.

use std::{env, fs, io, os::unix::fs::symlink, path::PathBuf};

fn main() -> io::Result<()> {
    let package = env::var("CARGO_PKG_NAME").expect("cargo sets CARGO_PKG_NAME");
    let names = match package.strip_prefix("cuota-sim-") {
        None => vec!["libcuda.so.1".into(), "libcuda.so".into()],
        Some("nvml") => vec!["libnvidia-ml.so.1".into(), "libnvidia-ml.so".into()],
        Some(library) => vec![configure_toolkit_library(library)],
    };
    let built = package.replace("cuota-sim", "libcusim").replace('-', "_");
    println!("cargo::rerun-if-env-changed=OUT_DIR");
    // -Bsymbolic keeps preloaded hooks out of the addresses that cuGetProcAddress returns, and
    // nodelete keeps the library's thread and exit handler valid after a dlclose.
    println!(
        "cargo::rustc-link-arg=-Wl,-soname,{},-Bsymbolic,-z,nodelete",
        names[0]
    );

    // A build script runs before the library exists, so it can only leave links to it.
    let out_dir = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let folder = out_dir.join("../../../sim");
    fs::create_dir_all(&folder)?;
    for name in names {
        match symlink(format!("../deps/{built}.so"), folder.join(name)) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
            _ => {}
        }
    }
    Ok(())
}

/// Takes the end of a package's name, such as `cudart-12`, and returns the soname. The packages of one library share
/// their source, and tell themselves apart by `cfg(major = "12")`.
fn configure_toolkit_library(library: &str) -> String {
    let (name, major) = library
        .split_once('-')
        .expect("the package's name ends with a version");
    println!(r#"cargo::rustc-check-cfg=cfg(major, values("9", "12", "13"))"#);
    println!(r#"cargo::rustc-cfg=major="{major}""#);
    // NVIDIA's symbols have the soname as their version, which is how a program gets the right one of two libraries
    // that are both loaded. Only GNU ld can add that to the list of exports that rustc writes.
    println!("cargo::rustc-link-arg=-fuse-ld=bfd");
    println!("cargo::rustc-link-arg=-Wl,--default-symver");
    format!("lib{}.so.{major}", name.replace("cublaslt", "cublasLt"))
}
