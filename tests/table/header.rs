//! `include/cuota.h` is what cbindgen makes of the C API.

use std::path::Path;

#[test]
fn the_c_header_is_not_stale() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let config = cbindgen::Config::from_file(root.join("cbindgen.toml")).unwrap();
    let builder = cbindgen::Builder::new()
        .with_config(config)
        .with_src(root.join("src/exports/api.rs"))
        .with_src(root.join("src/exports/providers.rs"));
    let (bindings, path) = (builder.generate().unwrap(), root.join("include/cuota.h"));
    if std::env::var_os("UPDATE_HEADER").is_some() {
        bindings.write_to_file(&path);
    }
    let mut generated = Vec::new();
    bindings.write(&mut generated);
    let stale = std::fs::read(path).unwrap() != generated;
    assert!(!stale, "run `UPDATE_HEADER=1 cargo test --test header`");
}
