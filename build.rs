fn main() {
    // The library starts threads and registers handlers, so it must never be unloaded.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    // The address of a hook must be that hook's, even when an earlier library exports the same name.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-Bsymbolic-functions");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libcuota.so");
    println!("cargo::rerun-if-changed=build.rs");
}
