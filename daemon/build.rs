//! Has a binary with the RealSense driver look for librealsense where it was found for the build.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");

    #[cfg(feature = "realsense")]
    if let Ok(library) = pkg_config::Config::new()
        .cargo_metadata(false)
        .probe("realsense2")
    {
        for folder in library.link_paths {
            println!("cargo::rustc-link-arg-bins=-Wl,-rpath,{}", folder.display());
        }
    }
}
