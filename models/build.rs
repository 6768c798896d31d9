//! The demo bundles are built in, and `include_dir` would not notice a new one.

fn main() {
    println!("cargo::rerun-if-changed=demo");
}
