//! Builds the library with a second Cargo, because stable Cargo cannot depend on a `cdylib`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("Cargo sets {name}"))
}

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    let out = PathBuf::from(variable("OUT_DIR"));
    let library = if cfg!(feature = "beside") || variable("PROFILE") != "release" {
        let nothing = out.join("nothing");
        fs::write(&nothing, [])?;
        nothing
    } else {
        build_library(&out)?
    };
    println!("cargo::rustc-env=CARRIED_LIBRARY={}", library.display());
    Ok(())
}

fn build_library(out: &Path) -> io::Result<PathBuf> {
    let root = Path::new(&variable("CARGO_MANIFEST_DIR")).join("../..");
    for input in ["Cargo.toml", "Cargo.lock", "build.rs", "src", "crates"] {
        println!("cargo::rerun-if-changed={}", root.join(input).display());
    }
    let target = variable("TARGET");
    let status = Command::new(variable("CARGO"))
        .args(["build", "--release", "--locked", "--package", "cuota-shim"])
        .args(["--target", &target])
        .current_dir(root)
        // The outer Cargo holds the lock on its own folders.
        .env("CARGO_TARGET_DIR", out)
        .env("CARGO_BUILD_BUILD_DIR", out)
        .status()?;
    match status.success() {
        true => Ok(out.join(target).join("release/libcuota.so")),
        false => Err(io::Error::other("libcuota.so did not build")),
    }
}
