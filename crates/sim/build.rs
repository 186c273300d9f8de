//! Gives each simulated library NVIDIA's name, in a folder of its own so that nothing loads it by accident.

use std::{env, fs, io, os::unix::fs::symlink, path::PathBuf};

fn main() -> io::Result<()> {
    let (built, names) = match env::var("CARGO_PKG_NAME").as_deref() {
        Ok("cuota-sim-nvml") => ("libcusim_nvml.so", ["libnvidia-ml.so.1", "libnvidia-ml.so"]),
        _ => ("libcusim.so", ["libcuda.so.1", "libcuda.so"]),
    };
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
        match symlink(format!("../deps/{built}"), folder.join(name)) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
            _ => {}
        }
    }
    Ok(())
}
